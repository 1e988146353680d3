//! Time, CPU, memory and network bytes, as the kernel counts them.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use logchute_integration_tests::Process;

const SAMPLE_INTERVAL: Duration = Duration::from_millis(2);
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub cpu_seconds: f64,
    pub peak_mib: f64,
}

#[derive(Clone, Debug, Default)]
pub struct Cost {
    pub lines: u64,
    pub seconds: f64,
    /// In the order of the hops.
    pub processes: Vec<Usage>,
    pub loopback_bytes: u64,
}

impl Cost {
    pub fn rate(&self) -> f64 {
        self.lines as f64 / self.seconds
    }

    pub fn per_million(&self, amount: f64) -> f64 {
        amount * 1e6 / self.lines as f64
    }

    pub fn cpu_per_million(&self) -> f64 {
        self.per_million(self.processes.iter().map(|usage| usage.cpu_seconds).sum())
    }

    pub fn wire_per_line(&self) -> f64 {
        self.loopback_bytes as f64 / self.lines as f64
    }
}

fn stat_fields(process: &Process) -> Vec<String> {
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.id())).unwrap();
    stat.rsplit_once(") ").unwrap().1.split(' ').map(str::to_owned).collect()
}

/// Unlike waiting for it, this leaves the process's figures readable.
pub fn has_exited(process: &Process) -> bool {
    stat_fields(process)[0] == "Z"
}

fn cpu_seconds(process: &Process) -> f64 {
    let ticks: f64 = stat_fields(process)[11..13].iter().map(|field| field.parse::<f64>().unwrap()).sum();
    ticks / rustix::param::clock_ticks_per_second() as f64
}

pub fn status_mib(process: &Process, key: &str) -> Option<f64> {
    Some(process.status_bytes(key)? as f64 / f64::from(1 << 20))
}

fn loopback_bytes() -> u64 {
    let devices = fs::read_to_string("/proc/net/dev").unwrap();
    devices.split_once(" lo:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

pub struct Stopwatch {
    started: Instant,
    loopback_bytes: u64,
    cpu_before: BTreeMap<u32, f64>,
}

impl Stopwatch {
    /// What the processes that run already have used so far does not count.
    pub fn start(running: &[&Process]) -> Self {
        let cpu_before = running.iter().map(|process| (process.id(), cpu_seconds(process))).collect();
        Self { started: Instant::now(), loopback_bytes: loopback_bytes(), cpu_before }
    }

    pub fn until(self, lines: u64, processes: &[&Process], mut is_done: impl FnMut() -> bool) -> Cost {
        let mut peaks = vec![0.0; processes.len()];
        loop {
            let was_done = is_done();
            // A process takes its peak with it when it exits.
            peaks
                .iter_mut()
                .zip(processes)
                .for_each(|(peak, process)| *peak = status_mib(process, "VmHWM").unwrap_or(*peak));
            if was_done {
                break;
            }
            assert!(self.started.elapsed() < PATIENCE, "the run does not finish");
            std::thread::sleep(SAMPLE_INTERVAL.max(self.started.elapsed() / 200));
        }
        let usage = |(process, peak_mib): (&&Process, f64)| Usage {
            cpu_seconds: cpu_seconds(process) - self.cpu_before.get(&process.id()).unwrap_or(&0.0),
            peak_mib,
        };
        Cost {
            lines,
            seconds: self.started.elapsed().as_secs_f64(),
            processes: processes.iter().zip(peaks).map(usage).collect(),
            loopback_bytes: loopback_bytes() - self.loopback_bytes,
        }
    }
}

/// Runs that are compared with each other. They take turns, so that a noisy minute hits all alike.
#[derive(Default)]
pub struct Race<'a>(Vec<(String, Run<'a>)>);

type Run<'a> = Box<dyn Fn() -> Cost + 'a>;

impl<'a> Race<'a> {
    pub fn enter(&mut self, name: &str, run: impl Fn() -> Cost + 'a) {
        self.0.push((name.to_owned(), Box::new(run)));
    }

    /// Each entrant's run with the median time.
    pub fn run(self, rounds: usize) -> BTreeMap<String, Cost> {
        let mut costs = BTreeMap::<String, Vec<Cost>>::new();
        for _ in 0..rounds {
            for (name, run) in &self.0 {
                rustix::fs::sync();
                let cost = run();
                eprintln!(
                    "{name}: {:.3} s, {:.2} CPU-s per million lines",
                    cost.seconds,
                    cost.cpu_per_million()
                );
                costs.entry(name.clone()).or_default().push(cost);
            }
        }
        let median = |(name, mut runs): (String, Vec<Cost>)| {
            runs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
            (name, runs.swap_remove(rounds / 2))
        };
        costs.into_iter().map(median).collect()
    }
}
