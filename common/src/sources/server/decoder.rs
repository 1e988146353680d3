//! What a protocol provides to turn bytes into events. None of it does I/O.

use std::ops::RangeInclusive;

use anyhow::{anyhow, ensure};

use crate::batch::{BLOCK_BYTES, Events, EventsBuilder, Headers};

/// Fluentd's largest default chunk, and room for what it is wrapped in.
pub const MAX_MESSAGE_BYTES: usize = 257 << 20;
/// One record or event as it was sent. Under this limit, one that is too large for a batch is split.
pub const MAX_RECORD_BYTES: usize = 32 << 20;
/// The input for one job. As JSON it mostly still fits one block.
pub const SLICE_BYTES: usize = BLOCK_BYTES / 4 * 3;

/// Finds where a message ends, without going over the same bytes twice.
pub trait Framer: Default + Send {
    /// `bytes` begins with the message. After `AtLeast`, the next call gives the same bytes and more.
    fn scan(&mut self, bytes: &[u8]) -> anyhow::Result<Scan>;

    /// Like `scan`, and refuses a message as soon as it is known to be too large.
    fn whole_message(&mut self, bytes: &[u8]) -> anyhow::Result<Option<usize>> {
        let scan = self.scan(bytes)?;
        let (Scan::Whole(size) | Scan::AtLeast(size)) = scan;
        ensure!(
            size <= MAX_MESSAGE_BYTES,
            "a message of at least {size} bytes is over the limit of {MAX_MESSAGE_BYTES}"
        );
        Ok(matches!(scan, Scan::Whole(_)).then_some(size))
    }
}

/// The size of a message in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scan {
    Whole(usize),
    AtLeast(usize),
}

pub trait Decoder: Send + 'static {
    type Framer: Framer;

    /// Checks whole messages, up to the first bad one.
    fn check(&mut self, messages: Vec<u8>) -> Checked;
}

pub struct Checked {
    /// The events of the good messages. Advancing it may decompress.
    pub slices: Box<dyn Iterator<Item = Slice> + Send>,
    /// To be sent once those events are safe.
    pub replies: Vec<u8>,
    pub fault: Option<anyhow::Error>,
}

/// Checked input, whose conversion cannot fail.
pub struct Slice {
    pub input_bytes: usize,
    pub convert: Box<dyn FnOnce(&mut Output) + Send>,
}

#[derive(Default)]
pub struct Output {
    pub builder: EventsBuilder,
    /// How many events were cut in pieces.
    pub splits: u64,
}

impl Output {
    /// Takes a body of any size.
    pub fn push(&mut self, body: &[u8], time_ms: i64, headers: &Headers) {
        self.splits += u64::from(self.builder.push_in_pieces(body, time_ms, headers));
    }
}

/// Keeps a time that sinks can write as a date: from the year 1 until late in 9999.
pub fn plausible_time(time_ms: i64) -> Option<i64> {
    const DATES_MS: RangeInclusive<i64> = -62_135_596_800_000..=253_400_000_000_000;
    DATES_MS.contains(&time_ms).then_some(time_ms)
}

/// What a source makes of all the bytes of one connection.
#[derive(Debug)]
pub struct Decoded {
    pub events: Vec<Events>,
    pub splits: u64,
    pub replies: Vec<u8>,
    /// Why the connection would be closed.
    pub fault: Option<anyhow::Error>,
}

pub fn decode<D: Decoder>(mut decoder: D, bytes: &[u8]) -> Decoded {
    let (mut framer, mut whole_bytes) = (D::Framer::default(), 0);
    let framing_fault = loop {
        match framer.whole_message(&bytes[whole_bytes..]) {
            Ok(Some(size)) => whole_bytes += size,
            Ok(None) => break (whole_bytes < bytes.len()).then(|| cut_off(bytes.len() - whole_bytes)),
            Err(fault) => break Some(fault),
        }
    };
    let Checked { slices, replies, fault } = decoder.check(bytes[..whole_bytes].to_vec());
    let mut output = Output::default();
    slices.for_each(|slice| (slice.convert)(&mut output));
    let Output { builder, splits } = output;
    Decoded { events: builder.finish(), splits, replies, fault: fault.or(framing_fault) }
}

pub fn cut_off(bytes: usize) -> anyhow::Error {
    anyhow!("the connection ended {bytes} bytes into a message")
}
