//! The `file` sink, and what the tests of HDFS and S3 share with it.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use logchute_common::batch::EventsBuilder;
use logchute_integration_tests::oracle::lines;
use logchute_integration_tests::process::output_of;
use logchute_integration_tests::raw_sender::RawSender;
use logchute_integration_tests::*;

/// 2024-03-05T23:38:09.123Z.
const TIME_MS: i64 = 1_709_681_889_123;

/// An agent's settings, for the files under `logs`.
pub fn tailing(address: &str) -> String {
    format!("[forward]\ncollectors = '{address}'\n[sources.logs]\ntype = 'tail'\npaths = 'logs/*.log'\n")
}

/// Sends each text as an event with the header `key`, and waits until the sinks have them all.
pub fn deliver<'a>(address: &str, events: impl IntoIterator<Item = (&'a str, &'a [u8])>) {
    let mut builder = EventsBuilder::default();
    for (key, text) in events {
        builder.push(text, TIME_MS, &[("key", key)].into());
    }
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let mut sender = RawSender::connect(address).await.unwrap();
        for events in builder.finish() {
            sender.send(events.seal().encoded().clone()).await.unwrap();
        }
        sender.until_delivered().await.unwrap();
    });
}

/// Ends a test under live writes: stops the agent, and sends whatever it has not.
pub fn drain(sandbox: &Sandbox, writer: LiveWriter, mut agent: Process, address: &str) -> Oracle {
    let oracle = writer.finish();
    agent.kill();
    sandbox.agent_once("agent", &tailing(address)).succeeds();
    oracle
}

pub fn hidden_files(folder: &Path) -> Vec<String> {
    let found = output_of(Command::new("find").arg(folder).args(["-mindepth", "1", "-name", ".*"]));
    String::from_utf8(found).unwrap().lines().map(str::to_owned).collect()
}

/// The folders under `root` that hold published files.
pub fn folders(root: &Path) -> BTreeSet<String> {
    let folder =
        |file: &Path| file.parent().unwrap().strip_prefix(root).unwrap().to_str().unwrap().to_owned();
    published_files(root).iter().map(|file| folder(file)).collect()
}

#[test]
fn a_million_lines_arrive_byte_for_byte_with_each_compression() {
    let (sandbox, address, text) = (Sandbox::new(), free_address(), lines("a", 0..1_000_000));
    sandbox.write("logs/a.log", &text);
    let sink = |name| {
        format!(
            "[sinks.{name}]\ntype = 'file'\npath = '{name}'\ncompression = '{name}'\nroll_size = '16MiB'\n"
        )
    };
    let _collector = sandbox.collector("collector", &address, &["none", "gzip", "zstd"].map(sink).concat());
    sandbox.agent_once("agent", &tailing(&address)).succeeds();

    for (folder, extension) in [("none", ".log"), ("gzip", ".log.gz"), ("zstd", ".log.zst")] {
        let files = published_files(&sandbox.path(folder));
        assert_eq!(files.len(), text.len().div_ceil(16 << 20), "{files:?}");
        assert!(files.iter().all(|file| file.to_str().unwrap().ends_with(extension)));
        assert!(read_published(&sandbox.path(folder)) == text, "{folder} differs");
        assert_eq!(hidden_files(&sandbox.path(folder)), [""; 0]);
    }
    assert!(output_of(Command::new("gzip").arg("-dc").args(published_files(&sandbox.path("gzip")))) == text);
}

#[test]
fn once_waits_while_the_folder_cannot_be_made() {
    let (sandbox, address) = (Sandbox::new(), free_address());
    sandbox.write("logs/a.log", lines("a", 0..1000));
    sandbox.write("out", "in the way");
    let mut collector =
        sandbox.collector("collector", &address, "[sinks.out]\ntype = 'file'\npath = 'out/%{source}'");
    let mut agent = sandbox.agent_once("agent", &tailing(&address));
    collector.wait_for_log("a file has the name of a folder");
    assert!(agent.is_running());
    let check = || sandbox.run("collector", "check --connect --config collector.toml");
    check().fails();
    fs::remove_file(sandbox.path("out")).unwrap();
    check().succeeds();
    agent.succeeds();
    assert_eq!(read_published(&sandbox.path("out/logs")), lines("a", 0..1000));
}

#[test]
fn templates_and_json_carry_time_and_headers() {
    let (sandbox, address) = (Sandbox::new(), free_address());
    let settings = "[sinks.out]\ntype = 'file'\npath = 'out/%{key}/%Y-%m-%d/%H%M'\ntime_zone = '+09:00'\n\
                    round = '10m'\nfile_prefix = '%{missing:-web}'\nformat = 'json'\n\
                    [sinks.console]\ntype = 'stdout'\nformat = 'json'";
    let collector = sandbox.collector("collector", &address, settings);
    deliver(&address, [("a", &b"two\nlines"[..])]);
    let files = published_files(&sandbox.path("out/a/2024-03-06/0830"));
    assert!(files[0].file_name().unwrap().to_str().unwrap().starts_with("web-2"), "{files:?}");
    let expected = r#"{"time":"2024-03-05T23:38:09.123Z","headers":{"key":"a"},"message":"two\nlines"}"#;
    assert_eq!(read_published(&sandbox.path("out")), format!("{expected}\n").as_bytes());
    assert_eq!(collector.stdout(), format!("{expected}\n").as_bytes());
}

#[test]
fn no_header_leaves_the_root_hides_a_file_or_blocks_the_channel() {
    let (sandbox, address, long) = (Sandbox::new(), free_address(), "é".repeat(200));
    sandbox.write("top/out/README", "");
    let mut collector =
        sandbox.collector("collector", &address, "[sinks.out]\ntype = 'file'\npath = 'top/out/%{key}'");
    let keys = ["../up", "..", ".", "/root", ".hidden", "_tmp", "", "a\0\n", &long, "README", "plain"];
    deliver(&address, keys.map(|key| (key, &b"x"[..])));

    let names = ["%2E.%2Fup", "%2E.", "%2E", "%2Froot", "%2Ehidden", "%5Ftmp", "unknown", "a%00%0A", "plain"];
    let expected = names.iter().map(|name| format!("out/{name}")).chain(["out".to_owned()]);
    assert_eq!(folders(&sandbox.path("top")), expected.collect());
    assert_eq!(read_published(&sandbox.path("top")), "x\n".repeat(names.len()).as_bytes());
    collector.wait_for_log("events went to the dead letters");
    let letter = fs::read(&published_files(&sandbox.path("collector/dead-letters"))[0]).unwrap();
    let letter = String::from_utf8_lossy(&letter);
    assert!(letter.contains("over 255 bytes") && letter.contains("a file has the name of a folder"));
}

#[test]
fn thousands_of_partitions_need_few_descriptors() {
    let (sandbox, address) = (Sandbox::new(), free_address());
    let collector =
        sandbox.collector("collector", &address, "[sinks.out]\ntype = 'file'\npath = 'out/%{key}'");
    output_of(Command::new("prlimit").args(["--nofile=200", "--pid", &collector.id().to_string()]));
    let keys: Vec<_> = (0..5000).map(|key| format!("{key:04}")).collect();
    deliver(&address, keys.iter().map(|key| (key.as_str(), key.as_bytes())));
    assert_eq!(read_published(&sandbox.path("out")), (keys.join("\n") + "\n").as_bytes());
    assert!(!collector.log().contains("WARN"), "{}", collector.log());
}

#[test]
fn trickles_from_many_senders_make_one_well_compressed_file() {
    let (sandbox, address) = (Sandbox::new(), free_address());
    let settings = "[sinks.out]\ntype = 'file'\npath = 'out'\ncompression = 'zstd'";
    let mut collector = sandbox.collector("collector", &address, settings);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        for stream in 0..100 {
            let mut sender = RawSender::connect(&address).await.unwrap();
            for number in 0..20 {
                let line = lines(&stream.to_string(), number..number + 1);
                sender.send(raw_sender::seal(line, [].into())).await.unwrap();
            }
            sender.until_staged().await.unwrap();
        }
    });
    collector.stop();
    let (files, text) = (published_files(&sandbox.path("out")), read_published(&sandbox.path("out")));
    assert_eq!(
        Oracle((0..100).map(|stream| (stream.to_string(), 20)).collect()).judge(&text),
        Verdict::PERFECT
    );
    assert_eq!(files.len(), 1);
    assert!(files[0].metadata().unwrap().len() < text.len() as u64 / 4);
}

#[test]
fn two_collectors_share_a_folder_while_one_is_killed() {
    let (sandbox, steady_address, address) = (Sandbox::new(), free_address(), free_address());
    let sink = |interval| format!("[sinks.out]\ntype = 'file'\npath = 'out'\nroll_interval = '{interval}'");
    let mut steady = sandbox.collector("steady", &steady_address, &sink("1h"));
    sandbox.write("steady.log", lines("steady", 0..1000));
    let _steady_agent =
        sandbox.run("agent", &format!("--data-dir steady-agent --to {steady_address} steady.log"));
    wait_until("a file in progress", || {
        sandbox.path("out").exists() && !hidden_files(&sandbox.path("out")).is_empty()
    });

    let mut collector = sandbox.collector("collector", &address, &sink("50ms"));
    let (writer, agent) =
        (LiveWriter::start(&sandbox, &["a"], 20_000), sandbox.agent("agent", &tailing(&address)));
    for _ in 0..5 {
        let published = published_files(&sandbox.path("out")).len();
        wait_until("another file", || published_files(&sandbox.path("out")).len() > published);
        collector.restart();
    }
    let mut oracle = drain(&sandbox, writer, agent, &address);
    steady.stop();
    oracle.0.insert("steady".to_owned(), 1000);
    assert_eq!(oracle.judge(&read_published(&sandbox.path("out"))), Verdict::PERFECT);
    assert!(!steady.log().contains("cannot"), "its file was disturbed");
    assert_eq!(hidden_files(&sandbox.path("out")), [""; 0]);
}

#[test]
fn check_points_at_a_wrong_setting() {
    let sandbox = Sandbox::new();
    for (kind, keys, message) in [
        ("file", "path = 'out'\nroll_sise = '1MiB'", "roll_size"),
        ("file", "path = 'out'\nroll_size = 128", "with its unit"),
        ("file", "path = 'out/%Q'", "`%Q` is not an escape"),
        ("file", "path = '~/logs'", "only a shell expands"),
        ("file", "path = 'hdfs://namenode:8020/logs'", "needs the type"),
        ("hdfs", "path = '/logs'", "hdfs://HOST:PORT/PATH"),
        ("hdfs", "path = 'hdfs://name%{host}:8020/logs'", "escapes only in the last part"),
        ("hdfs", "path = 'hdfs://namenode:8020/%H:%M'", "no `:`"),
        ("s3", "path = 's3://localhost:9000/logs'", "belongs in `endpoint`"),
        ("s3", "path = 's3://logs'\nendpoint = 'localhost:9000'", "must be a URL"),
    ] {
        sandbox.configure("collector", &format!("[sinks.out]\ntype = '{kind}'\n{keys}"));
        let log = sandbox.run("collector", "check --config collector.toml").fails();
        assert!(log.contains(message) && log.contains("collector.toml"), "{keys}: {log}");
    }
}
