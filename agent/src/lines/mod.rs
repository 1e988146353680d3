//! Turns a source's bytes into events: decodes them, cuts them into lines and joins multiline events.
//!
//! - How the bytes are divided between calls never changes the events.
//! - Every byte consumed is either in a returned [`Block`] or in the [`CutState`], so a position saved
//!   with both loses and repeats nothing.
//! - Plain lines are not copied.

mod encoding;
mod multiline;
mod presets;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use bytesize::ByteSize;
use logchute_common::batch::{Events, Headers, MAX_EVENT_BYTES, MAX_HEADER_VALUE_BYTES, MAX_TEXT_BYTES};
use logchute_common::monitor::{Counter, Part};
use logchute_common::time::now_ms;
use memchr::{memchr, memchr_iter, memmem};
use serde::Deserialize;

use encoding::Bom;
pub use encoding::Encoding;
pub use multiline::Multiline;

/// A limit on the size of an event.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "ByteSize")]
pub struct EventSize(usize);

impl Default for EventSize {
    fn default() -> Self {
        Self(8 << 20)
    }
}

impl TryFrom<ByteSize> for EventSize {
    type Error = String;

    fn try_from(size: ByteSize) -> Result<Self, String> {
        match usize::try_from(size.as_u64()) {
            Ok(bytes @ 16..=MAX_EVENT_BYTES) => Ok(Self(bytes)),
            _ => Err(format!("must be between 16 B and {}, not {size}", ByteSize(MAX_EVENT_BYTES as u64))),
        }
    }
}

/// The settings that say where events begin and end.
#[derive(Clone, Debug, Default)]
pub struct Format {
    pub encoding: Encoding,
    pub multiline: Option<Multiline>,
    pub max_event_size: EventSize,
}

/// What cutting remembers about one stream of bytes. It is saved with the stream's position.
#[derive(Clone, PartialEq, prost::Message)]
pub struct CutState {
    #[prost(enumeration = "Bom", tag = "1")]
    bom: i32,
    /// The last line went out without its line end, which may still come.
    #[prost(bool, tag = "2")]
    mid_line: bool,
    /// The lines of a multiline event that may still go on.
    #[prost(bytes = "vec", tag = "3")]
    open_event: Vec<u8>,
}

impl CutState {
    /// The state for joining a stream that begins with `head` somewhere past its start.
    pub fn within(head: &[u8]) -> Self {
        Self { bom: Bom::of(head).0.into(), ..Self::default() }
    }

    pub fn open_event_bytes(&self) -> usize {
        self.open_event.len()
    }

    /// For an event that goes on in another stream.
    pub fn take_open_event(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.open_event)
    }

    pub fn set_open_event(&mut self, lines: Vec<u8>) {
        self.open_event = lines;
    }

    /// Ends the open multiline event, if there is one.
    pub fn close_event(&mut self) -> Block {
        let text = std::mem::take(&mut self.open_event);
        let lengths = text.len().checked_sub(1).map(|length| vec![length as u32]);
        Block { text: text.into(), lengths, splits: 0 }
    }
}

/// Finished events, each followed by a newline.
#[derive(Debug, Default)]
pub struct Block {
    text: Bytes,
    /// Present when events may hold newlines themselves.
    lengths: Option<Vec<u32>>,
    /// How often an event was cut because of its size.
    splits: u64,
}

impl Block {
    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    /// The events, under their source's headers and that of their `file`. Splits are counted on its part.
    pub fn into_events(self, part: &Part, headers: &Headers, file: Option<&Path>) -> Vec<Events> {
        if self.splits > 0 {
            let earlier = part.counted(Counter::Split);
            part.count(Counter::Split, self.splits);
            // Ever more rarely, so that a file full of such events does not fill our own log.
            if earlier.checked_ilog2() != (earlier + self.splits).checked_ilog2() {
                let origin = file.unwrap_or(Path::new("the output")).display();
                part.incident(
                    format_args!("an event in {origin} was over the size limit and went out in pieces"),
                    "Raise `max_event_size`, or `max_size` in `multiline`, to keep such events whole",
                );
            }
        }
        let events = |block: Self| {
            let mut headers = headers.clone();
            if let Some(file) = file.filter(|_| !headers.contains("file")) {
                let name = file.to_string_lossy();
                headers.insert("file", &name[..name.floor_char_boundary(MAX_HEADER_VALUE_BYTES)]);
            }
            block.described(headers)
        };
        self.into_batch_sized().into_iter().filter(|block| block.bytes() > 0).map(events).collect()
    }

    pub fn described(self, headers: Headers) -> Events {
        Events::from_lengths(self.text, self.lengths.unwrap_or_default(), headers, now_ms())
    }

    /// Divides a block that very long events have made too large for one batch.
    fn into_batch_sized(mut self) -> Vec<Self> {
        let mut blocks = Vec::new();
        while self.text.len() > MAX_TEXT_BYTES {
            let (bytes, lengths) = match &mut self.lengths {
                None => (Encoding::default().whole_lines(&self.text[..MAX_TEXT_BYTES]), None),
                Some(lengths) => {
                    let ends = lengths.iter().scan(0, |end, &length| {
                        *end += length as usize + 1;
                        Some(*end)
                    });
                    let fitting: Vec<_> = ends.take_while(|&end| end <= MAX_TEXT_BYTES).collect();
                    (fitting[fitting.len() - 1], Some(lengths.drain(..fitting.len()).collect()))
                }
            };
            blocks.push(Self { text: self.text.split_to(bytes), lengths, splits: 0 });
        }
        blocks.push(self);
        blocks
    }
}

impl Format {
    /// How long an open multiline event waits for its next line.
    pub fn event_timeout(&self) -> Duration {
        self.multiline.as_ref().map_or(Duration::ZERO, |multiline| multiline.timeout)
    }

    /// The size of the stream's characters' smallest part: positions in it are multiples of this.
    pub fn unit_bytes(&self, state: &CutState) -> usize {
        self.encoding.overridden_by(state.bom()).unit_bytes()
    }

    /// Where the last whole line of `raw` ends.
    pub fn whole_lines(&self, state: &CutState, raw: &[u8]) -> usize {
        self.encoding.overridden_by(state.bom()).whole_lines(raw)
    }

    /// Cuts the next bytes of a stream into events, and says how many it consumed. The rest is an
    /// unfinished line, to be passed again; with `complete` that is taken as a line too. An unfinished
    /// line at the start of `raw` goes out in pieces as far as it is too long.
    pub fn cut(&self, state: &mut CutState, raw: Bytes, complete: bool) -> (Block, usize) {
        let (bom, bom_bytes) = match state.bom() {
            Bom::NotSeenYet => Bom::of(&raw),
            known => (known, 0),
        };
        let encoding = self.encoding.overridden_by(bom);
        let body = raw.slice(bom_bytes..);
        let max_bytes = self.max_event_size.0;

        let whole = encoding.whole_lines(&body);
        let raw_limit = max_bytes * encoding.unit_bytes();
        let mut taken = if complete { body.len() } else { whole };
        // The margin leaves room for the line end of an event of exactly the largest size.
        while whole == 0 && body.len() - taken > raw_limit + 4 {
            taken += encoding.character_start(&body[taken..], raw_limit);
        }
        let overlong = !complete && taken > whole;
        if taken == 0 && (!complete || raw.is_empty()) {
            return (Block::default(), 0);
        }

        let mut text = encoding.decode(body.slice(..taken));
        if taken > whole {
            // A carriage return that ends a piece of a long line is text, and must not pass for half of a CRLF.
            let line_end: &[u8] = if overlong { b"\r\n" } else { b"\n" };
            text = [&text[..], line_end].concat().into();
        }
        text = without_carriage_returns(text);
        if state.mid_line && text.starts_with(b"\n") {
            text = text.slice(1..);
        }
        state.set_bom(bom);
        state.mid_line = taken > whole;

        let (text, splits) = split_long_lines(text, max_bytes);
        let mut block = match &self.multiline {
            Some(multiline) => multiline.join(&mut state.open_event, text, max_bytes),
            None => Block { text, ..Block::default() },
        };
        block.splits += splits + u64::from(overlong);
        (block, bom_bytes + taken)
    }
}

fn without_carriage_returns(text: Bytes) -> Bytes {
    if memchr(b'\r', &text).is_none() {
        return text;
    }
    let mut plain = Vec::with_capacity(text.len());
    let mut from = 0;
    for at in memmem::find_iter(&text, b"\r\n") {
        plain.extend_from_slice(&text[from..at]);
        from = at + 1;
    }
    plain.extend_from_slice(&text[from..]);
    plain.into()
}

fn split_long_lines(text: Bytes, max_bytes: usize) -> (Bytes, u64) {
    if text.len() <= max_bytes {
        return (text, 0);
    }
    let mut split = Vec::with_capacity(text.len() + 16);
    let (mut start, mut splits) = (0, 0);
    for end in memchr_iter(b'\n', &text) {
        while end - start > max_bytes {
            let piece = Encoding::default().character_start(&text[start..], max_bytes);
            split.extend_from_slice(&text[start..start + piece]);
            split.push(b'\n');
            start += piece;
            splits += 1;
        }
        split.extend_from_slice(&text[start..=end]);
        start = end + 1;
    }
    (split.into(), splits)
}
