//! Events as rows, in the gateway's protobuf `CellSet`.

use std::io::Write;
use std::ops::Range;

use logchute_common::batch::{Event, Events};
use prost::Message;

use super::config::HBaseConfig;
use crate::dead_letters::RecordKey;
use crate::sinks::Delivery;
use crate::sinks::format::Format;
use crate::sinks::template::timestamp;

const REQUEST_BYTES: usize = 1 << 20;
/// About what a cell takes besides its value, once the gateway has given it the row's key.
const CELL_OVERHEAD_BYTES: usize = 100;
/// Neighbours share a region, which writes them faster.
const EVENTS_PER_SALT: u32 = 64;
/// A `CellSet` is its rows, each as field 1 with a length.
const ROW_TAG: u8 = 1 << 3 | 2;

#[derive(Message)]
struct Row {
    #[prost(bytes = "vec", required, tag = "1")]
    key: Vec<u8>,
    #[prost(message, repeated, tag = "2")]
    cells: Vec<Cell>,
}

#[derive(Message)]
struct Cell {
    #[prost(string, required, tag = "2")]
    column: String,
    #[prost(int64, required, tag = "3")]
    timestamp: i64,
    #[prost(bytes = "vec", required, tag = "4")]
    data: Vec<u8>,
}

/// Cuts the events into requests of a size that the gateway handles well.
pub fn plan(config: &HBaseConfig, events: &Events) -> Vec<Range<usize>> {
    let copies =
        |name| usize::from(config.header_columns.contains(name)) + usize::from(config.format == Format::Json);
    let sets = events.description().header_sets.iter();
    let header_bytes: Vec<usize> = sets
        .map(|set| set.iter().map(|(name, value)| copies(name) * (value.len() + CELL_OVERHEAD_BYTES)).sum())
        .collect();
    let (mut requests, mut start, mut bytes) = (Vec::new(), 0, 0);
    for event in events.iter() {
        bytes += event.body.len() + CELL_OVERHEAD_BYTES + header_bytes[event.header_set];
        if bytes >= REQUEST_BYTES || event.index + 1 == events.len() {
            requests.push(start..event.index + 1);
            (start, bytes) = (event.index + 1, 0);
        }
    }
    requests
}

pub fn encode(config: &HBaseConfig, delivery: &Delivery, range: Range<usize>) -> Vec<u8> {
    let cell = |name: &str, data: &str| Cell {
        column: format!("{}:{name}", config.column_family),
        timestamp: 0,
        data: data.into(),
    };
    let (mut body, mut encoder) = (Vec::new(), config.format.encoder(&delivery.events));
    let (mut row, mut header_set) = (Row { key: Vec::new(), cells: vec![cell(&config.column, "")] }, None);
    for event in delivery.events.iter().take(range.end).skip(range.start) {
        if header_set.replace(event.header_set) != Some(event.header_set) {
            row.cells.truncate(1);
            let header_cell = |name: &String| Some(cell(name, event.headers.get(name)?));
            row.cells.extend(config.header_columns.iter().filter_map(header_cell));
        }
        row.key.clear();
        push_key(&mut row.key, delivery.key, delivery.original_index(event.index), time_ms(&event));
        row.cells[0].data.clear();
        encoder.push(&event, &mut row.cells[0].data);
        // With the same timestamp, a repeated cell is the same version.
        row.cells.iter_mut().for_each(|cell| cell.timestamp = time_ms(&event));
        body.push(ROW_TAG);
        row.encode_length_delimited(&mut body).expect("a vector takes any write");
    }
    body
}

fn time_ms(event: &Event) -> i64 {
    timestamp(event.time_ms).as_millisecond()
}

/// Depends on nothing but the event and its place in the channel. Changing it would repeat rows across an upgrade.
fn push_key(key: &mut Vec<u8>, RecordKey { position, epoch }: RecordKey, index: u32, time_ms: i64) {
    let run = [epoch, position, u64::from(index / EVENTS_PER_SALT)].map(u64::to_be_bytes);
    let salt = crc32fast::hash(run.as_flattened()) as u8;
    write!(key, "{salt:02x}-{time_ms:013}-{epoch:016x}-{position:012x}-{index:06x}")
        .expect("a vector takes any write");
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn key(position: u64, index: u32) -> String {
        let mut key = Vec::new();
        push_key(&mut key, RecordKey { position, epoch: 0xabc }, index, 1_700_000_000_000);
        String::from_utf8(key).unwrap()
    }

    #[test]
    fn keys_are_stable_and_use_every_salt() {
        assert_eq!(key(4096, 70), "ef-1700000000000-0000000000000abc-000000001000-000046");
        let salts: BTreeSet<_> = (0..4000).map(|n| key(n * 700, 0)[..2].to_owned()).collect();
        assert_eq!(salts.len(), 256);
    }
}
