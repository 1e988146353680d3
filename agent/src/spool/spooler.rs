//! The loop, on a thread of its own: list the folder, send the finished files, put them away.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use logchute_common::channel::Changes;
use logchute_common::files::sync_path;
use logchute_common::inlet::{Inlet, Receipt, RunMode};
use prost::Message;
use tokio::runtime::Handle;

use super::{Config, WhenDone};
use crate::files::{self, Archive, Content, Notice, Packing, Plain, Progress, Reading, Stat, Stop, Watcher};
use crate::lines::{Block, Format};
use crate::pace::Pace;

/// A file counts as finished once it has not been written to for this long,
const QUIET: Duration = Duration::from_secs(1);
/// or for this long, if its writer is known to have it open.
const QUIET_WHILE_OPEN: Duration = Duration::from_secs(600);
const RESCAN: Duration = Duration::from_secs(5);
/// For a file that could not be handled, unless it changes.
const RETRY_DELAY: Duration = Duration::from_secs(60);
/// Small files share their syncs, up to this many.
const FILES_PER_ROUND: usize = 512;
const KEY_PREFIX: &str = "spool 1 ";
const FOLDER_PROBLEM: &str = "folder";

pub struct Spooler {
    config: Config,
    format: Format,
    inlet: Inlet,
    mode: RunMode,
    watcher: Watcher,
    checkpoints: HashMap<Vec<u8>, Progress>,
    open_for_writing: HashSet<PathBuf>,
    /// Files that could not be handled, as they were then.
    failed: HashMap<PathBuf, (Stat, Instant)>,
    /// The size of the file being sent, and of those that are ready after it.
    ready_bytes: u64,
}

/// Without the device, whose number may change at a reboot.
pub(super) fn key(stat: &Stat) -> Vec<u8> {
    format!("{KEY_PREFIX}{} {}", stat.id.inode, stat.id.born_ns).into()
}

impl Spooler {
    pub fn start(config: Config, inlet: Inlet, mode: RunMode, watcher: Watcher) -> anyhow::Result<Self> {
        let mut checkpoints = HashMap::new();
        for (key, value) in inlet.saved().into_iter().filter(|(key, _)| key.starts_with(b"spool ")) {
            ensure!(key.starts_with(KEY_PREFIX.as_bytes()), "its positions were saved by a newer agent");
            checkpoints.insert(key, Progress::decode(value).context("a saved position is damaged")?);
        }
        let (format, open_for_writing, failed) = (config.format(), HashSet::new(), HashMap::new());
        Ok(Self {
            config,
            format,
            inlet,
            mode,
            watcher,
            checkpoints,
            open_for_writing,
            failed,
            ready_bytes: 0,
        })
    }

    pub fn run(mut self) -> anyhow::Result<()> {
        let mut pace = Pace::default();
        while !self.mode.stop.is_cancelled() {
            let mut found = Vec::new();
            let listed = self.list(&self.config.dir.clone(), &mut found);
            match &listed {
                Ok(()) => self.forget_all_but(&found),
                Err(error) => {
                    self.inlet.part().problem(FOLDER_PROBLEM, error, "It is tried again; check `dir`")
                }
            }
            self.take_notices(Duration::ZERO);
            found.sort_by(|(path, stat), (other_path, other)| {
                (stat.modified_ns, path).cmp(&(other.modified_ns, other_path))
            });
            let (ready, waiting): (Vec<_>, Vec<_>) =
                found.into_iter().partition(|(path, stat)| self.time_to_wait(path, stat).is_zero());
            self.ready_bytes = ready.iter().map(|(_, stat)| stat.size).sum();
            for files in ready.chunks(FILES_PER_ROUND) {
                self.handle(files);
            }
            if self.mode.once {
                if listed.is_err() || !self.failed.is_empty() {
                    // The error ends the process, so the other files' lines go first.
                    self.wait_for(self.inlet.deliver());
                }
                ensure!(
                    self.failed.is_empty(),
                    "{} of its files could not be handled; see the messages above",
                    self.failed.len()
                );
                return listed;
            }
            std::thread::sleep(pace.pause_after(Instant::now()));
            if ready.is_empty() {
                let rescan = if self.watcher.is_partial() || listed.is_err() { QUIET } else { RESCAN };
                self.take_notices(
                    waiting
                        .iter()
                        .map(|(path, stat)| self.time_to_wait(path, stat))
                        .fold(rescan, Duration::min),
                );
            }
        }
        Ok(())
    }

    fn take_notices(&mut self, patience: Duration) {
        for notice in self.watcher.wait(patience) {
            match notice {
                Notice::Writing(path) => drop(self.open_for_writing.insert(path)),
                Notice::Closed(path) => drop(self.open_for_writing.remove(&path)),
                Notice::Unknown => self.open_for_writing.clear(),
                Notice::Entry(_) | Notice::File(_) => {}
            }
        }
    }

    /// Goes on past a folder that cannot be listed, and then gives its error.
    fn list(&mut self, folder: &Path, found: &mut Vec<(PathBuf, Stat)>) -> anyhow::Result<()> {
        self.watcher.watch_folder_and_writers(folder);
        let context = || format!("cannot list {}", folder.display());
        let mut outcome = Ok(());
        for entry in folder.read_dir().with_context(context)? {
            let entry = entry.with_context(context)?;
            let path = entry.path();
            if entry.file_name().as_encoded_bytes().starts_with(b".") {
                continue;
            } else if self.config.recursive && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                outcome = outcome.and(self.list(&path, found));
            } else if self.config.wants(&path) {
                found.extend(Stat::at(&path).map(|stat| (path, stat)));
            }
        }
        outcome
    }

    fn forget_all_but(&mut self, found: &[(PathBuf, Stat)]) {
        let part = self.inlet.part();
        part.solved(FOLDER_PROBLEM);
        let paths: HashSet<_> = found.iter().map(|(path, _)| path).collect();
        self.open_for_writing.retain(|path| paths.contains(path));
        self.failed
            .extract_if(|path, _| !paths.contains(path))
            .for_each(|(path, _)| part.solved(&path.to_string_lossy()));
        let keys: HashSet<_> = found.iter().map(|(_, stat)| key(stat)).collect();
        let stale: Vec<_> = self.checkpoints.keys().filter(|key| !keys.contains(*key)).cloned().collect();
        // A run that was killed may have put such a file away without a sync, and a power cut would bring it back.
        let sync = || io::Result::Ok(rustix::fs::syncfs(std::fs::File::open(&self.config.dir)?)?);
        if !stale.is_empty() && sync().is_ok() {
            self.delete_checkpoints(stale);
        }
    }

    fn delete_checkpoints(&mut self, keys: Vec<Vec<u8>>) {
        let changes: Changes = keys
            .into_iter()
            .inspect(|key| drop(self.checkpoints.remove(key)))
            .map(|key| (key, None))
            .collect();
        if !changes.is_empty() {
            self.wait_for(self.inlet.send(Vec::new(), changes));
        }
    }

    fn time_to_wait(&self, path: &Path, stat: &Stat) -> Duration {
        if self.mode.once {
            return Duration::ZERO;
        }
        match self.failed.get(path) {
            Some((failed, at)) if failed == stat => RETRY_DELAY.saturating_sub(at.elapsed()),
            _ => {
                let quiet = if self.open_for_writing.contains(path) { QUIET_WHILE_OPEN } else { QUIET };
                quiet.saturating_sub(stat.unmodified_for().max(stat.unchanged_for()))
            }
        }
    }

    fn handle(&mut self, files: &[(PathBuf, Stat)]) {
        let (mut sent, mut last_receipt) = (Vec::new(), None);
        for (path, stat) in files {
            match self.send_file(path, stat) {
                Ok(Some(receipt)) => {
                    sent.push((path, stat));
                    last_receipt = Some(receipt);
                }
                Ok(None) => {}
                Err(error) => self.fail(path, stat, "read", &error),
            }
            self.show_lag(stat, stat.size);
            self.ready_bytes -= stat.size;
        }
        // Commits are ordered, so the last one vouches for all.
        if last_receipt.and_then(|receipt| self.wait_for(receipt.safe())).is_none() {
            return;
        }
        let (mut folders, mut done) = (BTreeSet::new(), Vec::new());
        for (path, stat) in sent.into_iter().filter(|(path, stat)| is_unchanged(path, stat)) {
            match self.put_away(path) {
                Ok(()) => {
                    folders.extend(path.parent());
                    done.push(key(stat));
                }
                Err(error) => self.fail(path, stat, "rename or delete", &error),
            }
        }
        if folders.into_iter().try_for_each(sync_path).is_ok() {
            self.delete_checkpoints(done);
        }
    }

    /// Shows how far behind the folder is, once `read_bytes` of the current file are read.
    fn show_lag(&self, current: &Stat, read_bytes: u64) {
        let bytes = self.ready_bytes - read_bytes.min(current.size);
        let arrived_ms = current.changed_ns / 1_000_000;
        self.inlet.part().set_lag(&self.config.dir.to_string_lossy(), bytes, Some(arrived_ms));
    }

    fn fail(&mut self, path: &Path, stat: &Stat, verb: &str, error: &io::Error) {
        self.failed.insert(path.to_owned(), (*stat, Instant::now()));
        let message = format_args!("cannot {verb} {}: {error}", path.display());
        self.inlet.part().problem(
            &path.to_string_lossy(),
            message,
            "It stays where it is, and other files go on",
        );
    }

    /// Gives a receipt for all of the file, unless it changed or the source is stopping.
    fn send_file(&mut self, path: &Path, stat: &Stat) -> io::Result<Option<Receipt>> {
        if self.mode.stop.is_cancelled() || !is_unchanged(path, stat) {
            return Ok(None);
        }
        let file = files::open(path)?;
        let (mut content, is_plain): (Box<dyn Content>, _) = match Packing::of(&file)? {
            Packing::Plain => (Box::new(Plain { file: &file, size: stat.size }), true),
            packing => (Box::new(Archive::open(&file, packing)?), false),
        };
        let mut progress = self.checkpoints.get(&key(stat)).cloned().unwrap_or_default();
        let mut is_complete = false;
        while !self.mode.stop.is_cancelled() && Stat::of(&file)?.id == stat.id {
            // A position in an archive counts unpacked bytes, so all of it is behind until it is done.
            self.show_lag(stat, if is_plain { progress.position() } else { 0 });
            let before = progress.clone();
            let (block, is_last) = match next_block(&mut progress, &mut *content, &self.format, is_complete) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    progress = before;
                    continue;
                }
                other => other?,
            };
            let Some(receipt) = self.send(path, stat, block, &progress) else { break };
            if !is_last {
                continue;
            } else if let Some(damage) = content.damage() {
                return Err(io::Error::other(format!("it is cut short or corrupt ({damage})")));
            } else if !is_unchanged(path, stat) {
                break;
            } else if !is_complete {
                is_complete = true;
            } else if progress.cut.open_event_bytes() > 0 {
                let block = progress.cut.close_event();
                return Ok(self.send(path, stat, block, &progress));
            } else {
                return Ok(Some(receipt));
            }
        }
        Ok(None)
    }

    fn send(&mut self, path: &Path, stat: &Stat, block: Block, progress: &Progress) -> Option<Receipt> {
        let mut changes = Changes::default();
        if self.checkpoints.insert(key(stat), progress.clone()).as_ref() != Some(progress) {
            changes.put(key(stat), progress.encode_to_vec());
        }
        let events = block.into_events(self.inlet.part(), self.inlet.headers(), Some(path));
        self.wait_for(self.inlet.send(events, changes))
    }

    fn put_away(&self, path: &Path) -> io::Result<()> {
        if self.config.when_done == WhenDone::Delete {
            return std::fs::remove_file(path);
        }
        let name = |number: u64| {
            let mut name = path.as_os_str().to_owned();
            if number > 0 {
                name.push(format!(".{number}"));
            }
            name.push(&self.config.done_suffix.0);
            PathBuf::from(name)
        };
        let free = (0..).map(name).find(|name| name.symlink_metadata().is_err());
        std::fs::rename(path, free.expect("some number is free"))
    }

    /// `None` if the source is stopping.
    fn wait_for<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        Handle::current().block_on(self.mode.stop.run_until_cancelled(work))
    }
}

fn is_unchanged(path: &Path, stat: &Stat) -> bool {
    Stat::at(path)
        .is_some_and(|now| (now.id, now.size, now.modified_ns) == (stat.id, stat.size, stat.modified_ns))
}

/// The next block, and whether it is the last.
fn next_block(
    progress: &mut Progress,
    content: &mut dyn Content,
    format: &Format,
    is_complete: bool,
) -> io::Result<(Block, bool)> {
    Ok(match progress.read(content, format, is_complete)? {
        Some(Reading { block, stop: Stop::Nuls, .. }) if block.bytes() == 0 => {
            progress.pass_nuls(content, format)?.map_or((block, true), |block| (block, false))
        }
        Some(Reading { block, stop, .. }) => (block, matches!(stop, Stop::End(_))),
        // It was rewritten, so it is another file.
        None => (std::mem::take(progress).cut.close_event(), false),
    })
}
