//! Events travel in batches: one compressed block and a small description.
//!
//! A [`Batch`] is the sealed form that channels and the wire carry unchanged. [`Events`] is the opened form.
//! The layout is in `proto/logchute/v1/batch.proto`.

mod buffer;
mod builder;
mod codec;
mod description;
mod events;
mod headers;
mod limits;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use bytes::{Buf, Bytes};
use prost::Message;

pub use buffer::Buffer;
pub use builder::EventsBuilder;
pub use codec::compress_block;
pub use description::Description;
pub use events::{Event, Events};
pub use headers::Headers;
pub use limits::*;

const CHECKSUM_BYTES: usize = 4;
const PREFIX_BYTES: usize = CHECKSUM_BYTES + 4;

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum BatchError {
    #[error("the batch does not match its checksum")]
    Checksum,
    #[error("the batch is malformed: {0}")]
    Malformed(&'static str),
    #[error("{what} is {size}, over the limit of {limit}")]
    TooLarge { what: &'static str, size: usize, limit: usize },
}

/// Cheap to clone. Its checksum, limits and description have been checked; its block is checked on opening.
#[derive(Clone, Debug)]
pub struct Batch {
    encoded: Bytes,
    block_offset: usize,
    text_bytes: usize,
    description: Arc<Description>,
}

impl Batch {
    /// Checks everything that can be checked without decompressing.
    pub fn decode(encoded: Bytes) -> Result<Self, BatchError> {
        within("the batch's size in bytes", encoded.len(), MAX_BATCH_BYTES)?;
        let mut prefix = encoded.get(..PREFIX_BYTES).ok_or(BatchError::Malformed("it is cut short"))?;
        if prefix.get_u32_le() != crc32fast::hash(&encoded[CHECKSUM_BYTES..]) {
            return Err(BatchError::Checksum);
        }
        let description_bytes = prefix.get_u32_le() as usize;
        within("the size of the batch's description in bytes", description_bytes, MAX_DESCRIPTION_BYTES)?;
        let block_offset = PREFIX_BYTES + description_bytes;
        let block = encoded.get(block_offset..).ok_or(BatchError::Malformed("it is cut short"))?;
        let description = Description::decode(encoded.slice(PREFIX_BYTES..block_offset))?;
        let text_bytes = codec::stated_size(block)?;
        check_description(&description, text_bytes)?;
        Ok(Self { encoded, block_offset, text_bytes, description: Arc::new(description) })
    }

    fn seal(text: &[u8], description: Arc<Description>) -> Self {
        Self::assemble(description, text.len(), |head| codec::compress_after(head, text))
    }

    /// The same block under another description of it, which saves compressing it again.
    pub(crate) fn redescribed(&self, description: Description) -> Self {
        let block = &self.encoded[self.block_offset..];
        Self::assemble(Arc::new(description), self.text_bytes, |head| Buffer::joining(&[head, block]))
    }

    fn assemble(
        description: Arc<Description>,
        text_bytes: usize,
        add_block: impl FnOnce(&[u8]) -> Buffer,
    ) -> Self {
        let message = description.to_message().encode_to_vec();
        let head = [&[0; CHECKSUM_BYTES][..], &(message.len() as u32).to_le_bytes(), &message].concat();
        let mut encoded = add_block(&head);
        let checksum = crc32fast::hash(&encoded[CHECKSUM_BYTES..]);
        encoded[..CHECKSUM_BYTES].copy_from_slice(&checksum.to_le_bytes());
        Self { encoded: encoded.freeze(), block_offset: head.len(), text_bytes, description }
    }

    /// Decompresses. Fails only for a batch whose sender built it wrongly under a right checksum.
    pub fn open(&self) -> Result<Events, BatchError> {
        let text = codec::decompress(&self.encoded[self.block_offset..], self.text_bytes)?;
        Events::described(text, self.description.clone())
    }

    pub fn encoded(&self) -> &Bytes {
        &self.encoded
    }

    /// One zstd frame that holds each event and a newline.
    pub fn block(&self) -> Bytes {
        self.encoded.slice(self.block_offset..)
    }

    pub fn description(&self) -> &Description {
        &self.description
    }

    pub fn event_count(&self) -> usize {
        self.description.event_count as usize
    }

    /// The decompressed size, newlines included.
    pub fn text_bytes(&self) -> usize {
        self.text_bytes
    }
}
