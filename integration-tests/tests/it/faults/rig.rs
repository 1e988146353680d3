//! Web server, agent, cable, collector and file sink, with a handle on each.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use logchute_integration_tests::cable::Cable;
use logchute_integration_tests::disk_image::DiskImage;
use logchute_integration_tests::oracle::lines;
use logchute_integration_tests::process::{Signal, binary, output_of};
use logchute_integration_tests::{
    Oracle, Process, Sandbox, Verdict, free_address, published_files, read_published, scale, wait_until,
};

pub const STREAMS: [&str; 2] = ["access", "error"];
/// Holds the next two.
pub const WEB: &str = "web";
pub const LOGS: &str = "web/logs";
pub const AGENT_DATA: &str = "web/agent";
pub const COLLECTOR_DATA: &str = "collector";
pub const STORE: &str = "store";
pub const OUTPUT: &str = "store/out";
const TICK: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Agent,
    Collector,
}

pub struct Setup {
    /// The folders that are disks of their own.
    pub disks: &'static [&'static str],
    pub roll_interval: &'static str,
    pub lines_per_tick: u64,
    /// For both processes.
    pub environment: Vec<(&'static str, String)>,
    pub collector_address: String,
    /// Where the agent's cable leads, if not to the collector.
    pub detour: Option<String>,
}

impl Default for Setup {
    fn default() -> Self {
        let (disks, environment, detour) = Default::default();
        Self {
            disks,
            roll_interval: "100ms",
            lines_per_tick: 20,
            environment,
            collector_address: free_address(),
            detour,
        }
    }
}

/// The fields are dropped in this order: processes, then their disks, then the folder.
pub struct Rig {
    pub agent: Process,
    pub collector: Process,
    pub cable: Cable,
    disks: Vec<DiskImage>,
    pub sandbox: Sandbox,
    pub random: fastrand::Rng,
    setup: Setup,
    line_count: u64,
}

impl Rig {
    /// Returns once lines flow.
    pub fn start(setup: Setup) -> Self {
        let sandbox = Sandbox::new();
        let mount =
            |(n, folder)| DiskImage::mount(&sandbox.path(format!("{n}.image")), &sandbox.path(folder));
        let disks: Vec<_> = setup.disks.iter().enumerate().map(mount).collect();
        STREAMS.iter().for_each(|stream| sandbox.write(format!("{LOGS}/{stream}.log"), ""));
        disks.iter().for_each(DiskImage::sync);

        let Setup { collector_address, roll_interval, .. } = &setup;
        let cable = Cable::to(setup.detour.as_ref().unwrap_or(collector_address));
        // Small channels, so that segments come and go.
        let channel = "channel.max_size = '4MiB'";
        let sink =
            format!("sinks.out = {{ type = 'file', path = '{OUTPUT}', roll_interval = '{roll_interval}' }}");
        let source = format!("sources.web = {{ type = 'tail', paths = ['{LOGS}/*.log'] }}");
        let forward = format!("forward.collectors = ['{}']", cable.address);
        sandbox.write("agent.toml", format!("data_dir = '{AGENT_DATA}'\n{channel}\n{source}\n{forward}"));
        sandbox.write(
            "collector.toml",
            format!("data_dir = '{COLLECTOR_DATA}'\nlisten = '{collector_address}'\n{channel}\n{sink}"),
        );
        let [collector, agent] = ["collector", "agent"].map(|role| {
            let mut command = Command::new(binary(role));
            command.args(["--config", &format!("{role}.toml")]).envs(setup.environment.clone());
            sandbox.start(command)
        });
        let random = fastrand::Rng::with_seed(scale("LOGCHUTE_SEED", 0));
        let mut rig = Self { agent, collector, cable, disks, sandbox, random, setup, line_count: 0 };
        rig.flow();
        rig
    }

    pub fn process(&mut self, side: Side) -> &mut Process {
        match side {
            Side::Agent => &mut self.agent,
            Side::Collector => &mut self.collector,
        }
    }

    pub fn log(&self, side: Side) -> String {
        match side {
            Side::Agent => self.agent.log(),
            Side::Collector => self.collector.log(),
        }
    }

    pub fn any_side(&mut self) -> Side {
        if self.random.bool() { Side::Agent } else { Side::Collector }
    }

    pub fn disk(&self, folder: &str) -> &DiskImage {
        &self.disks[self.setup.disks.iter().position(|&disk| disk == folder).unwrap()]
    }

    pub fn write(&mut self, count: u64) {
        for stream in STREAMS {
            self.sandbox.append(
                format!("{LOGS}/{stream}.log"),
                lines(stream, self.line_count..self.line_count + count),
            );
        }
        self.line_count += count;
    }

    pub fn write_for(&mut self, time: Duration) {
        let end = Instant::now() + time;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            self.write(self.setup.lines_per_tick);
            std::thread::sleep(left.min(TICK));
        }
    }

    /// Keeps writing until something holds. Both processes must stay up meanwhile.
    #[track_caller]
    pub fn write_until(&mut self, what: &str, mut holds: impl FnMut(&Self) -> bool) {
        wait_until(what, || {
            assert!(self.agent.is_running() && self.collector.is_running(), "a process has exited");
            self.write_for(TICK);
            holds(self)
        });
    }

    /// Keeps writing until a line from after this call is published, which shows that every part has recovered.
    #[track_caller]
    pub fn flow(&mut self) {
        let (folder, first_new) = (self.sandbox.path(OUTPUT), self.line_count);
        let is_new =
            |line: &str| line.split(' ').nth(1).and_then(|word| word.parse().ok()) >= Some(first_new);
        let mut seen: std::collections::BTreeSet<_> = names_in(&folder).collect();
        self.write_until("new lines to be published", |_| {
            let mut unseen = names_in(&folder).filter(|path| seen.insert(path.clone()));
            unseen.any(|path| String::from_utf8_lossy(&fs::read(path).unwrap()).lines().any(is_new))
        });
    }

    /// Moves on to the moment of the next fault: one time in three within the last recovery, else in full flow.
    pub fn await_next_fault(&mut self) {
        let longest_micros = if self.random.u8(..3) == 0 {
            self.random.choice([3_000, 15_000, 60_000]).unwrap()
        } else {
            self.flow();
            120_000
        };
        let delay = Duration::from_micros(self.random.u64(..longest_micros));
        self.write_for(delay);
        assert!(self.agent.is_running() && self.collector.is_running(), "a process has exited");
    }

    pub fn freeze(&mut self, side: Side, time: Duration) {
        self.process(side).signal(Signal::STOP);
        self.write_for(time);
        self.process(side).signal(Signal::CONT);
    }

    /// The processes die with the disks, and all come back.
    pub fn cut_power(&mut self, sides: &[Side], disks: &[&str]) {
        sides.iter().for_each(|&side| self.process(side).signal(Signal::STOP));
        disks.iter().for_each(|disk| self.disk(disk).cut_power());
        sides.iter().for_each(|&side| self.process(side).kill());
        disks.iter().for_each(|disk| self.disk(disk).restore_power());
        sides.iter().for_each(|&side| self.process(side).restart());
    }

    /// Ends the agent, and starts it with `--once`.
    pub fn once(&mut self) -> Process {
        self.agent.kill();
        self.sandbox.run("agent", "--config agent.toml --once")
    }

    /// Delivers all so far, and goes on with a roll interval that never comes.
    pub fn stop_publishing(&mut self) {
        self.once().succeeds();
        self.collector.stop();
        let config = fs::read_to_string(self.sandbox.path("collector.toml")).unwrap();
        self.sandbox.write("collector.toml", config.replace(self.setup.roll_interval, "1h"));
        self.collector.restart();
        self.agent.restart();
    }

    /// Writes a few batches that reach the channel in `data`. Returns a segment, and a place inside the first.
    pub fn build_backlog(&mut self, data: &str) -> (PathBuf, usize) {
        let segments = format!("{data}/segments");
        let size = |rig: &Self| {
            rig.files(&segments).iter().flat_map(fs::metadata).map(|file| file.len()).sum::<u64>()
        };
        let start = size(self);
        for _ in 0..4 {
            let before = size(self);
            self.write(100);
            wait_until("the channel to grow", || size(self) > before);
        }
        (self.files(&segments).remove(0), start as usize + 300)
    }

    pub fn oracle(&self) -> Oracle {
        Oracle(STREAMS.iter().map(|&stream| (stream.to_owned(), self.line_count)).collect())
    }

    pub fn output(&self) -> Vec<u8> {
        read_published(&self.sandbox.path(OUTPUT))
    }

    pub fn verdict(&self) -> Verdict {
        self.oracle().judge(&self.output())
    }

    /// Delivers the rest. The collector's stop then publishes anything that it holds twice.
    pub fn finish(&mut self) -> Verdict {
        self.once().succeeds();
        self.collector.stop();
        self.verdict()
    }

    pub fn files(&self, folder: &str) -> Vec<PathBuf> {
        published_files(&self.sandbox.path(folder))
    }
}

fn names_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")).map(|entry| entry.path())
}

/// An `LD_PRELOAD` setting for a library in a Debian package.
pub fn preload(package: &str, library: &str) -> (&'static str, String) {
    let files = String::from_utf8(output_of(Command::new("dpkg").args(["--listfiles", package]))).unwrap();
    ("LD_PRELOAD", files.lines().find(|file| file.ends_with(library)).unwrap().to_owned())
}
