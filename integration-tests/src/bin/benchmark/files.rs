//! The headline: a large log from an agent through a collector into files.

use crate::cost::{Cost, Race};
use crate::inputs::Shape;
use crate::job::{GZIP, Job, PLAIN, ZSTD, disk_floor, zstd_floor};
use crate::report::{at_least, at_most, chart, fact, row};
use crate::{Bench, peers};

const OURS: &str = "logchute, fsync on";
const FLUENT_BIT: &str = "Fluent Bit, memory buffers";
const FLUENT_BIT_DURABLE: &str = "Fluent Bit, disk buffers";
const RSYSLOG: &str = "rsyslog, memory queues";
const FILE_D: &str = "file.d, no acknowledgements";
const VECTOR: &str = "Vector, memory buffers";
const FLUME: &str = "Flume, memory channels";
const FLOOR_TIME: &str = "× the floor's time";

pub fn plain(bench: &Bench) {
    let (input, smaller) = (bench.input(Shape::Access), bench.smaller_input());
    let mut race = Race::default();
    race.enter("zstd", || zstd_floor(&input));
    race.enter("dd", || disk_floor(&input));
    race.enter(OURS, || Job::to(PLAIN).run(&input));
    race.enter("tls", || Job { tls: true, ..Job::to(PLAIN) }.run(&input));
    race.enter("relay", || Job { relay: true, ..Job::to(PLAIN) }.run(&input));
    for (name, durable) in [(FLUENT_BIT, false), (FLUENT_BIT_DURABLE, true)] {
        if let Some(fluent_bit) = bench.fluent_bit(durable) {
            let input = input.clone();
            race.enter(name, move || fluent_bit.to_file(&input, ["", ""], input.bytes));
        }
    }
    if let Some(binary) = &bench.options.rsyslog {
        race.enter(RSYSLOG, || peers::rsyslog(binary, &smaller));
    }
    if let Some(binary) = &bench.options.file_d {
        race.enter(FILE_D, || peers::file_d(binary, &input));
    }
    if let Some(binary) = &bench.options.vector {
        race.enter(VECTOR, || peers::vector(binary, &smaller));
    }
    if bench.options.flume {
        race.enter(FLUME, || peers::flume(&input));
    }
    let costs = bench.run(race);

    let ours = &costs[OURS];
    let peers: Vec<_> = [FLUENT_BIT, FLUENT_BIT_DURABLE, FILE_D, RSYSLOG, VECTOR, FLUME]
        .into_iter()
        .filter(|&p| costs.contains_key(p))
        .collect();
    let floor_seconds = costs["zstd"].seconds.max(costs["dd"].seconds);
    let mut findings = vec![
        at_most(ours.seconds / floor_seconds, FLOOR_TIME, 1.5),
        at_most(ours.processes[0].peak_mib, " MiB in the agent", 32.0),
    ];
    let fastest_peer = peers.iter().map(|&peer| costs[peer].rate()).reduce(f64::max);
    findings.extend(fastest_peer.map(|rate| at_least(ours.rate() / rate, "× the fastest peer's rate", 2.0)));
    if let Some(durable) = costs.get(FLUENT_BIT_DURABLE) {
        findings.push(at_least(ours.rate() / durable.rate(), "× that of Fluent Bit with disk buffers", 3.0));
        findings.push(at_most(ours.cpu_per_million() / durable.cpu_per_million(), " of its CPU", 0.33));
        findings.push(at_most(
            ours.wire_per_line() / costs[FLUENT_BIT].wire_per_line(),
            " of its bytes on the wire",
            0.1,
        ));
    }
    findings.push(wire(ours));

    row("Floor: `zstd -1 --single-thread`", Some(&costs["zstd"]), []);
    row("Floor: `dd conv=fsync`", Some(&costs["dd"]), []);
    row("**Plain files**", Some(ours), findings);
    peers.iter().for_each(|&peer| row(peer, Some(&costs[peer]), [wire(&costs[peer])]));
    let (tls, relay) = (&costs["tls"], &costs["relay"]);
    row(
        "Plain files, mutual TLS",
        Some(tls),
        [at_most(tls.seconds / ours.seconds, "× the time without", 1.1)],
    );
    let relay_cpu = relay.per_million(relay.processes[1].cpu_seconds);
    row(
        "Plain files, through a relay",
        Some(relay),
        [at_most(relay_cpu, " CPU-s per M lines in the relay", 0.1)],
    );
    if let Some(path) = &bench.options.chart {
        std::fs::write(
            path,
            chart(peers.into_iter().chain([OURS]).map(|name| (name, costs[name].rate())).collect()),
        )
        .unwrap();
    }
}

fn wire(cost: &Cost) -> crate::report::Finding {
    fact(cost.wire_per_line(), " bytes a line on the wire")
}

pub fn compressed(bench: &Bench) {
    let input = bench.input(Shape::Access);
    let interceptor = |settings: &str| Job::to(ZSTD).with(&format!("interceptors = [{{ {settings} }}]"));
    let jobs = [
        ("zstd files", Job::to(ZSTD), Some(1.3)),
        ("gzip files", Job::to(GZIP), Some(3.0)),
        ("JSON Lines, zstd", Job::to(&format!("{ZSTD}\nformat = 'json'")), None),
        ("`filter`, to zstd", interceptor("type = 'filter', exclude = '\" 200 '"), Some(2.0)),
        ("`extract`, to zstd", interceptor(r#"type = 'extract', regex = '" (?<status>\d{3}) '"#), Some(3.0)),
        ("`replace`, to zstd", interceptor(r"type = 'replace', regex = 'cart/\d+', with = 'cart/*'"), None),
        (
            "`timestamp`, to zstd",
            interceptor(r"type = 'timestamp', regex = '\[([^]]+)\]', format = '%d/%b/%Y:%H:%M:%S %z'"),
            None,
        ),
    ];
    let mut race = Race::default();
    race.enter("floor", || zstd_floor(&input));
    jobs.iter().for_each(|(name, job, _)| race.enter(name, || job.run(&input)));
    if let Some(fluent_bit) = bench.fluent_bit(false) {
        let text = input.read();
        let kept = text
            .split_inclusive(|&byte| byte == b'\n')
            .filter(|line| memchr::memmem::find(line, b"\" 200 ").is_none());
        let (input, kept_bytes) = (input.clone(), kept.map(|line| line.len() as u64).sum());
        race.enter(FLUENT_BIT, move || {
            fluent_bit.to_file(&input, ["", "name grep\nexclude log \"\\s200\\s"], kept_bytes)
        });
    }
    let costs = bench.run(race);
    for (name, _, target) in jobs {
        let (cost, peer) = (&costs[name], costs.get(FLUENT_BIT).filter(|_| name.contains("filter")));
        let ratio = cost.seconds / costs["floor"].seconds;
        let against_floor =
            target.map_or(fact(ratio, FLOOR_TIME), |target| at_most(ratio, FLOOR_TIME, target));
        row(name, Some(cost), [against_floor].into_iter().chain(against_fluent_bit(cost, peer)));
    }
}

pub fn against_fluent_bit(ours: &Cost, theirs: Option<&Cost>) -> Option<crate::report::Finding> {
    theirs.map(|theirs| at_least(ours.rate() / theirs.rate(), "× Fluent Bit's rate", 2.0))
}

pub fn multiline(bench: &Bench) {
    let input = bench.input(Shape::Java);
    let jobs = [
        ("Multiline by start pattern, to zstd", r"multiline = { start = '^\d{4}-' }"),
        ("Multiline, Java preset, to zstd", "multiline = 'java'"),
    ];
    let mut race = Race::default();
    race.enter("floor", || zstd_floor(&input));
    race.enter("single lines", || Job::to(ZSTD).run(&input));
    for (name, source) in jobs {
        let input = input.clone();
        race.enter(name, move || Job::to(ZSTD).with(source).run(&input));
    }
    if let Some(fluent_bit) = bench.fluent_bit(false) {
        let input = input.clone();
        // It holds the last event back until a timeout, which is left out of its time.
        race.enter(FLUENT_BIT, move || {
            fluent_bit.to_file(&input, ["multiline.parser java", ""], input.bytes - 2000)
        });
    }
    let costs = bench.run(race);
    for (name, _) in jobs {
        let cost = &costs[name];
        let findings = [
            at_most(cost.seconds / costs["floor"].seconds, FLOOR_TIME, 2.0),
            at_least(cost.rate() / costs["single lines"].rate(), " of the single-line rate", 0.5),
        ];
        row(name, Some(cost), findings.into_iter().chain(against_fluent_bit(cost, costs.get(FLUENT_BIT))));
    }
}

/// Inputs that nothing was tuned to, each against its own floor.
pub fn shapes(bench: &Bench) {
    let shapes = [
        ("20-byte lines", Shape::Tiny),
        ("100 KB lines", Shape::Huge),
        ("JSON lines", Shape::Json),
        ("Lines that do not compress", Shape::Incompressible),
    ];
    for (name, shape) in shapes {
        let input = bench.input(shape);
        let mut race = Race::default();
        race.enter("zstd", || zstd_floor(&input));
        race.enter("dd", || disk_floor(&input));
        race.enter(name, || Job::to(PLAIN).run(&input));
        let costs = bench.run(race);
        let (cost, floor_seconds) = (&costs[name], costs["zstd"].seconds.max(costs["dd"].seconds));
        row(
            name,
            Some(cost),
            [
                fact(cost.seconds / floor_seconds, FLOOR_TIME),
                fact(input.bytes as f64 / cost.seconds / 1e6, " MB/s"),
            ],
        );
    }
}
