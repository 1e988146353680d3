//! The loop, on a thread of its own: wait, find files, give families their turns, commit.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use logchute_common::inlet::{Inlet, RunMode, Sealer};
use logchute_common::time::now_ms;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::Config;
use super::descriptors::Descriptors;
use super::log::{Family, Log, LogId};
use super::logs::Logs;
use super::outbox::Outbox;
use super::read::Step;
use super::schedule::{Schedule, Turn};
use super::trail::Trail;
use crate::files::{self, Archive, Notice, Watch, Watcher};
use crate::lines::{Block, Format};
use crate::pace::Pace;

/// Small files share a commit, up to this many.
pub(super) const TURNS_PER_COMMIT: usize = 256;
const CONGESTION_POLL: Duration = Duration::from_millis(2);
const BLOCKED_POLL: Duration = Duration::from_millis(250);
/// At a stop, how long deleted files get: what is not read from them now is gone.
const RESCUE_TIME: Duration = Duration::from_secs(2);

pub struct Tailer {
    pub(super) config: Config,
    pub(super) format: Format,
    pub(super) inlet: Inlet,
    pub(super) mode: RunMode,
    pub(super) pattern_since_ns: BTreeMap<String, i64>,
    pub(super) logs: Logs,
    pub(super) trail: Trail,
    /// A sync of logs on the trail's behalf.
    pub(super) syncing: Option<JoinHandle<()>>,
    pub(super) outbox: Outbox,
    pub(super) schedule: Schedule,
    pub(super) pace: Pace,
    pub(super) descriptors: Descriptors,
    pub(super) watcher: Watcher,
    pub(super) watched: HashMap<Watch, LogId>,
    /// Decoders are large, so compressed files are read one at a time.
    pub(super) archive: Option<(LogId, Archive)>,
    /// Folders in which logs were lost, with the earliest time that those were last written.
    pub(super) to_search: HashMap<PathBuf, i64>,
    /// The problems that the last scan met.
    pub(super) scan_problems: HashSet<String>,
    pub(super) next_scan: Instant,
}

impl Tailer {
    pub fn run(mut self) -> anyhow::Result<()> {
        let mut patience = Duration::ZERO;
        while !self.mode.stop.is_cancelled() {
            self.take_notices(patience);
            let is_stalled = self.work();
            self.commit();
            self.sync_logs();
            patience = if !self.schedule.is_idle() {
                if is_stalled { CONGESTION_POLL } else { Duration::ZERO }
            } else if self.mode.once {
                return self.finish();
            } else {
                self.trail.drop_earlier(&self.logs);
                std::thread::sleep(self.pace.pause_after(Instant::now()));
                let next =
                    self.schedule.next_alarm().map_or(self.next_scan, |alarm| alarm.min(self.next_scan));
                next.saturating_duration_since(Instant::now())
            };
        }
        self.rescue_deleted();
        Ok(())
    }

    fn take_notices(&mut self, patience: Duration) {
        let mut entries = Vec::new();
        for notice in self.watcher.wait(patience) {
            match notice {
                Notice::File(watch) => {
                    self.watched.get(&watch).copied().into_iter().for_each(|id| self.wake(id))
                }
                Notice::Entry(path) | Notice::Writing(path) | Notice::Closed(path) => entries.push(path),
                Notice::Unknown => self.next_scan = Instant::now(),
            }
        }
        self.look_at_entries(entries);
        let now = Instant::now();
        if now >= self.next_scan && !self.mode.once {
            self.scan();
        }
        while let Some(id) = self.schedule.take_rung(now) {
            self.wake(id);
        }
    }

    /// Gives out turns until there is enough to commit. True if it ran out of turns to give.
    fn work(&mut self) -> bool {
        for _ in 0..TURNS_PER_COMMIT {
            let Some((family, turn)) = self.schedule.next(self.inlet.is_congested() && !self.mode.once)
            else {
                self.search_for_lost();
                return true;
            };
            self.give_turn(&family, turn);
            let unread_bytes = || self.logs.members(&family).map(|(_, log)| log.unread_bytes()).sum();
            let is_nearly_done =
                || self.schedule.holds_only(&family) && self.outbox.fits_remainder(unread_bytes());
            if self.outbox.is_full() && !is_nearly_done() {
                break;
            }
        }
        false
    }

    fn give_turn(&mut self, family: &Family, turn: Turn) {
        // Before a blank log starts, the whole family is looked at, so that older lines go first.
        let has_newcomer = self.logs.members(family).any(|(_, log)| log.run.is_due && log.is_blank());
        if has_newcomer {
            self.search_for_lost();
        }
        let due =
            self.logs.members(family).filter(|(_, log)| log.run.is_due || has_newcomer && log.loss.is_none());
        let mut due: Vec<_> = due.map(|(id, _)| id).collect();
        if has_newcomer && due.len() > 1 {
            self.refresh_blanks(&due);
        }
        due.sort_by_cached_key(|&id| self.logs[id].seniority());

        let (mut has_more, mut is_at_risk) = (false, false);
        for id in due {
            let Some(log) = self.logs.get(id) else { continue };
            let is_reading_archive = self.archive.as_ref().is_some_and(|(reader, _)| *reader == id);
            let step = if has_more && log.is_blank() && !is_reading_archive {
                Step::More
            } else {
                self.step(id, turn)
            };
            let Some(log) = self.logs.get(id) else { continue };
            if step == Step::More {
                has_more = true;
                is_at_risk |= !log.is_current() || log.run.is_unlinked || self.archive.is_some();
            }
            self.logs.run(id).is_due = step != Step::Rest;
            if step == Step::Regroup {
                return self.schedule.wake(family);
            }
        }
        if has_more {
            self.schedule.postpone(family, is_at_risk);
        }
    }

    /// A file that has waited may hold a newer generation by now, and so belong later in its family.
    fn refresh_blanks(&mut self, ids: &[LogId]) {
        for &id in ids {
            if self.logs[id].is_blank() {
                // Any error comes up again in its turn.
                let _ = self.verified_file(id);
                self.logs.run(id).is_due = true;
            }
        }
    }

    pub(super) fn wake(&mut self, id: LogId) {
        self.logs.run(id).is_due = true;
        self.schedule.wake(&self.logs[id].family);
    }

    pub(super) fn emit(&mut self, id: LogId, block: Block) {
        self.outbox.push(block.into_events(
            self.inlet.part(),
            self.inlet.headers(),
            Some(&self.logs[id].name),
        ));
    }

    pub(super) fn commit(&mut self) {
        let Some((events, checkpoints)) = self.outbox.take(&mut self.logs, &mut self.trail) else { return };
        let inlet = self.inlet.clone();
        let sealer = if self.schedule.is_idle() { Sealer::Caller } else { Sealer::Pool };
        let mut sending = pin!(inlet.send_by(sealer, events, checkpoints));
        let mut stopping_for = Duration::ZERO;
        while Handle::current().block_on(async { timeout(BLOCKED_POLL, &mut sending).await }).is_err() {
            if self.mode.stop.is_cancelled() {
                stopping_for += BLOCKED_POLL;
                if stopping_for >= RESCUE_TIME {
                    return self.outbox.close();
                }
            }
            self.keep_track();
        }
    }

    /// Syncs the logs that the trail asks for, on another thread, so that reading goes on.
    fn sync_logs(&mut self) {
        if self.syncing.as_ref().is_some_and(|syncing| !syncing.is_finished()) {
            return;
        }
        let due = self.trail.take_logs_to_sync(&self.logs).into_iter();
        let due: Vec<_> = due.map(|id| (self.descriptors.get(id), self.logs[id].path.clone())).collect();
        self.syncing = (!due.is_empty()).then(|| {
            Handle::current().spawn_blocking(|| {
                for (file, path) in due {
                    let file = file.map_or_else(|| files::open(&path).map(Arc::new), Ok);
                    if let Err(error) = file.and_then(|file| file.sync_data()) {
                        tracing::debug!("cannot sync {}: {error}", path.display());
                    }
                }
            })
        });
    }

    /// While the channel pushes back: opens new files before they can be deleted, and keeps the lags true.
    fn keep_track(&mut self) {
        self.take_notices(Duration::ZERO);
        let due = self.logs.iter().filter(|&(id, log)| log.run.is_due && self.descriptors.get(id).is_some());
        for id in due.map(|(id, _)| id).collect::<Vec<_>>() {
            if matches!(self.verified_file(id), Ok(Some(_))) && self.logs[id].unread_bytes() > 0 {
                self.logs.run(id).behind_since_ms.get_or_insert_with(now_ms);
                self.show_lag(id);
            }
        }
    }

    /// Ends a `--once` run.
    fn finish(mut self) -> anyhow::Result<()> {
        self.search_for_lost();
        if !self.schedule.is_idle() {
            return self.run();
        }
        let ids: Vec<_> = self.logs.iter().map(|(id, _)| id).collect();
        for id in ids {
            self.close_event(id);
            self.report_loss(id);
        }
        self.commit();
        if let Some(syncing) = self.syncing.take() {
            Handle::current().block_on(syncing)?;
        }
        let unread = self.logs.iter().filter(|(_, log)| log.run.has_failed).count();
        if unread > 0 {
            // The error ends the process, so the other files' lines go first.
            Handle::current().block_on(self.mode.stop.run_until_cancelled(self.inlet.deliver()));
        }
        ensure!(unread == 0, "{unread} of its files could not be read; see the messages above");
        Ok(())
    }

    fn rescue_deleted(&mut self) {
        let deadline = Instant::now() + RESCUE_TIME;
        let open = self.logs.iter().filter(|&(id, _)| self.descriptors.get(id).is_some());
        let mut deleted: Vec<_> = open.map(|(id, _)| id).collect();
        deleted.retain(|&id| matches!(self.verified_file(id), Ok(Some(_))) && self.logs[id].run.is_unlinked);
        deleted.sort_by_cached_key(|&id| self.logs[id].seniority());
        if !deleted.is_empty() {
            self.scan();
        }
        for id in deleted {
            let Some(log) = self.logs.get(id) else { continue };
            // Older generations need only be started: left blank, they could pass for copies of this one.
            let older =
                self.logs.members(&log.family).filter(|(_, other)| other.seniority() < log.seniority());
            let mut older: Vec<_> = older.map(|(id, _)| id).collect();
            older.sort_by_cached_key(|&id| self.logs[id].seniority());
            self.logs.run(id).is_sealed = true;
            older.into_iter().for_each(|older| self.hurry(older, deadline, Log::is_blank));
            self.hurry(id, deadline, |_| true);
        }
        self.commit();
    }

    /// Reads a log out of turn, for as long as it has more and `goes_on` holds.
    fn hurry(&mut self, id: LogId, deadline: Instant, goes_on: fn(&Log) -> bool) {
        self.archive = None;
        while Instant::now() < deadline
            && self.logs.get(id).is_some_and(goes_on)
            && self.step(id, Turn::Bulk) != Step::Rest
        {
            self.commit();
        }
    }

    /// Lets go of a log's file.
    pub(super) fn release(&mut self, id: LogId) {
        self.descriptors.close(id);
        self.archive.take_if(|(reader, _)| *reader == id);
        if let Some(watch) = self.logs.run(id).watch.take()
            && self.watched.get(&watch) == Some(&id)
        {
            self.watched.remove(&watch);
            self.watcher.unwatch(watch);
        }
        self.hide_lag(id);
        self.clear_failure(id);
    }

    pub(super) fn forget(&mut self, id: LogId) -> Box<Log> {
        self.release(id);
        self.schedule.cancel_alarm(id);
        self.logs.remove(id)
    }

    pub(super) fn clear_failure(&mut self, id: LogId) {
        if std::mem::take(&mut self.logs.run(id).has_failed) {
            self.inlet.part().solved(&failure_key(id));
        }
    }

    /// Shows how far behind the logs under this log's name are.
    pub(super) fn show_lag(&self, id: LogId) {
        self.set_lag(&self.logs[id], None);
    }

    pub(super) fn hide_lag(&self, id: LogId) {
        self.set_lag(&self.logs[id], Some(id));
    }

    fn set_lag(&self, log: &Log, without: Option<LogId>) {
        let name: &Path = &log.name;
        let namesakes = || {
            let members = self.logs.members(&log.family).filter(|&(id, _)| Some(id) != without);
            members
                .map(|(_, log)| log)
                .filter(|log| *log.name == *name && log.loss.is_none() && !log.run.is_stranger)
        };
        if namesakes().next().is_none() {
            return self.inlet.part().forget_lag(&name.to_string_lossy());
        }
        let behind = || namesakes().filter(|log| log.run.behind_since_ms.is_some());
        let since_ms = behind().filter_map(|log| log.run.behind_since_ms).min();
        self.inlet.part().set_lag(&name.to_string_lossy(), behind().map(Log::unread_bytes).sum(), since_ms);
    }
}

pub(super) fn failure_key(id: LogId) -> String {
    format!("file {id}")
}
