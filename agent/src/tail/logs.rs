//! All known logs, with the indexes that find them.
//!
//! Saved fields change only through [`Logs::update`], which keeps the indexes true and marks the log to
//! be saved. Lost logs are bounded in age and number, so the whole stays in proportion to the files on disk.

use std::collections::{BTreeSet, HashMap};
use std::ops::Index;
use std::path::Path;

use super::log::{Family, Log, LogId, RunState};
use crate::files::{FileId, Lead};

const KEEP_LOST_NS: i64 = 7 * 24 * 3600 * 1_000_000_000;
/// More are kept if more were ever alive at once, so that a remount loses none.
const KEEP_LOST_COUNT: usize = 1024;
/// How many living logs that begin alike are compared with a new file.
const MAX_LIVING_LOOKALIKES: usize = 8;

#[derive(Default)]
pub struct Logs {
    /// Boxed, so that the table's spare room is small.
    logs: HashMap<LogId, Box<Log>>,
    next_id: LogId,
    by_file: HashMap<FileId, LogId>,
    by_family: HashMap<Family, Vec<LogId>>,
    /// The flag says whether the log is lost.
    by_lead: BTreeSet<(Lead, bool, LogId)>,
    by_loss_time: BTreeSet<(i64, LogId)>,
    most_alive: usize,
    unsaved: BTreeSet<LogId>,
    /// Blank, and unchanged since they were found. One that is not saved is only found again, so these can wait.
    found: BTreeSet<LogId>,
    open_event_bytes: usize,
}

impl Index<LogId> for Logs {
    type Output = Log;

    fn index(&self, id: LogId) -> &Log {
        &self.logs[&id]
    }
}

impl Logs {
    /// New logs get ids from `unused_id` on, or above those of `saved`.
    pub fn restore(saved: Vec<(LogId, Log)>, unused_id: LogId) -> Self {
        let mut logs = Self { next_id: unused_id, ..Self::default() };
        for (id, log) in saved {
            logs.next_id = logs.next_id.max(id + 1);
            logs.attach(id, Box::new(log));
        }
        logs.most_alive = logs.most_alive.max(logs.by_loss_time.len());
        logs
    }

    pub fn get(&self, id: LogId) -> Option<&Log> {
        self.logs.get(&id).map(AsRef::as_ref)
    }

    pub fn iter(&self) -> impl Iterator<Item = (LogId, &Log)> {
        self.logs.iter().map(|(&id, log)| (id, log.as_ref()))
    }

    pub fn run(&mut self, id: LogId) -> &mut RunState {
        &mut self.logs.get_mut(&id).expect("the log is known").run
    }

    pub fn insert(&mut self, log: Log) -> LogId {
        let id = self.next_id;
        self.next_id += 1;
        if log.is_blank() { &mut self.found } else { &mut self.unsaved }.insert(id);
        self.attach(id, Box::new(log));
        id
    }

    pub fn update<T>(&mut self, id: LogId, change: impl FnOnce(&mut Log) -> T) -> T {
        let mut log = self.remove(id);
        let outcome = change(&mut log);
        self.attach(id, log);
        outcome
    }

    pub fn remove(&mut self, id: LogId) -> Box<Log> {
        let log = self.logs.remove(&id).expect("the log is known");
        if self.by_file.get(&log.stat.id) == Some(&id) {
            self.by_file.remove(&log.stat.id);
        }
        if let Some(members) = self.by_family.get_mut(&log.family) {
            members.retain(|&member| member != id);
            if members.is_empty() {
                self.by_family.remove(&log.family);
            }
        }
        self.by_lead.remove(&(log.progress.fingerprint.lead(), log.loss.is_some(), id));
        if let Some(loss) = log.loss {
            self.by_loss_time.remove(&(loss.noticed_ns, id));
        }
        self.open_event_bytes -= log.progress.cut.open_event_bytes();
        self.found.remove(&id);
        self.unsaved.insert(id);
        log
    }

    fn attach(&mut self, id: LogId, log: Box<Log>) {
        match log.loss {
            None => drop(self.by_file.insert(log.stat.id, id)),
            Some(loss) => {
                self.by_loss_time.insert((loss.noticed_ns, id));
                if !loss.was_overwritten {
                    self.by_file.entry(log.stat.id).or_insert(id);
                }
            }
        }
        self.by_family.entry(log.family.clone()).or_insert_with(|| Vec::with_capacity(1)).push(id);
        self.by_lead.insert((log.progress.fingerprint.lead(), log.loss.is_some(), id));
        self.open_event_bytes += log.progress.cut.open_event_bytes();
        self.logs.insert(id, log);
        self.most_alive = self.most_alive.max(self.logs.len() - self.by_loss_time.len());
    }

    /// The log that `file` held when it was last seen.
    pub fn in_file(&self, file: FileId) -> Option<LogId> {
        self.by_file.get(&file).copied()
    }

    pub fn members(&self, family: &Path) -> impl Iterator<Item = (LogId, &Log)> {
        self.by_family.get(family).into_iter().flatten().map(|&id| (id, &self[id]))
    }

    /// The lost logs and the newest living ones that begin with one of `leads`.
    pub fn beginning_like(&self, leads: &[Lead]) -> Vec<LogId> {
        let newest_first = |lost| {
            let bucket = move |&lead| self.by_lead.range((lead, lost, 0)..=(lead, lost, LogId::MAX)).rev();
            leads.iter().flat_map(bucket).map(|&(_, _, id)| id)
        };
        newest_first(true).chain(newest_first(false).take(MAX_LIVING_LOOKALIKES)).collect()
    }

    /// The oldest lost log, if it is time to forget it.
    pub fn expired(&self, now_ns: i64) -> Option<LogId> {
        let &(noticed_ns, id) = self.by_loss_time.first()?;
        let are_too_many = self.by_loss_time.len() > self.most_alive.max(KEEP_LOST_COUNT);
        let is_reported = self[id].loss.is_some_and(|loss| loss.is_reported);
        (is_reported && (are_too_many || now_ns - noticed_ns > KEEP_LOST_NS)).then_some(id)
    }

    /// The memory that multiline events hold while they wait for their next line.
    pub fn open_event_bytes(&self) -> usize {
        self.open_event_bytes
    }

    /// The logs changed or removed since the last call, and up to `max_found` of the blank new ones.
    pub fn take_unsaved(&mut self, max_found: usize) -> BTreeSet<LogId> {
        self.unsaved.extend(std::iter::from_fn(|| self.found.pop_first()).take(max_found));
        std::mem::take(&mut self.unsaved)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_logs_of_which_nothing_is_known_wait_for_a_later_commit() {
        let (mut logs, path) = (Logs::default(), Path::new("/app.log"));
        let blank = || Log::blank(path, path, path, Default::default());
        let [first, second, changed] = [(); 3].map(|()| logs.insert(blank()));
        let placed = logs.insert(Log { is_exhausted: true, ..blank() });
        logs.update(changed, |log| log.stat.size = 1);
        assert_eq!(logs.take_unsaved(1), [first, changed, placed].into());
        assert_eq!(logs.take_unsaved(1), [second].into());
    }
}
