//! Gathers the facts for [`identity`](super::identity), and carries out its verdict.

use std::io;

use super::identity::{Lookalike, Newcomer, Verdict, decide, has_replaced};
use super::log::LogId;
use super::names;
use super::tailer::Tailer;
use crate::files::{Content, Fit, Lead, Packing, Plain, Progress, Stat};

/// Files that agree this far have more in common than a header.
const LONGEST_HEADER_BYTES: u64 = 16 << 10;

impl Tailer {
    /// Settles what the blank log `id` really is. False if it is not to be read, for now or for good.
    pub(super) fn identify(&mut self, id: LogId, content: &mut dyn Content) -> io::Result<bool> {
        let relatives = self.logs.members(&self.logs[id].family).map(|(id, _)| id).collect();
        let mut verdict = self.judge(id, relatives, content)?;
        if matches!(verdict, Verdict::New) {
            let mut others = self.logs.beginning_like(&Lead::all_of(content)?);
            for origin in names::origins(&self.logs[id].path) {
                others.extend(self.logs.members(&origin.path).map(|(id, _)| id));
            }
            others.retain(|&other| self.logs[other].family != self.logs[id].family);
            others.retain(|&other| !self.is_restored(other));
            verdict = self.judge(id, others, content)?;
        }
        self.logs.run(id).is_undecided = verdict == Verdict::Undecided;
        match verdict {
            Verdict::Heir(old, fit) if !(self.logs[id].run.is_stranger && self.logs[old].is_blank()) => {
                self.inherit(id, old, fit, content)?;
            }
            Verdict::Undecided => return Ok(false),
            _ if self.logs[id].run.is_stranger => {
                self.forget(id);
                return Ok(false);
            }
            Verdict::Backup => {
                let progress = Progress::at(content.size()?, content)?;
                self.logs.update(id, |log| log.progress = progress);
            }
            _ => self.choose_start(id, content)?,
        }
        Ok(true)
    }

    /// Whether a file that is yet to be judged has taken the place of `old` and holds it. Its claim comes
    /// before that of any file outside the family.
    fn is_restored(&mut self, old: LogId) -> bool {
        let log = &self.logs[old];
        let successors =
            self.logs.members(&log.family).filter(|(_, new)| new.loss.is_none() && has_replaced(new, log));
        let successors: Vec<_> = successors.map(|(id, _)| id).collect();
        successors.into_iter().any(|id| {
            let Ok(Some((file, stat))) = self.open(id) else { return false };
            let log = &self.logs[old];
            !log.is_blank()
                && log
                    .progress
                    .fingerprint
                    .is_in(&mut Plain { file: &file, size: stat.size })
                    .unwrap_or(false)
        })
    }

    fn judge(&mut self, id: LogId, known: Vec<LogId>, content: &mut dyn Content) -> io::Result<Verdict> {
        let mut facts = Vec::new();
        for old in known.into_iter().filter(|&old| old != id) {
            let (fit, agreed) = self.logs[old].progress.fingerprint.compare(content)?;
            if fit != Fit::Different {
                let duplicated_bytes = self.duplicated_bytes(old, content)?;
                let is_confirmed =
                    fit == Fit::Beginning && self.is_beginning_of_lost(old, agreed, content)?;
                facts.push((old, fit, is_confirmed, duplicated_bytes));
            }
        }
        // A copy that was in the making when it was measured may be whole by now, and its original gone.
        let falls_short =
            content.damage().is_some() || facts.iter().any(|&(_, fit, ..)| fit == Fit::Beginning);
        if falls_short && self.open(id)?.is_none_or(|(_, now)| now.size != self.logs[id].stat.size) {
            return Ok(Verdict::Undecided);
        }
        let lookalikes = facts.into_iter().map(|(id, fit, is_confirmed, duplicated_bytes)| Lookalike {
            id,
            log: &self.logs[id],
            fit,
            is_confirmed,
            duplicated_bytes,
        });
        let log = &self.logs[id];
        let newcomer = Newcomer {
            log,
            is_wanted: self.is_wanted_where_it_is(id),
            unchanged_for: (!self.mode.once).then(|| log.stat.unchanged_for()),
        };
        Ok(decide(&newcomer, &lookalikes.collect::<Vec<_>>()))
    }

    /// Whether `old` is lost and began with all of `content`, which agrees with its anchors up to `agreed`.
    /// Anchors may be far apart, so near the start only the hash of each line tells.
    fn is_beginning_of_lost(&self, old: LogId, agreed: u64, content: &mut dyn Content) -> io::Result<bool> {
        if self.logs[old].loss.is_none() {
            return Ok(false);
        }
        Ok(agreed >= LONGEST_HEADER_BYTES
            || self.end_of_known_lines(old, agreed, content)?
                >= Progress::line_start(content.size()?, content, &self.format)?)
    }

    /// The end of the lines in `content` that were read as `old`, given that its anchors agree up to `agreed`.
    fn end_of_known_lines(&self, old: LogId, agreed: u64, content: &mut dyn Content) -> io::Result<u64> {
        let log = &self.logs[old];
        let mut end = Progress::line_start(agreed, content, &self.format)?;
        for head in &log.trailheads {
            if head.is_in(content)? == Some(true) {
                end = end.max(head.end);
            }
        }
        end = self.trail.follow(old, log, end, content)?;
        Ok(end.next_multiple_of(self.format.unit_bytes(&log.progress.cut) as u64))
    }

    /// Checks that `old` still has its file. If so, and that begins with all of `content`, gives the size.
    fn duplicated_bytes(&mut self, old: LogId, content: &mut dyn Content) -> io::Result<Option<u64>> {
        let before = self.logs[old].stat;
        let Ok(Some(file)) = self.verified_file(old) else { return Ok(None) };
        self.wake_if_changed(old, before);
        if self.logs[old].packing != Packing::Plain {
            return Ok(None);
        }
        let mut original = Plain { file: &file, size: self.logs[old].stat.size };
        let head = content.read(0, 4096)?;
        if original.read(0, head.len()).ok() == Some(head) {
            let size = content.size()?;
            if original.hash_before(size).ok() == Some(content.hash_before(size)?) {
                return Ok(Some(size));
            }
        }
        // It may have been truncated just now. Unless it is then known to be lost, its copy passes for a new log.
        let before = self.logs[old].stat;
        let _ = self.verified_file(old);
        self.wake_if_changed(old, before);
        Ok(None)
    }

    /// For a change that a check has just taken in, and that no scan will see any more.
    fn wake_if_changed(&mut self, id: LogId, before: Stat) {
        if self.logs[id].stat != before {
            self.wake(id);
        }
    }

    fn inherit(&mut self, id: LogId, old: LogId, fit: Fit, content: &mut dyn Content) -> io::Result<()> {
        let mut progress = self.logs[old].progress.clone();
        if fit == Fit::Beginning {
            progress.skip_to(content.size()?, content)?;
        }
        let old = self.forget(old);
        self.hide_lag(id);
        let was_stranger = std::mem::take(&mut self.logs.run(id).is_stranger);
        let is_rotation = self.logs.update(id, |log| {
            log.progress = progress;
            let is_rotation = was_stranger || names::is_named_after(&log.path, &old.family);
            if is_rotation {
                (log.name, log.family) = (old.name, old.family);
            }
            log.run.is_sealed = is_rotation && old.loss.is_some_and(|loss| loss.was_overwritten);
            is_rotation
        });
        if is_rotation {
            self.look_for_generations(id);
        }
        Ok(())
    }

    /// A new log starts at 0, unless it is what a power cut left of an old one, or is too old to send.
    fn choose_start(&mut self, id: LogId, content: &mut dyn Content) -> io::Result<()> {
        let log = &self.logs[id];
        if self.config.ignore_older.is_some_and(|limit| log.stat.unmodified_for() > limit) {
            return self.start_at_end(id);
        }
        let candidates = self
            .logs
            .members(&log.family)
            .filter(|(_, old)| old.may_be_shortened() && old.shares_inode_with(log));
        // After cuts in quick succession, several lost logs have had this file.
        let mut ends = Vec::new();
        for (old, _) in candidates {
            ends.push((self.end_of_what_was_read(id, old, content)?, old));
        }
        match ends.into_iter().max() {
            Some((resume, old)) if resume > 0 => self.resume_after_power_cut(id, old, resume, content),
            _ => Ok(()),
        }
    }

    /// How much of `content`, which is the file of `id`, was read as `old`.
    fn end_of_what_was_read(&self, id: LogId, old: LogId, content: &mut dyn Content) -> io::Result<u64> {
        let (log, before) = (&self.logs[id], &self.logs[old]);
        let (fit, agreed) = before.progress.fingerprint.compare(content)?;
        let size = content.size()?;
        let resume = self.end_of_known_lines(old, agreed, content)?.min(size);
        if resume == 0 {
            return Ok(0);
        }
        let is_untouched = log.stat.modified_ns <= before.stat.modified_ns;
        let ends_in_torn_line = Progress::line_start(size, content, &self.format)? == resume;
        if fit == Fit::Beginning && (is_untouched || ends_in_torn_line) {
            return Ok(size);
        }
        // A cut may leave the rest of a page as NULs, which are no part of the next line.
        before.progress.past_short_hole(resume, content, &self.format)
    }

    fn resume_after_power_cut(
        &mut self,
        id: LogId,
        old: LogId,
        resume: u64,
        content: &mut dyn Content,
    ) -> io::Result<()> {
        let (log, before) = (&self.logs[id], &self.logs[old]);
        let progress = Progress { cut: before.progress.cut.clone(), ..Progress::at(resume, content)? };
        tracing::warn!(
            part = self.inlet.part().name(),
            "{} no longer ends with what was read from it, as after a power cut; going on from byte {resume}",
            log.path.display()
        );
        self.forget(old);
        self.logs.update(id, |log| log.progress = progress);
        Ok(())
    }
}
