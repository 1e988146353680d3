//! `check`, `dry-run`, `completions`, `channel` and `dead-letters`.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use logchute_integration_tests::oracle::lines;
use logchute_integration_tests::process::output_of;
use logchute_integration_tests::{Oracle, Services, Verdict, published_files, read_published, wait_until};
use serde_json::{Value, json};

use crate::operator::{Site, WEB, assert_says, file_sink, printed, reload};

const LEVELS: &str = "interceptors = [{ type = 'extract', regex = 'level=(?<level>\\w+)' }]\n";

fn objects(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn contents(site: &Site, folder: &str) -> BTreeMap<PathBuf, Vec<u8>> {
    let files = published_files(&site.path(folder)).into_iter().filter(|path| !path.ends_with("reserve"));
    files.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

#[test]
fn check_confirms_and_with_connect_tries_every_destination() {
    let site = Site::new();
    site.write("broken", "a file where the folder should be");
    site.configure_agent(WEB);
    site.configure_collector(&(file_sink("good", "out") + &file_sink("bad", "broken/logs")));
    assert_says(&site.output("agent", "check"), &["agent.toml is valid: web (tail) → 127.0.0.1"]);
    assert_says(&site.output("collector", "check"), &["bad (file), good (file)"]);
    assert_says(&site.command("agent", "check --connect").fails(), &["cannot use the collectors", "refused"]);
    let mut check = site.command("collector", "check --connect");
    assert_says(&check.fails(), &["cannot use the sink bad"]);
    assert_says(&String::from_utf8(check.stdout()).unwrap(), &["ok  the sink good"]);
    assert!(!site.path("agent").exists() && !site.path("collector").exists());

    let _collector = site.start_collector(&file_sink("good", "out"));
    assert_says(&site.output("agent", "check --connect"), &["ok  the collectors"]);
}

#[test]
fn both_binaries_tell_their_version_and_complete_their_commands() {
    let site = Site::new();
    for role in ["agent", "collector"] {
        assert_eq!(
            printed(site.run(role, "--version")),
            format!("logchute-{role} {}\n", env!("CARGO_PKG_VERSION"))
        );
        for shell in ["zsh", "fish", "bash"] {
            let script = printed(site.run(role, &format!("completions {shell}")));
            assert_says(&script, &[&format!("logchute-{role}"), "dry-run"]);
            site.write("script", script);
        }
        output_of(Command::new("bash").arg("-n").arg(site.path("script")));
    }
}

#[test]
fn a_dry_run_cuts_intercepts_and_routes_without_a_data_folder() {
    let site = Site::new();
    let steps = LEVELS.replace("[{", "[{ type = 'filter', exclude = 'health' }, {");
    site.configure_agent(&format!("{WEB}headers.type = 'app'\nmultiline.start = '^\\d'\n{steps}"));
    site.configure_collector(&format!("{}when.level = 'error'", file_sink("errors", "out")));
    site.write("sample", "\u{feff}1 level=error\r\n  at \x1bmain\r\n2 health\r\n3 level=info");

    let printed = site.output("agent", "dry-run --json sample");
    let events = objects(&printed);
    assert_eq!(
        Vec::from_iter(events.iter().map(|event| &event["body"])),
        ["1 level=error\n  at \x1bmain", "3 level=info"]
    );
    let headers = &events[0]["headers"];
    assert_eq!([&headers["type"], &headers["level"], &headers["source"]], ["app", "error", "web"]);
    assert_says(&site.output("agent", "dry-run sample"), &["level=\"error\"", "  |   at \\u{1b}main\n"]);

    site.write("events", printed);
    let routed = objects(&site.output("collector", "dry-run --json --events events"));
    assert_eq!([&routed[0]["sinks"], &routed[1]["sinks"]], [&json!(["errors"]), &json!(["(unrouted)"])]);
    assert_says(
        &site.output("collector", "dry-run --header level=error sample"),
        &["→ errors\n  | 1 level=error\n"],
    );
    assert!(["agent", "collector", "out"].iter().all(|folder| !site.path(folder).exists()));
}

#[test]
fn inspect_and_verify_change_nothing_and_repair_mends() {
    let site = Site::new();
    assert_says(&site.run("agent", "channel inspect --data-dir nowhere").fails(), &["no data folder"]);
    let mut agent = site.start_agent(WEB);
    let mut stored = 0;
    for round in 0..3 {
        site.log_lines(round * 100..round * 100 + 100);
        stored =
            site.agent_admin.wait_for_part("forward", |sender| sender.backlog_bytes > stored).backlog_bytes;
    }
    assert_says(&site.output("agent", "channel verify"), &["300 events"]);
    assert_says(&site.command("agent", "channel repair").fails(), &["stop it first"]);
    agent.kill();

    let segment = published_files(&site.path("agent/segments")).remove(0);
    let mut bytes = fs::read(&segment).unwrap();
    bytes[stored as usize / 2] ^= 1;
    fs::write(&segment, bytes).unwrap();
    let before = contents(&site, "agent");
    assert_says(
        &site.output("agent", "channel inspect"),
        &["not in use", "web", "forward:", "the oldest since 20"],
    );
    assert_says(&site.command("agent", "channel verify").fails(), &["damage in 1 place"]);
    assert!(contents(&site, "agent") == before);

    fs::remove_dir_all(site.path("agent/state")).unwrap();
    assert_says(&site.command("agent", "channel verify").fails(), &["state is damaged"]);
    assert_says(&site.output("agent", "channel repair"), &["rebuilt", "damaged:", "200 sound events"]);
    site.output("agent", "channel verify");

    let _collector = site.start_collector(&file_sink("out", "out"));
    assert_says(&site.command("agent", "--once").fails(), &["has been rebuilt", "could not be delivered"]);
    let verdict = Oracle::of("a", 300).judge(&read_published(&site.path("out")));
    assert_eq!(verdict, Verdict { lost: 100, ..Verdict::PERFECT });
}

#[test]
fn unrouted_events_are_replayed_once_through_the_current_rules() {
    let site = Site::new();
    let errors = format!("{}when.level = 'error'\n", file_sink("errors", "out/errors"));
    let mut collector = site.start_collector(&errors);
    site.configure_agent(&format!("{WEB}{LEVELS}"));
    for round in 0..2 {
        site.log_lines(round * 100..round * 100 + 100);
        site.command("agent", "--once").succeeds();
    }
    assert_says(
        &site.output("collector", "dead-letters list"),
        &["(unrouted): 180 events in 2 letters", "`when`"],
    );
    let shown = objects(&site.output("collector", "dead-letters show --json --sink unrouted"));
    assert_eq!((shown.len(), &shown[0]["headers"]["level"]), (180, &json!("info")));
    site.collector_admin.wait_for_part("(unrouted)", |sink| sink.dead_letter_bytes > 0);

    // Still unrouted, so they come back, once.
    site.output("collector", "dead-letters replay");
    wait_until("their return", || site.output("collector", "dead-letters list").contains("180 events"));

    site.configure_collector(&format!("{errors}{}otherwise = true", file_sink("rest", "out/rest")));
    reload(&mut collector, &site.collector_admin);
    collector.stop();
    for _ in 0..2 {
        assert_says(&site.output("collector", "dead-letters replay"), &["at its next start"]);
    }
    let letters = site.path("collector/dead-letters/(unrouted)");
    // Killed as it starts, which is when it replays.
    for _ in 0..5 {
        collector.restart();
        site.collector_admin.wait_until("a start", |status| status.channel.is_some());
    }
    site.expect("out", &Oracle::of("a", 200));
    wait_until("the letters to go", || published_files(&letters).is_empty());
    site.command("agent", "--once").succeeds();
    site.expect("out", &Oracle::of("a", 200));
}

#[test]
fn refused_events_are_replayed_for_their_sink_alone_and_follow_its_name() {
    let (site, kafka) = (Site::new(), Services::shared(&["kafka"]));
    let (brokers, small) = (kafka.get("KAFKA_BROKERS"), site.unique_name());
    let large = format!("{small}-large");
    kafka.create_topic(&small, 1, &["max.message.bytes=5000"]);
    kafka.create_topic(&large, 1, &[]);
    let sinks = |name: &str, topic: &str| {
        format!(
            "{}[sinks.{name}]\ntype = 'kafka'\nbrokers = ['{brokers}']\ntopic = '{topic}'",
            file_sink("all", "out")
        )
    };
    let mut collector = site.start_collector(&sinks("old", &small));
    site.configure_agent(WEB);
    let mut noise = fastrand::Rng::with_seed(1);
    let mut oversized = || String::from_iter((0..20_000).map(|_| noise.alphanumeric())) + "\n";
    let (first, second) = (oversized(), oversized());
    for line in [&first, &second] {
        site.append("logs/a.log", line);
        site.command("agent", "--once").succeeds();
    }
    collector.stop();
    assert_eq!(site.output("collector", "dead-letters show --raw"), first.clone() + &second);

    let letter = &objects(&site.output("collector", "dead-letters show --json"))[1]["letter"];
    assert_says(&site.command("collector", &format!("dead-letters delete {letter}")).fails(), &["--yes"]);
    site.output("collector", &format!("dead-letters delete {letter} --yes"));
    assert_says(&site.output("collector", "dead-letters replay --sink old"), &["at its next start"]);
    site.output("collector", "channel rename-sink old new");
    let _collector = site.start_collector(&sinks("new", &large));
    wait_until("the replay", || !kafka.read_topic(&large, "%s\n").is_empty());
    site.log_lines(0..1);
    site.command("agent", "--once").succeeds();

    let last = lines("a", 0..1);
    wait_until("the last line", || kafka.read_topic(&large, "%s\n").ends_with(&last));
    assert!(kafka.read_topic(&large, "%s\n") == [first.as_bytes(), &last].concat());
    assert!(read_published(&site.path("out")) == [first.as_bytes(), second.as_bytes(), &last].concat());
}
