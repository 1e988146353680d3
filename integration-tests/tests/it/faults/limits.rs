//! Past a stated limit, a sender gets a clear refusal, and the collector stays small and goes on.

use std::net::TcpStream;
use std::process::Command;

use bytes::Bytes;
use logchute_common::batch::{
    Headers, MAX_BATCH_BYTES, MAX_DESCRIPTION_BYTES, MAX_HEADER_NAME_BYTES, MAX_HEADER_SETS,
    MAX_HEADER_VALUE_BYTES, MAX_HEADERS, MAX_TEXT_BYTES,
};
use logchute_integration_tests::oracle::lines;
use logchute_integration_tests::process::binary;
use logchute_integration_tests::raw_sender::{RawSender, seal};
use logchute_integration_tests::{Oracle, Sandbox, Verdict, free_address};
use logchute_proto::{Description, HeaderSet, Hello, ShipRequest, Ticket, Tickets, ship_request};
use prost::Message;

const SINK: &str = "sinks.out.type = 'stdout'";
const MEMORY_BOUND_BYTES: u64 = 128 << 20;

/// A batch under a right checksum, which the product's own builder would never make.
fn forge(header_sets: Vec<Headers>, text: &[u8]) -> Bytes {
    let header_sets = header_sets.into_iter().map(|headers| {
        let headers = headers.iter().map(|(name, value)| (name.into(), value.into())).collect();
        HeaderSet { headers }.encode_to_vec().into()
    });
    let header_sets = header_sets.collect();
    frame(&Description { event_count: 1, header_sets, ..Description::default() }.encode_to_vec(), text)
}

fn frame(description: &[u8], text: &[u8]) -> Bytes {
    let block = zstd::bulk::compress(text, 1).unwrap();
    let rest = [&(description.len() as u32).to_le_bytes(), description, &block].concat();
    [&crc32fast::hash(&rest).to_le_bytes(), &rest[..]].concat().into()
}

fn headers(count: usize, name_bytes: usize, value_bytes: usize) -> Headers {
    (0..count).map(|index| (format!("{index:0name_bytes$}"), "v".repeat(value_bytes))).collect()
}

async fn deliver(address: &str, batch: Bytes) -> anyhow::Result<()> {
    let mut sender = RawSender::connect(address).await?;
    sender.send(batch).await?;
    sender.until_delivered().await
}

#[tokio::test]
async fn a_batch_past_a_limit_is_refused_by_name_and_one_at_the_limit_is_taken() {
    let (sandbox, address) = (Sandbox::new(), free_address());
    let mut collector = sandbox.collector("collector", &address, SINK);
    let with_headers = |headers| forge(vec![headers], b"x\n");
    // Four bytes that decode to a header set of several hundred.
    let tiny_sets = b"\x1a\x02\x0a\x00".repeat(MAX_DESCRIPTION_BYTES / 4);
    let refused = [
        ("message length too large", vec![0; MAX_BATCH_BYTES + 2048].into()),
        (
            "decompressed size in bytes is 25165825",
            forge(vec![Headers::new()], &vec![b'\n'; MAX_TEXT_BYTES + 1]),
        ),
        ("description in bytes is 4194305", frame(&vec![0; MAX_DESCRIPTION_BYTES + 1], b"x\n")),
        ("number of header sets is 4097", forge(vec![Headers::new(); MAX_HEADER_SETS + 1], b"x\n")),
        ("number of header sets is 1048576", frame(&tiny_sets, b"x\n")),
        ("number of headers is 65", with_headers(headers(MAX_HEADERS + 1, 2, 1))),
        ("number of headers is 300000", with_headers(headers(300_000, 1, 0))),
        ("name in bytes is 257", with_headers(headers(1, MAX_HEADER_NAME_BYTES + 1, 1))),
        ("value in bytes is 4097", with_headers(headers(1, 1, MAX_HEADER_VALUE_BYTES + 1))),
        ("does not match its checksum", Bytes::from_static(&[1; 64])),
    ];
    for (reason, batch) in refused {
        let error = deliver(&address, batch).await.unwrap_err().to_string();
        assert!(error.contains(reason), "{reason}: {error}");
        collector.wait_for_log(reason);
        assert!(
            collector.peak_resident_bytes() < MEMORY_BOUND_BYTES,
            "{reason}: {}",
            collector.peak_resident_bytes()
        );
    }

    let largest = headers(MAX_HEADERS, MAX_HEADER_NAME_BYTES, MAX_HEADER_VALUE_BYTES);
    deliver(&address, seal(lines("a", 0..10), largest)).await.unwrap();
    deliver(&address, forge(vec![headers(2, 9, 9); MAX_HEADER_SETS], &lines("a", 10..11))).await.unwrap();
    assert_eq!(Oracle::of("a", 11).judge(&collector.stdout()), Verdict::PERFECT);
}

#[tokio::test]
async fn a_hello_with_too_many_tickets_is_refused_before_they_are_decoded() {
    let (sandbox, address) = (Sandbox::new(), free_address());
    let collector = sandbox.collector("collector", &address, SINK);
    let mut client = RawSender::connect(&address).await.unwrap().client;
    let one = Tickets { tickets: vec![Ticket::default()] }.encode_to_vec();
    for (count, is_taken) in [(256, true), (257, false), (10_000_000, false)] {
        let hello = Hello { in_doubt: one.repeat(count).into(), ..Hello::default() };
        let request = ShipRequest { message: Some(ship_request::Message::Hello(hello)) };
        match client.ship(tokio_stream::once(request)).await {
            Ok(_) => assert!(is_taken),
            Err(status) => assert!(!is_taken && status.message().contains("at most 256 tickets"), "{status}"),
        }
    }
    assert!(collector.peak_resident_bytes() < MEMORY_BOUND_BYTES);
}

#[tokio::test]
async fn connections_past_half_the_descriptor_limit_are_refused_and_the_rest_are_served() {
    let (sandbox, address) = (Sandbox::new(), free_address());
    sandbox.configure("collector", &format!("listen = '{address}'\n{SINK}"));
    let mut command = Command::new("prlimit");
    command.arg("--nofile=100:100").arg(binary("collector")).args(["--config", "collector.toml"]);
    let mut collector = sandbox.start(command);
    collector.wait_for_log("listening on");

    let mut early = RawSender::connect(&address).await.unwrap();
    let crowd: Vec<_> = (0..200).map(|_| TcpStream::connect(&address).unwrap()).collect();
    assert!(RawSender::connect(&address).await.is_err());
    collector.wait_for_log("50 connections are open, which is the limit");
    early.send(seal(lines("a", 0..10), Headers::new())).await.unwrap();
    early.until_delivered().await.unwrap();

    drop(crowd);
    logchute_integration_tests::wait_until("the connections to close", || collector.descriptor_count() < 45);
    deliver(&address, seal(lines("a", 10..20), Headers::new())).await.unwrap();
    assert_eq!(Oracle::of("a", 20).judge(&collector.stdout()), Verdict::PERFECT);
}
