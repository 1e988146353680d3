//! Events that no sink takes, or that a store refuses for good.
//!
//! There is one file per sink and channel position, so that refusing an event again after a crash adds nothing.

mod commands;
mod replay;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use anyhow::{Context, ensure};
use bytes::Bytes;
use logchute_common::batch::{Batch, Events};
use logchute_common::channel::Position;
use logchute_common::files::{create_folder, ignore_missing, replace, sync_path};
use logchute_common::time::now_ms;
use prost::Message;

pub use self::commands::DeadLettersCommand;
pub use self::replay::{Keeper, replayed_shelf};

const EXTENSION: &str = "letter";
/// What even the smallest file costs on disk.
const FILE_OVERHEAD_BYTES: u64 = 4096;

/// Names a record for good, even across a rebuilt or restored channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordKey {
    pub position: Position,
    pub epoch: u64,
}

impl RecordKey {
    fn parse(text: &str) -> Option<Self> {
        let (position, epoch) = text.split_once('-')?;
        Some(Self { position: position.parse().ok()?, epoch: u64::from_str_radix(epoch, 16).ok()? })
    }
}

impl fmt::Display for RecordKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:020}-{:016x}", self.position, self.epoch)
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Letter {
    #[prost(int64, tag = "1")]
    pub written_at_ms: i64,
    #[prost(message, repeated, tag = "2")]
    pub refusals: Vec<Refusal>,
    /// The refused events in their order, or the whole batch if it could not be opened.
    #[prost(bytes = "bytes", tag = "3")]
    pub batch: Bytes,
}

#[derive(Clone, PartialEq, Message)]
pub struct Refusal {
    #[prost(string, tag = "1")]
    pub reason: String,
    /// Places in the batch as it lies in the channel.
    #[prost(uint32, repeated, tag = "2")]
    pub indexes: Vec<u32>,
}

impl Letter {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let read = || anyhow::Ok(Self::decode(Bytes::from(fs::read(path)?))?);
        read().with_context(|| format!("cannot read the dead letter {}", path.display()))
    }

    fn read_with_batch(path: &Path) -> anyhow::Result<(Self, Batch)> {
        let letter = Self::read(path)?;
        let batch = Batch::decode(letter.batch.clone());
        Ok((letter, batch.with_context(|| format!("the dead letter {} is damaged", path.display()))?))
    }

    pub fn indexes(&self) -> BTreeSet<u32> {
        self.refusals.iter().flat_map(|refusal| refusal.indexes.iter().copied()).collect()
    }
}

/// One sink's dead letters. Its methods block.
pub struct DeadLetters {
    folder: PathBuf,
    capacity_bytes: u64,
    /// An upper bound, since letters may be removed from outside. `None` until it is needed.
    used_bytes: Option<u64>,
}

impl DeadLetters {
    pub fn root(data_dir: &Path) -> PathBuf {
        data_dir.join("dead-letters")
    }

    pub fn new(data_dir: &Path, sink: &str, capacity_bytes: u64) -> Self {
        Self { folder: Self::root(data_dir).join(sink), capacity_bytes, used_bytes: None }
    }

    /// For a caller that adds none.
    pub fn of(data_dir: &Path, sink: &str) -> Self {
        Self::new(data_dir, sink, 0)
    }

    /// The sinks that have had dead letters.
    fn sinks(data_dir: &Path) -> std::io::Result<Vec<String>> {
        let mut sinks = Vec::new();
        let root = Self::root(data_dir);
        if root.try_exists()? {
            for entry in fs::read_dir(root)? {
                let entry = entry?;
                sinks.extend(entry.file_name().into_string().ok().filter(|_| entry.path().is_dir()));
            }
        }
        Ok(sinks)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// In channel order.
    pub fn list(&self) -> anyhow::Result<BTreeMap<RecordKey, PathBuf>> {
        let key = |path: &Path| {
            RecordKey::parse(path.file_name()?.to_str()?.strip_suffix(EXTENSION)?.strip_suffix('.')?)
        };
        let mut letters = BTreeMap::new();
        if self.folder.try_exists()? {
            for entry in fs::read_dir(&self.folder)? {
                let path = entry?.path();
                letters.extend(key(&path).map(|key| (key, path)));
            }
        }
        Ok(letters)
    }

    /// Which events at or after `position` are here already.
    pub fn indexes_from(&self, position: Position) -> anyhow::Result<BTreeMap<RecordKey, BTreeSet<u32>>> {
        let later = self.list()?.into_iter().filter(|(key, _)| key.position >= position);
        later.map(|(key, path)| Ok((key, Letter::read(&path)?.indexes()))).collect()
    }

    /// Adds some of a record's `events`, and returns how many were new. They then survive a power cut.
    pub fn add(&mut self, key: RecordKey, events: &Events, refusals: Vec<Refusal>) -> anyhow::Result<usize> {
        let path = self.path(key);
        let mut letter = if path.try_exists()? { Letter::read(&path)? } else { Letter::default() };
        let mut indexes = letter.indexes();
        let known = indexes.len();
        for mut refusal in refusals {
            refusal.indexes.retain(|&index| indexes.insert(index));
            letter.refusals.extend((!refusal.indexes.is_empty()).then_some(refusal));
        }
        if indexes.len() > known {
            letter.batch =
                events.filter(|event| indexes.contains(&(event.index as u32))).seal().encoded().clone();
            self.write(key, letter)?;
        }
        Ok(indexes.len() - known)
    }

    pub fn add_unopened(&mut self, key: RecordKey, batch: Bytes, reason: String) -> anyhow::Result<()> {
        self.write(
            key,
            Letter { refusals: vec![Refusal { reason, indexes: Vec::new() }], batch, ..Letter::default() },
        )
    }

    fn write(&mut self, key: RecordKey, letter: Letter) -> anyhow::Result<()> {
        let used_bytes = match self.used_bytes.filter(|&used| used < self.capacity_bytes) {
            Some(used) => used,
            None => self.disk_bytes()?,
        };
        let folder = self.folder.display();
        ensure!(
            used_bytes < self.capacity_bytes,
            "the dead letters in {folder} are full: replay or delete them"
        );
        let contents = Letter { written_at_ms: now_ms(), ..letter }.encode_to_vec();
        let written = create_folder(&self.folder).and_then(|()| replace(&self.path(key), &contents));
        written.with_context(|| format!("cannot write to the dead letters in {folder}"))?;
        self.used_bytes = Some(used_bytes + contents.len() as u64 + FILE_OVERHEAD_BYTES);
        Ok(())
    }

    fn path(&self, key: RecordKey) -> PathBuf {
        self.folder.join(format!("{key}.{EXTENSION}"))
    }

    fn disk_bytes(&self) -> anyhow::Result<u64> {
        Ok(self
            .list()?
            .values()
            .map(|path| path.metadata().map_or(0, |f| f.len()) + FILE_OVERHEAD_BYTES)
            .sum())
    }

    /// Takes along a request to replay them. Can be repeated after a crash.
    pub fn move_to(&self, other: &Self) -> anyhow::Result<()> {
        let (letters, theirs) = (self.list()?, other.list()?);
        ensure!(
            letters.keys().all(|key| !theirs.contains_key(key)),
            "both sinks have letters of the same batch"
        );
        if !letters.is_empty() {
            create_folder(&other.folder)?;
            let requested = replay::Request::of(self).keys()?;
            if !requested.is_empty() {
                replay::Request::of(other).add(requested.into_iter())?;
            }
            letters.into_iter().try_for_each(|(key, path)| fs::rename(path, other.path(key)))?;
            sync_path(&other.folder)?;
            sync_path(&self.folder)?;
        }
        Ok(())
    }

    pub fn remove_folder(&self) -> std::io::Result<()> {
        ignore_missing(fs::remove_dir_all(&self.folder))
    }
}
