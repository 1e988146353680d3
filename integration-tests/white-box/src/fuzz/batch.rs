//! Any bytes under a right checksum are refused, or are a batch that opens, filters and seals to the same events.

use logchute_common::batch::{Batch, Events, EventsBuilder, Headers};
use logchute_integration_tests::oracle::lines;

pub fn run(input: &[u8]) {
    let encoded = [&crc32fast::hash(input).to_le_bytes(), input].concat();
    let Ok(batch) = Batch::decode(encoded.into()) else { return };
    let Ok(events) = batch.open() else { return };
    assert_eq!(events.iter().count(), batch.event_count());
    assert_eq!(events.iter().map(|event| event.body.len() + 1).sum::<usize>(), batch.text_bytes());

    let even = events.filter(|event| event.index % 2 == 0).seal();
    let even = Batch::decode(even.encoded().clone()).unwrap().open().unwrap();
    let expected = events.iter().step_by(2).map(|event| (event.body, event.time_ms, event.headers));
    assert!(even.iter().map(|event| (event.body, event.time_ms, event.headers)).eq(expected));
}

pub fn seeds() -> Vec<Vec<u8>> {
    let headers = |value: &str| Headers::from([("host", value)]);
    let mut mixed = EventsBuilder::default();
    mixed.push(b"one\ntwo", 1000, &headers("a"));
    mixed.push(b"", -5, &headers("b"));
    mixed.push(b"three", 1001, &headers("a"));
    let plain = [1, 20].map(|count| Events::from_lines(lines("a", 0..count).into(), headers("a"), 7));
    mixed.finish().iter().chain(&plain).map(|events| events.seal().encoded()[4..].to_vec()).collect()
}
