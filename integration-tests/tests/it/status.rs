//! The admin port: status, the page, the metrics and the probes.

use std::fs::File;
use std::process::Command;

use logchute_common::admin::{Activity, Health, Status};
use logchute_common::monitor::Counter;
use logchute_integration_tests::Oracle;
use logchute_integration_tests::oracle::lines;

use crate::operator::{Site, WEB, assert_says, file_sink, printed};

#[test]
fn a_stall_shows_with_its_cause_and_age_until_it_is_over() {
    let site = Site::new();
    site.write("out", "a file where the folder should be");
    site.log_lines(0..1000);
    let (mut collector, _agent) = (site.start_collector(&file_sink("archive", "out")), site.start_agent(WEB));

    let admin = &site.collector_admin;
    let sink = admin.wait_for_part("archive", |sink| sink.state == Activity::Stalled);
    assert!(sink.backlog_bytes > 0 && sink.backlog_age_seconds > 0, "{sink:?}");
    let status = |flags| printed(site.run("collector", &format!("status --admin {} {flags}", admin.address)));
    assert_eq!(serde_json::from_str::<Status>(&status("--json")).unwrap().health, Health::Stalled);
    let expected = [
        "STALLED",
        "the sink archive",
        "oldest event has waited",
        "cannot make the folder",
        "→ Events wait",
        "1 agent",
    ];
    assert_says(&status(""), &expected);

    let (_, metrics) = admin.get("/metrics").unwrap();
    let expected = [
        "logchute_stalled{role=\"sink\",name=\"archive\",type=\"file\"} 1\n",
        "logchute_events_total{role=\"source\",name=\"agents\",type=\"receiver\"} 1000\n",
    ];
    assert_says(&metrics, &expected);
    for (_, metrics) in [admin, &site.agent_admin].map(|admin| admin.get("/metrics").unwrap()) {
        site.write("metrics", metrics);
        let stdin = File::open(site.path("metrics")).unwrap();
        let verdict = Command::new("promtool").args(["check", "metrics"]).stdin(stdin).output().unwrap();
        assert!(verdict.status.success(), "{}", String::from_utf8_lossy(&verdict.stderr));
    }

    std::fs::remove_file(site.path("out")).unwrap();
    site.expect("out", &Oracle::of("a", 1000));
    let status = admin.wait_until("recovery", |status| status.health == Health::Ok);
    let sink = &status.sinks[0];
    assert_eq!((sink.backlog_bytes, sink.counters[&Counter::Events]), (0, 1000));
    assert!(sink.last_problem.is_some());

    collector.kill();
    site.log_lines(1000..1001);
    let sender = site.agent_admin.wait_for_part("forward", |sender| sender.state == Activity::Stalled);
    assert_says(&sender.problems[0].message, &["cannot reach a collector"]);
}

#[test]
fn a_silent_store_has_stalled_and_a_long_roll_interval_has_not() {
    let site = Site::new();
    site.log_lines(0..5000);
    let slow = file_sink("hourly", "out").replace("100ms", "1h");
    site.configure_collector(&format!("{slow}[sinks.pipe]\ntype = 'stdout'"));
    let (_collector, _agent) = (site.start_redirected("collector", "1<>unread"), site.start_agent(WEB));

    let pipe = site.collector_admin.wait_for_part("pipe", |sink| sink.state == Activity::Stalled);
    assert_says(&pipe.problems[0].message, &["neither answers nor fails"]);
    for (admin, name) in [(&site.collector_admin, "hourly"), (&site.agent_admin, "forward")] {
        let part = admin.wait_for_part(name, |part| part.backlog_age_seconds > pipe.backlog_age_seconds + 1);
        assert_eq!(part.state, Activity::Waiting, "{part:?}");
    }
    assert_eq!(site.agent_admin.wait_until("a status", |_| true).health, Health::Ok);
}

#[test]
fn a_spool_folder_shows_the_unread_part_of_its_only_file() {
    let (site, text) = (Site::new(), lines("a", 0..200_000));
    site.write("in/a", &text);
    // With no collector the channel fills, long before the file is read.
    let _agent = site.start_agent("channel.max_size = '64KiB'\n[sources.drop]\ntype = 'spool'\ndir = 'in'");
    let partly_read = text.len() as u64 / 2..text.len() as u64;
    site.agent_admin.wait_for_part("drop", |source| {
        source.behind.iter().any(|folder| partly_read.contains(&folder.bytes) && folder.age_seconds > 0)
    });
}

#[test]
fn the_port_is_private_unless_told_otherwise() {
    let site = Site::new();
    for (role, rest) in [("collector", "--to out"), ("agent", "--to 127.0.0.1:1 a.log")] {
        let refusal = site.run(role, &format!("--data-dir data --admin 0.0.0.0:0 {rest}")).fails();
        assert_says(&refusal, &["whole network", "insecure"]);
    }

    let admin = &site.collector_admin;
    let flags = format!("--data-dir data --listen {} --admin {} --to out", site.listen, admin.address);
    let mut collector = site.run("collector", &flags);
    collector.wait_for_log("is running");
    let codes = |host| {
        ["/", "/status.json", "/metrics", "/healthz", "/readyz", "/x"]
            .map(|path| admin.get_as(host, path).unwrap().0)
    };
    assert_eq!(codes("localhost:4781"), [200, 200, 200, 200, 200, 404]);
    assert_eq!(codes("another-site.example:4781"), [403, 403, 403, 200, 200, 404]);

    collector.stop();
    assert_says(
        &site.run("agent", &format!("status --admin {}", admin.address)).fails(),
        &["no status from"],
    );
}

#[test]
fn chromium_shows_the_page_with_names_as_text() {
    let site = Site::new();
    site.write("logs/<img src=x>\x1b&amp;.log", lines("a", 0..100_000));
    // With no collector the channel fills, so the file stays behind and is listed.
    let _agent = site.start_agent(&format!("channel.max_size = '64KiB'\n{WEB}"));
    site.agent_admin.wait_for_part("channel", |channel| channel.state == Activity::Full);
    // What waits in memory counts too, and not only what the file still holds.
    site.agent_admin.wait_for_part("web", |source| {
        source.behind.first().is_some_and(|file| file.bytes < source.backlog_bytes)
    });
    site.agent_admin.wait_for_part("forward", |sender| !sender.problems.is_empty());

    let mut chromium = Command::new(std::env::var_os("CHROMIUM").unwrap_or("chromium".into()));
    chromium.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]);
    chromium.args([
        "--disable-background-networking",
        "--disable-component-update",
        "--enable-logging=stderr",
    ]);
    chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    chromium.arg(format!("--user-data-dir={}", site.path("chromium").display()));
    chromium.args(["--dump-dom", &format!("http://{}/?paused", site.agent_admin.address)]);
    let mut chromium = site.start(chromium);
    chromium.succeeds();

    let page = String::from_utf8(chromium.stdout()).unwrap();
    assert_says(&page, &[r"&lt;img src=x&gt;\u{1b}&amp;amp;.log", "cannot reach a collector", "<polyline"]);
    assert!(!page.contains("<img") && !page.contains("<script"), "{page}");
    assert!(!chromium.log().contains("Content Security Policy"), "{}", chromium.log());
    let text = printed(site.run("agent", &format!("status --admin {}", site.agent_admin.address)));
    assert_says(&text, &[r"<img src=x>\u{1b}&amp;.log"]);
}
