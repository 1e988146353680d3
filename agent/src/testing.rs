//! Runs a source in this process, on real files and into a real channel.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use futures::FutureExt;
use logchute_common::channel::{Channel, ChannelConfig, Hold, State, span};
use logchute_common::inlet::{Inlet, RunMode};
use logchute_common::monitor::{Counter, Monitor, Report, Role};
use logchute_common::sources::SourceKind;
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use crate::sources::Source;

pub struct Rig {
    source: Source,
    running: Option<(RunMode, JoinHandle<anyhow::Result<()>>)>,
    inlet: Inlet,
    channel: Channel,
    monitor: Monitor,
    /// Each event's `file` header and bytes, up to `read_to`.
    events: Vec<(String, Vec<u8>)>,
    read_to: u64,
    runtime: Runtime,
    folder: TempDir,
}

impl Rig {
    /// In `settings`, `@` stands for the folder of the logs.
    pub fn new(kind: &str, settings: &str) -> Self {
        let folder = TempDir::new().unwrap();
        fs::create_dir(folder.path().join("logs")).unwrap();
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let _entered = runtime.enter();
        let (monitor, consumers) = (Monitor::default(), [("test".to_owned(), Hold::UntilDelivered)].into());
        let channel =
            Channel::open(&folder.path().join("data"), &ChannelConfig::default(), &consumers, &monitor)
                .unwrap();
        let inlet = Inlet::new(
            channel.clone(),
            monitor.part(Role::Source, "test", kind),
            Default::default(),
            Default::default(),
        );
        let source = parse(&folder, kind, settings);
        Self {
            source,
            running: None,
            inlet,
            channel,
            monitor,
            events: Vec::new(),
            read_to: 0,
            runtime,
            folder,
        }
    }

    pub fn configure(&mut self, settings: &str) {
        self.source = parse(&self.folder, self.source.type_name(), settings);
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join("logs").join(name)
    }

    pub fn writer(&self, name: impl AsRef<Path>) -> File {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        File::options().append(true).create(true).open(path).unwrap()
    }

    pub fn append(&self, name: impl AsRef<Path>, text: impl AsRef<[u8]>) {
        self.writer(name).write_all(text.as_ref()).unwrap();
    }

    /// Runs a script in the folder of the logs.
    #[track_caller]
    pub fn sh(&self, script: &str) {
        let output = Command::new("sh").args(["-ec", script]).current_dir(self.path("")).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    }

    /// Rotates `app.log` with the real logrotate. `options` are separated by commas.
    #[track_caller]
    pub fn logrotate(&self, options: &str) {
        let rules = format!(
            "{} {{\nrotate 99\n{}\n}}\n",
            self.path("app.log").display(),
            options.replace(", ", "\n")
        );
        fs::write(self.path("../rules"), rules).unwrap();
        self.sh("chmod 644 ../rules; chmod 755 .; PATH=$PATH:/usr/sbin logrotate --force --state ../state ../rules");
    }

    pub fn start(&mut self) {
        self.start_as(false, SourceKind::run);
    }

    pub fn start_as<F>(&mut self, once: bool, run: impl FnOnce(Source, Inlet, RunMode) -> F)
    where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        assert!(self.running.is_none());
        let _entered = self.runtime.enter();
        let mode = RunMode { once, ..RunMode::default() };
        let task = tokio::spawn(run(self.source.clone(), self.inlet.clone(), mode.clone()).boxed());
        self.running = Some((mode, task));
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    pub fn stop(&mut self) {
        if let Some((mode, task)) = self.running.take() {
            if !mode.once {
                mode.stop.cancel();
            }
            self.runtime.block_on(task).unwrap().unwrap();
            mode.stop.cancel();
            self.runtime.block_on(self.inlet.flush());
        }
    }

    /// Runs as `--once` does.
    pub fn once(&mut self) {
        self.stop();
        self.start_as(true, SourceKind::run);
        self.stop();
    }

    pub fn events(&mut self) -> &[(String, Vec<u8>)] {
        let head = self.channel.view().head;
        let _entered = self.runtime.enter();
        let mut reader =
            self.channel.reader(&self.monitor.part(Role::Sink, "test", "test"), span(self.read_to, head));
        while reader.position() < head {
            let events = self.runtime.block_on(reader.next()).unwrap().batch.unwrap().open().unwrap();
            let file = events.description().header_sets[0].get("file").unwrap_or_default().to_owned();
            self.events.extend(events.iter().map(|event| (file.clone(), event.body.to_vec())));
        }
        self.read_to = head;
        &self.events
    }

    /// Each event and a newline.
    pub fn text(&mut self) -> String {
        self.events().iter().map(|(_, body)| String::from_utf8_lossy(body) + "\n").collect()
    }

    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut holds: impl FnMut(&mut Self) -> bool) {
        let started = Instant::now();
        while !holds(self) {
            assert!(
                started.elapsed() < Duration::from_secs(60),
                "gave up waiting for {what}; got {}",
                end_of(&self.text())
            );
            std::thread::sleep(
                (started.elapsed() / 10).clamp(Duration::from_millis(1), Duration::from_millis(100)),
            );
        }
    }

    /// Waits until as much has come as `expected`, which it must equal.
    #[track_caller]
    pub fn expect(&mut self, expected: &str) {
        let size = |rig: &mut Self| rig.events().iter().map(|(_, body)| body.len() + 1).sum::<usize>();
        self.wait_until(end_of(expected), |rig| !rig.is_running() || size(rig) >= expected.len());
        assert_same(&self.text(), expected);
    }

    /// Like `expect`, and nothing more comes when everything is taken as complete.
    #[track_caller]
    pub fn expect_finally(&mut self, expected: &str) {
        self.expect(expected);
        self.once();
        assert_same(&self.text(), expected);
        assert_eq!(self.report().counters[&Counter::LostBytes], 0);
    }

    pub fn report(&self) -> Report {
        self.monitor.reports().into_iter().find(|report| report.role == Role::Source).unwrap()
    }

    pub fn has_problem(&self, text: &str) -> bool {
        self.report().problems.iter().any(|problem| problem.message.contains(text))
    }

    pub fn checkpoints(&self) -> State {
        self.inlet.saved()
    }

    /// How many descriptors of this process lead into the folder of the logs.
    pub fn open_files(&self) -> usize {
        let targets =
            fs::read_dir("/proc/self/fd").unwrap().flatten().filter_map(|fd| fd.path().read_link().ok());
        targets.filter(|target| target.starts_with(self.path(""))).count()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if let Some((mode, _)) = &self.running {
            mode.stop.cancel();
        }
    }
}

fn parse(folder: &TempDir, kind: &str, settings: &str) -> Source {
    let logs = folder.path().join("logs");
    toml::from_str(&format!("[{kind}]\n{}", settings.replace('@', logs.to_str().unwrap()))).unwrap()
}

/// Lines that are all different, and all of one length.
pub fn lines(numbers: std::ops::Range<usize>) -> String {
    numbers.map(|number| format!("line {number:07} of the log\n")).collect()
}

fn end_of(text: &str) -> &str {
    &text[text.floor_char_boundary(text.len().saturating_sub(200))..]
}

#[track_caller]
pub fn assert_same(got: &str, expected: &str) {
    let same = got.lines().zip(expected.lines()).take_while(|(got, expected)| got == expected).count();
    let (count, line) = (|text: &str| text.lines().count(), |text| str::lines(text).nth(same).map(end_of));
    assert!(
        got == expected,
        "got {} lines for {}; line {same} is {:?}, not {:?}",
        count(got),
        count(expected),
        line(got),
        line(expected)
    );
}
