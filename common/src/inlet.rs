//! The way from a source into the channel: interceptors, compression and the commit.
//!
//! Blocks are worked on in parallel and committed in the order in which they were sent.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::batch::{BLOCK_BYTES, Batch, Events, Headers};
use crate::channel::{Append, Changes, Channel, Commit, Position, Shelf, State};
use crate::interceptors::Interceptors;
use crate::monitor::{Counter, Part};
use crate::sync::{blocking, parallelism};

/// More would make the agent a burden on a web server.
const MAX_PARALLEL_BLOCKS: usize = 4;
/// Less than this is sealed sooner than it is handed to another thread.
const INLINE_BYTES: usize = 16 << 10;
const MAX_QUEUED_JOBS: usize = 64;

/// How long a source runs.
#[derive(Clone, Debug, Default)]
pub struct RunMode {
    /// Take what is there as complete, send it and return.
    pub once: bool,
    pub stop: CancellationToken,
}

/// Who intercepts and compresses events.
#[derive(Clone, Copy, PartialEq)]
pub enum Sealer {
    /// Other threads, so that the caller can go on.
    Pool,
    /// For a caller that may block and has nothing else to do. It saves waking a thread.
    Caller,
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Inlet {
    channel: Channel,
    part: Part,
    headers: Headers,
    interceptors: Arc<Interceptors>,
    budget: Arc<Semaphore>,
    budget_bytes: usize,
    jobs: mpsc::Sender<Job>,
}

struct Job {
    batches: BoxFuture<'static, Vec<Batch>>,
    text_bytes: usize,
    checkpoints: Changes,
    budget: OwnedSemaphorePermit,
    queued: oneshot::Sender<(Position, Commit)>,
}

impl Inlet {
    /// The source is named like `part`.
    pub fn new(channel: Channel, part: Part, headers: Headers, interceptors: Interceptors) -> Self {
        let budget_bytes = (parallelism().min(MAX_PARALLEL_BLOCKS) + 1) * BLOCK_BYTES;
        let (jobs, queue) = mpsc::channel(MAX_QUEUED_JOBS);
        tokio::spawn(append_in_order(queue, channel.clone(), part.clone()));
        let (headers, interceptors) = (source_headers(part.name(), &headers), Arc::new(interceptors));
        Self {
            channel,
            part,
            headers,
            interceptors,
            budget: Arc::new(Semaphore::new(budget_bytes)),
            budget_bytes,
            jobs,
        }
    }

    /// What every event of this source should carry.
    pub fn headers(&self) -> &Headers {
        &self.headers
    }

    pub fn part(&self) -> &Part {
        &self.part
    }

    /// The source's checkpoints as last committed.
    pub fn saved(&self) -> State {
        self.channel.saved(&Shelf::checkpoints(self.part.name()))
    }

    /// See [`Channel::was_rebuilt`]. A source must then not take missing checkpoints for a first start.
    pub fn was_rebuilt(&self) -> bool {
        self.channel.was_rebuilt()
    }

    /// See [`Channel::congestion_pause`].
    pub fn is_congested(&self) -> bool {
        !self.channel.congestion_pause().is_zero()
    }

    /// Queues events and checkpoints for one atomic commit. Waits while the channel pushes back.
    ///
    /// If cancelled, it has queued nothing.
    pub async fn send(&self, events: Vec<Events>, checkpoints: Changes) -> Receipt {
        self.send_by(Sealer::Pool, events, checkpoints).await
    }

    pub async fn send_by(&self, sealer: Sealer, events: Vec<Events>, checkpoints: Changes) -> Receipt {
        let text_bytes = events.iter().map(|events| events.text().len()).sum::<usize>();
        // However little of a block a job is, it takes a thread, a compressor and often a block's buffer.
        let weight = if text_bytes < INLINE_BYTES { text_bytes } else { text_bytes.max(BLOCK_BYTES) };
        let share = weight.min(self.budget_bytes) as u32;
        let budget = self.budget.clone().acquire_many_owned(share).await.expect("the budget is never closed");
        let (queued, receipt) = oneshot::channel();
        // The queue closes only as the runtime shuts down, and the receipt then never completes.
        if let Ok(slot) = self.jobs.reserve().await {
            let (interceptors, part) = (self.interceptors.clone(), self.part.clone());
            let seal = move || interceptors.seal(events, &part);
            let is_inline = sealer == Sealer::Caller || text_bytes < INLINE_BYTES;
            let batches = if is_inline { ready(seal()).boxed() } else { blocking(seal).boxed() };
            self.part.queue(text_bytes as u64);
            slot.send(Job { batches, text_bytes, checkpoints, budget, queued });
        }
        Receipt { channel: self.channel.clone(), receipt }
    }

    /// Waits until everything sent so far is committed.
    pub async fn flush(&self) {
        self.send(Vec::new(), Changes::default()).await.committed().await;
    }

    /// Waits until the final stores hold everything sent so far.
    pub async fn deliver(&self) {
        let end = self.send(Vec::new(), Changes::default()).await.committed().await;
        self.channel.deliver(end).await;
    }
}

/// May be dropped: the commit goes ahead.
pub struct Receipt {
    channel: Channel,
    receipt: oneshot::Receiver<(Position, Commit)>,
}

impl Receipt {
    /// Waits until the original may be destroyed: the events then survive a kill and a power cut.
    pub async fn safe(self) {
        let channel = self.channel.clone();
        let end = self.committed().await;
        if channel.is_volatile() {
            channel.deliver(end).await;
        }
    }

    async fn committed(self) -> Position {
        let Ok((end, commit)) = self.receipt.await else { return std::future::pending().await };
        self.channel.hurry();
        commit.await;
        end
    }
}

async fn append_in_order(mut jobs: mpsc::Receiver<Job>, channel: Channel, part: Part) {
    let shelf = Shelf::checkpoints(part.name());
    while let Some(Job { batches, text_bytes, checkpoints, budget, queued }) = jobs.recv().await {
        let append = Append { batches: batches.await, origin: None, checkpoints: shelf.place(checkpoints) };
        let room = channel.reserve(append.batch_bytes()).await;
        for batch in &append.batches {
            part.count(Counter::Events, batch.event_count() as u64);
            part.count(Counter::Bytes, batch.text_bytes() as u64);
        }
        let (span, commit) = room.append(append, |_| Changes::default());
        part.dequeue(text_bytes as u64);
        drop(budget);
        let _ = queued.send((span.end, commit));
    }
}

/// What every event of a source carries. Its configured headers add to, and may override, `host` and `source`.
pub fn source_headers(name: &str, configured: &Headers) -> Headers {
    [("host", host_name().as_str()), ("source", name)].into_iter().chain(configured.iter()).collect()
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
