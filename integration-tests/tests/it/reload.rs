//! SIGHUP, and configs whose sinks or sources change their names.

use std::net::TcpListener;
use std::process::Command;

use logchute_common::admin::{Health, Phase};
use logchute_integration_tests::process::{Signal, output_of};
use logchute_integration_tests::{Admin, LiveWriter, Oracle, Services, Verdict, read_published, wait_until};

use crate::operator::{Site, WEB, assert_says, file_sink, reload};

#[test]
fn reloads_and_renames_under_load_are_exact() {
    let site = Site::new();
    let writer = LiveWriter::start(&site, &["a", "b"], 2000);
    let (mut collector, mut agent) = (site.start_collector(&file_sink("out", "out")), site.start_agent(WEB));
    for round in 0..3 {
        writer.let_write(400);
        site.configure_collector(&file_sink(&format!("out-{round}"), "out"));
        assert_eq!(reload(&mut collector, &site.collector_admin).reload_problem, None);
        writer.let_write(400);
        site.configure_agent(&WEB.replace("web", &format!("web-{round}")));
        assert_eq!(reload(&mut agent, &site.agent_admin).reload_problem, None);
    }
    let oracle = writer.finish();
    site.expect("out", &oracle);
    agent.stop();
    site.command("agent", "--once").succeeds();
    site.expect("out", &oracle);
    assert_says(&agent.log(), &["`web-2` takes over the file positions of `web-1`"]);
}

#[test]
fn a_reload_that_cannot_work_leaves_the_old_config_running() {
    let site = Site::new();
    let (mut collector, _agent) = (site.start_collector(&file_sink("out", "out")), site.start_agent(WEB));
    let good = std::fs::read_to_string(site.path("collector.toml")).unwrap();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().to_string();
    let cases = [
        (good.replace("roll_interval", "rol_interval"), "roll_interval", 0),
        (good.replace("'collector'", "'elsewhere'"), "cannot change `data_dir`", 0),
        (good.replace(&site.listen, &taken), "cannot listen on", 1),
        (good.replace(&site.collector_admin.address, &taken), "the admin port", 2),
        (format!("{good}[sources.apps]\ntype = 'fluent'\nlisten = '{taken}'"), "the source `apps` failed", 3),
    ];
    for (round, (config, cause, restarts)) in (0..).zip(cases) {
        site.write("collector.toml", config);
        collector.signal(Signal::HUP);
        let status = site.collector_admin.wait_until(cause, |status| {
            status.phase == Phase::Running
                && status.reload_problem.iter().any(|own| own.message.contains(cause))
        });
        assert_eq!((status.health, status.reloads), (Health::Warning, restarts));
        site.log_lines(round * 10..round * 10 + 10);
        site.expect("out", &Oracle::of("a", round * 10 + 10));
    }
    assert!(!site.path("elsewhere").exists());

    let moved = Admin::on_a_free_port();
    site.write("collector.toml", good.replace(&site.collector_admin.address, &moved.address));
    collector.signal(Signal::HUP);
    assert_eq!(
        moved.wait_until("the new port", |status| status.phase == Phase::Running).reload_problem,
        None
    );
    assert_eq!(site.collector_admin.get("/healthz"), None);
}

#[test]
fn a_stop_calls_off_a_reload_that_is_under_way() {
    let site = Site::new();
    // A sink that can neither write nor fail keeps the old pipeline from ending.
    site.configure_collector("[sinks.out]\ntype = 'stdout'");
    let mut collector = site.start_redirected("collector", "1<>unread");
    site.log_lines(0..20_000);
    let _agent = site.start_agent(WEB);
    site.wait_until_staged(20_000);
    for (signal, phase) in [(Signal::HUP, Phase::Reloading), (Signal::TERM, Phase::Stopping)] {
        collector.signal(signal);
        site.collector_admin.wait_until(&format!("{phase:?}"), |status| status.phase == phase);
    }
    collector.signal(Signal::TERM);
    assert_says(&collector.fails(), &["stopped by a second signal"]);
}

#[test]
fn a_backlog_moves_or_goes_only_when_the_operator_says_so() {
    let site = Site::new();
    site.write("broken", "a file where the folder should be");
    site.log_lines(0..1000);
    let sinks = |name, folder| format!("{}when.source = 'web'\n", file_sink(name, folder));
    let (old, doomed) = (sinks("old", "broken"), sinks("doomed", "broken"));
    let (mut collector, _agent) = (site.start_collector(&format!("{old}{doomed}")), site.start_agent(WEB));
    site.wait_until_staged(1000);
    site.collector_admin.wait_for_part("doomed", |sink| sink.problem_count > 0);

    site.configure_collector(&sinks("new", "out"));
    let status = reload(&mut collector, &site.collector_admin);
    assert_eq!(status.reloads, 0, "the pipeline was stopped");
    assert_says(&status.reload_problem.unwrap().message, &["rename-sink", "drop-sink"]);
    assert_says(&site.command("collector", "channel rename-sink old new").fails(), &["stop it first"]);
    collector.stop();

    assert_says(
        &site.command("collector", "channel rename-sink odl new").fails(),
        &["no sink `odl`", "doomed, old"],
    );
    assert_says(&site.command("collector", "channel rename-sink old doomed").fails(), &["already has"]);
    site.output("collector", "channel rename-sink old new");
    assert_says(&site.command("collector", "channel drop-sink doomed").fails(), &["--yes"]);
    assert_says(&site.command("collector", "").fails(), &["`doomed` is gone from the config"]);
    site.output("collector", "channel drop-sink doomed --yes");

    let _collector = site.start_collector(&format!("{}{}", sinks("new", "out"), sinks("later", "later")));
    site.log_lines(1000..1100);
    site.expect("out", &Oracle::of("a", 1100));
    let later = || Oracle::of("a", 1100).judge(&read_published(&site.path("later")));
    wait_until("the new lines", || later().lost <= 1000);
    assert_eq!(later(), Verdict { lost: 1000, ..Verdict::PERFECT });
}

#[test]
fn a_renamed_kafka_sink_finds_the_cursor_that_kafka_keeps() {
    let (site, kafka) = (Site::new(), Services::shared(&["kafka"]));
    let (topic, brokers) = (site.unique_name(), kafka.get("KAFKA_BROKERS"));
    let sink = |name| format!("[sinks.{name}]\ntype = 'kafka'\nbrokers = ['{brokers}']\ntopic = '{topic}'");
    site.log_lines(0..100);
    let (mut collector, mut agent) = (site.start_collector(&sink("old")), site.start_agent(WEB));
    site.wait_until_staged(100);
    agent.kill();

    // Putting this copy back is a crash between Kafka's commit and the channel's.
    output_of(Command::new("cp").arg("-a").args([site.path("collector"), site.path("before")]));
    assert_says(&site.output("collector", "channel inspect"), &["waiting"]);
    kafka.create_topic(&topic, 1, &[]);
    site.collector_admin.wait_for_part("old", |sink| sink.backlog_bytes == 0);
    collector.kill();
    std::fs::remove_dir_all(site.path("collector")).unwrap();
    std::fs::rename(site.path("before"), site.path("collector")).unwrap();

    site.output("collector", "channel rename-sink old new");
    let _collector = site.start_collector(&sink("new"));
    site.log_lines(100..200);
    site.command("agent", "--once").succeeds();
    let verdict = || Oracle::of("a", 200).judge(&kafka.read_topic(&topic, "%s\n"));
    wait_until("every line in the topic", || verdict().lost == 0);
    assert_eq!(verdict(), Verdict::PERFECT);
}

#[test]
fn a_source_that_joins_two_others_is_refused_until_one_is_forgotten() {
    let site = Site::new();
    let _collector = site.start_collector(&file_sink("out", "out"));
    site.log_lines(0..100);
    site.write("logs/b.log", logchute_integration_tests::oracle::lines("b", 0..10));
    let source = |name: &str| WEB.replace("web", name).replace('*', name);
    site.configure_agent(&(source("a") + &source("b")));
    site.command("agent", "--once").succeeds();

    site.configure_agent(WEB);
    assert_says(&site.command("agent", "--once").fails(), &["`a` and `b`", "forget-source"]);
    assert_says(&site.command("agent", "channel forget-source b").fails(), &["--yes"]);
    site.output("agent", "channel forget-source b --yes");
    site.command("agent", "--once").succeeds();
    let oracle = Oracle([("a".to_owned(), 100), ("b".to_owned(), 10)].into());
    assert_eq!(
        oracle.judge(&read_published(&site.path("out"))),
        Verdict { duplicated: 10, ..Verdict::PERFECT }
    );
}

#[test]
fn a_renamed_spool_source_goes_on_in_the_middle_of_a_file() {
    let site = Site::new();
    site.log_lines(0..40_000);
    let source = |name| format!("channel.max_size = '64KiB'\n[sources.{name}]\ntype = 'spool'\ndir = 'logs'");
    let mut agent = site.start_agent(&source("old"));
    site.agent_admin.wait_for_part("forward", |sender| sender.backlog_bytes > 0);
    agent.kill();

    let _collector = site.start_collector(&file_sink("out", "out"));
    site.configure_agent(&source("new"));
    site.command("agent", "--once").succeeds();
    site.expect("out", &Oracle::of("a", 40_000));
}
