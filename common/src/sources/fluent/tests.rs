use std::io::Write;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rmp::encode;
use serde_json::Value;

use super::decode;
use super::msgpack::{MAX_DEPTH, MessageFramer};
use crate::batch::{Events, MAX_EVENT_BYTES};
use crate::sources::server::{Framer, Scan};
use crate::sources::{Decoded, MAX_RECORD_BYTES};
use crate::time::now_ms;

const SECONDS: &[u8] = b"\xce\x65\x00\x00\x00";
const SECONDS_MS: i64 = 0x6500_0000 * 1000;
const RECORD: &[u8] = b"\x81\xa1a\x01";
const OPTIONS: &[u8] = b"\x81\xa5chunk\xa2id";
const ACK: &[u8] = b"\x81\xa3ack\xa2id";

fn text(bytes: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    encode::write_str_len(&mut out, bytes.len() as u32).unwrap();
    [&out, bytes].concat()
}

fn message(record: &[u8]) -> Vec<u8> {
    [b"\x93\xa1t", SECONDS, record].concat()
}

fn entry(record: &[u8]) -> Vec<u8> {
    [b"\x92", SECONDS, record].concat()
}

fn packed(entries: &[u8]) -> Vec<u8> {
    [b"\x93\xa1t", &text(entries)[..], OPTIONS].concat()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

fn bodies(decoded: &Decoded) -> Vec<String> {
    decoded
        .events
        .iter()
        .flat_map(Events::iter)
        .map(|e| String::from_utf8(e.body.to_vec()).unwrap())
        .collect()
}

#[track_caller]
fn accepted(bytes: &[u8], field: Option<&str>) -> Decoded {
    let decoded = decode(bytes, field);
    assert!(decoded.fault.is_none(), "{:?}", decoded.fault);
    decoded
}

#[test]
fn every_mode_gives_the_same_events_and_ack() {
    let one = entry(RECORD);
    for (bytes, acks) in [
        ([&message(RECORD)[..], b"\xc0\x94\xa1t", SECONDS, RECORD, OPTIONS].concat(), 1),
        ([b"\x93\xa1t\x92", &one.repeat(2)[..], OPTIONS].concat(), 1),
        ([b"\x92\xa1t\x92", &one.repeat(2)[..]].concat(), 0),
        ([b"\x93\xa1t\x92", &one.repeat(2)[..], b"\xc0"].concat(), 0),
        ([packed(&one), packed(b""), packed(&one)].concat(), 3),
        (packed(&gzip(&one).repeat(2)), 1),
        (packed(&zstd(&one).repeat(2)), 1),
        (packed(&[gzip(&one[..3]), gzip(&one[3..]), gzip(&one)].concat()), 1),
    ] {
        let decoded = accepted(&bytes, None);
        assert_eq!(bodies(&decoded), [r#"{"a":1}"#; 2], "{}", bytes.escape_ascii());
        assert_eq!(decoded.replies, ACK.repeat(acks));
        let mut events = decoded.events.iter().flat_map(Events::iter);
        assert!(events.all(|event| event.time_ms == SECONDS_MS && event.headers.get("tag") == Some("t")));
    }
}

#[test]
fn every_form_of_time_is_read() {
    let event_time = b"\x65\x00\x00\x00\x07\x5b\xcd\x15";
    let float = [&[0xcb][..], &(f64::from(0x6500_0000) + 0.123).to_be_bytes()].concat();
    for (time, expected_ms) in [
        (SECONDS.to_vec(), Some(SECONDS_MS)),
        (b"\xfb".to_vec(), Some(-5000)),
        (float, Some(SECONDS_MS + 123)),
        ([&b"\xd7\x00"[..], event_time].concat(), Some(SECONDS_MS + 123)),
        ([&b"\xc7\x08\x00"[..], event_time].concat(), Some(SECONDS_MS + 123)),
        ([&b"\x92\xd7\x00"[..], event_time, RECORD].concat(), Some(SECONDS_MS + 123)),
        (b"\x00".to_vec(), None),
        (b"\xc0".to_vec(), None),
        (b"\xcf\xff\xff\xff\xff\xff\xff\xff\xff".to_vec(), None),
    ] {
        for head in [&b"\x93\xa1t"[..], b"\x92\xa1t\x91\x92"] {
            let before_ms = now_ms();
            let time_ms = accepted(&[head, &time, RECORD].concat(), None).events[0].description().time_ms;
            assert!(expected_ms.map_or(time_ms >= before_ms, |ms| ms == time_ms), "{}", time.escape_ascii());
        }
    }
}

#[test]
fn group_marks_and_nil_records_are_not_events() {
    let mark = |last: u8| [b"\x92\x92\xd7\x00\xff\xff\xff", &[last][..], b"\0\0\0\0\x80", RECORD].concat();
    let entries = [mark(0xff), entry(RECORD), entry(b"\xc0"), mark(0xfe)].concat();
    assert_eq!(bodies(&accepted(&packed(&entries), None)), [r#"{"a":1}"#]);
}

#[test]
fn values_that_json_lacks_keep_their_contents() {
    for (record, json) in [
        (&b"\x81\xa1k\xc4\x05\xe9\xc3\xa9\x00\x7f"[..], "{\"k\":\"\\u00e9é\\u0000\x7f\"}"),
        (b"\x83\x01\x02\xc0\xc3\x92\x01\x02\xff", r#"{"1":2,"null":true,"kgEC":-1}"#),
        (b"\x93\xca\x7f\xc0\0\0\xca\xff\x80\0\0\xca\x3d\xcc\xcc\xcd", r#"["NaN","-inf",0.1]"#),
        (b"\x92\xd7\x00\0\0\0\x01\0\0\0\x02\xd4\x05\xff", r#"[1.000000002,{"ext":5,"base64":"/w=="}]"#),
        (b"\xa2hi", r#""hi""#),
    ] {
        assert_eq!(bodies(&accepted(&message(record), None)), [json]);
    }
}

#[test]
fn a_record_without_the_field_is_kept_whole() {
    for (record, body) in [
        (&b"\x82\xa1a\x01\xa3log\xa5a\"\nb\n"[..], "a\"\nb"),
        (b"\x81\xa3log\x91\x01", "[1]"),
        (b"\x81\xa3log\xa0", ""),
        (b"\x82\xa3log\xc0\xa1a\x01", r#"{"log":null,"a":1}"#),
        (b"\x81\xa1a\x81\xa3log\x01", r#"{"a":{"log":1}}"#),
        (b"\xa3log", r#""log""#),
    ] {
        assert_eq!(bodies(&accepted(&message(record), Some("log"))), [body]);
    }
}

#[test]
fn a_long_event_is_split_between_characters() {
    let long = "é".repeat(MAX_EVENT_BYTES / 2 + 10);
    let decoded = accepted(&packed(&zstd(&entry(&text(long.as_bytes())))), None);
    assert_eq!((decoded.splits, bodies(&decoded).len()), (1, 2));
    assert!(bodies(&decoded).concat() == format!("\"{long}\""));
}

#[test]
fn a_chunk_too_large_to_keep_is_decompressed_twice() {
    let entries = entry(&[b"\x81\xa3log", &text(&[b'x'; 100_000])[..]].concat()).repeat(200);
    assert_eq!(bodies(&accepted(&packed(&zstd(&entries)), Some("log"))), vec!["x".repeat(100_000); 200]);
}

#[test]
fn a_bad_message_gives_no_event_and_no_ack_and_spares_those_before_it() {
    let many = entry(RECORD).repeat(50_000);
    let nested = |depth: usize| [vec![0x91; depth], vec![1]].concat();
    let huge = entry(&text(&vec![0; MAX_RECORD_BYTES + 4096]));
    let mut flipped = gzip(&many);
    *flipped.iter_mut().nth_back(5).unwrap() ^= 1;
    accepted(&message(&nested(MAX_DEPTH)), None);
    for (bad, reason) in [
        (packed(&[&many[..], b"\x01"].concat()), "not an array of a time and a record"),
        (packed(&many[..many.len() - 1]), "end in the middle"),
        (packed(&zstd(&many[..many.len() - 1])), "end in the middle"),
        (packed(&zstd(&many)[..40]), "do not decompress"),
        (packed(&flipped), "do not decompress"),
        (packed(&many)[..100_000].to_vec(), "ended 100000 bytes into a message"),
        ([b"\x92\xa1t\x92", &entry(RECORD)[..], b"\x92\xa1x", RECORD].concat(), "a time is neither"),
        (message(&nested(MAX_DEPTH + 1)), "nested deeper"),
        (packed(&entry(&nested(1 << 20))), "nested deeper"),
        (packed(&huge), "a record of at least"),
        (packed(&zstd(&huge)), "a record of at least"),
        (b"\x92\xa1t\xdb\xff\xff\xff\xff".to_vec(), "over the limit"),
        (b"\x92\xa1t\xdd\xff\xff\xff\xff".to_vec(), "over the limit"),
        ([b"\x93", &text(&[b't'; 5000])[..], SECONDS, RECORD].concat(), "a tag of 5000 bytes"),
        ([b"\x93\xa1\xff", SECONDS, RECORD].concat(), "not UTF-8"),
        ([b"\x94\xa1t", SECONDS, RECORD, b"\x01"].concat(), "options are not a map"),
        (b"\x93\xa1t\xa1\x80\x81\xadfluent_signal\x01".to_vec(), "metrics or traces"),
        (b"\x96\xa4PING\xa0\xa0\xa0\xa0\xa0".to_vec(), "`shared_key` is not set"),
        (br#"["t",1,{}]"#.to_vec(), "JSON"),
        (message(b"\xc1"), "0xc1"),
    ] {
        let decoded = decode(&[packed(&entry(RECORD)), bad].concat(), None);
        assert_eq!((bodies(&decoded).len(), &decoded.replies[..]), (1, ACK), "{reason}");
        let fault = format!("{:#}", decoded.fault.expect(reason));
        assert!(fault.contains(reason), "{fault}");
    }
}

fn pack(value: &Value, out: &mut Vec<u8>) {
    match value {
        Value::Null => encode::write_nil(out).unwrap(),
        Value::Bool(truth) => encode::write_bool(out, *truth).unwrap(),
        Value::Number(number) => match (number.as_u64(), number.as_i64()) {
            (Some(number), _) => _ = encode::write_uint(out, number).unwrap(),
            (_, Some(number)) => _ = encode::write_sint(out, number).unwrap(),
            _ => encode::write_f64(out, number.as_f64().unwrap()).unwrap(),
        },
        Value::String(text) => encode::write_str(out, text).unwrap(),
        Value::Array(items) => {
            encode::write_array_len(out, items.len() as u32).unwrap();
            items.iter().for_each(|item| pack(item, out));
        }
        Value::Object(pairs) => {
            encode::write_map_len(out, pairs.len() as u32).unwrap();
            for (key, value) in pairs {
                encode::write_str(out, key).unwrap();
                pack(value, out);
            }
        }
    }
}

fn records() -> impl Strategy<Value = Value> {
    const TEXT: &str = "[\\x00-\\x23\\[-\\]a\\x7f-\\u{a2}é€😀]{0,40}";
    let scalar = prop_oneof![
        any::<Option<bool>>().prop_map(Value::from),
        (any::<u64>(), 0..64).prop_map(|(number, shift)| Value::from(number >> shift)),
        (any::<i64>(), 0..64).prop_map(|(number, shift)| Value::from(number >> shift)),
        any::<i32>().prop_map(|number| Value::from(f64::from(number) / 8.0)),
        TEXT.prop_map(Value::from),
    ];
    let object = |inner| prop::collection::vec((TEXT, inner), 0..20).prop_map(Value::from_iter);
    let value = scalar.prop_recursive(3, 30, 5, move |inner| {
        prop_oneof![prop::collection::vec(inner.clone(), 0..20).prop_map(Value::from), object(inner)]
    });
    object(value.boxed())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_record_comes_out_as_the_same_json_however_it_arrives(record in records(), step in 1..50usize) {
        let mut bytes = message(b"");
        pack(&record, &mut bytes);
        let [body] = &bodies(&accepted(&bytes, None))[..] else { panic!("not one event") };
        prop_assert!(!body.contains('\n'));
        prop_assert_eq!(serde_json::from_str::<Value>(body).unwrap(), record);

        let mut framer = MessageFramer::default();
        for end in (0..bytes.len()).step_by(step) {
            let scan = framer.scan(&bytes[..end]).unwrap();
            prop_assert!(matches!(scan, Scan::AtLeast(size) if size > end && size <= bytes.len()));
        }
        prop_assert_eq!(framer.scan(&bytes.repeat(2)).unwrap(), Scan::Whole(bytes.len()));
    }
}
