//! What is committed in one piece.

use prost::Message;

use super::record::{self, Encoded, Label};
use super::{Changes, Origin, Position, Span, Spans, span};
use crate::batch::Batch;

/// What a consumer no longer needs.
#[derive(Clone, PartialEq, Message)]
pub struct Progress {
    /// Committed by the final stores.
    #[prost(message, required, tag = "1")]
    pub delivered: Spans,
    /// On the next hop's disk: deleted when the channel is short of room.
    #[prost(message, required, tag = "2")]
    pub staged: Spans,
}

impl Progress {
    pub fn up_to(cursor: Position) -> Self {
        Self { delivered: [span(0, cursor)].into_iter().collect(), staged: Spans::default() }
    }

    /// What has been delivered or staged.
    pub(super) fn passed_on(&self) -> Spans {
        self.delivered.iter().chain(self.staged.iter()).collect()
    }

    /// Everything before it has been delivered.
    pub fn cursor(&self) -> Position {
        self.delivered.first_gap().start
    }
}

/// A span that a consumer needed and could not read.
#[derive(Clone, PartialEq, Message)]
pub struct Damage {
    #[prost(message, required, tag = "1")]
    pub span: Span,
    /// Missing if the batch came from a source, or if its label is gone too.
    #[prost(message, optional, tag = "2")]
    pub origin: Option<Origin>,
    #[prost(int64, tag = "3")]
    pub found_at_ms: i64,
}

#[derive(Clone, Debug, Default)]
pub struct Transaction {
    pub(super) records: Vec<Encoded>,
    /// Already placed on their shelves.
    pub changes: Changes,
    pub progress: Option<(String, Progress)>,
    pub damage: Option<Damage>,
}

impl Transaction {
    pub fn changing(changes: Changes) -> Self {
        Self { changes, ..Self::default() }
    }

    pub fn advancing(consumer: &str, progress: Progress, changes: Changes) -> Self {
        Self { progress: Some((consumer.to_owned(), progress)), ..Self::changing(changes) }
    }

    pub(super) fn record_bytes(&self) -> u64 {
        self.records.iter().map(|record| record.span.len()).sum()
    }
}

/// Batches on their way into a channel, with what must be saved in the same write.
#[derive(Debug, Default)]
pub struct Append {
    pub batches: Vec<Batch>,
    pub origin: Option<Origin>,
    /// Already placed on their shelf.
    pub checkpoints: Changes,
}

impl Append {
    pub fn batch_bytes(&self) -> u64 {
        self.batches.iter().map(|batch| batch.encoded().len() as u64).sum()
    }

    /// Lays the batches out from `tail`. Transactions must be committed in the order of their spans.
    pub fn at(self, tail: Position, now_ms: i64) -> (Span, Transaction) {
        let mut end = tail;
        let none = Changes::default();
        let records = self.batches.iter().enumerate().map(|(index, batch)| {
            // The checkpoints are true only once the last batch is in.
            let checkpoints = if index + 1 == self.batches.len() { &self.checkpoints } else { &none };
            let record = record::encode(end, &Label::new(now_ms, self.origin.clone(), checkpoints), batch);
            end = record.span.end;
            record
        });
        let records = records.collect();
        (span(tail, end), Transaction { records, ..Transaction::changing(self.checkpoints) })
    }
}
