//! zstd, with contexts and buffers that are reused across threads.

use std::sync::Mutex;

use bytes::Bytes;
use zstd::zstd_safe::{self, CCtx, DCtx};

use super::{BLOCK_BYTES, BatchError, Buffer};
use crate::sync::Locked;

const LEVEL: i32 = 1;

// Pools rather than thread-locals: memory then follows the number of jobs at once, not of threads.
static COMPRESSORS: Mutex<Vec<(CCtx<'static>, Vec<u8>)>> = Mutex::new(Vec::new());
static DECOMPRESSORS: Mutex<Vec<DCtx<'static>>> = Mutex::new(Vec::new());

/// One frame, of the kind that batches hold.
pub fn compress_block(text: &[u8]) -> Bytes {
    compress_after(&[], text).freeze()
}

/// Returns `head` followed by `text` as one frame.
pub(super) fn compress_after(head: &[u8], text: &[u8]) -> Buffer {
    let pooled = COMPRESSORS.locked().pop();
    let (mut context, mut frame) = pooled.unwrap_or_default();
    frame.clear();
    frame.reserve(zstd_safe::compress_bound(text.len()));
    context.compress(&mut frame, text, LEVEL).expect("the buffer holds the worst case");
    let encoded = Buffer::joining(&[head, &frame]);
    if frame.capacity() > 4 * BLOCK_BYTES {
        frame = Vec::new();
    }
    COMPRESSORS.locked().push((context, frame));
    encoded
}

/// The decompressed size that a block states, if it is exactly one frame.
pub(super) fn stated_size(block: &[u8]) -> Result<usize, BatchError> {
    match (zstd_safe::find_frame_compressed_size(block), zstd_safe::get_frame_content_size(block)) {
        (Ok(frame_bytes), Ok(Some(size))) if frame_bytes == block.len() => {
            Ok(usize::try_from(size).unwrap_or(usize::MAX))
        }
        _ => Err(BatchError::Malformed("its block is not one zstd frame that states its size")),
    }
}

pub(super) fn decompress(block: &[u8], text_bytes: usize) -> Result<Bytes, BatchError> {
    let pooled = DECOMPRESSORS.locked().pop();
    let mut context = pooled.unwrap_or_default();
    let mut text = Buffer::with_capacity(text_bytes);
    let outcome = context.decompress(&mut *text, block);
    DECOMPRESSORS.locked().push(context);
    match outcome {
        Ok(size) if size == text_bytes => Ok(text.freeze()),
        _ => Err(BatchError::Malformed("its block does not decompress")),
    }
}
