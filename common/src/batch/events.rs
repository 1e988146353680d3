use std::sync::Arc;

use bytes::Bytes;

use super::{Batch, BatchError, Buffer, Description, Headers};

/// An opened batch. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Events {
    text: Bytes,
    description: Arc<Description>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event<'a> {
    /// Its place in its batch.
    pub index: usize,
    /// Without the closing newline.
    pub body: &'a [u8],
    pub time_ms: i64,
    /// Its index in the batch's header sets, so that work on headers can be done once per set.
    pub header_set: usize,
    pub headers: &'a Headers,
}

impl Events {
    /// One event per line. `text` is empty or ends with a newline.
    pub fn from_lines(text: Bytes, headers: Headers, time_ms: i64) -> Self {
        Self::from_lengths(text, Vec::new(), headers, time_ms)
    }

    /// For events that may hold newlines. `text` is each event and a newline, which `lengths` do not count.
    pub fn from_lengths(text: Bytes, lengths: Vec<u32>, headers: Headers, time_ms: i64) -> Self {
        let event_count = if lengths.is_empty() { count_newlines(&text) } else { lengths.len() } as u32;
        let header_sets = vec![headers];
        Self::new(text, Description { event_count, time_ms, header_sets, lengths, ..Default::default() })
    }

    /// The caller vouches that `description` describes `text`.
    pub fn new(text: Bytes, description: Description) -> Self {
        debug_assert!(describes(&description, &text));
        Self { text, description: Arc::new(description) }
    }

    pub(super) fn described(text: Bytes, description: Arc<Description>) -> Result<Self, BatchError> {
        if describes(&description, &text) {
            Ok(Self { text, description })
        } else {
            Err(BatchError::Malformed("its events do not match its description"))
        }
    }

    /// Compresses. The events must not be empty.
    pub fn seal(&self) -> Batch {
        debug_assert_eq!(super::check_description(&self.description, self.text.len()), Ok(()));
        Batch::seal(&self.text, self.description.clone())
    }

    /// Each event followed by a newline.
    pub fn text(&self) -> &Bytes {
        &self.text
    }

    pub fn description(&self) -> &Description {
        &self.description
    }

    pub fn len(&self) -> usize {
        self.description.event_count as usize
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn iter(&self) -> impl Iterator<Item = Event<'_>> + Send {
        let Description { time_ms, header_sets, lengths, time_offsets_ms, header_set_indexes, .. } =
            &*self.description;
        let mut newlines = memchr::memchr_iter(b'\n', &self.text);
        let mut start = 0;
        (0..self.len()).map_while(move |index| {
            let end =
                lengths.get(index).map(|&length| start + length as usize).or_else(|| newlines.next())?;
            let body = &self.text[start..end];
            start = end + 1;
            let header_set = header_set_indexes.get(index).map_or(0, |&set| set as usize);
            let time_ms = time_ms.wrapping_add(time_offsets_ms.get(index).copied().unwrap_or(0));
            Some(Event { index, body, time_ms, header_set, headers: &header_sets[header_set] })
        })
    }

    /// The events that `keep` accepts, with only the header sets that they use.
    pub fn filter(&self, mut keep: impl FnMut(&Event) -> bool) -> Self {
        let all = &*self.description;
        let mut kept = Description { time_ms: all.time_ms, ..Default::default() };
        let mut text = Buffer::with_capacity(self.text.len());
        let mut new_indexes = vec![None; all.header_sets.len()];
        for event in self.iter().filter(|event| keep(event)) {
            text.extend_from_slice(event.body);
            text.push(b'\n');
            kept.event_count += 1;
            kept.lengths.extend(all.lengths.get(event.index));
            kept.time_offsets_ms.extend(all.time_offsets_ms.get(event.index));
            kept.header_set_indexes.push(*new_indexes[event.header_set].get_or_insert_with(|| {
                kept.header_sets.push(all.header_sets[event.header_set].clone());
                kept.header_sets.len() as u32 - 1
            }));
        }
        if kept.header_sets.len() == 1 {
            kept.header_set_indexes = Vec::new();
        }
        Self::new(text.freeze(), kept)
    }
}

fn count_newlines(text: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', text).count()
}

fn describes(description: &Description, text: &[u8]) -> bool {
    if description.lengths.is_empty() {
        return text.last().is_none_or(|&last| last == b'\n')
            && count_newlines(text) == description.event_count as usize;
    }
    let end = description.lengths.iter().try_fold(0, |start, &length| {
        let newline = start + length as usize;
        (text.get(newline) == Some(&b'\n')).then_some(newline + 1)
    });
    end == Some(text.len())
}
