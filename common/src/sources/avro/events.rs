//! Flume's events: a map of headers, then a body.

use anyhow::{Context, ensure};

use crate::avro::{Reader, TIMESTAMP};
use crate::batch::{Headers, MAX_HEADER_NAME_BYTES, MAX_HEADER_VALUE_BYTES, MAX_HEADERS, check_headers};
use crate::sources::server::{MAX_RECORD_BYTES, Output, plausible_time};
use crate::time::now_ms;

pub struct FlumeEvent<'a> {
    body: &'a [u8],
    time_ms: Option<i64>,
    pub has_new_headers: bool,
}

/// Builds a header set only when it differs from that of the event before.
pub struct EventReader<'s> {
    source_headers: &'s Headers,
    headers: Headers,
    /// The client's headers without the time, as they came, each name and value after its length.
    sent: Vec<u8>,
    sent_before: Vec<u8>,
}

impl<'s> EventReader<'s> {
    pub fn new(source_headers: &'s Headers) -> Self {
        Self { source_headers, headers: source_headers.clone(), sent: Vec::new(), sent_before: Vec::new() }
    }

    /// `events` must have been read without an error before.
    pub fn convert(&mut self, events: &[u8], output: &mut Output) {
        let (mut reader, arrived_ms) = (Reader(events), now_ms());
        while !reader.0.is_empty() {
            let event = self.read(&mut reader).expect("the events were checked");
            output.push(event.body, event.time_ms.unwrap_or(arrived_ms), &self.headers);
        }
    }

    pub fn read<'a>(&mut self, reader: &mut Reader<'a>) -> anyhow::Result<FlumeEvent<'a>> {
        let (mut time_ms, mut header_count) = (None, 0);
        self.sent.clear();
        reader.map(|name, value| {
            header_count += 1;
            ensure!(header_count <= MAX_HEADERS, "an event has more than {MAX_HEADERS} headers");
            // As a header, the time would give nearly every event a header set of its own.
            if name == TIMESTAMP.as_bytes()
                && let Some(time) = parse_time(value)
            {
                time_ms = Some(time);
                return Ok(());
            }
            for (what, text, limit) in
                [("name", name, MAX_HEADER_NAME_BYTES), ("value", value, MAX_HEADER_VALUE_BYTES)]
            {
                ensure!(
                    text.len() <= limit,
                    "a header's {what} of {} bytes is over the limit of {limit}",
                    text.len()
                );
                crate::avro::write_bytes(&mut self.sent, text);
            }
            Ok(())
        })?;
        let body = reader.bytes()?;
        ensure!(
            body.len() <= MAX_RECORD_BYTES,
            "an event of {} bytes is over the limit of {MAX_RECORD_BYTES}",
            body.len()
        );
        // Comparing two vectors without memory takes glibc a slow path of the processor.
        let has_new_headers =
            !(self.sent.is_empty() && self.sent_before.is_empty()) && self.sent != self.sent_before;
        if has_new_headers {
            self.headers = self.merged_headers()?;
            std::mem::swap(&mut self.sent, &mut self.sent_before);
        }
        Ok(FlumeEvent { body, time_ms, has_new_headers })
    }

    /// The client's headers win, so that `host` stays the machine where the event began.
    fn merged_headers(&self) -> anyhow::Result<Headers> {
        let (mut headers, mut sent) = (self.source_headers.clone(), Reader(&self.sent));
        while !sent.0.is_empty() {
            let mut text = || str::from_utf8(sent.bytes()?).ok().context("a header is not UTF-8");
            headers.insert(text()?, text()?);
        }
        check_headers(&headers).context("with the source's own headers")?;
        Ok(headers)
    }
}

fn parse_time(text: &[u8]) -> Option<i64> {
    plausible_time(str::from_utf8(text).ok()?.parse().ok()?)
}
