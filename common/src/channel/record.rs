//! A batch as it lies in a segment.
//!
//! ```text
//! header checksum u32 | position u64 | label bytes u32 | batch bytes u32 | label checksum u32 | label | batch
//! ```
//!
//! The three parts are checksummed apart, so that a damaged batch can still be traced to its sender.
//! A header holds its own position, so that the next record can be found after a damaged one.

use bytes::{Buf, BufMut, Bytes};
use prost::Message;

use super::{Changes, Position, Span, span};
use crate::batch::Batch;

const HEADER_BYTES: usize = 24;

/// Where a received batch lay in its sender's channel.
#[derive(Clone, PartialEq, Message)]
pub struct Origin {
    #[prost(bytes = "bytes", tag = "1")]
    pub shipment: Bytes,
    #[prost(message, required, tag = "2")]
    pub span: Span,
}

#[derive(Clone, PartialEq, Message)]
pub struct Label {
    #[prost(int64, tag = "1")]
    pub stored_at_ms: i64,
    #[prost(message, optional, tag = "2")]
    pub origin: Option<Origin>,
    /// Read only when the state must be rebuilt from the segments.
    #[prost(message, repeated, tag = "3")]
    checkpoints: Vec<Checkpoint>,
}

#[derive(Clone, PartialEq, Message)]
struct Checkpoint {
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
    #[prost(bytes = "bytes", optional, tag = "2")]
    value: Option<Bytes>,
}

impl Label {
    pub(super) fn new(stored_at_ms: i64, origin: Option<Origin>, checkpoints: &Changes) -> Self {
        let checkpoint =
            |(key, value): (&[u8], Option<&Bytes>)| Checkpoint { key: key.into(), value: value.cloned() };
        Self { stored_at_ms, origin, checkpoints: checkpoints.iter().map(checkpoint).collect() }
    }

    pub(super) fn into_checkpoints(self) -> Changes {
        self.checkpoints.into_iter().map(|Checkpoint { key, value }| (key, value)).collect()
    }
}

/// A record ready to be written.
#[derive(Clone, Debug)]
pub(super) struct Encoded {
    pub span: Span,
    pub stored_at_ms: i64,
    /// The header and the label.
    front: Bytes,
    pub batch: Batch,
}

impl Encoded {
    /// Two, so that the batch is not copied.
    pub fn pieces(&self) -> [Bytes; 2] {
        [self.front.clone(), self.batch.encoded().clone()]
    }
}

pub(super) fn encode(position: Position, label: &Label, batch: &Batch) -> Encoded {
    let (stored_at_ms, label) = (label.stored_at_ms, label.encode_to_vec());
    let mut fields = Vec::with_capacity(HEADER_BYTES);
    fields.put_u64_le(position);
    fields.put_u32_le(label.len() as u32);
    fields.put_u32_le(batch.encoded().len() as u32);
    fields.put_u32_le(crc32fast::hash(&label));
    let front = [&crc32fast::hash(&fields).to_le_bytes(), fields.as_slice(), &label].concat();
    let end = position + (front.len() + batch.encoded().len()) as u64;
    Encoded { span: span(position, end), stored_at_ms, front: front.into(), batch: batch.clone() }
}

/// What was found in a span. Damage leaves the label or the batch out.
#[derive(Debug)]
pub struct Record {
    pub span: Span,
    pub label: Option<Label>,
    pub batch: Option<Batch>,
}

impl Record {
    pub(super) fn unreadable(span: Span) -> Self {
        Self { span, label: None, batch: None }
    }
}

pub(super) struct Header {
    label_bytes: usize,
    batch_bytes: usize,
    label_checksum: u32,
}

impl Header {
    /// The header at the start of `bytes`, if it is intact and belongs at `position`.
    pub fn parse(bytes: &[u8], position: Position) -> Option<Self> {
        let mut fields = bytes.get(..HEADER_BYTES)?;
        let checksum = fields.get_u32_le();
        let checked = fields;
        (fields.get_u64_le() == position && crc32fast::hash(checked) == checksum).then(|| Self {
            label_bytes: fields.get_u32_le() as usize,
            batch_bytes: fields.get_u32_le() as usize,
            label_checksum: fields.get_u32_le(),
        })
    }

    pub fn record_bytes(&self) -> usize {
        HEADER_BYTES + self.label_bytes + self.batch_bytes
    }

    /// `None` if `bytes` ends before the record does.
    pub fn record(&self, bytes: &Bytes, position: Position) -> Option<Record> {
        let batch_offset = HEADER_BYTES + self.label_bytes;
        let label = &bytes.get(..self.record_bytes())?[HEADER_BYTES..batch_offset];
        Some(Record {
            span: span(position, position + self.record_bytes() as u64),
            label: Label::decode(label).ok().filter(|_| crc32fast::hash(label) == self.label_checksum),
            batch: Batch::decode(bytes.slice(batch_offset..self.record_bytes())).ok(),
        })
    }
}

/// The whole records at the start of `bytes`, up to the first header that is damaged.
pub(super) fn leading_records(mut bytes: Bytes, mut position: Position) -> impl Iterator<Item = Record> {
    std::iter::from_fn(move || {
        let record = Header::parse(&bytes, position)?.record(&bytes, position)?;
        bytes.advance(record.span.len() as usize);
        position = record.span.end;
        Some(record)
    })
}

/// The position of the first intact header after the start of `bytes`.
pub(super) fn next_header(bytes: &[u8], position: Position) -> Option<Position> {
    (position..)
        .zip(0..bytes.len())
        .skip(1)
        .find_map(|(at, offset)| Header::parse(&bytes[offset..], at).map(|_| at))
}
