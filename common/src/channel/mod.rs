//! The channel: an ordered queue of batches, bounded in bytes, with one cursor per sink.
//!
//! What always holds, even after a power cut:
//!
//! - A transaction is saved whole or not at all, and never before one that was submitted earlier.
//! - Readers see only records that are fsynced together with the checkpoints and notes that came with them.
//! - A commit never fails. A full channel or a failing disk makes it wait.
//! - A record is deleted only when every consumer's [`Hold`] allows it.
//! - A span that a required consumer could not read is in [`View::damages`] before its cursor is past it.

mod config;
mod congestion;
mod disk;
mod log;
mod memory;
mod reader;
mod record;
mod spans;
mod state;
mod store;
#[cfg(test)]
mod tests;
mod transaction;
mod view;
mod writer;

use std::collections::BTreeMap;
use std::path::Path;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use tokio::sync::{oneshot, watch};

pub use self::config::{ChannelConfig, Medium};
use self::congestion::Congestion;
pub use self::disk::{DiskStore, Snapshot};
pub use self::log::Log;
use self::memory::MemoryStore;
pub use self::reader::{Entry, Reader};
pub use self::record::{Label, Origin, Record};
pub use self::spans::{Position, Span, Spans, span};
pub use self::state::{Changes, Shelf, State};
pub use self::store::Store;
pub use self::transaction::{Append, Damage, Progress, Transaction};
pub use self::view::{Consumer, Epoch, Hold, View};
pub(crate) use self::writer::{DISK_PROBLEM, WRITE_PROBLEM};
use self::writer::{Queue, Shared};
use crate::id::Id;
use crate::monitor::{Monitor, Part, Role};
use crate::sync::{Locked, blocking};
use crate::time::now_ms;

/// Cheap to clone. The data folder is unlocked when the last clone is dropped.
#[derive(Clone)]
pub struct Channel {
    shared: Arc<Shared>,
    handle: Arc<Handle>,
}

struct Handle {
    id: Id,
    was_rebuilt: bool,
    /// Fair, so writers get room in turn and a flooding one cannot starve the rest.
    line: tokio::sync::Mutex<()>,
    congestion: Mutex<Congestion>,
    shared: Arc<Shared>,
    writer: Option<JoinHandle<()>>,
}

impl Channel {
    /// `consumers` names every sink, with how long the channel must hold records for it.
    pub fn open(
        data_dir: &Path,
        config: &ChannelConfig,
        consumers: &BTreeMap<String, Hold>,
        monitor: &Monitor,
    ) -> anyhow::Result<Self> {
        Self::over(DiskStore::open(data_dir)?, config, consumers, monitor)
    }

    /// For a caller that must look at the saved state before it can name the consumers.
    pub fn over(
        disk: DiskStore,
        config: &ChannelConfig,
        consumers: &BTreeMap<String, Hold>,
        monitor: &Monitor,
    ) -> anyhow::Result<Self> {
        let (id, was_rebuilt) = (disk.id(), disk.was_rebuilt());
        let (kind, store): (_, Arc<dyn Store>) = match config.medium {
            Medium::Disk => ("disk", Arc::new(disk)),
            Medium::Memory => ("memory", Arc::new(MemoryStore::over(disk)?)),
        };
        let capacity_bytes = config.capacity_bytes();
        let log = Log::open(store.clone(), capacity_bytes, consumers, Id::random().0 as u64)?;
        let part = monitor.part(Role::Channel, "channel", kind);
        if was_rebuilt {
            let advice = "Nothing is lost, but events may be delivered twice. Check the disk";
            part.problem(
                "rebuilt",
                "the channel's state was damaged and has been rebuilt from its segments",
                advice,
            );
        }

        let shared = Arc::new(Shared {
            store,
            capacity_bytes,
            part,
            monitor: monitor.clone(),
            queue: Mutex::new(Queue { tail: log.view().head, ..Queue::default() }),
            work: Default::default(),
            newest: Default::default(),
            room_changed: Default::default(),
            view: Default::default(),
            delivered: Default::default(),
            urged: Default::default(),
        });
        shared.publish(&log, 0);
        let for_writer = shared.clone();
        let writer =
            Some(std::thread::Builder::new().name("channel".into()).spawn(move || for_writer.run(log))?);
        let (line, congestion) = Default::default();
        let handle = Handle { id, was_rebuilt, line, congestion, shared: shared.clone(), writer };
        Ok(Self { shared, handle: Arc::new(handle) })
    }

    /// Refuses a reload that would leave a backlog with no sink or no disk. `is_stuck` names the sinks that
    /// will not catch up as the pipeline stops.
    pub fn check_reload(
        &self,
        config: &ChannelConfig,
        stays: impl Fn(&str) -> bool,
        is_stuck: impl Fn(&str) -> bool,
    ) -> anyhow::Result<()> {
        let mut view = View::clone(&self.view());
        view.consumers.retain(|name, _| is_stuck(name));
        match config.medium {
            _ if self.is_volatile() => Ok(()),
            Medium::Disk => view.check_none_stranded(stays),
            Medium::Memory => view.check_drained(),
        }
    }

    /// The node's id, which lives in the data folder.
    pub fn id(&self) -> Id {
        self.handle.id
    }

    /// Whether this start found the state damaged, so that checkpoints may be old or missing.
    pub fn was_rebuilt(&self) -> bool {
        self.handle.was_rebuilt
    }

    pub fn is_volatile(&self) -> bool {
        self.shared.store.is_volatile()
    }

    pub fn capacity_bytes(&self) -> u64 {
        self.shared.capacity_bytes
    }

    /// Whether a writer is waiting for room.
    pub fn is_full(&self) -> bool {
        self.shared.queue.locked().wanted_bytes > 0
    }

    /// How long the current attempt to write has been under way.
    pub fn committing_for(&self) -> Duration {
        self.shared.queue.locked().committing_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub fn view(&self) -> Arc<View> {
        self.shared.view.borrow().clone()
    }

    /// Changes with every commit.
    pub fn watch(&self) -> watch::Receiver<Arc<View>> {
        self.shared.view.subscribe()
    }

    /// Follows [`View::delivered`], which changes far less often than the view.
    pub fn watch_delivered(&self) -> watch::Receiver<Position> {
        self.shared.delivered.subscribe()
    }

    /// What has been committed to a shelf.
    pub fn saved(&self, shelf: &Shelf) -> State {
        self.shared.store.saved(shelf)
    }

    /// Waits for this writer's turn, and for room.
    pub async fn reserve(&self, bytes: u64) -> Room {
        let _turn = self.handle.line.lock().await;
        let _withdraw = Withdraw(&self.shared);
        let mut asked_for_room = false;
        loop {
            let room_changed = self.shared.room_changed.notified();
            {
                let mut queue = self.shared.queue.locked();
                if queue.admit(bytes) {
                    return Room { channel: self.clone(), bytes };
                }
                if queue.wanted_bytes > 0 && !std::mem::replace(&mut asked_for_room, true) {
                    // An empty transaction makes the writer look for segments to give up.
                    drop(self.enqueue(&mut queue, Transaction::default()));
                }
            }
            room_changed.await;
        }
    }

    /// Queues a transaction. It is committed whether or not the result is awaited.
    pub fn submit(&self, transaction: Transaction) -> Commit {
        self.enqueue(&mut self.shared.queue.locked(), transaction)
    }

    fn enqueue(&self, queue: &mut Queue, transaction: Transaction) -> Commit {
        let (waiter, commit) = oneshot::channel();
        queue.transactions.push((transaction, waiter));
        // While a group gathers, the writer wakes by itself.
        if queue.transactions.len() == 1 || queue.is_pressing() {
            self.shared.work.notify_one();
        }
        Commit(Some(commit))
    }

    /// Commits what is queued without the pause that lets a busy channel gather larger groups.
    pub fn hurry(&self) {
        let mut queue = self.shared.queue.locked();
        queue.is_awaited = !queue.transactions.is_empty();
        if queue.is_awaited {
            self.shared.work.notify_one();
        }
    }

    /// Waits for everything submitted so far, and returns the head.
    pub async fn flush(&self) -> Position {
        let commit = self.submit(Transaction::default());
        self.hurry();
        commit.await;
        self.view().head
    }

    /// Reads `wanted`, whose ends lie between records or at `Position::MAX`, for the consumer named like the part.
    pub fn reader(&self, consumer: &Part, wanted: Span) -> Reader {
        Reader::new(self.clone(), consumer.clone(), wanted)
    }

    /// When the record at `position` entered the channel, if it is there.
    pub async fn stored_at_ms(&self, position: Position) -> Option<i64> {
        let (view, store) = (self.view(), self.shared.store.clone());
        let wanted = Some(span(position, view.head)).filter(|wanted| !wanted.is_empty())?;
        let records = blocking(move || view.read(&*store, wanted)).await.ok()?;
        Some(records.first()?.label.as_ref()?.stored_at_ms)
    }

    /// Asks the sinks, through every hop, to deliver all before `until` without waiting for their roll intervals.
    pub fn urge(&self, until: Position) {
        self.shared.urge(until);
    }

    pub fn watch_urged(&self) -> watch::Receiver<Position> {
        self.shared.urged.subscribe()
    }

    /// Urges, and waits until every required sink has delivered all before `until`.
    pub async fn deliver(&self, until: Position) {
        self.urge(until);
        self.watch_delivered().wait_for(|&delivered| delivered >= until).await.expect("the channel is alive");
    }

    /// How long a backlog that is safe where it is should stay there, so that fresh events do not queue behind it.
    pub fn congestion_pause(&self) -> Duration {
        self.handle.congestion.locked().pause(Instant::now())
    }

    /// Takes in the pause that a consumer's next hop asks for.
    pub fn note_next_hop_pause(&self, consumer: &str, pause: Duration) {
        self.handle.congestion.locked().note_next_hop(consumer, pause, Instant::now());
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.shared.queue.locked().closed = true;
        self.shared.work.notify_one();
        if let Some(writer) = self.writer.take() {
            let _ = writer.join();
        }
    }
}

/// Takes back a request for room when its writer stops waiting.
struct Withdraw<'a>(&'a Shared);

impl Drop for Withdraw<'_> {
    fn drop(&mut self) {
        self.0.queue.locked().wanted_bytes = 0;
    }
}

/// Space promised to one writer.
pub struct Room {
    channel: Channel,
    bytes: u64,
}

impl Room {
    /// Queues the batches. `notes` learns the span that they get, and what it returns is committed with them.
    pub fn append(self, append: Append, notes: impl FnOnce(Span) -> Changes) -> (Span, Commit) {
        let mut queue = self.channel.shared.queue.locked();
        let (span, mut transaction) = append.at(queue.tail, now_ms());
        transaction.changes.merge(notes(span));
        queue.tail = span.end;
        queue.uncommitted_bytes += span.len();
        (span, self.channel.enqueue(&mut queue, transaction))
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.channel.shared.queue.locked().uncommitted_bytes -= self.bytes;
        self.channel.shared.room_changed.notify_waiters();
    }
}

/// Completes when a transaction is committed: on a disk channel, it then survives a kill and a power cut.
///
/// Never completes if the channel closes first.
pub struct Commit(Option<oneshot::Receiver<()>>);

impl Future for Commit {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<()> {
        let Some(waiter) = &mut self.0 else { return Poll::Pending };
        let outcome = std::task::ready!(Pin::new(waiter).poll(context));
        self.0 = None;
        if outcome.is_ok() { Poll::Ready(()) } else { Poll::Pending }
    }
}
