//! What goes into the next commit, and the layout of the checkpoints.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use logchute_common::batch::{BLOCK_BYTES, Events};
use logchute_common::channel::{Changes, State};
use prost::Message;

use super::log::{Log, LogId, Record};
use super::logs::Logs;
use super::tailer::TURNS_PER_COMMIT;
use super::trail::{Slot, Trail};

const VERSION: u32 = 1;
const SOURCE_KEY: &[u8] = b"tail";
const LOG_KEY: u8 = b'L';
const TRAIL_KEY: u8 = b'T';

#[derive(Clone, PartialEq, prost::Message)]
pub struct SourceRecord {
    #[prost(uint32, tag = "1")]
    version: u32,
    /// When each pattern was first used. Rotated files from before then are history, not a backlog.
    #[prost(btree_map = "string, int64", tag = "2")]
    pub pattern_since_ns: BTreeMap<String, i64>,
}

#[derive(Default)]
pub struct Saved {
    /// `None` at the first start.
    pub source: Option<SourceRecord>,
    pub logs: Vec<(LogId, Log)>,
    pub trail: Vec<Slot>,
}

impl Saved {
    pub fn decode(state: State) -> anyhow::Result<Self> {
        let source = state.get(SOURCE_KEY).cloned().map(SourceRecord::decode).transpose()?;
        let version = source.as_ref().map_or(VERSION, |source| source.version);
        ensure!(
            version == VERSION,
            "its positions have format {version}, and this agent knows only {VERSION}"
        );
        let mut saved = Self { source, ..Self::default() };
        for (key, value) in state {
            let damaged = "a saved position is damaged";
            match key.split_first().map(|(&kind, number)| (kind, number.try_into().map(u64::from_be_bytes))) {
                Some((LOG_KEY, Ok(id))) => {
                    saved.logs.push((id, Record::decode(value).context(damaged)?.into()))
                }
                Some((TRAIL_KEY, Ok(_))) => saved.trail.push(Slot::decode(value).context(damaged)?),
                _ => {}
            }
        }
        Ok(saved)
    }
}

#[derive(Default)]
pub struct Outbox {
    events: Vec<Events>,
    bytes: usize,
    changes: Changes,
    is_closed: bool,
}

impl Outbox {
    pub fn push(&mut self, events: Vec<Events>) {
        self.bytes += events.iter().map(|events| events.text().len()).sum::<usize>();
        self.events.extend(events);
    }

    /// After a commit was dropped: a later one would save positions past its events.
    pub fn close(&mut self) {
        self.is_closed = true;
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= BLOCK_BYTES / 2
    }

    /// Whether it can take the last of what there is to read, which saves that a commit of its own.
    pub fn fits_remainder(&self, bytes: u64) -> bool {
        self.bytes as u64 + bytes <= 3 * BLOCK_BYTES as u64
    }

    pub fn save_patterns(&mut self, pattern_since_ns: BTreeMap<String, i64>) {
        self.changes.put(SOURCE_KEY, SourceRecord { version: VERSION, pattern_since_ns }.encode_to_vec());
    }

    /// The events with every change that led to them, unless there is nothing to commit.
    pub fn take(&mut self, logs: &mut Logs, trail: &mut Trail) -> Option<(Vec<Events>, Changes)> {
        let Self { events, mut changes, is_closed, .. } = std::mem::take(self);
        if is_closed {
            self.close();
            return None;
        }
        let key = |kind: u8, number: u64| [&[kind][..], &number.to_be_bytes()].concat();
        for id in logs.take_unsaved(TURNS_PER_COMMIT) {
            match logs.get(id) {
                Some(log) if log.run.is_stranger => {}
                Some(log) => changes.put(key(LOG_KEY, id), log.to_record().encode_to_vec()),
                None => changes.delete(key(LOG_KEY, id)),
            }
        }
        for (place, slot) in trail.take_unsaved() {
            changes.put(key(TRAIL_KEY, place), slot);
        }
        (!events.is_empty() || !changes.is_empty()).then_some((events, changes))
    }
}
