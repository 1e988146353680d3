//! The caller's side: writing `appendBatch` calls and reading their replies.

use anyhow::{bail, ensure};

use super::{Reader, TIMESTAMP, join_buffers, write_bytes, write_frame, write_long};
use crate::batch::Headers;

/// Sent with every handshake, so that no server has to ask for it.
const PROTOCOL: &str = concat!(
    r#"{"protocol":"AvroSourceProtocol","namespace":"org.apache.flume.source.avro","types":["#,
    r#"{"type":"enum","name":"Status","symbols":["OK","FAILED","UNKNOWN"]},"#,
    r#"{"type":"record","name":"AvroFlumeEvent","fields":["#,
    r#"{"name":"headers","type":{"type":"map","values":"string"}},{"name":"body","type":"bytes"}]}],"#,
    r#""messages":{"append":{"request":[{"name":"event","type":"AvroFlumeEvent"}],"response":"Status"},"#,
    r#""appendBatch":{"request":[{"name":"events","type":{"type":"array","items":"AvroFlumeEvent"}}],"#,
    r#""response":"Status"}}}"#,
);
const PROTOCOL_MD5: [u8; 16] = 0x30da54059df72d9584b867d5202e2069_u128.to_be_bytes();
const HANDSHAKE_NONE: i64 = 2;
const MAX_QUOTED_BYTES: usize = 500;

/// A header set, encoded once for all the events that share it.
pub struct EncodedHeaders {
    bytes: Vec<u8>,
    lacks_timestamp: bool,
}

impl EncodedHeaders {
    pub fn new(headers: &Headers) -> Self {
        let (mut bytes, lacks_timestamp) = (Vec::new(), !headers.contains(TIMESTAMP));
        write_long(&mut bytes, headers.len() as i64 + i64::from(lacks_timestamp));
        let texts = headers.iter().flat_map(|(name, value)| [name, value]);
        texts
            .chain(lacks_timestamp.then_some(TIMESTAMP))
            .for_each(|text| write_bytes(&mut bytes, text.as_bytes()));
        Self { bytes, lacks_timestamp }
    }
}

/// The events of one `appendBatch`.
#[derive(Default)]
pub struct Call {
    events: Vec<u8>,
    event_count: usize,
}

impl Call {
    /// The time becomes the header `timestamp`, unless the event has one.
    pub fn push(&mut self, body: &[u8], time_ms: i64, headers: &EncodedHeaders) {
        self.events.extend_from_slice(&headers.bytes);
        if headers.lacks_timestamp {
            write_bytes(&mut self.events, itoa::Buffer::new().format(time_ms).as_bytes());
        }
        write_long(&mut self.events, 0);
        write_bytes(&mut self.events, body);
        self.event_count += 1;
    }

    pub fn event_count(&self) -> usize {
        self.event_count
    }

    pub fn size_bytes(&self) -> usize {
        self.events.len()
    }

    /// The first call of a connection must have the handshake, and no other.
    pub fn frame(&self, serial: u32, has_handshake: bool) -> Vec<u8> {
        let mut head = Vec::new();
        if has_handshake {
            head.extend(PROTOCOL_MD5);
            write_long(&mut head, 1);
            write_bytes(&mut head, PROTOCOL.as_bytes());
            head.extend(PROTOCOL_MD5);
            write_long(&mut head, 0);
        }
        let no_metadata = 0;
        write_long(&mut head, no_metadata);
        write_bytes(&mut head, b"appendBatch");
        if self.event_count > 0 {
            write_long(&mut head, self.event_count as i64);
        }
        let (mut frame, end_of_array) = (Vec::new(), [0]);
        write_frame(&mut frame, serial, &[&head, &self.events, &end_of_array]);
        frame
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// The server's channel has committed the events.
    Ok,
    /// It has taken none of them.
    Failed,
}

/// Reads one whole frame, which must answer the call `serial`.
pub fn read_reply(frame: &mut [u8], serial: u32, has_handshake: bool) -> anyhow::Result<Status> {
    let (answered, contents) = join_buffers(frame);
    ensure!(answered == serial, "it answered call {answered} instead of call {serial}");
    let mut reader = Reader(&frame[contents]);
    if has_handshake {
        ensure!(reader.long()? != HANDSHAKE_NONE, "it does not accept Flume's Avro protocol");
        reader.skip_optional(Reader::bytes)?;
        reader.skip_optional(|reader| reader.fixed(PROTOCOL_MD5.len()))?;
        reader.skip_optional(Reader::skip_map)?;
    }
    reader.skip_map()?;
    let (is_error, choice) = (reader.fixed(1)? != [0], reader.long()?);
    if is_error {
        let text = reader.bytes()?;
        bail!("it reported {:?}", String::from_utf8_lossy(&text[..text.len().min(MAX_QUOTED_BYTES)]));
    }
    match choice {
        0 => Ok(Status::Ok),
        1 => Ok(Status::Failed),
        _ => bail!("it does not know whether it took the events"),
    }
}
