use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use regex::Regex;

use super::*;
use crate::batch::{Headers, MAX_EVENT_BYTES, MAX_HEADER_VALUE_BYTES, MAX_HEADERS};
use crate::config::{self, Document, Typed};
use crate::monitor::{Monitor, Role};

#[derive(Deserialize)]
struct Settings {
    interceptors: Interceptors,
}

impl Document for Settings {
    const TYPED: &[Typed] = &[Typed { path: &["interceptors", "*"], common_keys: &[] }];
}

type Plain = (Vec<u8>, i64, Headers);

fn parse(steps: &str) -> anyhow::Result<Interceptors> {
    let text = format!("interceptors = [\n{steps}\n]");
    Ok(config::parse::<Settings>(&text, Some("agent.toml".as_ref()))?.interceptors)
}

fn part() -> Part {
    Monitor::default().part(Role::Source, "web", "tail")
}

fn headers(pairs: &[(&str, &str)]) -> Headers {
    pairs.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect()
}

fn lines(text: impl Into<Vec<u8>>, time_ms: i64) -> Vec<Events> {
    vec![Events::from_lines(text.into().into(), Headers::new(), time_ms)]
}

/// Goes through the encoded form, where a receiver checks every limit.
fn run(steps: &str, blocks: Vec<Events>) -> (Vec<Plain>, Part) {
    let (part, mut all) = (part(), Vec::new());
    for batch in parse(steps).unwrap().seal(blocks, &part) {
        let events = Batch::decode(batch.encoded().clone()).unwrap().open().unwrap();
        all.extend(events.iter().map(|event| (event.body.to_vec(), event.time_ms, event.headers.clone())));
    }
    (all, part)
}

fn any_pattern() -> impl Strategy<Value = String> {
    const ATOMS: &[&str] = &[
        "a",
        "b",
        "ab",
        "é",
        " ",
        "",
        ".",
        "(?s:.)",
        r"\s",
        r"\S",
        "[^a]",
        "(?-u:[\\s])",
        r"\n",
        r"a\nb",
        r"\r",
        "^",
        "$",
        "(?m:^)",
        "(?m:$)",
        "(?Rm:^)",
        "(?Rm:$)",
        r"\b",
        r"\B",
        r"(?-u:\b)",
        r"\b{start-half}",
    ];
    proptest::sample::select(ATOMS).prop_map(str::to_owned).prop_recursive(3, 12, 3, |inner| {
        let several = || proptest::collection::vec(inner.clone(), 2..4);
        prop_oneof![
            several().prop_map(|parts| parts.concat()),
            several().prop_map(|parts| format!("(?:{})", parts.join("|"))),
            (inner.clone(), proptest::sample::select(&["*", "+", "?", "*?", "{2}"][..]))
                .prop_map(|(part, repeat)| format!("({part}){repeat}")),
        ]
    })
}

/// `\x1a` stands for a byte that is not UTF-8.
fn any_bodies() -> impl Strategy<Value = Vec<String>> {
    let of = |body| proptest::collection::vec(body, 1..8);
    prop_oneof![2 => of("[ab é\r\x1a]{0,6}"), 1 => of("[ab é\r\n\x1a]{0,6}")]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 600,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_block_gives_what_its_events_give_one_by_one(x in any_pattern(), y in any_pattern(), bodies in any_bodies()) {
        let bytes = |text: &str| text.bytes().map(|byte| if byte == 0x1a { 0xff } else { byte }).collect::<Vec<_>>();
        let plain = |index: usize, body: &str| (bytes(body), index as i64, headers(&[("n", ["0", "1"][index % 2])]));
        let mut builder = EventsBuilder::default();
        for (body, time_ms, headers) in bodies.iter().enumerate().map(|(index, body)| plain(index, body)) {
            builder.push(&body, time_ms, &headers);
        }
        let (blocks, pattern) = (builder.finish(), format!("(?<x>{x})(?<y>{y})?"));
        let regex = Regex::new(&pattern).unwrap();
        let each = || bodies.iter().enumerate();

        let matching = each().filter(|(_, body)| regex.is_match(body)).map(|(index, body)| plain(index, body));
        let (kept, part) = run(&format!("{{ type = 'filter', include = '{pattern}' }}"), blocks.clone());
        prop_assert_eq!(&kept, &matching.collect::<Vec<_>>());
        prop_assert_eq!(part.counted(Counter::Filtered) as usize, bodies.len() - kept.len());

        let replaced = each().map(|(index, body)| plain(index, &regex.replace_all(body, "<${y}|${x}>")));
        let step = format!("{{ type = 'replace', regex = '{pattern}', with = '<${{y}}|$x>' }}");
        prop_assert_eq!(run(&step, blocks.clone()).0, replaced.collect::<Vec<_>>());

        let extracted = each().map(|(index, body)| {
            let mut event = plain(index, body);
            for name in ["x", "y"] {
                let value = regex.captures(body).and_then(|found| found.name(name));
                value.inspect(|value| event.2.insert(name, &value.as_str().replace('\x1a', "\u{fffd}")));
            }
            event
        });
        let step = format!("{{ type = 'extract', regex = '{pattern}' }}");
        prop_assert_eq!(run(&step, blocks).0, extracted.collect::<Vec<_>>());
    }
}

#[test]
fn exclude_wins_over_include() {
    let step = "{ type = 'filter', include = ['a', 'b'], exclude = ['x', '^y'] }";
    let kept: Vec<_> = run(step, lines("a\nax\nc\nyb\nby\n", 0)).0.into_iter().map(|event| event.0).collect();
    assert_eq!(kept, [&b"a"[..], b"by"]);
}

#[test]
fn untouched_text_is_neither_copied_nor_compressed_again() {
    let steps = parse(
        r"{ type = 'filter', exclude = 'z' }, { type = 'replace', regex = 'z', with = '' },
          { type = 'extract', regex = '(?<word>[a-z]+)' }, { type = 'headers', set = { a = 'b' } },
          { type = 'timestamp', regex = '\d+', format = 'epoch' }",
    );
    let (steps, blocks) = (steps.unwrap(), lines("one 1\ntwo 2\n", 0));
    assert_eq!(steps.apply(blocks.clone(), &part())[0].text().as_ptr(), blocks[0].text().as_ptr());

    let resealed = steps.reseal(&blocks[0].seal(), &part()).unwrap();
    assert_eq!(resealed[0].encoded(), steps.seal(blocks, &part())[0].encoded());
}

#[test]
fn replacements_may_add_newlines_and_dollar_signs() {
    let step = r#"{ type = 'replace', regex = '(\d+) ', with = "$$$1st $\n" }"#;
    let bodies: Vec<_> = run(step, lines("a\n1 b\nc\n", 0)).0.into_iter().map(|event| event.0).collect();
    assert_eq!(bodies, [&b"a"[..], b"$1st $\nb", b"c"]);
}

#[test]
fn an_event_that_outgrows_the_limit_is_split() {
    let step = format!("{{ type = 'replace', regex = 'x', with = '{}' }}", "y".repeat(1 << 16));
    let (events, part) = run(&step, lines(format!("a\n\n{}\nb\n", "x".repeat(513)), 0));
    let lengths: Vec<_> = events.iter().map(|event| event.0.len()).collect();
    assert_eq!(lengths, [1, 0, MAX_EVENT_BYTES, MAX_EVENT_BYTES, 1 << 16, 1]);
    assert_eq!(part.counted(Counter::Split), 1);
}

#[test]
fn any_number_of_distinct_values_is_extracted() {
    let values: Vec<_> = (0..3 * MAX_HEADER_SETS).map(|n| (n % (2 * MAX_HEADER_SETS)).to_string()).collect();
    let (events, _) = run(r"{ type = 'extract', regex = '(?<id>\d+)' }", lines(values.join("\n") + "\n", 0));
    assert!(events.iter().map(|event| event.2.get("id").unwrap()).eq(&values));
}

#[test]
fn values_are_cut_and_repaired_but_events_stay_whole() {
    let long = format!("a{}", "é".repeat(MAX_HEADER_VALUE_BYTES));
    let text = [long.as_bytes(), b"\ncaf\xe9!\nplain\n"].concat();
    let (events, part) = run(r"{ type = 'extract', regex = '(?<word>\S+)' }", lines(text, 0));
    let values: Vec<_> = events.iter().map(|event| event.2.get("word").unwrap()).collect();
    assert_eq!(values, [&long[..MAX_HEADER_VALUE_BYTES - 1], "caf\u{fffd}!", "plain"]);
    assert_eq!((&events[0].0[..], &events[1].0[..]), (long.as_bytes(), &b"caf\xe9!"[..]));
    assert_eq!(part.counted(Counter::AlteredHeaders), 2);
}

#[test]
fn headers_past_the_limit_are_left_out_and_counted() {
    let full: Headers = (0..MAX_HEADERS).map(|n| (n.to_string(), String::new())).collect();
    let blocks = vec![Events::from_lines("a\nb\n".into(), full.clone(), 0)];
    let (events, part) = run("{ type = 'headers', set = { more = 'x' } }", blocks);
    assert_eq!((&events[1].2, part.counted(Counter::AlteredHeaders)), (&full, 2));
}

#[test]
fn headers_are_copied_then_removed_then_set() {
    let before = headers(&[("host", "web1"), ("dc", "east"), ("x-a", "1"), ("env", "test")]);
    let step = "{ type = 'headers', copy = { machine = 'host', none = 'absent' }, remove = 'host', \
                remove_matching = '^x-', set = { env = 'live' }, set_if_absent = { dc = 'west', tier = 'web' } }";
    let (events, _) = run(step, vec![Events::from_lines("a\n".into(), before, 0)]);
    assert_eq!(
        events[0].2,
        headers(&[("machine", "web1"), ("dc", "east"), ("env", "live"), ("tier", "web")])
    );
}

fn ms(time: &str) -> i64 {
    time.parse::<jiff::Timestamp>().unwrap().as_millisecond()
}

/// Each pair is an event and the time that it should get.
#[track_caller]
fn assert_times(format: &str, arrival: &str, cases: &[(&str, &str)]) -> Part {
    let zone = "CET-1CEST,M3.5.0,M10.5.0/3";
    let step =
        format!("{{ type = 'timestamp', regex = '<(.*)>', format = '{format}', time_zone = '{zone}' }}");
    let text: String = cases.iter().map(|(text, _)| format!("<{text}>\n")).collect();
    let (events, part) = run(&step, lines(text, ms(arrival)));
    let times: Vec<_> = events.iter().map(|event| event.1).collect();
    assert_eq!(times, cases.iter().map(|(_, time)| ms(time)).collect::<Vec<_>>());
    part
}

const NOW: &str = "2025-01-01T00:00:05Z";

#[test]
fn offsets_are_read_in_every_form() {
    let utc = "2024-10-10T11:55:36Z";
    let texts = ["13:55:36 +0200", "13:55:36 +02:00", "13:55:36 +02", "11:55:36 Z"];
    let texts = texts.map(|time| format!("10/Oct/2024:{time}"));
    assert_times("%d/%b/%Y:%H:%M:%S %z", NOW, &texts.each_ref().map(|text| (text.as_str(), utc)));
}

#[test]
fn fractions_within_one_second_are_told_apart() {
    let cases = [
        ("01.07.2024 12:00:00,120", "2024-07-01T10:00:00.120Z"),
        ("01.07.2024 12:00:00,987", "2024-07-01T10:00:00.987Z"),
        ("01.07.2024 12:00:00,5", "2024-07-01T10:00:00.5Z"),
        ("01.07.2024 12:00:01,5", "2024-07-01T10:00:01.5Z"),
        ("01.07.2024 12:00:01,x", NOW),
    ];
    assert_times("%d.%m.%Y %T,%f", NOW, &cases);
    let cases = [
        ("2024-07-01T12:00:00.123456Z", "2024-07-01T12:00:00.123Z"),
        ("2024-07-01T12:00:00.999999Z", "2024-07-01T12:00:00.999Z"),
        ("2024-07-01T12:00:00+09:00", "2024-07-01T03:00:00Z"),
    ];
    assert_times("%FT%T%.f%z", NOW, &cases);
    assert_times("iso8601", NOW, &cases);
    assert_times("iso8601", NOW, &[("2024-07-01 12:00:00,25", "2024-07-01T10:00:00.25Z")]);
}

#[test]
fn epoch_times_come_in_four_units() {
    let time = "2023-11-14T22:13:20.25Z";
    assert_times(
        "epoch",
        NOW,
        &[("1700000000.25", time), ("1700000000", "2023-11-14T22:13:20Z"), ("1e9", NOW)],
    );
    assert_times("%s%.f", NOW, &[("1700000000.25", time)]);
    assert_times("epoch_ms", NOW, &[("1700000000999", "2023-11-14T22:13:20.999Z"), ("1700000000250", time)]);
    assert_times("epoch_us", NOW, &[("1700000000250999", time)]);
    assert_times("epoch_ns", NOW, &[("1700000000250999999", time)]);
    assert_times("epoch", NOW, &[("1700000000250", NOW)]);
}

#[test]
fn a_missing_year_is_the_latest_that_is_not_far_ahead() {
    let cases = [
        ("Dec 31 23:59:59", "2024-12-31T22:59:59Z"),
        ("Jan  1 01:00:09", "2025-01-01T00:00:09Z"),
        ("Feb 29 12:00:00", "2024-02-29T11:00:00Z"),
    ];
    assert_times("%b %e %T", NOW, &cases);
    assert_times("%b %e %T", "2024-12-31T23:59:58Z", &cases);
}

#[test]
fn an_hour_that_comes_twice_is_the_one_nearer_to_arrival() {
    for time in ["2024-10-27T00:30:00Z", "2024-10-27T01:30:00Z"] {
        assert_times("%F %T", &time.replace(":00Z", ":02Z"), &[("2024-10-27 02:30:00", time)]);
    }
}

#[test]
fn an_event_without_a_time_keeps_its_own_and_is_counted() {
    let part = assert_times("%F", NOW, &[("2024-02-30", NOW), ("2024-02-02", "2024-02-01T23:00:00Z")]);
    assert_eq!(part.counted(Counter::UnparsedTimes), 1);
    let (events, part) =
        run(r"{ type = 'timestamp', regex = '(a)(?<time>\d+)', format = 'epoch' }", lines("b\na3\n", 7));
    assert_eq!((events[0].1, events[1].1, part.counted(Counter::UnparsedTimes)), (7, 3000, 1));
}

#[test]
fn faults_are_named_with_their_line() {
    let cases = [
        ("type = 'filter', exclude = 'a(b'", "character 2: unclosed group"),
        ("type = 'filter', include = ['a', '(?=b)']", "look-around"),
        ("type = 'filter'", "`include` or `exclude`"),
        (r"type = 'filter', include = '\w{1000}{1000}'", "too large"),
        ("type = 'extract', regex = '(a)'", "named group"),
        ("type = 'replace', regex = '(a)', with = '$2'", "the group `2`"),
        ("type = 'replace', regex = '(?<a>a)', with = '${b}'", "the group `b`"),
        ("type = 'timestamp', regex = 'a', format = 'yyyy-MM-dd'", "cannot be a time format"),
        ("type = 'timestamp', regex = 'a', format = '%T'", "cannot be a time format"),
        ("type = 'timestamp', regex = 'a', format = '%F %T %Z'", "abbreviation"),
        ("type = 'timestamp', regex = 'a', format = '%F %I:%M'", "`%p`"),
        ("type = 'timestamp', regex = 'a', format = '%F', time_zone = 'Mars'", "not a time zone"),
        ("type = 'headers', sett = {}", "did you mean `set`"),
    ];
    for (step, cause) in cases {
        let error =
            parse(&format!("{{ type = 'filter', include = 'a' }},\n{{ {step} }}")).unwrap_err().to_string();
        assert!(error.contains("line 3") && error.contains(cause), "{step}: {error}");
    }
}
