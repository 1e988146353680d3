//! What a batch may hold. Sources stay within these limits, and receivers refuse what exceeds them.

use super::{BatchError, Description, Headers};

const MIB: usize = 1 << 20;

/// The size at which sources cut a batch: large enough to compress well, small enough to stay in cache.
pub const BLOCK_BYTES: usize = 512 * 1024;
pub const MAX_EVENT_BYTES: usize = 16 * MIB;
pub const MAX_TEXT_BYTES: usize = 24 * MIB;
pub const MAX_DESCRIPTION_BYTES: usize = 4 * MIB;
/// Leaves room for text that does not compress.
pub const MAX_BATCH_BYTES: usize = MAX_TEXT_BYTES + MAX_DESCRIPTION_BYTES + MIB;
pub const MAX_HEADER_SETS: usize = 4096;
pub const MAX_HEADERS: usize = 64;
pub const MAX_HEADER_NAME_BYTES: usize = 256;
pub const MAX_HEADER_VALUE_BYTES: usize = 4096;

pub fn check_headers(headers: &Headers) -> Result<(), BatchError> {
    within("the number of headers", headers.len(), MAX_HEADERS)?;
    headers.pairs().try_for_each(|(name, value)| {
        within("the size of a header's name in bytes", name.len(), MAX_HEADER_NAME_BYTES)?;
        within("the size of a header's value in bytes", value.len(), MAX_HEADER_VALUE_BYTES)
    })
}

pub(super) fn within(what: &'static str, size: usize, limit: usize) -> Result<(), BatchError> {
    if size > limit { Err(BatchError::TooLarge { what, size, limit }) } else { Ok(()) }
}

pub(super) fn check_description(description: &Description, text_bytes: usize) -> Result<(), BatchError> {
    let Description { event_count, header_sets, lengths, time_offsets_ms, header_set_indexes, .. } =
        description;
    within("the batch's decompressed size in bytes", text_bytes, MAX_TEXT_BYTES)?;
    within("the number of header sets", header_sets.len(), MAX_HEADER_SETS)?;
    header_sets.iter().try_for_each(check_headers)?;

    let count = *event_count as usize;
    let columns = [lengths.len(), time_offsets_ms.len(), header_set_indexes.len()];
    let described_bytes = lengths.iter().map(|&length| u64::from(length) + 1).sum::<u64>();
    let fault = if count == 0 || count > text_bytes {
        "its event count does not fit its size"
    } else if columns.iter().any(|&entries| entries != 0 && entries != count) {
        "a column does not have one entry per event"
    } else if !lengths.is_empty() && described_bytes != text_bytes as u64 {
        "its event lengths do not add up to its size"
    } else if header_set_indexes.iter().max().map_or(0, |&index| index as usize) >= header_sets.len() {
        "an event has no header set"
    } else {
        return Ok(());
    };
    Err(BatchError::Malformed(fault))
}
