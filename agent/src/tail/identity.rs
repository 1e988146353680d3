//! Decides what a file is, before any of it is read. No I/O happens here.
//!
//! Equal bytes alone prove nothing, since different files may begin alike. A file carries on a log only
//! if that log has lost its own file, and only if rotation or copying could have put the bytes there.

use std::time::Duration;

use super::log::{Log, LogId};
use super::names;
use crate::files::Fit;

/// From this size on, equal content at the same path is a restored file rather than a coincidence.
const DISTINCTIVE_BYTES: u64 = 1024;
/// How long after its last change a duplicate may still turn out to be a copy: by an unrelated name,
const PATIENCE: Duration = Duration::from_secs(2);
/// and by the name of a rotation, where logrotate syncs a large copy before it truncates.
const ROTATION_PATIENCE: Duration = Duration::from_secs(60);

/// A known log, and how the new file compares with it.
pub struct Lookalike<'a> {
    pub id: LogId,
    pub log: &'a Log,
    /// How the new file fits what was read of the log.
    pub fit: Fit,
    /// With [`Fit::Beginning`]: the two have more in common than a header.
    pub is_confirmed: bool,
    /// The new file's size, if the log still has a file and that one begins with all of the new file.
    pub duplicated_bytes: Option<u64>,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    /// A log of its own, to be read from the start.
    New,
    /// It holds this log, or with [`Fit::Beginning`] as much of it as there was when it was copied.
    Heir(LogId, Fit),
    /// It may be a copy whose original is about to go. Ask again.
    Undecided,
    /// A backup of bytes that were sent, under a name that no pattern asks for.
    Backup,
}

pub struct Newcomer<'a> {
    pub log: &'a Log,
    /// A pattern matches its path.
    pub is_wanted: bool,
    /// `None` if there is no waiting for it to change.
    pub unchanged_for: Option<Duration>,
}

pub fn decide(newcomer: &Newcomer, lookalikes: &[Lookalike]) -> Verdict {
    let new = newcomer.log;
    let inheritable = lookalikes.iter().filter(|old| can_inherit(new, old, lookalikes));
    let best = inheritable.max_by_key(|old| {
        let is_whole = old.fit == Fit::Whole && !old.log.is_blank();
        (is_whole, old.log.progress.position(), old.log.path == new.path, old.log.family == new.family)
    });
    let mut originals =
        lookalikes.iter().filter(|old| old.duplicated_bytes.is_some() && may_be_copy(new, old.log));
    // What a copy holds goes first to the file that it was made from, if that has a claim of its own.
    let source = originals.clone().find(|original| match is_compressed_from(new, original.log) {
        true => !original.log.is_current(),
        false => best.is_some_and(|old| has_replaced(original.log, old.log)),
    });
    match (best, source, originals.next()) {
        (_, Some(source), _) => duplicate(newcomer, source),
        (Some(old), ..) if is_draining(old.log) => Verdict::Undecided,
        (Some(old), _, original) if !old.log.is_blank() || original.is_none() => {
            Verdict::Heir(old.id, old.fit)
        }
        (_, _, Some(original)) => duplicate(newcomer, original),
        (_, _, None) => Verdict::New,
    }
}

/// Its deleted file has lines that may exist nowhere else.
fn is_draining(log: &Log) -> bool {
    log.loss.is_none() && log.unread_bytes() > log.run.last_words.len() as u64
}

/// `new` has taken the path of `old`, and is yet to be judged.
pub fn has_replaced(new: &Log, old: &Log) -> bool {
    new.is_blank() && new.path == old.path && new.stat.id != old.stat.id
}

fn is_compressed_from(new: &Log, old: &Log) -> bool {
    new.family == old.family && new.packing != old.packing
}

fn is_rotation_of(new: &Log, old: &Log) -> bool {
    new.family == old.family && !new.is_current() || names::is_named_after(&new.path, &old.family)
}

fn can_inherit(new: &Log, old: &Lookalike, lookalikes: &[Lookalike]) -> bool {
    let is_rotation = is_rotation_of(new, old.log);
    let noticed_ns = match old.log.loss {
        Some(loss) => loss.noticed_ns,
        // Its writer may not be done with it, so a rotated copy that adds nothing has to wait.
        None if old.log.run.is_unlinked
            && !(is_rotation && old.duplicated_bytes.is_some())
            && !old.log.is_blank() =>
        {
            old.log.stat.changed_ns
        }
        None => return false,
    };
    let is_same_path = new.path == old.log.path;
    let stood_beside_it = |log: &Log| log.stat.id != old.log.stat.id && log.stat.id.born_ns <= noticed_ns;
    // A file that was itself replaced before it could be judged passes its claim on.
    let is_forerunner = |log: &Log| {
        log.loss.is_some_and(|loss| !loss.was_overwritten)
            && has_replaced(log, old.log)
            && log.path == new.path
            && (old.log.stat.size..=new.stat.size).contains(&log.stat.size)
    };
    let existed_beside_it = stood_beside_it(new)
        || lookalikes.iter().any(|other| is_forerunner(other.log) && stood_beside_it(other.log));
    match old.fit {
        Fit::Different => false,
        // What the copy lacks was written after it was made.
        Fit::Beginning => old.is_confirmed && is_rotation && new.stat.modified_ns <= old.log.stat.modified_ns,
        Fit::Whole if old.log.is_blank() => {
            let replaces_it = is_same_path && existed_beside_it && new.stat.size >= old.log.stat.size;
            (is_rotation || replaces_it) && old.log.unread_bytes() > 0
        }
        Fit::Whole if is_rotation => true,
        // A log never moves back to where its family is written.
        Fit::Whole if new.family == old.log.family && !is_same_path => false,
        Fit::Whole => existed_beside_it || is_same_path && old.log.progress.position() >= DISTINCTIVE_BYTES,
    }
}

/// Copies are made from newer to older names, and from plain to compressed.
fn may_be_copy(new: &Log, old: &Log) -> bool {
    if new.family != old.family {
        return !old.is_blank();
    }
    !new.is_current() && (old.is_current() || is_compressed_from(new, old))
}

fn duplicate(newcomer: &Newcomer, original: &Lookalike) -> Verdict {
    let new = newcomer.log;
    let patience = if new.family == original.log.family { ROTATION_PATIENCE } else { PATIENCE };
    let is_recent = newcomer.unchanged_for.is_some_and(|unchanged| unchanged < patience);
    let is_sent = original.duplicated_bytes <= Some(original.log.progress.position());
    if is_recent || original.log.run.is_unlinked {
        Verdict::Undecided
    } else if newcomer.is_wanted {
        Verdict::New
    } else if is_sent && newcomer.unchanged_for.is_some() {
        Verdict::Backup
    } else {
        Verdict::Undecided
    }
}
