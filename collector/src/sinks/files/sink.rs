//! Gathers each partition's text into blocks, and decides when files end.
//!
//! - A partition has at most one open file, and its files are named in the order of their events.
//! - A commit ends every file, since they share one cursor. They are published while the next ones are written.
//! - Memory is bounded however many partitions there are: past a limit, blocks and then files get smaller.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::mem::take;
use std::sync::Arc;

use foldhash::HashMap;
use futures::FutureExt;
use logchute_common::batch::BLOCK_BYTES;
use logchute_common::channel::{Changes, Span};
use logchute_common::sync::parallelism;
use logchute_common::time::now_ms;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::journal::{Finished, Journal};
use super::layout::Namer;
use super::settings::Settings;
use super::split::{Piece, Split, Splitter};
use super::store::Store;
use super::writer::{Work, Writer, Writers};
use crate::sinks::{Delivery, Publishing, Sink, SinkContext};

/// A piece of this size compresses well alone, and is not copied.
const LARGE_PIECE_BYTES: usize = BLOCK_BYTES / 4;
const MAX_GATHERED_BYTES: usize = 16 << 20;
const MAX_WAITING_BYTES: usize = 48 << 20;
/// Reaching it brings the commit forward.
const MAX_FILES: usize = 4096;

pub struct FileSink<S> {
    settings: Arc<Settings>,
    splitter: Arc<Splitter<S>>,
    writers: Arc<Writers<S>>,
    journal: Journal<S>,
    namer: Namer,
    /// Deliveries that are being split on other threads, in order.
    splitting: VecDeque<AbortOnDropHandle<anyhow::Result<Split>>>,
    max_splitting: usize,
    files: Files,
    publishing: Option<Publishing>,
}

/// The files since the last commit.
#[derive(Default)]
struct Files {
    tasks: JoinSet<anyhow::Result<Finished>>,
    finished: Vec<Finished>,
    /// By partition.
    open: HashMap<String, OpenFile>,
    gathered_bytes: usize,
    largest_bytes: u64,
    events: u64,
}

struct OpenFile {
    writer: Writer,
    /// Small pieces, on their way to being one block.
    gathered: Vec<u8>,
    text_bytes: u64,
}

impl<S: Store> FileSink<S> {
    pub fn new(settings: Settings, store: Arc<S>, journal: Journal<S>, context: &SinkContext) -> Self {
        let (settings, known_folders) = (Arc::new(settings), Default::default());
        Self {
            namer: Namer::new(context.channel.id(), journal.last_name_ms(), settings.codec.extension()),
            writers: Arc::new(Writers::new(store.clone(), settings.codec)),
            splitter: Arc::new(Splitter {
                settings: settings.clone(),
                store,
                context: context.clone(),
                known_folders,
            }),
            settings,
            journal,
            splitting: VecDeque::new(),
            max_splitting: parallelism().min(16),
            files: Files::default(),
            publishing: None,
        }
    }

    async fn place_until(&mut self, left_splitting: usize) -> anyhow::Result<()> {
        while self.splitting.len() > left_splitting
            && let Some(split) = self.splitting.pop_front()
        {
            self.place(split.await??).await?;
        }
        Ok(())
    }

    async fn place(&mut self, mut split: Split) -> anyhow::Result<()> {
        loop {
            for (partition, piece) in take(&mut split.pieces) {
                self.add(&split.partitions.values[partition], piece).await;
            }
            self.bound_gathered().await;
            self.files.bound_waiting().await?;
            if split.is_done() {
                return Ok(());
            }
            split = split.cut().await;
        }
    }

    async fn add(&mut self, partition: &str, piece: Piece) {
        let Files { tasks, open, gathered_bytes, largest_bytes, .. } = &mut self.files;
        let file = match open.get_mut(partition) {
            Some(file) => file,
            None => {
                let path = format!("{partition}{}", self.namer.next(now_ms()));
                let announced = self.journal.announce(&path, self.namer.last_ms);
                let (writer, task) = self.writers.clone().start(path, announced);
                tasks.spawn(task);
                let file = OpenFile { writer, gathered: Vec::new(), text_bytes: 0 };
                open.entry(partition.to_owned()).or_insert(file)
            }
        };
        file.text_bytes += piece.text.len() as u64;
        *largest_bytes = file.text_bytes.max(*largest_bytes);
        if piece.text.len() >= LARGE_PIECE_BYTES {
            *gathered_bytes -= file.send_gathered(&self.writers).await;
            file.send(self.writers.encode(piece).await).await;
        } else {
            file.gathered.extend_from_slice(&piece.text);
            *gathered_bytes += piece.text.len();
            if file.gathered.len() >= BLOCK_BYTES - LARGE_PIECE_BYTES {
                *gathered_bytes -= file.send_gathered(&self.writers).await;
            }
        }
        if file.text_bytes >= self.settings.roll_bytes {
            self.files.end(partition).await;
        }
    }

    async fn bound_gathered(&mut self) {
        let Files { open, gathered_bytes, .. } = &mut self.files;
        if *gathered_bytes > MAX_GATHERED_BYTES {
            let average_bytes = *gathered_bytes / open.len();
            for file in open.values_mut().filter(|file| file.gathered.len() >= average_bytes) {
                *gathered_bytes -= file.send_gathered(&self.writers).await;
            }
        }
    }
}

impl OpenFile {
    /// A writer that has failed takes nothing. Its task reports why, before any commit.
    async fn send(&self, work: Work) {
        let _ = self.writer.work.send(work).await;
    }

    /// Returns how many bytes that was.
    async fn send_gathered<S: Store>(&mut self, writers: &Writers<S>) -> usize {
        let text = take(&mut self.gathered).into_boxed_slice();
        let bytes = text.len();
        if bytes > 0 {
            self.send(writers.encode(Piece { text: text.into(), frame: None }).await).await;
        }
        bytes
    }
}

impl Files {
    async fn end(&mut self, partition: &str) {
        if let Some(mut file) = self.open.remove(partition) {
            let text = take(&mut file.gathered);
            self.gathered_bytes -= text.len();
            file.send(Work::Finish(text.into())).await;
        }
    }

    /// Frees memory by ending the files that hold the most.
    async fn bound_waiting(&mut self) -> anyhow::Result<()> {
        let mut waiting_bytes: usize = self.open.values().map(|file| file.writer.memory_bytes()).sum();
        if waiting_bytes <= MAX_WAITING_BYTES {
            return Ok(());
        }
        let sizes = self.open.iter().map(|(name, file)| (Reverse(file.writer.memory_bytes()), name.clone()));
        let mut largest_first: Vec<_> = sizes.collect();
        largest_first.sort();
        for (Reverse(bytes), partition) in largest_first {
            self.end(&partition).await;
            waiting_bytes = waiting_bytes.saturating_sub(bytes);
            if waiting_bytes <= MAX_WAITING_BYTES / 8 * 7 {
                break;
            }
        }
        self.finish_until(self.open.len()).await
    }

    /// Safe to cancel.
    async fn finish_until(&mut self, left_running: usize) -> anyhow::Result<()> {
        while self.tasks.len() > left_running
            && let Some(outcome) = self.tasks.join_next().await
        {
            self.finished.push(outcome??);
        }
        Ok(())
    }
}

impl<S: Store> Sink for FileSink<S> {
    async fn write(&mut self, delivery: Delivery) -> anyhow::Result<()> {
        self.files.events += delivery.events.len() as u64;
        let is_heavy = self.splitter.is_heavy(&delivery.events);
        let split = self.splitter.clone().split(delivery);
        // What is still being split when a file fills up would make a tiny file of its own.
        let margin_bytes = (4 * BLOCK_BYTES * (self.max_splitting + 1)) as u64;
        if is_heavy && self.files.largest_bytes + margin_bytes < self.settings.roll_bytes {
            self.splitting.push_back(AbortOnDropHandle::new(tokio::spawn(split)));
            return self.place_until(self.max_splitting).await;
        }
        self.place_until(0).await?;
        self.place(split.await?).await
    }

    fn commit_at(&self, first_write: Instant) -> Instant {
        let Files { tasks, finished, largest_bytes, .. } = &self.files;
        let is_full = *largest_bytes >= self.settings.roll_bytes || tasks.len() + finished.len() >= MAX_FILES;
        if is_full { first_write } else { first_write + self.settings.roll_interval }
    }

    async fn commit(&mut self, span: Span) -> anyhow::Result<Changes> {
        self.place_until(0).await?;
        let (mut files, journal) = (take(&mut self.files), self.journal.clone());
        for partition in Vec::from_iter(files.open.keys().cloned()) {
            files.end(&partition).await;
        }
        let publishing = async move {
            files.finish_until(0).await?;
            journal.publish(span.end, files.finished, files.events).await
        };
        self.publishing = Some(publishing.boxed());
        Ok(Changes::default())
    }

    fn take_publishing(&mut self) -> Option<Publishing> {
        self.publishing.take()
    }

    async fn failure(&mut self) -> anyhow::Error {
        match self.files.finish_until(0).await {
            Ok(()) => std::future::pending().await,
            Err(error) => error,
        }
    }
}
