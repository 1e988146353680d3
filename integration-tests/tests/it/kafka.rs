//! The Kafka sink against a real broker, read back by `kcat`.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use logchute_integration_tests::oracle::lines;
use logchute_integration_tests::process::{Signal, output_of};
use logchute_integration_tests::{
    LiveWriter, Oracle, Process, Sandbox, Services, Verdict, free_address, read_dead_letters, wait_until,
};

struct Rig {
    sandbox: Sandbox,
    kafka: Services,
    listen: String,
    topic: String,
}

impl Rig {
    fn on(kafka: Services) -> Self {
        let sandbox = Sandbox::new();
        Self { topic: sandbox.unique_name(), sandbox, kafka, listen: free_address() }
    }

    fn with_topic(partitions: u32, settings: &[&str]) -> Self {
        let rig = Self::on(Services::shared(&["kafka", "kafka-secure"]));
        rig.kafka.create_topic(&rig.topic, partitions, settings);
        rig
    }

    fn collector_for(&self, brokers: &str, topic: &str, settings: &str) -> Process {
        let brokers = self.kafka.get(brokers);
        let sink =
            format!("[sinks.out]\ntype = 'kafka'\nbrokers = ['{brokers}']\ntopic = '{topic}'\n{settings}");
        self.sandbox.collector("collector", &self.listen, &sink)
    }

    fn collector(&self, settings: &str) -> Process {
        self.collector_for("KAFKA_BROKERS", &self.topic, settings)
    }

    fn agent_settings(&self, source: &str) -> String {
        let forward = format!("[forward]\ncollectors = ['{}']", self.listen);
        format!("{forward}\n[sources.web]\ntype = 'tail'\npaths = ['logs/*.log']\n{source}")
    }

    fn once(&self, source: &str) -> Process {
        self.sandbox.agent_once("agent", &self.agent_settings(source))
    }

    fn values(&self) -> Vec<u8> {
        self.kafka.read_topic(&self.topic, "%s\n")
    }

    fn records(&self, format: &str) -> Vec<String> {
        let text = String::from_utf8(self.kafka.read_topic(&self.topic, &format!("{format}\n"))).unwrap();
        text.lines().map(Into::into).collect()
    }

    /// Consumers see a transaction a moment after its producer has heard of the commit.
    #[track_caller]
    fn expect(&self, oracle: &Oracle) -> Verdict {
        let mut verdict = Verdict::default();
        wait_until("every line in the topic", || {
            verdict = oracle.judge(&self.values());
            verdict.lost == 0
        });
        verdict
    }

    #[track_caller]
    fn expect_values(&self, expected: &[u8]) {
        wait_until("the records", || self.values().len() >= expected.len());
        assert!(self.values() == expected, "the topic holds other records");
    }

    fn dead_letters(&self) -> (Vec<u8>, String) {
        read_dead_letters(&self.sandbox.path("collector"), "out")
    }
}

const EXTRACT_LEVEL: &str = r"interceptors = [{ type = 'extract', regex = 'level=(?<level>\S+)' }]";

/// Does not compress.
fn noise(seed: u64, bytes: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..bytes).map(|_| random.alphanumeric() as u8).chain([b'\n']).collect()
}

#[test]
fn a_million_lines_arrive_as_one_record_each_and_spread_over_partitions() {
    let rig = Rig::with_topic(3, &[]);
    rig.sandbox.write("logs/a.log", lines("a", 0..1_000_000));
    let (brokers, listen, topic) = (rig.kafka.get("KAFKA_BROKERS"), &rig.listen, &rig.topic);
    let flags = format!("--data-dir collector --listen {listen} --to kafka://{brokers}/{topic}");
    let mut collector = rig.sandbox.run("collector", &flags);
    rig.once("").succeeds();
    collector.stop();

    assert_eq!(rig.expect(&Oracle::of("a", 1_000_000)).in_any_order(), Verdict::PERFECT);
    let partitions = rig.kafka.read_topic(topic, "%p");
    for partition in *b"012" {
        assert!(partitions.iter().filter(|&&p| p == partition).count() > 100_000);
    }
}

#[test]
fn kills_of_the_collector_lose_and_repeat_nothing() {
    let rig = Rig::with_topic(1, &[]);
    // From a header, so that the cursor is found only through the sink's notes.
    let mut collector = rig.collector_for("KAFKA_BROKERS", "%{topic}", "");
    let source = format!("headers = {{ topic = '{}' }}", rig.topic);
    let mut agent = rig.sandbox.agent("agent", &rig.agent_settings(&source));
    let (writer, mut random) = (LiveWriter::start(&rig.sandbox, &["a"], 5000), fastrand::Rng::with_seed(1));
    for _ in 0..5 {
        let before = rig.values().len();
        wait_until("a commit", || rig.values().len() > before);
        writer.let_write(random.u64(0..1000));
        collector.restart();
    }
    let oracle = writer.finish();
    agent.stop();
    rig.once(&source).succeeds();
    assert_eq!(rig.expect(&oracle), Verdict::PERFECT);
}

/// Makes the state that a kill between Kafka's commit and the local one leaves, from a copy of the data folder.
#[test]
fn a_missing_topic_is_awaited_and_a_commit_that_only_kafka_remembers_is_not_repeated() {
    let rig = Rig::on(Services::shared(&["kafka"]));
    let [folder, copy] = ["collector", "copy"].map(|name| rig.sandbox.path(name));
    // The second sink shows when the lines are in the channel.
    let witness = "[sinks.witness]\ntype = 'stdout'";
    let mut collector = rig.collector(witness);
    rig.sandbox.write("logs/a.log", lines("a", 0..100));
    let mut agent = rig.once("");
    collector.wait_for_log(&format!("the topic `{}` does not exist", rig.topic));
    wait_until("the lines to be staged", || collector.stdout() == lines("a", 0..100));
    collector.signal(Signal::STOP);
    output_of(Command::new("cp").arg("-a").args([&folder, &copy]));
    collector.signal(Signal::CONT);

    rig.kafka.create_topic(&rig.topic, 1, &[]);
    agent.succeeds();
    collector.kill();
    std::fs::remove_dir_all(&folder).unwrap();
    std::fs::rename(copy, folder).unwrap();

    let _collector = rig.collector(witness);
    rig.sandbox.append("logs/a.log", lines("a", 100..200));
    rig.once("").succeeds();
    assert_eq!(rig.expect(&Oracle::of("a", 200)), Verdict::PERFECT);
}

#[test]
fn data_waits_while_the_broker_is_away() {
    let rig = Rig::on(Services::private(4, &["kafka"]));
    rig.kafka.create_topic(&rig.topic, 2, &[]);
    let mut collector = rig.collector("key = '%{file}'");
    let mut agent = rig.sandbox.agent("agent", &rig.agent_settings(""));
    let writer = LiveWriter::start(&rig.sandbox, &["a", "b"], 5000);
    wait_until("a commit", || !rig.values().is_empty());

    rig.kafka.run(&["kill", "kafka"]);
    collector.wait_for_log("Connection refused");
    let oracle = writer.finish();
    agent.stop();
    collector.stop();

    let mut collector = rig.collector("key = '%{file}'");
    let mut once = rig.once("");
    collector.wait_for_log("Connection refused");
    assert!(once.is_running(), "--once ended although Kafka is down");
    rig.kafka.run(&["start", "kafka"]);
    once.succeeds();
    assert_eq!(rig.expect(&oracle), Verdict::PERFECT);
}

#[test]
fn only_records_that_are_too_large_go_to_the_dead_letters() {
    let rig = Rig::with_topic(1, &["max.message.bytes=20000"]);
    let (mut all, mut small, mut large) = (Vec::new(), Vec::new(), Vec::new());
    for part in 0..20 {
        // Some are too large for the producer, and the others only for the topic.
        let (good, bad) = (
            lines("a", part * 1000..(part + 1) * 1000),
            noise(part, [30_000, 1_010_000][usize::from(part == 7)]),
        );
        all.extend([&good[..], &bad].concat());
        small.extend(good);
        large.extend(bad);
    }
    rig.sandbox.write("logs/a.log", all);
    let _collector = rig.collector("");
    rig.once("").succeeds();

    rig.expect_values(&small);
    let (events, reasons) = rig.dead_letters();
    assert!(events == large, "the dead letters hold other events");
    assert!(reasons.contains("30000 bytes is too large for the topic"));
}

#[test]
fn invalid_records_go_to_the_dead_letters_and_keys_keep_their_order() {
    let rig = Rig::with_topic(3, &["cleanup.policy=compact", "min.compaction.lag.ms=86400000"]);
    let bad = |count| b"no key\n".repeat(count);
    let text = [lines("a", 0..3000), bad(1), lines("a", 3000..20_000), bad(5), lines("a", 20_000..24_000)];
    rig.sandbox.write("logs/a.log", text.concat());
    let _collector = rig.collector("key = '%{level}'");
    rig.once(EXTRACT_LEVEL).succeeds();
    // Whole batches of them.
    rig.sandbox.append("logs/a.log", bad(200));
    rig.once(EXTRACT_LEVEL).succeeds();

    assert_eq!(rig.expect(&Oracle::of("a", 24_000)).in_any_order(), Verdict::PERFECT);
    let mut by_key = BTreeMap::<String, (BTreeSet<String>, Vec<u64>)>::new();
    for record in rig.records("%k %p %s") {
        let [key, partition, _, number, level, ..] = record.split(' ').collect::<Vec<_>>()[..] else {
            panic!()
        };
        assert_eq!(level, format!("level={key}"));
        let (partitions, numbers) = by_key.entry(key.into()).or_default();
        partitions.insert(partition.into());
        numbers.push(number.parse().unwrap());
    }
    assert!(by_key.values().all(|(partitions, numbers)| partitions.len() == 1 && numbers.is_sorted()));
    let (events, reasons) = rig.dead_letters();
    assert_eq!(events, bad(206));
    assert!(reasons.contains("as invalid"));
}

#[test]
fn a_topic_from_a_header_is_awaited_and_then_given_up() {
    let rig = Rig::on(Services::shared(&["kafka"]));
    let (late, template) = (format!("{}-late", rig.topic), format!("{}-%{{level}}", rig.topic));
    rig.sandbox.write("logs/a.log", "1 level=late\n2 level=a/b\n");
    let mut collector = rig.collector_for("KAFKA_BROKERS", &template, "missing_topic_wait = '2m'");
    let mut agent = rig.once(EXTRACT_LEVEL);
    collector.wait_for_log(&format!("the topic `{late}` does not exist"));
    rig.kafka.create_topic(&late, 1, &[]);
    agent.succeeds();
    collector.stop();

    rig.sandbox.append("logs/a.log", "3 level=never\n4 level=late\n");
    let _collector = rig.collector_for("KAFKA_BROKERS", &template, "missing_topic_wait = '300ms'");
    rig.once(EXTRACT_LEVEL).succeeds();
    wait_until("both records", || rig.kafka.read_topic(&late, "%s\n") == b"1 level=late\n4 level=late\n");
    let (events, reasons) = rig.dead_letters();
    assert_eq!(events, b"2 level=a/b\n3 level=never\n");
    assert!(reasons.contains("cannot be a topic") && reasons.contains("-never` does not exist"));
}

#[test]
fn records_carry_headers_json_and_any_time_that_the_topic_takes() {
    // The topic takes times since about 2000.
    let since_2000_ms = logchute_common::time::now_ms() - 946_684_800_000;
    let rig = Rig::with_topic(1, &[&format!("message.timestamp.before.max.ms={since_2000_ms}")]);
    rig.sandbox.write(
        "logs/a.log",
        ["2024", "1999", "2999"].map(|year| format!("[{year}-01-01 00:00:00 +0000]\n")).concat(),
    );
    let started_ms = logchute_common::time::now_ms();
    let _collector = rig.collector("format = 'json'\nrecord_headers = true");
    let timestamp = r"{ type = 'timestamp', regex = '\[([^]]+)\]', format = '%Y-%m-%d %H:%M:%S %z' }";
    rig.once(&format!("headers = {{ type = 'access' }}\ninterceptors = [{timestamp}]")).succeeds();

    wait_until("three records", || rig.records("%T").len() == 3);
    let times: Vec<i64> = rig.records("%T").iter().map(|time| time.parse().unwrap()).collect();
    assert_eq!(times[0], 1_704_067_200_000);
    assert!(times[1..].iter().all(|time| (started_ms..=logchute_common::time::now_ms()).contains(time)));
    assert!(rig.records("%h").iter().all(|headers| headers.contains("source=web,type=access")));
    let second: serde_json::Value = serde_json::from_str(&rig.records("%s")[1]).unwrap();
    assert_eq!(second["time"], "1999-01-01T00:00:00.000Z");
    assert_eq!(second["message"], "[1999-01-01 00:00:00 +0000]");
}

#[test]
fn sasl_and_tls_work_with_the_documented_rights_and_wrong_credentials_make_data_wait() {
    let rig = Rig::with_topic(1, &[]);
    let [user, writer, password] =
        ["KAFKA_USER", "KAFKA_WRITER", "KAFKA_PASSWORD"].map(|name| rig.kafka.get(name));
    let sasl_as = |user: &str, mechanism: &str, password: &str| {
        format!("sasl = {{ mechanism = '{mechanism}', username = '{user}', password = '{password}' }}\n")
    };
    let sasl = |mechanism, password| sasl_as(user, mechanism, password);
    let tls = format!("tls = {{ ca = '{}' }}\n", rig.kafka.get("KAFKA_CA"));
    rig.sandbox.run("collector", "certs --out foreign --host localhost").succeeds();
    rig.sandbox.write("logs/a.log", lines("a", 0..10));
    let mut agent = rig.once("");
    for (settings, cause) in [
        (sasl("SCRAM-SHA-512", "not-the-password") + &tls, "invalid credentials"),
        (sasl("PLAIN", password) + "tls = { ca = 'foreign/ca.pem' }", "certificate verify failed"),
        (sasl_as(writer, "SCRAM-SHA-256", password) + &tls, "Transactional Id authorization failed"),
    ] {
        let mut collector = rig.collector_for("KAFKA_SASL_SSL_BROKERS", &rig.topic, &settings);
        collector.wait_for_log(cause);
        collector.stop();
        assert!(agent.is_running());
        assert!(!collector.log().contains("not-the-password") && !collector.log().contains(password));
    }
    agent.kill();

    let ways = [
        ("KAFKA_SASL_SSL_BROKERS", sasl("PLAIN", password) + &tls),
        ("KAFKA_SASL_SSL_BROKERS", sasl("SCRAM-SHA-512", password) + &tls),
        (
            "KAFKA_SASL_BROKERS",
            sasl_as(writer, "SCRAM-SHA-256", password)
                + "delivery = 'at-least-once'\nproducer = { acks = 1 }",
        ),
    ];
    for (round, (brokers, settings)) in (1..).zip(ways) {
        let mut collector = rig.collector_for(brokers, &rig.topic, &settings);
        rig.sandbox.append("logs/a.log", lines("a", round * 10..round * 10 + 10));
        rig.once("").succeeds();
        collector.stop();
    }
    rig.expect_values(&lines("a", 0..40));
}
