//! An entry is a time and a record. This checks entries, and turns checked ones into events.

use std::ops::Range;
use std::sync::Arc;

use anyhow::ensure;
use bytes::Bytes;

use super::json::{self, MAX_GROWTH, event_time};
use super::msgpack::{Error, Token, lookup, token, value};
use crate::batch::{Headers, MAX_EVENT_BYTES};
use crate::sources::server::{MAX_RECORD_BYTES, Output, SLICE_BYTES, Slice, plausible_time};
use crate::time::now_ms;

const TAG: &str = "tag";
/// Fluent Bit brackets a group of OpenTelemetry logs with entries at these seconds, -1 and -2.
const GROUP_MARKS: [u32; 2] = [u32::MAX, u32::MAX - 1];
const NIL: &[u8] = &[0xc0];

/// Checked entries that follow each other and share a tag.
pub struct Span {
    pub tag: Range<usize>,
    pub entries: Range<usize>,
    /// In Message mode there is one entry, with no array around it.
    pub is_bare: bool,
}

enum Time {
    At(i64),
    Arrival,
    GroupMark,
}

#[inline]
fn read_entry<'a>(input: &mut &'a [u8], is_bare: bool) -> Result<(Time, &'a [u8]), Error> {
    if !is_bare && token(input)? != Token::Array(2) {
        return Err(Error::Unexpected("an entry is not an array of a time and a record"));
    }
    Ok((read_time(input)?, value(input)?))
}

#[inline]
fn read_time(input: &mut &[u8]) -> Result<Time, Error> {
    const NO_TIME: Error = Error::Unexpected("a time is neither a number nor an EventTime");
    let mut time = token(input)?;
    // Fluent Bit's `[time, metadata]`.
    if time == Token::Array(2) {
        time = token(input)?;
        value(input)?;
    }
    let of_float = |seconds: f64| ((seconds * 1e6).round() as i64).div_euclid(1000);
    let time_ms = match time {
        Token::Extension(kind, data) => match event_time(kind, data).ok_or(NO_TIME)? {
            (seconds, _) if GROUP_MARKS.contains(&seconds) => return Ok(Time::GroupMark),
            (seconds, nanos) => i64::from(seconds) * 1000 + i64::from(nanos / 1_000_000),
        },
        Token::Unsigned(seconds) => i64::try_from(seconds).unwrap_or(i64::MAX).saturating_mul(1000),
        Token::Signed(seconds) => seconds.saturating_mul(1000),
        Token::F32(seconds) => of_float(seconds.into()),
        Token::F64(seconds) => of_float(seconds),
        Token::Nil => 0,
        _ => return Err(NO_TIME),
    };
    // Zero asks for the server's time.
    Ok(plausible_time(time_ms).filter(|&time_ms| time_ms != 0).map_or(Time::Arrival, Time::At))
}

/// Checks the next entry, and moves past it.
#[inline]
pub fn check_entry(input: &mut &[u8], is_bare: bool) -> anyhow::Result<()> {
    let (_, record) = read_entry(input, is_bare)?;
    check_record_size(record.len())
}

pub fn check_record_size(bytes: usize) -> anyhow::Result<()> {
    ensure!(
        bytes <= MAX_RECORD_BYTES,
        "a record of at least {bytes} bytes is over the limit of {MAX_RECORD_BYTES}"
    );
    Ok(())
}

/// Checks entries until they fill a slice or the next one is not all there, and returns their size.
pub fn check_slice(entries: &[u8]) -> anyhow::Result<usize> {
    let (mut rest, mut size) = (entries, 0);
    while size < SLICE_BYTES {
        match read_entry(&mut rest, false) {
            Err(Error::Short { .. }) => break,
            entry => check_record_size(entry?.1.len())?,
        }
        size = entries.len() - rest.len();
    }
    Ok(size)
}

/// How a source makes events of records.
pub struct Conversion {
    pub headers: Headers,
    pub field: Option<String>,
}

impl Conversion {
    /// The spans' ranges point into `tags` and `entries`.
    pub fn slice(self: &Arc<Self>, tags: Bytes, entries: Bytes, spans: Vec<Span>) -> Slice {
        let (conversion, input_bytes) = (self.clone(), spans.iter().map(|span| span.entries.len()).sum());
        let convert = move |output: &mut Output| {
            let mut writer = Writer {
                field: conversion.field.as_deref(),
                headers: conversion.headers.clone(),
                arrived_ms: now_ms(),
                output,
            };
            for spans in spans.chunk_by(|a, b| tags[a.tag.clone()] == tags[b.tag.clone()]) {
                let tag = String::from_utf8_lossy(&tags[spans[0].tag.clone()]);
                writer.headers.insert(TAG, &tag);
                for span in spans {
                    writer
                        .write(&entries[span.entries.clone()], span.is_bare)
                        .expect("the entries were checked");
                }
            }
        };
        Slice { input_bytes, convert: Box::new(convert) }
    }
}

struct Writer<'a> {
    field: Option<&'a str>,
    headers: Headers,
    arrived_ms: i64,
    output: &'a mut Output,
}

impl Writer<'_> {
    fn write(&mut self, mut entries: &[u8], is_bare: bool) -> Result<(), Error> {
        while !entries.is_empty() {
            let (time_ms, record) = match read_entry(&mut entries, is_bare)? {
                (Time::GroupMark, _) | (_, NIL) => continue,
                (Time::At(time_ms), record) => (time_ms, record),
                (Time::Arrival, record) => (self.arrived_ms, record),
            };
            let field = self.field.map(|field| lookup(record, field)).transpose()?.flatten();
            let chosen = field.filter(|&field| field != NIL).unwrap_or(record);
            match token(&mut &*chosen)? {
                // Sinks end each event with a newline of their own.
                Token::Text(text) if field.is_some() => {
                    self.output.push(text.strip_suffix(b"\n").unwrap_or(text), time_ms, &self.headers);
                }
                _ => self.write_json(chosen, time_ms)?,
            }
        }
        Ok(())
    }

    fn write_json(&mut self, mut value: &[u8], time_ms: i64) -> Result<(), Error> {
        let mut outcome = Ok(());
        if value.len() <= MAX_EVENT_BYTES / MAX_GROWTH {
            self.output
                .builder
                .push_with(time_ms, &self.headers, |text| outcome = json::write_value(&mut value, text));
        } else {
            let mut body = Vec::new();
            outcome = json::write_value(&mut value, &mut body);
            self.output.push(&body, time_ms, &self.headers);
        }
        outcome
    }
}
