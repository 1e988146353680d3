//! The data folder.
//!
//! ```text
//! identity     the format version and the node's id
//! lock         held while a process uses the folder
//! rebuilt      left by a command that rebuilt the state, for the next start
//! reserve      space to give back when the disk fills
//! segments/    records
//! state/       sled
//! damaged/     copies of what failed its checksum
//! ```

mod database;
mod rebuild;
mod snapshot;

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, IoSlice, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, bail, ensure};
use bytes::Bytes;

use self::database::{Database, Found};
pub use self::snapshot::Snapshot;
use super::{Changes, Position, Shelf, State, Store, View};
use crate::batch::Buffer;
use crate::files::{self, create_folder, ignore_missing, sync_parent};
use crate::id::Id;
use crate::sync::Locked;

const FORMAT_VERSION: &str = "1";
/// Covers the records in flight when another program fills the disk, and a new generation of the state.
const RESERVE_BYTES: u64 = 16 << 20;
/// Records stop this far short of a full disk, so that sinks can still save their progress.
const MARGIN_BYTES: u64 = 8 << 20;

pub struct DiskStore {
    folder: PathBuf,
    id: Id,
    was_rebuilt: bool,
    database: Mutex<Database>,
    /// Declared last, so that it is released after sled has closed.
    _lock: File,
}

impl DiskStore {
    /// Locks the folder, recovers from any crash, and rebuilds the state from the segments if it is damaged.
    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        Self::recover(folder).with_context(|| format!("cannot use the data folder {}", folder.display()))
    }

    fn recover(folder: &Path) -> anyhow::Result<Self> {
        if !folder.is_dir() {
            folder.parent().map_or(Ok(()), create_folder)?;
            // Logs are often private.
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            sync_parent(folder)?;
            tracing::info!("starting afresh in a new data folder, {}", folder.display());
        }
        let lock = File::options().append(true).create(true).open(folder.join("lock"))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another process is using it"),
            other => other?,
        }
        if free_bytes(folder) < MARGIN_BYTES {
            ignore_missing(fs::remove_file(folder.join("reserve")))?;
            ensure!(
                free_bytes(folder) >= MARGIN_BYTES / 2,
                "its disk is full; free some space and start again"
            );
        }
        let id = identity(&folder.join("identity"))?;
        create_folder(&folder.join("segments"))?;

        let (database, found) = Database::open(&folder.join("state"))?;
        let database = Mutex::new(database);
        let mut store = Self { folder: folder.into(), id, was_rebuilt: false, database, _lock: lock };
        match found {
            Found::Intact => {}
            Found::Nothing if store.segment_files()?.is_empty() => {}
            Found::Nothing => store.rebuild(State::new())?,
            Found::Damaged(readable) => store.rebuild(readable)?,
        }
        store.drop_uncommitted()?;
        store.was_rebuilt |= fs::remove_file(folder.join("rebuilt")).is_ok();
        Ok(store)
    }

    /// Whether a process has the folder open.
    pub fn is_in_use(folder: &Path) -> bool {
        File::open(folder.join("lock")).is_ok_and(|lock| lock.try_lock_shared().is_err())
    }

    pub fn id(&self) -> Id {
        self.id
    }

    pub fn was_rebuilt(&self) -> bool {
        self.was_rebuilt
    }

    /// For a caller that runs no sources, which must hear of a rebuild at the next start.
    pub fn pass_on_rebuild(&self) -> io::Result<()> {
        if self.was_rebuilt { files::replace(&self.folder.join("rebuilt"), b"") } else { Ok(()) }
    }

    pub fn state(&self) -> State {
        self.database.locked().state().clone()
    }

    fn segment_path(&self, segment: Position) -> PathBuf {
        self.folder.join(format!("segments/{segment:020}.segment"))
    }

    fn damaged_path(&self, position: Position) -> PathBuf {
        self.folder.join(format!("damaged/{position:020}"))
    }

    fn segment_files(&self) -> io::Result<Vec<Position>> {
        numbered_entries(&self.folder.join("segments"), |name| name.strip_suffix(".segment")?.parse().ok())
    }

    fn drop_uncommitted(&self) -> anyhow::Result<()> {
        let view = View::load(|shelf| self.saved(shelf))?;
        for start in self.segment_files()? {
            match view.segment_at(start) {
                Some(segment) if segment.start == start && segment.end < view.head => {}
                Some(segment) if segment.start == start => {
                    File::options().write(true).open(self.segment_path(start))?.set_len(segment.len())?;
                }
                _ => self.delete(start)?,
            }
        }
        Ok(())
    }

    /// Passes an outcome on, having freed the reserve if the disk is full so that the next try can succeed.
    fn minding_space(&self, outcome: io::Result<()>) -> io::Result<()> {
        if outcome.is_err() && free_bytes(&self.folder) < RESERVE_BYTES {
            ignore_missing(fs::remove_file(self.folder.join("reserve")))?;
        }
        outcome
    }

    fn write_and_sync(&self, segment: Position, offset: u64, pieces: &[Bytes]) -> io::Result<()> {
        let path = self.segment_path(segment);
        let mut file = File::options().write(true).create(true).truncate(false).open(&path)?;
        file.seek(SeekFrom::Start(offset))?;
        let mut slices: Vec<_> = pieces.iter().map(|piece| IoSlice::new(piece)).collect();
        let mut rest = slices.as_mut_slice();
        while !rest.is_empty() {
            let written = file.write_vectored(rest)?;
            IoSlice::advance_slices(&mut rest, written);
        }
        file.sync_data()?;
        if offset == 0 { sync_parent(&path) } else { Ok(()) }
    }
}

impl Store for DiskStore {
    fn write(&self, segment: Position, offset: u64, pieces: &[Bytes]) -> io::Result<()> {
        self.minding_space(self.write_and_sync(segment, offset, pieces))
    }

    fn read(&self, segment: Position, offset: u64, length: usize) -> io::Result<Bytes> {
        let mut bytes = Buffer::with_capacity(length);
        ignore_missing(File::open(self.segment_path(segment)).and_then(|mut file| {
            file.seek(SeekFrom::Start(offset))?;
            file.take(length as u64).read_to_end(&mut bytes).map(drop)
        }))?;
        Ok(bytes.freeze())
    }

    fn delete(&self, segment: Position) -> io::Result<()> {
        ignore_missing(fs::remove_file(self.segment_path(segment)))
    }

    fn save(&self, changes: &Changes) -> io::Result<()> {
        let outcome = self.database.locked().save(changes);
        self.minding_space(outcome)
    }

    fn saved(&self, shelf: &Shelf) -> State {
        shelf.select(self.database.locked().state())
    }

    /// No room is offered until the reserve is back.
    fn room_bytes(&self) -> u64 {
        let reserve = self.folder.join("reserve");
        if fs::metadata(&reserve).map_or(0, |file| file.len()) < RESERVE_BYTES {
            if free_bytes(&self.folder) < RESERVE_BYTES + MARGIN_BYTES {
                return 0;
            }
            // Where space cannot be set aside, as on NFS 3, the margin alone has to do.
            let _ = File::create(reserve).and_then(|file| {
                rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, RESERVE_BYTES)
                    .or_else(|_| file.set_len(RESERVE_BYTES))
            });
        }
        free_bytes(&self.folder).saturating_sub(MARGIN_BYTES)
    }

    fn set_aside(&self, position: Position, bytes: &[u8]) {
        let folder = self.folder.join("damaged");
        let copy = create_folder(&folder).and_then(|()| fs::write(self.damaged_path(position), bytes));
        if let Err(error) = copy {
            tracing::warn!("cannot keep a copy of the damaged bytes in {}: {error}", folder.display());
        }
    }
}

/// The node's id, which is made on first use.
fn identity(path: &Path) -> anyhow::Result<Id> {
    if !path.try_exists()? {
        files::replace(path, format!("logchute {FORMAT_VERSION} {}\n", Id::random()).as_bytes())?;
    }
    let text = fs::read(path)?;
    match String::from_utf8_lossy(&text).split_whitespace().collect::<Vec<_>>()[..] {
        ["logchute", FORMAT_VERSION, id] if let Ok(id) = id.parse() => Ok(id),
        ["logchute", version, ..] if version != FORMAT_VERSION => {
            bail!("it has format version {version}, and this release reads version {FORMAT_VERSION}")
        }
        _ => bail!("{} is damaged; delete that file to give this node a new id", path.display()),
    }
}

/// If the file system does not say, writes are left to find out.
fn free_bytes(folder: &Path) -> u64 {
    rustix::fs::statvfs(folder).map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// The numbers in the names of a folder's entries, in order.
fn numbered_entries(folder: &Path, number: impl Fn(&str) -> Option<u64>) -> io::Result<Vec<u64>> {
    let mut numbers = Vec::new();
    for entry in fs::read_dir(folder)? {
        numbers.extend(entry?.file_name().to_str().and_then(&number));
    }
    numbers.sort_unstable();
    Ok(numbers)
}
