//! Any bytes, taken as calls, are refused or give events that fit a batch. Taken as a reply, they do no harm.

use logchute_common::avro::{FrameScanner, read_reply};
use logchute_common::batch::{Batch, Headers};
use logchute_common::sources::avro::decode;
use logchute_integration_tests::avro::calls;
use logchute_integration_tests::oracle::lines;

pub fn run(input: &[u8]) {
    for events in decode(input).events {
        Batch::decode(events.seal().encoded().clone()).unwrap().open().unwrap();
    }
    if let Ok(size) = FrameScanner::default().scan(input) {
        let _ = [true, false].map(|has_handshake| read_reply(&mut input[..size].to_vec(), 0, has_handshake));
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let headers = [Headers::new(), Headers::from([("host", "a"), ("timestamp", "x")])];
    let connections = headers.map(|headers| calls(&lines("a", 0..6), &headers, 2).concat());
    connections.into_iter().flat_map(|bytes| [decode(&bytes).replies, bytes]).collect()
}
