//! The real sink, channel and disk, with a crash or an error at each call to the store in turn.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, Ordering};

use bytes::Bytes;
use logchute_common::batch::Events;
use logchute_common::channel::{Append, Changes, Channel, ChannelConfig, Hold, Medium};
use logchute_common::monitor::{Monitor, Role};
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use super::local::{Disk, DiskFile};
use super::*;
use crate::dead_letters::DeadLetters;
use crate::routing::{Routing, Rule};
use crate::sinks::drive;

const SINK: &str = "out";
const PARTITIONS: [&str; 2] = ["a", "b"];
const BATCHES: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Crash,
    Error,
    /// Another program deletes a hidden file just before it is published.
    Theft,
}

/// Steps are the moments before and after each call.
struct Fuse {
    fault: Fault,
    steps_left: AtomicI64,
    blown: CancellationToken,
}

impl Fuse {
    fn new(fault: Fault, step: i64) -> Arc<Self> {
        Arc::new(Self { fault, steps_left: step.into(), blown: CancellationToken::new() })
    }

    async fn step(&self) -> anyhow::Result<()> {
        let steps_left = self.steps_left.fetch_sub(1, Ordering::SeqCst);
        if steps_left == 0 {
            self.blown.cancel();
        }
        match self.fault {
            Fault::Crash if steps_left <= 0 => std::future::pending().await,
            Fault::Error if steps_left == 0 => Err(anyhow!("injected")),
            _ => Ok(()),
        }
    }

    async fn around<T>(&self, call: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        self.step().await?;
        let value = call.await?;
        self.step().await.map(|()| value)
    }
}

struct Faulty<T>(T, Arc<Fuse>);

impl FileDestination for Faulty<LocalFiles> {
    type Store = Faulty<Disk>;

    const STORE_ADVICE: &str = "";

    fn settings(&self) -> Result<Settings, Invalid> {
        self.0.settings()
    }

    async fn connect(&self, origin: &str) -> anyhow::Result<Self::Store> {
        Ok(Faulty(self.0.connect(origin).await?, self.1.clone()))
    }
}

impl Store for Faulty<Disk> {
    type File = DiskFile;

    const PIECE_BYTES: usize = Disk::PIECE_BYTES;
    const MAX_STREAMS: usize = Disk::MAX_STREAMS;

    async fn open(&self, root: &str) -> anyhow::Result<()> {
        self.0.open(root).await
    }

    async fn probe(&self, root: &str) -> anyhow::Result<()> {
        self.0.probe(root).await
    }

    async fn make_folder(&self, folder: &str) -> anyhow::Result<()> {
        self.0.make_folder(folder).await
    }

    async fn create(&self, path: &str) -> anyhow::Result<DiskFile> {
        self.1.around(self.0.create(path)).await
    }

    async fn append(&self, file: &mut DiskFile, piece: Vec<Bytes>) -> anyhow::Result<()> {
        self.1.around(self.0.append(file, piece)).await
    }

    async fn finish(&self, file: DiskFile) -> anyhow::Result<String> {
        self.1.around(self.0.finish(file)).await
    }

    async fn publish(&self, path: &str, receipt: &str) -> anyhow::Result<bool> {
        if self.1.fault == Fault::Theft && self.1.blown.is_cancelled() {
            return self.0.publish(path, receipt).await;
        } else if self.1.fault == Fault::Theft {
            self.1.blown.cancel();
            self.0.discard(path).await?;
        }
        self.1.around(self.0.publish(path, receipt)).await
    }

    async fn discard(&self, path: &str) -> anyhow::Result<()> {
        self.1.around(self.0.discard(path)).await
    }
}

struct Collector {
    folder: TempDir,
    medium: Medium,
}

/// Two batches of a partition fill a file, and the first three batches make one commit.
fn text(batch: usize) -> String {
    format!("{batch:.<599}\n")
}

impl Collector {
    fn new(medium: Medium) -> Self {
        Self { folder: TempDir::new().unwrap(), medium }
    }

    /// One life of the process: until all is delivered, or the crash.
    fn run(&self, root: &str, batches: usize, fuse: &Arc<Fuse>) {
        let path = self.folder.path().join(root).join("%{key}");
        let config = toml::from_str(&format!("path = {path:?}\nroll_size = '1KiB'")).unwrap();
        let context = self.context();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let channel = context.channel.clone();
            let seal = |batch: usize| {
                let headers = [("key", PARTITIONS[batch % 2])].into();
                Events::from_lines(text(batch).into(), headers, 0).seal()
            };
            let append = Append { batches: (0..batches).map(seal).collect(), ..Append::default() };
            channel.reserve(append.batch_bytes()).await.append(append, |_| Changes::default()).1.await;
            tokio::select! {
                () = drive(Faulty(config, fuse.clone()), context, CancellationToken::new()) => {}
                () = fuse.blown.cancelled(), if fuse.fault == Fault::Crash => {}
                () = channel.deliver(channel.view().head) => {}
            }
        });
    }

    fn context(&self) -> SinkContext {
        let (data_dir, monitor) = (self.folder.path().join("data"), Monitor::default());
        let config = ChannelConfig { medium: self.medium, max_size: Some(bytesize::ByteSize::mib(1)) };
        let consumers = [(SINK.to_owned(), Hold::UntilDelivered)].into();
        let mut routing = Routing::default();
        routing.apply_from(0, [(SINK.to_owned(), Rule::All)].into());
        SinkContext {
            channel: Channel::open(&data_dir, &config, &consumers, &monitor).unwrap(),
            part: monitor.part(Role::Sink, SINK, "file"),
            routing: Arc::new(routing),
            dead_letters: Arc::new(Mutex::new(DeadLetters::new(&data_dir, SINK, 1 << 20))),
        }
    }

    /// Plays a downstream job, which takes the published files away. Returns how many hidden ones it saw.
    fn collect(&self, taken: &mut BTreeMap<PathBuf, String>) -> usize {
        let mut hidden = 0;
        for (root, partition) in ["old", "new"].iter().flat_map(|root| PARTITIONS.map(|p| (root, p))) {
            for entry in fs::read_dir(self.folder.path().join(root).join(partition)).into_iter().flatten() {
                let (path, name) = entry.map(|entry| (entry.path(), entry.file_name())).unwrap();
                if name.to_string_lossy().starts_with('.') {
                    hidden += 1;
                    continue;
                }
                let earlier =
                    taken.insert(Path::new(partition).join(name), fs::read_to_string(&path).unwrap());
                assert_eq!(earlier, None, "a name was used twice");
                fs::remove_file(path).unwrap();
            }
        }
        hidden
    }

    #[track_caller]
    fn assert_exact(&self, mut taken: BTreeMap<PathBuf, String>, step: i64) {
        assert_eq!(self.collect(&mut taken), 0, "hidden files remain after step {step}");
        assert_eq!(taken.into_values().collect::<String>(), [0, 2, 1, 3].map(text).concat(), "step {step}");
    }
}

fn no_fault() -> Arc<Fuse> {
    Fuse::new(Fault::Error, -1)
}

/// Runs `scenario` for step 0, 1, 2 and so on, until a run ends before its fault.
fn at_every_step(fault: Fault, scenario: impl Fn(&Arc<Fuse>, i64)) {
    let steps = (0..).take_while(|&step| {
        let fuse = Fuse::new(fault, step);
        scenario(&fuse, step);
        fuse.blown.is_cancelled()
    });
    assert!(steps.count() >= 24, "three files take four calls each");
}

#[test]
fn a_crash_at_any_step_is_exact_even_with_a_new_path_moved_files_and_a_crash_in_recovery() {
    at_every_step(Fault::Crash, |fuse, step| {
        let (collector, mut taken) = (Collector::new(Medium::Disk), BTreeMap::new());
        collector.run("old", BATCHES, fuse);
        collector.collect(&mut taken);
        collector.run("new", 0, &Fuse::new(Fault::Crash, step % 4));
        collector.collect(&mut taken);
        collector.run("new", 0, &no_fault());
        collector.assert_exact(taken, step);
    });
}

#[test]
fn an_error_at_any_step_is_exact() {
    at_every_step(Fault::Error, |fuse, step| {
        let collector = Collector::new(Medium::Disk);
        collector.run("old", BATCHES, fuse);
        collector.assert_exact(BTreeMap::new(), step);
    });
}

#[test]
fn with_the_memory_channel_a_crash_leaves_no_hidden_file_and_names_stay_in_order() {
    at_every_step(Fault::Crash, |fuse, step| {
        let (collector, mut before, mut after) =
            (Collector::new(Medium::Memory), BTreeMap::new(), BTreeMap::new());
        // As if the clock had been a century ahead.
        let context = collector.context();
        let disk =
            futures::executor::block_on(toml::from_str::<LocalFiles>("path = '/'").unwrap().connect("/"));
        let announced = Journal::new(context, Arc::new(disk.unwrap()), "gone:".into()).announce("x", 5 << 40);
        futures::executor::block_on(announced);

        collector.run("old", BATCHES, fuse);
        collector.collect(&mut before);
        collector.run("new", BATCHES, &no_fault());
        assert_eq!(collector.collect(&mut after), 0, "step {step}");
        let name = |path: &PathBuf| path.file_name().unwrap().to_owned();
        assert!(before.keys().map(name).max() < after.keys().map(name).min());
        assert!(after.keys().all(|path| name(path).to_string_lossy().starts_with("2144")));
        collector.assert_exact(after, step);
    });
}

#[test]
fn a_file_that_vanishes_before_it_is_published_is_written_again() {
    let (collector, mut taken) = (Collector::new(Medium::Disk), BTreeMap::new());
    collector.run("old", 1, &Fuse::new(Fault::Theft, -1));
    assert_eq!(collector.collect(&mut taken), 0);
    assert_eq!(Vec::from_iter(taken.into_values()), [text(0)]);
}
