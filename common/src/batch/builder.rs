use std::collections::HashMap;
use std::mem::take;

use super::{
    BLOCK_BYTES, Buffer, Description, Events, Headers, MAX_DESCRIPTION_BYTES, MAX_EVENT_BYTES,
    MAX_HEADER_SETS,
};

/// With this many events, the three columns fill at most half of the largest description.
const MAX_EVENTS: u32 = 100_000;

/// Gathers events one by one, and cuts them into batches that stay within the limits.
///
/// Each body must be within `MAX_EVENT_BYTES`, and each header set must pass `check_headers`.
#[derive(Default)]
pub struct EventsBuilder {
    full: Vec<Events>,
    text: Buffer,
    description: Description,
    set_indexes: HashMap<Headers, u32>,
    header_bytes: usize,
}

impl EventsBuilder {
    pub fn push(&mut self, body: &[u8], time_ms: i64, headers: &Headers) {
        self.push_with(time_ms, headers, |text| text.extend_from_slice(body));
    }

    /// Takes a body of any size, and cuts one that is too large between characters. Says whether it did.
    pub fn push_in_pieces(&mut self, mut body: &[u8], time_ms: i64, headers: &Headers) -> bool {
        let is_too_large = body.len() > MAX_EVENT_BYTES;
        while body.len() > MAX_EVENT_BYTES {
            let starts_character = |&end: &usize| body[end] & 0xc0 != 0x80;
            let end = (MAX_EVENT_BYTES - 3..=MAX_EVENT_BYTES).rfind(starts_character);
            let (piece, rest) = body.split_at(end.unwrap_or(MAX_EVENT_BYTES));
            self.push(piece, time_ms, headers);
            body = rest;
        }
        self.push(body, time_ms, headers);
        is_too_large
    }

    /// `write_body` appends the event's bytes, which saves a copy for a body that is being produced.
    pub fn push_with(&mut self, time_ms: i64, headers: &Headers, write_body: impl FnOnce(&mut Vec<u8>)) {
        if self.description.event_count == 0 {
            self.description.time_ms = time_ms;
        }
        self.text.outgrow();
        let start = self.text.len();
        write_body(&mut self.text);
        let set = self.index_of(headers);
        let description = &mut self.description;
        description.event_count += 1;
        description.lengths.push((self.text.len() - start) as u32);
        description.time_offsets_ms.push(time_ms.wrapping_sub(description.time_ms));
        description.header_set_indexes.push(set);
        self.text.push(b'\n');
        if self.text.len() >= BLOCK_BYTES
            || description.event_count >= MAX_EVENTS
            || description.header_sets.len() >= MAX_HEADER_SETS
            || self.header_bytes >= MAX_DESCRIPTION_BYTES / 4
        {
            self.cut();
        }
    }

    /// Hands over the batches that are complete, so that a long run of events needs bounded memory.
    pub fn take_full(&mut self) -> Vec<Events> {
        take(&mut self.full)
    }

    pub fn finish(mut self) -> Vec<Events> {
        if self.description.event_count > 0 {
            self.cut();
        }
        self.full
    }

    fn index_of(&mut self, headers: &Headers) -> u32 {
        let Description { header_sets, header_set_indexes, .. } = &mut self.description;
        let previous = header_set_indexes.last().filter(|&&set| header_sets[set as usize] == *headers);
        if let Some(&set) = previous.or_else(|| self.set_indexes.get(headers)) {
            return set;
        }
        let index = header_sets.len() as u32;
        self.header_bytes += headers.encoded().len();
        header_sets.push(headers.clone());
        self.set_indexes.insert(headers.clone(), index);
        index
    }

    fn cut(&mut self) {
        let (text, mut description) = (take(&mut self.text), take(&mut self.description));
        if memchr::memchr_iter(b'\n', &text).count() == description.lengths.len() {
            description.lengths = Vec::new();
        }
        if description.time_offsets_ms.iter().all(|&offset| offset == 0) {
            description.time_offsets_ms = Vec::new();
        }
        if description.header_sets.len() == 1 {
            description.header_set_indexes = Vec::new();
        }
        self.set_indexes.clear();
        self.header_bytes = 0;
        self.full.push(Events::new(text.freeze(), description));
    }
}
