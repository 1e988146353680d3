//! How an event is written: as its bytes, or as a line of JSON that also carries its time and headers.

use std::io::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use json_escape_simd::escape_into;
use logchute_common::batch::{Event, Events};
use serde::Deserialize;

use super::template::timestamp;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    #[default]
    Text,
    /// `{"time":"2024-03-05T07:08:09.123Z","headers":{"host":"web1"},"message":"GET /"}`
    ///
    /// JSON cannot hold invalid UTF-8. There `message` has U+FFFD, and `message_base64` has the exact bytes.
    Json,
}

impl Format {
    /// For the events of one batch.
    pub fn encoder(self, events: &Events) -> Encoder {
        let sets = if self == Self::Json { events.description().header_sets.len() } else { 0 };
        Encoder { format: self, headers: vec![Vec::new(); sets], time_ms: None, time: Vec::new() }
    }

    /// Each event and a newline, in pieces of about `piece_bytes`: headers can make JSON many times the batch's size.
    pub fn lines(self, events: &Events, piece_bytes: usize) -> impl Iterator<Item = Bytes> + Send {
        let mut whole = (self == Self::Text).then(|| events.text().clone());
        let (mut encoder, mut rest) = (self.encoder(events), events.iter());
        std::iter::from_fn(move || {
            if self == Self::Text {
                return whole.take();
            }
            let mut piece = Vec::new();
            while piece.len() < piece_bytes
                && let Some(event) = rest.next()
            {
                encoder.push(&event, &mut piece);
                piece.push(b'\n');
            }
            (!piece.is_empty()).then(|| piece.into())
        })
    }
}

/// Encodes each header set and each time once.
pub struct Encoder {
    format: Format,
    headers: Vec<Vec<u8>>,
    time_ms: Option<i64>,
    time: Vec<u8>,
}

impl Encoder {
    /// Appends the event, without a newline.
    pub fn push(&mut self, event: &Event, out: &mut Vec<u8>) {
        if self.format == Format::Text {
            return out.extend_from_slice(event.body);
        }
        if self.time_ms.replace(event.time_ms) != Some(event.time_ms) {
            self.time.clear();
            write!(self.time, r#"{{"time":"{:.3}","headers":"#, timestamp(event.time_ms))
                .expect("a vector takes any write");
        }
        let headers = &mut self.headers[event.header_set];
        if headers.is_empty() {
            serde_json::to_writer(&mut *headers, event.headers).expect("a vector takes any write");
            headers.extend_from_slice(br#","message":"#);
        }
        out.extend_from_slice(&self.time);
        out.extend_from_slice(headers);
        match simdutf8::basic::from_utf8(event.body) {
            Ok(message) => escape_into(message, out),
            Err(_) => {
                escape_into(String::from_utf8_lossy(event.body), out);
                out.extend_from_slice(br#","message_base64":"#);
                escape_into(BASE64_STANDARD.encode(event.body), out);
            }
        }
        out.push(b'}');
    }
}

#[cfg(test)]
mod tests {
    use logchute_common::batch::EventsBuilder;

    use super::*;

    #[test]
    fn json_keeps_each_event_on_one_line_and_loses_no_byte() {
        let mut builder = EventsBuilder::default();
        builder.push("a \"b\"\n\té".as_bytes(), 1_709_622_489_120, &[("k\"", "v\n")].into());
        builder.push(b"caf\xe9", 0, &[].into());
        let events = builder.finish().remove(0);
        let expected = [
            r#"{"time":"2024-03-05T07:08:09.120Z","headers":{"k\"":"v\n"},"message":"a \"b\"\n\té"}"#,
            r#"{"time":"1970-01-01T00:00:00.000Z","headers":{},"message":"caf�","message_base64":"Y2Fm6Q=="}"#,
        ];
        assert_eq!(Vec::from_iter(Format::Json.lines(&events, 1)), expected.map(|line| format!("{line}\n")));
        assert_eq!(Vec::from_iter(Format::Text.lines(&events, 1)), [events.text()]);
    }
}
