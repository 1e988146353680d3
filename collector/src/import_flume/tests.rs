use std::collections::BTreeMap;
use std::path::Path;

use logchute_common::batch::{Events, Headers};
use logchute_common::config::parse;
use logchute_common::monitor::{Monitor, Role};

use super::*;
use crate::config::Config;
use crate::routing::takes;

const BASE: &str = "
    a1.sources = r1
    a1.channels = c1
    a1.sinks = k1
    a1.sources.r1.type = avro
    a1.sources.r1.bind = localhost
    a1.sources.r1.port = 4141
    a1.sources.r1.channels = c1
    a1.channels.c1.type = file
    a1.sinks.k1.type = logger
    a1.sinks.k1.channel = c1
";

/// `BASE`, changed by lines in which `R.`, `I.` and `K.` stand for its source, an interceptor and its sink.
fn imported(changes: &str) -> Import {
    let in_full = |line: &str| match line.trim_start().split_once('.') {
        Some(("R", rest)) => format!("a1.sources.r1.{rest}\n"),
        Some(("I", rest)) => format!("a1.sources.r1.interceptors = i\na1.sources.r1.interceptors.i.{rest}\n"),
        Some(("K", rest)) => format!("a1.sinks.k1.{rest}\n"),
        _ => format!("{line}\n"),
    };
    import(format!("{BASE}{}", changes.lines().map(in_full).collect::<String>()).as_bytes(), "a1").unwrap()
}

fn loaded(import: &Import) -> Config {
    let text = import.collector.as_ref().unwrap();
    parse(text, Some(Path::new("collector.toml"))).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

#[track_caller]
fn assert_has(text: &Option<String>, expected: &str) {
    let text = text.as_deref().unwrap_or_default();
    assert!(text.contains(expected), "no {expected} in\n{text}");
}

/// The ends of the keys that are unsupported in themselves, not just as part of something that is left out.
#[track_caller]
fn assert_unsupported(import: &Import, expected: &[&str]) {
    let found = import.report.with(Fate::Unsupported).filter(|finding| !finding.is_knock_on());
    let keys: Vec<_> = found.map(|finding| &finding.key).collect();
    let are_alike =
        keys.len() == expected.len() && expected.iter().all(|end| keys.iter().any(|key| key.ends_with(end)));
    assert!(are_alike, "{}", import.report);
}

/// What the imported source's interceptors make of one event.
fn intercepted(changes: &str, body: &str, headers: &[(&str, &str)]) -> (String, Headers) {
    let headers = headers.iter().copied().collect();
    let (events, part) = (
        Events::from_lines(format!("{body}\n").into(), headers, 0),
        Monitor::default().part(Role::Source, "", ""),
    );
    let blocks =
        loaded(&imported(changes)).sources.values().next().unwrap().interceptors.apply(vec![events], &part);
    let event = blocks[0].iter().next().unwrap();
    (String::from_utf8(event.body.to_vec()).unwrap(), event.headers.clone())
}

#[test]
fn a_file_as_editors_save_it_gives_the_same_configs() {
    let clean = import(BASE.as_bytes(), "a1").unwrap().collector;
    let utf16: Vec<u8> = format!("\u{feff}{BASE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let variants = [
        format!("\u{feff}{}", BASE.trim_start()).into_bytes(),
        BASE.replace('\n', " \r\n").into_bytes(),
        BASE.replace('\n', "\r").into_bytes(),
        BASE.replace(" = ", "\t:").into_bytes(),
        BASE.replace(" = ", "\u{a0}=\u{a0}").into_bytes(),
        BASE.replace(" = ", " = \\\n   ").into_bytes(),
        format!("{}\\", BASE.trim_end()).into_bytes(),
        [b"# caf\xe9 in C:\\users\n", BASE.as_bytes()].concat(),
        utf16,
    ];
    for variant in variants {
        assert_eq!(import(&variant, "a1").unwrap().collector, clean, "{}", variant.escape_ascii());
    }
}

#[test]
fn a_file_that_cannot_be_imported_gets_the_cause() {
    let cases: [(&[u8], &str); 6] = [
        (b"", "no Flume agent"),
        (b"web.sources = r1\nhub.sinks = k1", "only: hub, web"),
        (b"a1.sources = r1\na1.x = caf\xe9", "line 2 is not UTF-8"),
        (b"a1.sources = r1\na1.x = C:\\users", "line 2: `\\u`"),
        (b"a1.sources = r1\na = ${b}${b}\nb = ${a}${a}", "circle"),
        (&[b' '; 2 << 20], "too large"),
    ];
    for (text, cause) in cases {
        let error = import(text, "a1").unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn settings_that_flume_would_not_read_are_reported() {
    let import = imported("R.port = 4242\nR.threads =\nR.prot = 1\na1.sinks.k9.type = hdfs\nb1.sinks = k1");
    assert_has(&import.collector, "localhost:4242");
    assert_unsupported(&import, &["r1.prot"]);
    let lines: Vec<_> = import.report.with(Fate::Unnecessary).filter_map(|finding| finding.line).collect();
    assert_eq!(lines, [7, 13, 15, 16]);
    assert!(imported("K.type = logger # for now").report.to_string().contains("`#` after a value"));
}

#[test]
fn variables_stay_variables_and_text_stays_text() {
    let import = imported(
        "port = 41${tens}\ntens = 42\nR.port = ${port}\nK.type = file_roll\nK.sink.directory = ${env:OUT:-/a}/${DAY}/${sys:x.y}",
    );
    assert_has(&import.collector, "localhost:4142");
    assert_has(&import.collector, r#"path = "${env:OUT:-/a}/${env:DAY}/${env:FLUME_SYS_X_Y}""#);
    assert_unsupported(&import, &["sink.directory"]);

    let changes = r#"I.type = static
        I.key = a"]\n[b
        I.value = '''"\\\n[sinks.x]\u007f\u0001 $${env:HOME} $$${env:A:-b}"#;
    let (_, headers) = intercepted(changes, "", &[]);
    assert_eq!(headers.get("a\"]\n[b").unwrap(), "'''\"\\\n[sinks.x]\x7f\x01 ${env:HOME} $${env:A:-b}");
    assert_eq!(loaded(&imported("R.x\\n[sinks.y]\\n = 1")).sinks.len(), 1);
}

#[test]
fn interceptors_do_what_they_did_in_flume() {
    let replace = r"I.type = search_replace
        I.searchPattern = (?<user>\\w+)@(\\w+)
        I.replaceString = ${user} at $21 \\$";
    assert_eq!(intercepted(replace, "jo@hôte", &[]).0, "jo at h1 $ôte");

    let extract = r"I.type = REGEX_EXTRACTOR
        I.regex = (\\d):(\\d):(\\d)
        I.serializers = a b
        I.serializers.a.name = log-level
        I.serializers.b.name = two";
    let expected = Headers::from([("log-level", "1"), ("two", "2")]);
    assert_eq!(intercepted(extract, "1:2:3", &[]).1, expected);

    let remove = "I.type = remove_header\nI.withName = a\nI.matching = b|c";
    let headers = intercepted(remove, "", &[("a", ""), ("b", ""), ("bc", "")]).1;
    assert_eq!(Vec::from_iter(headers.iter().map(|(name, _)| name)), ["bc"]);

    assert_eq!(intercepted("I.type = static", "", &[("key", "old")]).1.get("key").unwrap(), "old");
    assert_eq!(
        intercepted("I.type = static\nI.preserveExisting = false", "", &[("key", "old")])
            .1
            .get("key")
            .unwrap(),
        "value"
    );
}

#[test]
fn what_has_no_counterpart_is_named() {
    const HDFS: &str = "K.type = hdfs\nK.hdfs.path = /logs\nK.hdfs.fileType = DataStream\n";
    const KAFKA: &str = "K.type = org.apache.flume.sink.kafka.KafkaSink\nK.brokerList = k:9092\n";
    const TAIL: &str = "R.type = taildir\nR.bind =\nR.port =\nR.filegroups = f\nR.positionFile = /p\n";
    let cases: [(&str, &str, &[&str]); 16] = [
        ("", "a1.sinkgroups = G1\na1.sinkgroups.g1.sinks = k1", &["a1.sinkgroups"]),
        ("", "R.type = netcat", &["r1.type"]),
        ("", "R.bind = ::\nR.ssl = true\nR.keystore = /k", &["r1.bind", "r1.ssl", "r1.keystore"]),
        ("", "I.type = regex_filter\nI.regex = a(?!b)", &["i.regex"]),
        ("", "I.type = com.example.Enrich$Builder", &["i.type"]),
        ("", "K.type = elasticsearch", &["k1.type", "r1.channels"]),
        (TAIL, r"R.filegroups.f = /logs/\\d+", &["filegroups.f"]),
        (TAIL, "R.filegroups.f = /logs/*.log", &["filegroups.f", "r1.filegroups"]),
        (TAIL, "R.filegroups.f = /logs/a\nI.type = host", &["i.useIP"]),
        (HDFS, "", &[]),
        (HDFS, "K.hdfs.fileType =\nK.hdfs.codeC = snappy", &["hdfs.fileType", "hdfs.codeC"]),
        (HDFS, "K.hdfs.rollCount = 10\nK.hdfs.filePrefix = %[IP]", &["hdfs.rollCount", "hdfs.filePrefix"]),
        (HDFS, "K.hdfs.path = wasb://a/b", &["hdfs.path", "r1.channels"]),
        (KAFKA, "K.useFlumeEventFormat = true", &["k1.useFlumeEventFormat"]),
        (KAFKA, "K.kafka.producer.security.protocol = SASL_SSL", &["sasl.mechanism", "r1.channels"]),
        (KAFKA, "K.topic = not a topic\nK.allowTopicOverride = false", &["k1.type", "r1.channels"]),
    ];
    for (base, changes, keys) in cases {
        assert_unsupported(&imported(&format!("{base}{changes}")), keys);
    }
}

#[test]
fn the_hdfs_sink_follows_its_path_to_other_stores() {
    let cases = [
        (
            "/a/%{timestamp}/100%-%Y",
            "type = \"hdfs\"\npath = \"hdfs:///a/%t/100%%-%Y\"\ntime_zone = \"local\"",
        ),
        ("file:///a", "type = \"file\"\npath = \"/a\""),
        ("s3a://bucket/a", "type = \"s3\"\npath = \"s3://bucket/a\""),
    ];
    for (path, expected) in cases {
        assert_has(&imported(&format!("K.type = hdfs\nK.hdfs.path = {path}")).collector, expected);
    }
    let import = imported("K.type = hdfs\nK.hdfs.path = s3n://id:sesame@bucket/a");
    assert!(import.collector.is_none() && !import.report.to_string().contains("sesame"));
}

#[test]
fn sinks_that_share_a_channel_become_one() {
    let second = "a1.sinks = k1 k2\na1.sinks.k2.channel = c1\n";
    let twin = imported(&format!("{second}a1.sinks.k2.type = logger"));
    assert_unsupported(&twin, &[]);
    let other = imported(&format!("{second}a1.sinks.k2.type = file_roll\na1.sinks.k2.sink.directory = /a"));
    assert_unsupported(&other, &["k2.channel"]);
    assert_eq!((loaded(&twin).sinks.len(), loaded(&other).sinks.len()), (1, 1));

    let avro = |name: &str| {
        ["type = avro", "port = 1", &format!("hostname = {name}")]
            .map(|line| format!("a1.sinks.{name}.{line}\n"))
            .concat()
    };
    assert_has(
        &imported(&[second, &avro("k1"), &avro("k2")].concat()).collector,
        r#"hosts = ["k1:1", "k2:1"]"#,
    );
}

#[test]
fn a_kafka_channel_without_a_sink_becomes_one() {
    let changes = "a1.sinks =\na1.channels.c1.type = org.apache.flume.channel.kafka.KafkaChannel
        a1.channels.c1.kafka.bootstrap.servers = k:9092\na1.channels.c1.parseAsFlumeEvent = false";
    let import = imported(changes);
    assert_unsupported(&import, &[]);
    assert_has(&import.collector, "type = \"kafka\"\nbrokers = [\"k:9092\"]\ntopic = \"flume-channel\"");
}

/// Random selectors, against a plain reading of Flume's rules.
#[test]
fn each_event_reaches_the_sinks_that_it_did_or_the_gap_is_reported() {
    let mut exact_topologies = 0;
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut text = "a1.channels = c0 c1 c2\na1.sinks = k0 k1 k2\n".to_owned();
        for n in 0..3 {
            text += &format!("a1.channels.c{n}.type = file\na1.sinks.k{n}.channel = c{n}\n");
            text += &format!("a1.sinks.k{n}.type = file_roll\na1.sinks.k{n}.sink.directory = /{n}\n");
        }
        let sources = &["r0", "r1", "r2"][..random.usize(1..=3)];
        text += &format!("a1.sources = {}\n", sources.join(" "));
        // The channels of each source and value of the header `h`.
        let mut flume = BTreeMap::new();
        for source in sources {
            let is_multiplexing = random.bool();
            let mut set = |key: &str, value: &str| text += &format!("a1.sources.{source}.{key} = {value}\n");
            let mut some = || {
                let bits = random.u8(1..8);
                Vec::from_iter((0..3).filter(|n| bits >> n & 1 == 1))
            };
            let names = |channels: &[u8]| channels.iter().map(|n| format!("c{n} ")).collect::<String>();
            let (default, mapped, extra) = (some(), some(), some());
            [("type", "avro"), ("bind", "localhost"), ("port", "1")]
                .into_iter()
                .for_each(|(key, value)| set(key, value));
            set("channels", &names(if is_multiplexing { &[0, 1, 2] } else { &default }));
            flume.extend(["a", "b", "other"].map(|value| ((source, value), default.clone())));
            if is_multiplexing {
                set("selector.type", "multiplexing");
                set("selector.header", "h");
                set("selector.default", &names(&default));
                set("selector.mapping.a", &names(&mapped));
                flume.insert((source, "a"), mapped);
                if seed % 3 == 0 {
                    set("selector.optional.b", &names(&extra));
                    flume.insert((source, "b"), [default, extra].concat());
                }
            }
        }
        let import = import(text.as_bytes(), "a1").unwrap();
        let (config, part) = (loaded(&import), Monitor::default().part(Role::Source, "", ""));
        let mut is_exact = true;
        for ((source, value), channels) in flume {
            // A sender may claim any origin.
            let claimed = [("h", value), ("source", "r1"), ("flume_source", "r0")];
            let steps = &config.sources.iter().find(|(name, _)| &***name == *source).unwrap().1.interceptors;
            let blocks = steps.apply(vec![Events::from_lines("\n".into(), claimed.into(), 0)], &part);
            let (rules, headers) = (config.rules(), blocks[0].iter().next().unwrap().headers);
            for n in 0..3 {
                let copies = rules
                    .keys()
                    .filter(|sink| sink.starts_with(&format!("k{n}")) && takes(&rules, sink, headers))
                    .count();
                let is_reported = import
                    .report
                    .with(Fate::Unsupported)
                    .any(|found| found.key.ends_with(&format!("{source}.selector.default")));
                let is_right = copies == usize::from(channels.contains(&n));
                assert!(
                    is_right || (copies == 0 && is_reported),
                    "seed {seed}: {source} {value} k{n}\n{text}{:?}",
                    import.collector
                );
                is_exact &= is_right;
            }
        }
        exact_topologies += usize::from(is_exact);
    }
    assert!(exact_topologies > 200, "only {exact_topologies} were exact");
}

#[test]
fn deflate_together_with_tls_is_reported_and_left_off() {
    let sink = "K.type = avro\nK.hostname = localhost\nK.port = 4545\nK.compression-type = deflate";
    let source = "R.compression-type = DEFLATE";
    for (plain, tls, expected) in [
        (sink, "K.ssl = true", &["k1.compression-type"][..]),
        (source, "R.ssl = true", &["r1.compression-type", "r1.ssl"]),
    ] {
        let import = imported(plain);
        assert_unsupported(&import, &[]);
        assert_has(&import.collector, r#"compression = "deflate""#);

        let import = imported(&format!("{plain}\n{tls}"));
        assert_unsupported(&import, expected);
        assert!(!import.collector.unwrap().contains("compression = "));
    }
}

#[test]
fn an_hbase_sink_loads_or_its_fault_is_named() {
    let whole = imported("K.type = hbase2\nK.table = web:logs\nK.columnFamily = f");
    assert_eq!(loaded(&whole).sinks.len(), 1);
    assert_has(&whole.collector, r#"column_family = "f""#);
    assert_unsupported(&whole, &["k1.zookeeperQuorum", "k1.serializer.incrementColumn"]);
    for (settings, named) in [
        ("K.columnFamily = f", "k1.table"),
        ("K.table = logs", "k1.columnFamily"),
        ("K.table = logs\nK.columnFamily = f:q", "name the family alone"),
    ] {
        let report = imported(&format!("K.type = hbase2\n{settings}")).report.to_string();
        assert!(report.contains(named), "{report}");
    }
}
