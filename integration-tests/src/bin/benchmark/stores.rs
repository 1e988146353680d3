//! Real stores on this same machine, where they compete with logchute for the cores.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use logchute_integration_tests::treasure_data::TreasureData;
use logchute_integration_tests::{Sandbox, Services, free_address, published_files};
use rdkafka::ClientConfig;
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};

use crate::Bench;
use crate::cost::{Cost, Race, Stopwatch};
use crate::files::against_fluent_bit;
use crate::inputs::{Input, Shape};
use crate::job::{Job, PLAIN, time_command};
use crate::report::{at_least, row};

/// The benchmark's own servers, so that it starts from empty ones and leaves nothing behind.
const INSTANCE: u32 = 20;
const PARTITIONS: u32 = 4;
const WARM_UP_RUNS: usize = 8;
const TIMEOUT: Duration = Duration::from_secs(30);

fn unique_name() -> String {
    format!("run-{}", fastrand::u32(..))
}

pub fn kafka(bench: &Bench) {
    let (input, services) = (bench.input(Shape::Access), Services::private(INSTANCE, &["kafka"]));
    let brokers = services.get("KAFKA_BROKERS");
    let new_topic = || {
        let topic = unique_name();
        services.create_topic(&topic, PARTITIONS, &[]);
        topic
    };
    let ours = || {
        Job::to(&format!("type = 'kafka'\nbrokers = ['{brokers}']\ntopic = '{}'", new_topic())).run(&input)
    };
    // A broker that has just started is slow until its code is compiled, and the compiler takes a core.
    (0..WARM_UP_RUNS).for_each(|_| drop(ours()));

    let mut race = Race::default();
    race.enter("ours", ours);
    race.enter("bare", || produce(brokers, &new_topic(), &input));
    if let Some(fluent_bit) = bench.fluent_bit(false) {
        let (input, new_topic) = (&input, &new_topic);
        race.enter("peer", move || {
            let (topic, watcher) = (new_topic(), producer(brokers));
            let output = format!(
                "name kafka\nbrokers {brokers}\ntopics {topic}\nformat raw\nraw_log_key log\nqueue_full_retries 0\n\
                 rdkafka.compression.type lz4\nrdkafka.queue.buffering.max.messages 10000000\n\
                 rdkafka.queue.buffering.max.kbytes 4000000"
            );
            fluent_bit.run(input, ["", ""], &output, |_| {
                std::thread::sleep(Duration::from_millis(30));
                stored_records(&watcher, &topic) >= input.lines
            })
        });
    }
    let costs = bench.run(race);
    let ours = &costs["ours"];
    let against_bare = at_least(ours.rate() / costs["bare"].rate(), " of a bare producer's rate", 0.8);
    row(
        "Kafka, exactly once",
        Some(ours),
        [against_bare].into_iter().chain(against_fluent_bit(ours, costs.get("peer"))),
    );
    row("A bare librdkafka producer, lines already in memory", Some(&costs["bare"]), []);
    costs.get("peer").into_iter().for_each(|peer| row("Fluent Bit to Kafka, at least once", Some(peer), []));
}

fn producer(brokers: &str) -> ThreadedProducer<DefaultProducerContext> {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers).set("enable.idempotence", "true").set("compression.type", "lz4");
    config.create().unwrap()
}

fn stored_records(producer: &ThreadedProducer<DefaultProducerContext>, topic: &str) -> u64 {
    let end = |partition| {
        producer.client().fetch_watermarks(topic, partition as i32, TIMEOUT).map_or(0, |(_, end)| end)
    };
    (0..PARTITIONS).map(end).sum::<i64>() as u64
}

fn produce(brokers: &str, topic: &str, input: &Input) -> Cost {
    let (text, producer) = (input.read(), producer(brokers));
    assert_eq!(stored_records(&producer, topic), 0);
    let (stopwatch, mut start) = (Stopwatch::start(&[]), 0);
    for end in memchr::memchr_iter(b'\n', &text) {
        while producer.send(BaseRecord::<(), _>::to(topic).payload(&text[start..end])).is_err() {
            std::thread::sleep(Duration::from_millis(1));
        }
        start = end + 1;
    }
    let cost = stopwatch.until(input.lines, &[], || producer.in_flight_count() == 0);
    assert_eq!(stored_records(&producer, topic), input.lines);
    cost
}

pub fn hdfs(bench: &Bench) {
    let services = Services::private(INSTANCE, &["hdfs"]);
    let folder = || format!("{}/{}", services.get("HDFS_URL"), unique_name());
    let shell =
        |arguments: &[&str], lines| time_command(services.command(&[&["hdfs"], arguments].concat()), lines);
    let put = |files: &[PathBuf], lines| {
        let target = folder();
        // Making the folder tells how long the JVM takes to start, which is not held against the client.
        let start_seconds = shell(&["-mkdir", &target], lines).seconds;
        let files = files.iter().map(|file| file.to_str().unwrap());
        let cost = shell(&["-put"].into_iter().chain(files).chain([&*target]).collect::<Vec<_>>(), lines);
        Cost { seconds: (cost.seconds - start_seconds).max(0.001), ..cost }
    };
    against_local_files(bench, "HDFS", &|| format!("type = 'hdfs'\npath = '{}'", folder()), &put);
}

pub fn s3(bench: &Bench) {
    let services = Services::private(INSTANCE, &["s3"]);
    let [endpoint, bucket, key, secret] =
        ["S3_ENDPOINT", "S3_BUCKET", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]
            .map(|name| services.get(name));
    let sink = || {
        let credentials =
            format!("endpoint = '{endpoint}'\naccess_key_id = '{key}'\nsecret_access_key = '{secret}'");
        format!("type = 's3'\npath = 's3://{bucket}/{}'\n{credentials}", unique_name())
    };
    let put = |files: &[PathBuf], lines| {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--fail", "--noproxy", "*", "--aws-sigv4", "aws:amz:us-east-1:s3"]);
        curl.args([
            "--user",
            &format!("{key}:{secret}"),
            "--header",
            "x-amz-content-sha256: UNSIGNED-PAYLOAD",
        ]);
        for file in files {
            curl.arg("--upload-file").arg(file).arg(format!("{endpoint}/{bucket}/{}", unique_name()));
        }
        time_command(curl, lines)
    };
    against_local_files(bench, "S3", &sink, &put);
}

/// The measure is the same output to local files, or a plain client uploading those files if that is slower.
fn against_local_files(
    bench: &Bench,
    store: &str,
    sink: &dyn Fn() -> String,
    put: &dyn Fn(&[PathBuf], u64) -> Cost,
) {
    let input = bench.input(Shape::Access);
    for (label, compression) in [("gzip", "gzip"), ("plain", "none")] {
        let job = |sink: &str| Job::to(&format!("{sink}\ncompression = '{compression}'"));
        let local = Sandbox::new();
        job(PLAIN).run_in(&local, &input);
        let files = published_files(&local.path("out"));
        // A server that has just started is slow at first: SeaweedFS stalls for 15 s while it makes its volumes.
        job(&sink()).run(&input);
        let mut race = Race::default();
        race.enter("ours", || job(&sink()).run(&input));
        race.enter("local", || job(PLAIN).run(&input));
        race.enter("client", || put(&files, input.lines));
        let costs = bench.run(race);
        let (measure, unit) = match costs["local"].rate() < costs["client"].rate() {
            true => (&costs["local"], " of the rate to local files"),
            false => (&costs["client"], " of the rate of a plain upload"),
        };
        row(
            &format!("{store}, {label}"),
            Some(&costs["ours"]),
            [at_least(costs["ours"].rate() / measure.rate(), unit, 0.8)],
        );
    }
}

pub fn others(bench: &Bench) {
    let (input, smaller) = (bench.input(Shape::Access), bench.smaller_input());
    let services = Services::private(INSTANCE, &["hbase"]);
    let mut race = Race::default();
    race.enter("HBase", || {
        let (table, endpoint) = (unique_name(), services.get("HBASE_URL"));
        services.create_table(&table, "e");
        Job::to(&format!("type = 'hbase'\nendpoint = '{endpoint}'\ntable = '{table}'\ncolumn_family = 'e'"))
            .run(&smaller)
    });
    race.enter("Treasure Data, to a local mock", || {
        let mock = TreasureData::start();
        Job::to(&mock.sink_settings()).run(&input)
    });
    race.enter("Avro sink, into an Avro source", || {
        let (sandbox, address) = (Sandbox::new(), free_address());
        let settings =
            format!("sources.in = {{ type = 'avro', listen = '{address}' }}\n[sinks.out]\n{PLAIN}");
        let _next_hop = sandbox.collector("next", &free_address(), &settings);
        Job::to(&format!("type = 'avro'\nhosts = ['{address}']\nbatch_size = 4000")).run(&input)
    });
    race.enter("Standard output, into a file", || Job::to("type = 'stdout'").run(&input));
    bench.run(race).iter().for_each(|(name, cost)| row(name, Some(cost), []));
}
