//! A running agent: what it costs while little happens, and how soon a line arrives.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::{Duration, Instant};

use logchute_integration_tests::process::binary;
use logchute_integration_tests::{Process, Sandbox, free_address};

use crate::Bench;
use crate::cost::{Cost, Stopwatch, status_mib};
use crate::inputs::{Shape, pieces};
use crate::peers::wait_for_listener;
use crate::report::{at_most, fact, row};

const PROBE: &[u8] = b"probe\n";
const STEADY_LINES_PER_SECOND: usize = 50_000;
const STEADY_SECONDS: usize = 20;
const IDLE: Duration = Duration::from_secs(30);

/// An agent on `logs/*.log`, and a collector whose `-` sink is read through a pipe.
struct Rig {
    agent: Process,
    collector: Child,
    arrivals: Receiver<Instant>,
    sandbox: Sandbox,
}

impl Rig {
    fn start(files: usize) -> Self {
        let (sandbox, address) = (Sandbox::new(), free_address());
        (0..files).for_each(|number| sandbox.write(format!("logs/{number}.log"), format!("file {number}\n")));
        let mut collector = Command::new(binary("collector"));
        collector
            .args(["--data-dir", "collector", "--listen", &address, "--to", "-"])
            .current_dir(sandbox.path(""));
        let mut collector = collector.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut output = BufReader::with_capacity(1 << 20, collector.stdout.take().unwrap());
        let (arrived, arrivals) = sync_channel(100_000);
        std::thread::spawn(move || {
            let mut line = Vec::new();
            while output.read_until(b'\n', &mut line).unwrap() > 0 {
                if line == PROBE {
                    let _ = arrived.send(Instant::now());
                }
                line.clear();
            }
        });
        wait_for_listener(&address);
        let agent = sandbox.run("agent", &format!("--data-dir agent --to {address} logs/*.log"));
        let rig = Self { agent, collector, arrivals, sandbox };
        rig.probe_ms(Duration::ZERO);
        rig
    }

    fn open(&self, number: usize) -> File {
        File::options().append(true).open(self.sandbox.path(format!("logs/{number}.log"))).unwrap()
    }

    /// The time from a write to the first file until it leaves the sink, after that file has been quiet for `pause`.
    fn probe_ms(&self, pause: Duration) -> f64 {
        let mut file = self.open(0);
        std::thread::sleep(pause);
        let written = Instant::now();
        file.write_all(PROBE).unwrap();
        self.arrival_ms(written)
    }

    fn arrival_ms(&self, written: Instant) -> f64 {
        (self.arrivals.recv_timeout(Duration::from_secs(60)).unwrap() - written).as_secs_f64() * 1e3
    }

    fn agent_cost(&self, during: impl FnOnce()) -> Cost {
        let stopwatch = Stopwatch::start(&[&self.agent]);
        during();
        stopwatch.until(1, &[&self.agent], || true)
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        let _ = self.collector.kill();
        let _ = self.collector.wait();
    }
}

fn percentile(samples: &mut [f64], share: f64) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[((samples.len() - 1) as f64 * share).round() as usize]
}

fn core_percent(cost: &Cost) -> f64 {
    100.0 * cost.processes[0].cpu_seconds / cost.seconds
}

pub fn latency(bench: &Bench) {
    let text = bench.input(Shape::Access).read();
    lone_line();
    steady(&text[..], bench);
    idle_then_flooded(&text);
    beside_a_flood(&text);
}

fn lone_line() {
    let rig = Rig::start(1);
    let mut samples: Vec<_> = (0..50).map(|_| rig.probe_ms(Duration::from_millis(230))).collect();
    row(
        "A lone line, from its write to a `-` sink",
        None,
        [at_most(percentile(&mut samples, 0.5), " ms at the median", 5.0)],
    );
}

/// Written every millisecond, with a probe in every tenth write.
fn steady(text: &[u8], bench: &Bench) {
    let input = bench.input(Shape::Access);
    let write_bytes = (input.bytes / input.lines) as usize * STEADY_LINES_PER_SECOND / 1000;
    let (rig, mut probes) = (Rig::start(1), Vec::new());
    let cost = rig.agent_cost(|| {
        let (mut file, started) = (rig.open(0), Instant::now());
        for (number, piece) in pieces(text, write_bytes).take(STEADY_SECONDS * 1000).enumerate() {
            std::thread::sleep(Duration::from_millis(number as u64).saturating_sub(started.elapsed()));
            file.write_all(piece).unwrap();
            if number.is_multiple_of(10) {
                probes.push(Instant::now());
                file.write_all(PROBE).unwrap();
            }
        }
    });
    let mut samples: Vec<_> = probes.into_iter().map(|written| rig.arrival_ms(written)).collect();
    let findings = [
        at_most(core_percent(&cost), "% of a core in the agent", 3.0),
        at_most(percentile(&mut samples, 0.99), " ms at p99", 100.0),
    ];
    row("A steady 50,000 lines/s", None, findings);
}

fn idle_then_flooded(text: &[u8]) {
    const FILES: usize = 1000;
    let rig = Rig::start(FILES);
    // Long enough for files that were just read to count as idle.
    rig.probe_ms(Duration::from_secs(10));
    let idle = rig.agent_cost(|| std::thread::sleep(IDLE));
    let flooded = rig.agent_cost(|| {
        pieces(text, 100_000)
            .enumerate()
            .for_each(|(number, piece)| rig.open(number % FILES).write_all(piece).unwrap());
        let written = Instant::now();
        (0..FILES).for_each(|number| rig.open(number).write_all(PROBE).unwrap());
        (0..FILES).for_each(|_| _ = rig.arrival_ms(written));
    });
    let findings = [
        at_most(core_percent(&idle), "% of a core idle", 0.1),
        at_most(flooded.processes[0].peak_mib, " MiB at peak", 18.0),
        fact(
            status_mib(&rig.agent, "RssFile").unwrap(),
            " MiB of that are clean pages of the program and libc",
        ),
    ];
    row("An agent with 1,000 files, idle and then flooded", None, findings);
}

fn beside_a_flood(text: &[u8]) {
    let rig = Rig::start(2);
    // The flood is there all at once, so that the agent is never short of work.
    rig.sandbox.write("flood", [text, text].concat());
    rustix::fs::sync();
    std::fs::rename(rig.sandbox.path("flood"), rig.sandbox.path("logs/flood.log")).unwrap();
    let mut samples: Vec<_> = (0..15).map(|_| rig.probe_ms(Duration::from_millis(50))).collect();
    let findings = [
        fact(percentile(&mut samples, 0.5), " ms at the median"),
        at_most(percentile(&mut samples, 1.0), " ms at worst", 100.0),
    ];
    row("A quiet file's line beside a flooded file", None, findings);
}
