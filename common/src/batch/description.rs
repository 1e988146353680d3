//! What is known of a batch without decompressing it.

use bytes::Bytes;
use prost::Message;

use super::{BatchError, Headers, MAX_HEADER_SETS, within};

/// A [`logchute_proto::Description`], which explains the fields, with header sets that are known to be sound.
#[derive(Clone, Debug, Default)]
pub struct Description {
    pub event_count: u32,
    pub time_ms: i64,
    pub header_sets: Vec<Headers>,
    pub lengths: Vec<u32>,
    pub time_offsets_ms: Vec<i64>,
    pub header_set_indexes: Vec<u32>,
}

/// Counts the header sets. `()` takes no memory, so that is safe at any size.
#[derive(Message)]
struct Outline {
    #[prost(message, repeated, tag = "3")]
    header_sets: Vec<()>,
}

impl Description {
    /// The header sets share the memory of `encoded`.
    pub(super) fn decode(encoded: Bytes) -> Result<Self, BatchError> {
        let unreadable = |_| BatchError::Malformed("its description cannot be read");
        // Counted first, since a set of two bytes takes sixteen times that in memory.
        let count = Outline::decode(&*encoded).map_err(unreadable)?.header_sets.len();
        within("the number of header sets", count, MAX_HEADER_SETS)?;
        let message = logchute_proto::Description::decode(encoded).map_err(unreadable)?;
        Ok(Self {
            event_count: message.event_count,
            time_ms: message.time_ms,
            header_sets: message.header_sets.into_iter().map(Headers::decode).collect::<Result<_, _>>()?,
            lengths: message.lengths,
            time_offsets_ms: message.time_offsets_ms,
            header_set_indexes: message.header_set_indexes,
        })
    }

    pub(crate) fn to_message(&self) -> logchute_proto::Description {
        logchute_proto::Description {
            event_count: self.event_count,
            time_ms: self.time_ms,
            header_sets: self.header_sets.iter().map(|set| set.encoded().clone()).collect(),
            lengths: self.lengths.clone(),
            time_offsets_ms: self.time_offsets_ms.clone(),
            header_set_indexes: self.header_set_indexes.clone(),
        }
    }
}
