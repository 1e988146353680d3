//! Room for one block of text. A fresh one costs a page fault per 4 KB, so these are kept and used again.

use std::ops::{Deref, DerefMut};
use std::sync::Mutex;

use bytes::Bytes;

use super::BLOCK_BYTES;
use crate::sync::Locked;

/// A block, and what a line or an open multiline event may add to it.
const BUFFER_BYTES: usize = BLOCK_BYTES + (16 << 10);
/// Less than this would waste too much of a kept buffer.
const MIN_KEPT_BYTES: usize = BLOCK_BYTES / 2;
/// There are never more spare buffers than were once in use together.
const MAX_SPARE_BUFFERS: usize = 32;

static SPARE_BUFFERS: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

/// Goes back among the spare ones when dropped, if it is of their size.
#[derive(Default)]
pub struct Buffer(Vec<u8>);

impl Buffer {
    /// Empty, with room for at least `bytes`.
    pub fn with_capacity(bytes: usize) -> Self {
        if !(MIN_KEPT_BYTES..=BUFFER_BYTES).contains(&bytes) {
            return Self(Vec::with_capacity(bytes));
        }
        Self(SPARE_BUFFERS.locked().pop().unwrap_or_else(|| Vec::with_capacity(BUFFER_BYTES)))
    }

    pub fn joining(parts: &[&[u8]]) -> Self {
        let mut buffer = Self::with_capacity(parts.iter().map(|part| part.len()).sum());
        parts.iter().for_each(|part| buffer.extend_from_slice(part));
        buffer
    }

    /// For text whose size is not known beforehand: once it looks like becoming a block, moves it to a kept buffer.
    pub(super) fn outgrow(&mut self) {
        if self.len() >= MIN_KEPT_BYTES && self.capacity() < BUFFER_BYTES {
            *self = Self::joining(&[self]);
        }
    }

    pub fn freeze(self) -> Bytes {
        Bytes::from_owner(self)
    }
}

impl Deref for Buffer {
    type Target = Vec<u8>;

    fn deref(&self) -> &Vec<u8> {
        &self.0
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        &mut self.0
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.0.capacity() == BUFFER_BYTES
            && let mut spare = SPARE_BUFFERS.locked()
            && spare.len() < MAX_SPARE_BUFFERS
        {
            self.0.clear();
            spare.push(std::mem::take(&mut self.0));
        }
    }
}
