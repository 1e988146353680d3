use super::decode;
use crate::avro::{
    Call, Deflater, EncodedHeaders, FrameScanner, Inflater, Status, read_reply, write_bytes, write_frame,
    write_long,
};
use crate::batch::{Events, Headers, MAX_EVENT_BYTES};
use crate::sources::{Decoded, MAX_RECORD_BYTES};

fn event(headers: &[(&[u8], &[u8])], body: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    for (name, value) in headers {
        write_long(&mut out, 1);
        write_bytes(&mut out, name);
        write_bytes(&mut out, value);
    }
    write_long(&mut out, 0);
    write_bytes(&mut out, body);
    out
}

/// A call after the handshake.
fn call(message: &str, arguments: &[u8]) -> Vec<u8> {
    let (mut head, mut frame) = (vec![0], Vec::new());
    write_bytes(&mut head, message.as_bytes());
    write_frame(&mut frame, 1, &[&head, arguments]);
    frame
}

fn after_handshake(frames: &[u8]) -> Decoded {
    decode(&[&Call::default().frame(0, true), frames].concat())
}

fn second_reply(decoded: &mut Decoded) -> anyhow::Result<Status> {
    let first_bytes = FrameScanner::default().scan(&decoded.replies).unwrap();
    let (first, second) = decoded.replies.split_at_mut(first_bytes);
    assert_eq!(read_reply(first, 0, true).unwrap(), Status::Ok);
    read_reply(second, 1, false)
}

#[test]
fn the_time_travels_in_the_timestamp_header() {
    let host = Headers::from([("host", "web1")]);
    let odd = Headers::from([("timestamp", "noon")]);
    let mut sent = Call::default();
    sent.push(b"one\ntwo", 1234, &EncodedHeaders::new(&host));
    sent.push(b"", -5, &EncodedHeaders::new(&Headers::new()));
    sent.push(b"\xff", 0, &EncodedHeaders::new(&odd));
    let mut decoded = after_handshake(&sent.frame(1, false));
    assert_eq!(second_reply(&mut decoded).unwrap(), Status::Ok);
    let events: Vec<_> = decoded.events[0].iter().map(|e| (e.body, e.time_ms, e.headers)).collect();
    assert_eq!(events[..2], [(&b"one\ntwo"[..], 1234, &host), (b"", -5, &Headers::new())]);
    assert!(matches!(events[2..], [(b"\xff", 1_600_000_000_000.., headers)] if *headers == odd));
}

#[test]
fn buffers_and_blocks_may_be_cut_anywhere() {
    let [a, b] = [b"a", b"b"].map(|body| event(&[(b"k", b"v")], body));
    // The second block has a negative count, which its size follows.
    let blocks = [&[2], &a[..], &[1, 2 * b.len() as u8], &b, &[0]].concat();
    let contents = &call("appendBatch", &blocks)[12..];
    for size in 1..contents.len() {
        let mut frame = [1, contents.len().div_ceil(size) as u32].map(u32::to_be_bytes).concat();
        contents
            .chunks(size)
            .for_each(|part| frame.extend([&(part.len() as u32).to_be_bytes(), part].concat()));
        let mut scanner = FrameScanner::default();
        assert!((0..frame.len()).all(|end| scanner.scan(&frame[..end]).is_err_and(|least| least > end)));
        assert_eq!(scanner.scan(&frame), Ok(frame.len()));
        assert_eq!(after_handshake(&[frame, call("append", &a)].concat()).events[0].text(), "a\nb\na\n");
    }
}

#[test]
fn a_long_event_is_split() {
    let decoded = after_handshake(&call("append", &event(&[], &vec![b'x'; MAX_EVENT_BYTES + 1])));
    let sizes: Vec<_> = decoded.events.iter().flat_map(Events::iter).map(|event| event.body.len()).collect();
    assert_eq!((decoded.splits, sizes), (1, vec![MAX_EVENT_BYTES, 1]));
}

#[test]
fn a_bad_call_gives_no_event_and_its_reply_says_why() {
    let second = |bad: &[u8]| call("appendBatch", &[&[4], &event(&[], b"good")[..], bad, &[0]].concat());
    for (frame, reason) in [
        (second(&event(&[(&b"k"[..], &b"v"[..]); 65], b"")), "more than 64 headers"),
        (second(&event(&[(&[b'k'; 257], b"")], b"")), "name of 257 bytes"),
        (second(&event(&[(b"k", &[b'v'; 4097])], b"")), "value of 4097 bytes"),
        (second(&event(&[(b"k", b"\xff")], b"")), "not UTF-8"),
        (second(&event(&[], &vec![0; MAX_RECORD_BYTES + 1])), "over the limit"),
        (second(&[0, 1]), "negative"),
        (second(&[0xff; 11]), "ten bytes"),
        (second(&[0, 100]), "cut short"),
        (second(&[0, 0, 0]), "after its events"),
        (call("appendBatch", &[0xfe, 0xff, 0xff, 0xff, 0x7f]), "cut short"),
        (call("drop", &[]), "no message"),
        (vec![0, 0, 0, 1, 0, 0, 0, 0], "cut short"),
    ] {
        let mut decoded = after_handshake(&frame);
        assert!(decoded.events.is_empty() && decoded.fault.is_some(), "{reason}");
        let error = second_reply(&mut decoded).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

#[tokio::test]
async fn deflated_writes_form_one_stream() {
    let mut deflater = Deflater::default();
    let writes = [b"one".to_vec(), vec![7; 300_000], b"three".to_vec()];
    let stream: Vec<_> = writes.iter().flat_map(|bytes| deflater.deflate(bytes).unwrap()).collect();
    let (mut inflater, mut reader, mut out) = (Inflater::default(), &stream[..], Vec::new());
    while let read @ 1.. = inflater.read(&mut reader, &mut out, 1000).await.unwrap() {
        assert!(read <= 1000);
    }
    assert!(out == writes.concat());
}
