use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::watch;

use super::{Channel, Commit, Damage, Position, Record, Span, Transaction, View, span};
use crate::batch::Batch;
use crate::monitor::{Counter, Part};
use crate::sync::{Locked, blocking};
use crate::time::now_ms;

/// A stretch of the channel. Entries follow each other without gaps.
#[derive(Clone, Debug)]
pub struct Entry {
    pub span: Span,
    /// `None` where the bytes are damaged or gone. The report of that is already committed.
    pub batch: Option<Batch>,
}

/// Reads committed records in order on behalf of a consumer.
pub struct Reader {
    channel: Channel,
    view: watch::Receiver<Arc<View>>,
    consumer: Part,
    /// What is left to hand out.
    wanted: Span,
    /// Each with the time at which it entered the channel, if that is known.
    ready: VecDeque<(Entry, Option<i64>)>,
    reading: Option<BoxFuture<'static, io::Result<Vec<Record>>>>,
    /// A consumer may tell a store or a collector that it is past damage, so the report must be on disk first.
    reporting: Option<Commit>,
}

impl Reader {
    pub(super) fn new(channel: Channel, consumer: Part, wanted: Span) -> Self {
        Self {
            view: channel.watch(),
            channel,
            consumer,
            wanted,
            ready: VecDeque::new(),
            reading: None,
            reporting: None,
        }
    }

    /// Where the next entry starts.
    pub fn position(&self) -> Position {
        self.wanted.start
    }

    /// Waits for the next entry, for ever once the reader's span is used up. Safe to cancel.
    pub async fn next(&mut self) -> io::Result<Entry> {
        loop {
            if let Some(reporting) = &mut self.reporting {
                reporting.await;
                self.reporting = None;
            }
            if let Some((entry, stored_at_ms)) = self.ready.pop_front() {
                self.wanted.start = entry.span.end;
                self.note_wait(stored_at_ms);
                return Ok(entry);
            }
            if let Some(reading) = &mut self.reading {
                let records = reading.await;
                self.reading = None;
                for record in records? {
                    if record.batch.is_none() {
                        self.reporting = self.report(&record);
                    }
                    let stored_at_ms = record.label.map(|label| label.stored_at_ms);
                    self.ready.push_back((Entry { span: record.span, batch: record.batch }, stored_at_ms));
                }
                continue;
            }
            let view = self.view.borrow_and_update().clone();
            let available = span(self.wanted.start, self.wanted.end.min(view.head));
            if available.is_empty() {
                self.view.changed().await.expect("the reader keeps its channel alive");
            } else if !self.take_newest(available) {
                let store = self.channel.shared.store.clone();
                self.reading = Some(blocking(move || view.read(&*store, available)).boxed());
            }
        }
    }

    /// Takes what the last commit holds from the start of `available`, which saves reading it back. False if nothing.
    fn take_newest(&mut self, available: Span) -> bool {
        let newest = self.channel.shared.newest.locked();
        let from_start = newest.iter().skip_while(|record| record.span.start != available.start);
        for record in from_start.take_while(|record| record.span.end <= available.end) {
            let entry = Entry { span: record.span, batch: Some(record.batch.clone()) };
            self.ready.push_back((entry, Some(record.stored_at_ms)));
        }
        !self.ready.is_empty()
    }

    fn note_wait(&self, stored_at_ms: Option<i64>) {
        let since_ms = stored_at_ms.filter(|_| self.wanted.start < self.view.borrow().head);
        let waited =
            Duration::from_millis(since_ms.map_or(0, |since_ms| (now_ms() - since_ms).max(0) as u64));
        self.channel.handle.congestion.locked().note_read(self.consumer.name(), waited, Instant::now());
    }

    fn report(&self, record: &Record) -> Option<Commit> {
        let (view, unread) = (self.channel.view(), record.span);
        let size = bytesize::ByteSize(unread.len());
        if view.is_optional(self.consumer.name()) {
            // What was deleted has been counted already. Damage is for the required consumers to report.
            if view.segment_at(unread.start).is_some() {
                self.consumer.count(Counter::MissedBytes, unread.len());
            }
            return None;
        }
        let shared = &self.channel.shared;
        if !view.damages.iter().any(|known| known.span == unread) {
            shared.part.count(Counter::LostBytes, unread.len());
        }
        let cause = match view.segment_at(unread.start) {
            Some(segment) => {
                let bytes =
                    shared.store.read(segment.start, unread.start - segment.start, unread.len() as usize);
                shared.store.set_aside(unread.start, &bytes.unwrap_or_default());
                "are damaged, and were set aside in the folder `damaged`"
            }
            None => {
                "were deleted once a collector had staged them, and that collector has not delivered them"
            }
        };
        shared.part.problem(
            "damage",
            format_args!("{size} of the channel at position {} {cause}", unread.start),
            "A sender that still holds those events sends them again; otherwise they may be lost. Check the disks",
        );
        let origin = record.label.as_ref().and_then(|label| label.origin.clone());
        let damage = Some(Damage { span: unread, origin, found_at_ms: now_ms() });
        Some(self.channel.submit(Transaction { damage, ..Transaction::default() }))
    }
}
