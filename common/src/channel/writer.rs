//! The thread that gathers transactions into groups and commits each group with one round of syncs.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, oneshot, watch};

use super::record::Encoded;
use super::{Hold, Log, Position, Spans, Store, Transaction, View};
use crate::monitor::{Counter, Monitor, Part, Role};
use crate::sync::Locked;
use crate::time::Backoff;

/// Bounds the memory held by records that wait for their commit.
const MAX_UNCOMMITTED_BYTES: u64 = 2 << 20;
/// sled copies a node for each key in a commit, about 5 KB, and frees the copies only afterwards.
const MAX_GROUP_KEYS: usize = 256;
/// Under load, commits are this far apart unless half of that has piled up sooner.
const BUSY_INTERVAL: Duration = Duration::from_millis(10);
/// A group with more than this is a sign of load. A lone line never waits.
const BUSY_BYTES: u64 = 8 << 10;
/// How often a full disk is checked for new space.
const SPACE_POLL: Duration = Duration::from_millis(250);

/// The keys of the channel's problems that status looks for.
pub const WRITE_PROBLEM: &str = "write";
pub const DISK_PROBLEM: &str = "disk";

/// What the channel's handles share with the writer.
pub(super) struct Shared {
    pub store: Arc<dyn Store>,
    pub capacity_bytes: u64,
    pub part: Part,
    pub monitor: Monitor,
    pub queue: Mutex<Queue>,
    pub work: Condvar,
    /// The records of the last commit that had any. A reader that keeps up takes them from here.
    pub newest: Mutex<Vec<Encoded>>,
    pub room_changed: Notify,
    pub view: watch::Sender<Arc<View>>,
    pub delivered: watch::Sender<Position>,
    pub urged: watch::Sender<Position>,
}

#[derive(Default)]
pub(super) struct Queue {
    /// Where the next record goes.
    pub tail: Position,
    /// Each with the way to say that it is committed.
    pub transactions: Vec<(Transaction, oneshot::Sender<()>)>,
    /// Promised to writers or waiting for a commit.
    pub uncommitted_bytes: u64,
    pub room_bytes: u64,
    /// A record larger than the whole channel is let in when nothing else is there.
    pub takes_anything: bool,
    /// The room that the first writer in line is waiting for.
    pub wanted_bytes: u64,
    /// When the commit under way began.
    pub committing_since: Option<Instant>,
    /// Somebody cannot go on until the queued transactions are committed.
    pub is_awaited: bool,
    pub closed: bool,
}

impl Queue {
    /// Whether the commit should not wait for more to gather.
    pub fn is_pressing(&self) -> bool {
        self.uncommitted_bytes >= MAX_UNCOMMITTED_BYTES / 2
            || self.wanted_bytes > 0
            || self.is_awaited
            || self.closed
    }

    fn take_group(&mut self) -> (Vec<Transaction>, Vec<oneshot::Sender<()>>) {
        let mut keys = 0;
        let has_room = |(transaction, _): &&(Transaction, _)| {
            let is_taken = keys < MAX_GROUP_KEYS;
            keys += transaction.changes.len();
            is_taken
        };
        let count = self.transactions.iter().take_while(has_room).count();
        self.is_awaited = count < self.transactions.len();
        self.transactions.drain(..count).unzip()
    }

    pub fn admit(&mut self, bytes: u64) -> bool {
        let total = self.uncommitted_bytes + bytes;
        let alone = self.uncommitted_bytes == 0;
        let has_room = bytes == 0 || total <= self.room_bytes || (alone && self.takes_anything);
        self.wanted_bytes = if has_room { 0 } else { total };
        let admitted = has_room && (alone || total <= MAX_UNCOMMITTED_BYTES);
        if admitted {
            self.uncommitted_bytes = total;
        }
        admitted
    }
}

impl Shared {
    pub fn urge(&self, until: Position) {
        self.urged.send_if_modified(|urged| std::mem::replace(urged, until.max(*urged)) < until);
    }

    pub fn run(&self, mut log: Log) {
        let mut not_before = Instant::now();
        loop {
            let mut queue = self.wait_for_work(not_before);
            let (transactions, waiters) = queue.take_group();
            let (wanted_bytes, closed) = (queue.wanted_bytes, queue.closed && queue.transactions.is_empty());
            let started = Instant::now();
            drop(queue);

            if !self.commit_until_done(&mut log, &transactions, wanted_bytes) {
                return;
            }
            let bytes = transactions.iter().map(Transaction::record_bytes).sum();
            let appends = transactions.iter().filter(|transaction| !transaction.records.is_empty()).count();
            if appends > 0 {
                let records = transactions.into_iter().flat_map(|transaction| transaction.records);
                *self.newest.locked() = records.filter(|_| bytes <= MAX_UNCOMMITTED_BYTES).collect();
            }
            self.publish(&log, bytes);
            waiters.into_iter().for_each(|waiter| _ = waiter.send(()));
            if closed {
                return;
            }
            not_before = if bytes > BUSY_BYTES || appends > 2 { started + BUSY_INTERVAL } else { started };
        }
    }

    fn wait_for_work(&self, not_before: Instant) -> MutexGuard<'_, Queue> {
        let wait =
            |queue, limit| self.work.wait_timeout(queue, limit).unwrap_or_else(PoisonError::into_inner).0;
        let mut queue = self.queue.locked();
        if queue.transactions.is_empty() && !queue.closed {
            queue = match queue.wanted_bytes {
                0 => self.work.wait(queue).unwrap_or_else(PoisonError::into_inner),
                _ => wait(queue, SPACE_POLL),
            };
        }
        while let Some(rest) = not_before.checked_duration_since(Instant::now())
            && !queue.is_pressing()
        {
            queue = wait(queue, rest);
        }
        queue
    }

    /// Returns false only if the channel is closed while its disk keeps failing.
    fn commit_until_done(&self, log: &mut Log, transactions: &[Transaction], wanted_bytes: u64) -> bool {
        let mut backoff = Backoff::up_to(Duration::from_secs(1));
        loop {
            self.queue.locked().committing_since = Some(Instant::now());
            let Err(error) = log.commit(transactions, wanted_bytes) else {
                self.part.solved(WRITE_PROBLEM);
                return true;
            };
            self.part.count(Counter::Retries, 1);
            self.part.problem(
                WRITE_PROBLEM,
                format_args!("cannot write to the channel: {error}"),
                "Nothing is lost, and writing resumes by itself; free space or mend the disk of `data_dir`",
            );
            if self.queue.locked().closed {
                return false;
            }
            std::thread::sleep(backoff.next_delay());
        }
    }

    /// Tells optional sinks what was deleted ahead of them, since one that is down would never find out.
    fn count_missed(&self, old: &View, new: &View) {
        for (name, consumer) in new.consumers.iter().filter(|(_, own)| own.hold == Hold::WhileThereIsRoom) {
            let mut missed: Spans =
                old.segments.iter().copied().filter(|gone| new.segment_at(gone.start).is_none()).collect();
            consumer.progress.passed_on().iter().for_each(|passed| missed.remove(passed));
            if let Some(sink) = self.monitor.find(Role::Sink, name).filter(|_| missed.total_bytes() > 0) {
                sink.count(Counter::MissedBytes, missed.total_bytes());
                let advice = "It is optional, so the others do not wait; a larger `max_size` lets it fall further behind";
                sink.incident("the sink is too far behind, and misses events", advice);
            }
        }
    }

    pub fn publish(&self, log: &Log, committed_bytes: u64) {
        let view = log.view();
        self.count_missed(&self.view.borrow(), view);
        let (used_bytes, delivered, room_bytes) = (view.used_bytes(), view.delivered(), log.room_bytes());
        let disk_is_the_limit = room_bytes < self.capacity_bytes.saturating_sub(used_bytes);
        let wanted_bytes = {
            let mut queue = self.queue.locked();
            queue.committing_since = None;
            queue.uncommitted_bytes -= committed_bytes;
            queue.room_bytes = room_bytes;
            queue.takes_anything = used_bytes == 0 && !disk_is_the_limit;
            queue.wanted_bytes
        };
        let is_starved = wanted_bytes > room_bytes;
        self.view.send_if_modified(|old| *std::mem::replace(old, view.clone()) != **view);
        self.delivered.send_if_modified(|old| std::mem::replace(old, delivered) != delivered);
        self.room_changed.notify_waiters();

        let disk_is_full = is_starved && disk_is_the_limit;
        if disk_is_full {
            let advice = "Nothing is lost: new events wait where they are until there is space";
            self.part.problem(DISK_PROBLEM, "the disk of `data_dir` is full", advice);
        } else if room_bytes > 0 && committed_bytes > 0 {
            self.part.solved(DISK_PROBLEM);
        }
        // Sinks publish by themselves once they hold much of the channel. These cases need room before that.
        let needs_most_of_it = is_starved && wanted_bytes > self.capacity_bytes / 2;
        let memory_is_filling = self.store.is_volatile() && view.head - delivered > self.capacity_bytes / 2;
        if (disk_is_full || needs_most_of_it || memory_is_filling) && *self.urged.borrow() <= delivered {
            self.urge(view.head);
        }
    }
}
