//! Short hashes of the lines read last, to find the exact line at which a power cut shortened a log.
//!
//! The writer may append before we start again, so the size alone does not tell. They also tell a short copy of a
//! log from another file with the same header. The trail is a ring of fixed keys that all of a source's logs share.
//!
//! - A log's hashes set out from a **trailhead**, which is saved with the log. A cut often goes back to just
//!   there, where no hash can confirm the place.
//! - Before the ring overwrites hashes that a cut could need, their log is synced and gets a new trailhead.
//! - Only a flood leaves a gap. If a cut ends a log there, the lines since an anchor of its fingerprint are
//!   sent twice.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, Instant};

use bytes::Bytes;
use logchute_common::batch::BLOCK_BYTES;
use memchr::memchr_iter;
use prost::Message;
use xxhash_rust::xxh3::xxh3_64;

use super::log::{Log, LogId};
use super::logs::Logs;
use crate::files::Content;

const HASH_BYTES: usize = 4;
const SLOTS: u64 = 2304;
/// A log is synced this many slots after its trailhead: more than a burst fills, so a backlog causes no sync.
const SYNC_AFTER_SLOTS: u64 = 1472;
/// Such logs are looked for this often, which leaves a quarter of the ring for the sync to finish.
const ROUND_SLOTS: u64 = 256;
const SYNCS_PER_ROUND: usize = 64;
/// Keeps a slot within one small value of the channel's database.
const SLOT_BYTES: usize = 750;
const PIECE_OVERHEAD_BYTES: usize = 24;
/// The kernel has written back whatever is older than this, or further from the end.
const UNSYNCED_AGE: Duration = Duration::from_secs(120);
const UNSYNCED_BYTES: u64 = 16 << 20;
/// Bounds the cost under a flood.
const LINES_PER_SECOND: f64 = 50_000.0;
const BURST_LINES: f64 = 200_000.0;

#[derive(Clone, PartialEq, Message)]
pub struct Slot {
    #[prost(uint64, tag = "1")]
    sequence: u64,
    #[prost(message, repeated, tag = "2")]
    pieces: Vec<Piece>,
}

/// Consecutive lines of one log.
#[derive(Clone, PartialEq, Message)]
struct Piece {
    #[prost(uint64, tag = "1")]
    log: LogId,
    #[prost(uint64, tag = "2")]
    start: u64,
    #[prost(uint64, tag = "3")]
    bytes: u64,
    /// `HASH_BYTES` for each line.
    #[prost(bytes = "vec", tag = "5")]
    hashes: Vec<u8>,
}

pub struct Trail {
    /// From before this start.
    earlier: Vec<Piece>,
    /// For each log whose hashes run unbroken from its trailhead, the sequence of their first slot.
    followed_since: HashMap<LogId, u64>,
    next_round: u64,
    unsaved: Vec<Slot>,
    /// The slots of this run by their place, in the memory that the channel keeps them in anyway.
    saved: HashMap<u64, Bytes>,
    free_bytes: usize,
    next_sequence: u64,
    allowance_lines: f64,
    refilled_at: Instant,
}

impl Trail {
    pub fn restore(mut slots: Vec<Slot>, logs: &[(LogId, Log)]) -> Self {
        slots.sort_by_key(|slot| slot.sequence);
        let next_sequence = slots.last().map_or(0, |slot| slot.sequence + 1);
        let trailheads: HashMap<_, _> =
            logs.iter().map(|(id, log)| (*id, log.trailheads.last().map_or(0, |head| head.end))).collect();
        let mut followed_since = HashMap::new();
        for slot in &slots {
            for piece in &slot.pieces {
                if trailheads.get(&piece.log).is_some_and(|&head| piece.start >= head) {
                    followed_since.entry(piece.log).or_insert(slot.sequence);
                }
            }
        }
        let mut earlier: Vec<_> = slots.into_iter().flat_map(|slot| slot.pieces).collect();
        earlier.sort_by_key(|piece| (piece.log, piece.start));
        Self {
            earlier,
            followed_since,
            next_round: 0,
            unsaved: Vec::new(),
            saved: HashMap::new(),
            free_bytes: 0,
            next_sequence,
            allowance_lines: BURST_LINES,
            refilled_at: Instant::now(),
        }
    }

    pub fn unused_log_id(&self) -> LogId {
        self.earlier.last().map_or(0, |piece| piece.log + 1)
    }

    /// Frees what was restored, unless a log may still need it: its file can wait to be judged.
    pub fn drop_earlier(&mut self, logs: &Logs) {
        if !self.earlier.is_empty() && !logs.iter().any(|(_, log)| log.may_be_shortened()) {
            self.earlier = Vec::new();
        }
    }

    /// If not, the log needs a trailhead before it is read on.
    pub fn is_following(&self, id: LogId) -> bool {
        self.followed_since.contains_key(&id)
    }

    /// The logs to sync now, because their hashes are about to be overwritten.
    pub fn take_logs_to_sync(&mut self, logs: &Logs) -> Vec<LogId> {
        if self.next_sequence < self.next_round {
            return Vec::new();
        }
        self.next_round = self.next_sequence + ROUND_SLOTS;
        let is_old = |since: u64| since + SYNC_AFTER_SLOTS <= self.next_sequence;
        let may_be_unsynced = |log: &Log| log.loss.is_none() && log.stat.unmodified_for() <= UNSYNCED_AGE;
        self.followed_since.retain(|&id, since| !is_old(*since) || logs.get(id).is_some_and(may_be_unsynced));
        let mut due: Vec<_> =
            self.followed_since.iter().filter(|&(_, &since)| is_old(since)).map(|(&id, _)| id).collect();
        due.sort_by_key(|id| self.followed_since[id]);
        due.truncate(SYNCS_PER_ROUND);
        for id in &due {
            self.followed_since.remove(id);
        }
        due
    }

    /// Notes `text`, which `log` has just been moved over.
    pub fn record(&mut self, id: LogId, log: &Log, text: &[u8]) {
        if text.is_empty() {
            return;
        }
        let idle = std::mem::replace(&mut self.refilled_at, Instant::now()).elapsed();
        self.allowance_lines = BURST_LINES.min(self.allowance_lines + idle.as_secs_f64() * LINES_PER_SECOND);
        let is_synced = log.unread_bytes() > UNSYNCED_BYTES || log.stat.unmodified_for() > UNSYNCED_AGE;
        if is_synced || self.allowance_lines <= 0.0 {
            self.followed_since.remove(&id);
            return;
        }
        let mut start = log.progress.position() - text.len() as u64;
        let mut lines = lines(text).peekable();
        while lines.peek().is_some() {
            if self.unsaved.is_empty() || self.free_bytes < 2 * PIECE_OVERHEAD_BYTES {
                self.unsaved.push(Slot { sequence: self.next_sequence, pieces: Vec::new() });
                self.next_sequence += 1;
                self.free_bytes = SLOT_BYTES;
            }
            self.followed_since.entry(id).or_insert(self.next_sequence - 1);
            self.free_bytes -= PIECE_OVERHEAD_BYTES;
            let mut piece = Piece { log: id, start, bytes: 0, hashes: Vec::with_capacity(self.free_bytes) };
            for line in lines.by_ref().take(self.free_bytes / HASH_BYTES) {
                piece.bytes += line.len() as u64;
                piece.hashes.extend(hash(line));
            }
            start += piece.bytes;
            self.free_bytes -= piece.hashes.len();
            self.allowance_lines -= (piece.hashes.len() / HASH_BYTES) as f64;
            self.unsaved.last_mut().expect("a slot is open").pieces.push(piece);
        }
    }

    /// Each slot to save, with its place in the ring.
    pub fn take_unsaved(&mut self) -> impl Iterator<Item = (u64, Bytes)> {
        self.unsaved.drain(..).map(|slot| {
            let (place, encoded) = (slot.sequence % SLOTS, Bytes::from(slot.encode_to_vec()));
            self.saved.insert(place, encoded.clone());
            (place, encoded)
        })
    }

    /// In order.
    fn pieces_of(&self, log: LogId, is_of_this_run: bool) -> Vec<Piece> {
        let earlier = self.earlier.iter().filter(|piece| piece.log == log).cloned();
        let saved = self.saved.values().filter(|_| is_of_this_run);
        let slots = saved.flat_map(|encoded| Slot::decode(&**encoded)).chain(self.unsaved.iter().cloned());
        let recent = slots.flat_map(|slot| slot.pieces).filter(|piece| piece.log == log);
        let mut pieces: Vec<_> = earlier.chain(recent).collect();
        pieces.sort_by_key(|piece| piece.start);
        pieces
    }

    /// The end of the lines in `content` that were read as `log`, given that all up to `agreed` were.
    pub fn follow(
        &self,
        id: LogId,
        log: &Log,
        mut agreed: u64,
        content: &mut dyn Content,
    ) -> io::Result<u64> {
        // A power cut may leave thousands of logs to follow, none of which this run has seen.
        for piece in self.pieces_of(id, log.run.is_verified) {
            let end = piece.start + piece.bytes;
            if end <= agreed {
                continue;
            }
            let text = content.read(piece.start, (piece.bytes as usize).min(64 * BLOCK_BYTES))?;
            let same = lines(&text)
                .zip(piece.hashes.chunks(HASH_BYTES))
                .take_while(|(line, known)| hash(line) == **known);
            match same.map(|(line, _)| line.len() as u64).sum() {
                0 => break,
                bytes => agreed = agreed.max(piece.start + bytes),
            }
            if agreed < end {
                break;
            }
        }
        Ok(agreed)
    }
}

/// The whole lines of `text`, with their newlines.
fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    memchr_iter(b'\n', text).scan(0, |start, end| Some(&text[std::mem::replace(start, end + 1)..=end]))
}

fn hash(line: &[u8]) -> [u8; HASH_BYTES] {
    let bytes = xxh3_64(line).to_le_bytes();
    std::array::from_fn(|index| bytes[index])
}
