//! Checks calls, plans the conversion of their events, and writes the replies.

use std::ops::Range;

use anyhow::{bail, ensure};
use bytes::Bytes;

use super::events::EventReader;
use crate::avro::{FrameScanner, Reader, join_buffers, write_bytes, write_frame};
use crate::batch::Headers;
use crate::sources::server::{Checked, Decoder, Framer, SLICE_BYTES, Scan, Slice};

const MD5_BYTES: usize = 16;
/// The match `BOTH` and three nulls. Every version of Flume has the same messages, so any hashes will do.
const HANDSHAKE_REPLY: &[u8] = &[0, 0, 0, 0];
/// No metadata, no error, the status `OK`.
const OK_REPLY: &[u8] = &[0, 0, 0];
/// No metadata, an error, the branch for a string.
const ERROR_REPLY: &[u8] = &[0, 1, 0];
/// What an event and a header set take once converted, beyond their bytes.
const EVENT_WEIGHT: usize = 16;
const HEADER_SET_WEIGHT: usize = 1024;
/// Bounds the plan for one call. Flume writes its events as one block.
const MAX_SPANS: usize = 1 << 20;

#[derive(Default)]
pub struct CallFramer {
    scanner: FrameScanner,
    has_begun: bool,
}

impl Framer for CallFramer {
    fn scan(&mut self, bytes: &[u8]) -> anyhow::Result<Scan> {
        // Serial numbers start near zero, so these bytes would only be misread as a huge frame.
        match bytes {
            _ if self.has_begun => {}
            [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..] => {
                bail!("it sends a deflate stream, and `compression` is not set")
            }
            [0x16, 0x03, ..] => bail!("it uses TLS, and `tls` is not set"),
            _ => self.has_begun = bytes.len() >= 2,
        }
        Ok(self.scanner.scan(bytes).map_or_else(Scan::AtLeast, Scan::Whole))
    }
}

pub struct Calls {
    headers: Headers,
    has_shaken_hands: bool,
}

/// Events that follow each other with nothing in between.
struct Span {
    bytes: Range<usize>,
    weight: usize,
}

impl Calls {
    pub fn new(headers: Headers) -> Self {
        Self { headers, has_shaken_hands: false }
    }
}

impl Decoder for Calls {
    type Framer = CallFramer;

    fn check(&mut self, mut frames: Vec<u8>) -> Checked {
        let (mut spans, mut replies, mut fault, mut start) = (Vec::new(), Vec::new(), None, 0);
        let mut events = EventReader::new(&self.headers);
        while fault.is_none()
            && let Ok(size) = FrameScanner::default().scan(&frames[start..])
        {
            let (serial, call) = join_buffers(&mut frames[start..start + size]);
            let has_handshake = !std::mem::replace(&mut self.has_shaken_hands, true);
            let handshake = if has_handshake { HANDSHAKE_REPLY } else { &[] };
            match check_call(&frames[..start + call.end], start + call.start, has_handshake, &mut events) {
                Ok(found) => {
                    spans.extend(found);
                    write_frame(&mut replies, serial, &[handshake, OK_REPLY]);
                }
                Err(error) => {
                    let mut reason = Vec::new();
                    write_bytes(&mut reason, format!("{error:#}").as_bytes());
                    write_frame(&mut replies, serial, &[handshake, ERROR_REPLY, &reason]);
                    fault = Some(error);
                }
            }
            start += size;
        }
        let (frames, headers, mut spans) = (Bytes::from(frames), self.headers.clone(), spans.into_iter());
        let slices = std::iter::from_fn(move || next_slice(&frames, &mut spans, &headers));
        Checked { slices: Box::new(slices), replies, fault }
    }
}

/// The call is `bytes[start..]`.
fn check_call(
    bytes: &[u8],
    start: usize,
    has_handshake: bool,
    events: &mut EventReader,
) -> anyhow::Result<Vec<Span>> {
    let mut reader = Reader(&bytes[start..]);
    if has_handshake {
        reader.fixed(MD5_BYTES)?;
        reader.skip_optional(Reader::bytes)?;
        reader.fixed(MD5_BYTES)?;
        reader.skip_optional(Reader::skip_map)?;
    }
    reader.skip_map()?;

    let mut spans: Vec<Span> = Vec::new();
    let mut check_event = |reader: &mut Reader| {
        let start = bytes.len() - reader.0.len();
        let has_new_headers = events.read(reader)?.has_new_headers;
        let end = bytes.len() - reader.0.len();
        let weight = end - start + EVENT_WEIGHT + usize::from(has_new_headers) * HEADER_SET_WEIGHT;
        match spans.last_mut().filter(|last| last.bytes.end == start && last.weight < SLICE_BYTES / 8) {
            Some(last) => (last.bytes.end, last.weight) = (end, last.weight + weight),
            None => spans.push(Span { bytes: start..end, weight }),
        }
        ensure!(spans.len() <= MAX_SPANS, "a call is scattered over more than {MAX_SPANS} blocks");
        Ok(())
    };
    match reader.bytes()? {
        b"append" => check_event(&mut reader)?,
        b"appendBatch" => {
            while let count @ 1.. = reader.block()? {
                (0..count).try_for_each(|_| check_event(&mut reader))?;
            }
        }
        // Avro's way to ask for the handshake alone.
        b"" => {}
        name => bail!("Flume has no message \"{}\"", name[..name.len().min(100)].escape_ascii()),
    }
    ensure!(reader.0.is_empty(), "a call has {} bytes after its events", reader.0.len());
    Ok(spans)
}

/// Takes spans until they are worth a job.
fn next_slice(frames: &Bytes, spans: &mut impl Iterator<Item = Span>, headers: &Headers) -> Option<Slice> {
    let (mut ranges, mut weight) = (Vec::new(), 0);
    while weight < SLICE_BYTES
        && let Some(span) = spans.next()
    {
        weight += span.weight;
        ranges.push(span.bytes);
    }
    let (frames, headers) = (frames.clone(), headers.clone());
    (!ranges.is_empty()).then(|| Slice {
        input_bytes: weight,
        convert: Box::new(move |output| {
            let mut events = EventReader::new(&headers);
            ranges.into_iter().for_each(|range| events.convert(&frames[range], output));
        }),
    })
}
