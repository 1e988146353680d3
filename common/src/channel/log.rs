//! The order of writes that makes a commit atomic, and the choice of segments to delete.
//!
//! There is no thread, clock or file here, so a simulation can run it over a store that crashes.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;

use anyhow::Context;
use bytes::Bytes;

use super::{
    Changes, Consumer, Epoch, Hold, Position, Progress, Span, Spans, Store, Transaction, View, span,
};

const MAX_SEGMENT_BYTES: u64 = 32 << 20;
/// How many past epochs and damages are remembered once nothing undelivered depends on them.
const HISTORY: usize = 1000;

pub struct Log {
    store: Arc<dyn Store>,
    capacity_bytes: u64,
    view: Arc<View>,
    /// Over a volatile store: checkpoints, each waiting for the position before which all must be delivered.
    deferred: VecDeque<(Position, Changes)>,
}

impl Log {
    /// Opens a new epoch. A consumer that is new to a channel in use starts at its head.
    pub fn open(
        store: Arc<dyn Store>,
        capacity_bytes: u64,
        consumers: &BTreeMap<String, Hold>,
        epoch: u64,
    ) -> anyhow::Result<Self> {
        let saved = View::load(|shelf| store.saved(shelf)).context("cannot read the channel's state")?;
        saved.check_none_stranded(|name| consumers.contains_key(name))?;

        // With no consumer on record the channel is new or was rebuilt, and everyone needs all that it holds.
        let mut start = Progress::up_to(saved.head);
        if saved.consumers.is_empty() {
            saved.segments.iter().for_each(|&segment| start.delivered.remove(segment));
        }
        let mut view = saved.clone();
        view.consumers = BTreeMap::from_iter(consumers.iter().map(|(name, &hold)| {
            let progress = saved.consumers.get(name).map_or(&start, |known| &known.progress).clone();
            (name.clone(), Consumer { progress, hold })
        }));
        begin_epoch(&mut view, epoch);
        store.save(&view.changes_from(&saved)).context("cannot write to the channel")?;
        Ok(Self { store, capacity_bytes, view: Arc::new(view), deferred: VecDeque::new() })
    }

    pub fn view(&self) -> &Arc<View> {
        &self.view
    }

    /// How many more bytes of records fit.
    pub fn room_bytes(&self) -> u64 {
        self.capacity_bytes.saturating_sub(self.view.used_bytes()).min(self.store.room_bytes())
    }

    /// Commits all of the transactions or none. After an error, the same ones must be tried again.
    ///
    /// `wanted_bytes` is the room that a waiting writer needs.
    pub fn commit(&mut self, transactions: &[Transaction], wanted_bytes: u64) -> io::Result<()> {
        let mut view = View::clone(&self.view);
        let mut changes = Changes::default();
        let mut deferred = Vec::new();
        let mut writes = BTreeMap::<Position, (u64, Vec<Bytes>)>::new();
        for transaction in transactions {
            for record in &transaction.records {
                let segment = self.extend(&mut view, record.span);
                let (_, pieces) = writes.entry(segment).or_insert((record.span.start - segment, Vec::new()));
                pieces.extend(record.pieces());
            }
            let mut own_changes = transaction.changes.clone();
            if self.store.is_volatile() {
                deferred.push((view.head, own_changes.take_source_checkpoints()));
            }
            changes.merge(own_changes);
            take_note(&mut view, transaction);
        }

        let delivered = view.delivered();
        let due = || self.deferred.iter().chain(&deferred).take_while(|(end, _)| *end <= delivered);
        due().for_each(|(_, checkpoints)| changes.merge(checkpoints.clone()));
        let unneeded = self.unneeded_segments(&view, wanted_bytes);
        view.segments.retain(|segment| !unneeded.contains(segment));
        changes.merge(view.changes_from(&self.view));

        // Records first: until the state says so, bytes past a segment's committed length mean nothing.
        for (&segment, (offset, pieces)) in &writes {
            self.store.write(segment, *offset, pieces)?;
        }
        if !changes.is_empty() {
            self.store.save(&changes)?;
        }

        self.view = Arc::new(view);
        self.deferred.extend(deferred);
        self.deferred.retain(|(end, checkpoints)| *end > delivered && !checkpoints.is_empty());
        for segment in unneeded {
            // The commit stands either way, and the next start removes files that the state does not list.
            if let Err(error) = self.store.delete(segment.start) {
                tracing::warn!("cannot delete a finished channel segment: {error}");
            }
        }
        Ok(())
    }

    /// Small enough that a channel frees its room in several steps.
    fn segment_bytes(&self) -> u64 {
        (self.capacity_bytes / 8).min(MAX_SEGMENT_BYTES)
    }

    /// Adds a record to the last segment or to a new one, and returns that segment's start.
    fn extend(&self, view: &mut View, record: Span) -> Position {
        assert_eq!(record.start, view.head, "records are committed in the order of their positions");
        view.head = record.end;
        match view.segments.last_mut() {
            Some(last) if last.end == record.start && record.end - last.start <= self.segment_bytes() => {
                last.end = record.end;
                last.start
            }
            _ => {
                view.segments.push(record);
                record.start
            }
        }
    }

    fn unneeded_segments(&self, view: &View, wanted_bytes: u64) -> Vec<Span> {
        let (released, spare): (Vec<_>, Vec<_>) = view.consumers.values().map(released_and_spare).unzip();
        let all_cover = |sets: &[Spans], segment: Span| sets.iter().all(|set| set.covers(segment));
        // The segment being filled stays while it can, or each line of a trickle would make a file.
        let is_filling = |segment: Span| segment.end == view.head && segment.len() < self.segment_bytes();
        let (mut unneeded, kept): (Vec<Span>, Vec<Span>) =
            view.segments.iter().partition(|&&segment| all_cover(&released, segment) && !is_filling(segment));

        let kept_bytes = kept.iter().map(Span::len).sum::<u64>();
        let over_capacity = (kept_bytes + wanted_bytes).saturating_sub(self.capacity_bytes);
        let over_disk =
            if wanted_bytes > 0 { wanted_bytes.saturating_sub(self.store.room_bytes()) } else { 0 };
        let mut short_bytes = over_capacity.max(over_disk);
        for segment in kept.into_iter().filter(|&segment| all_cover(&spare, segment)) {
            if short_bytes == 0 {
                break;
            }
            short_bytes = short_bytes.saturating_sub(segment.len());
            unneeded.push(segment);
        }
        unneeded
    }
}

/// What a consumer has let go of, and what it lets go of if room is short.
fn released_and_spare(Consumer { progress, hold }: &Consumer) -> (Spans, Spans) {
    match hold {
        Hold::UntilDelivered => (progress.delivered.clone(), progress.passed_on()),
        Hold::UntilStaged => (progress.passed_on(), progress.passed_on()),
        Hold::WhileThereIsRoom => (progress.delivered.clone(), Progress::up_to(Position::MAX).delivered),
    }
}

fn take_note(view: &mut View, transaction: &Transaction) {
    if let Some((name, progress)) = &transaction.progress
        && let Some(consumer) = view.consumers.get_mut(name)
    {
        consumer.progress = progress.clone();
    }
    if let Some(damage) = &transaction.damage {
        match view.damages.binary_search_by_key(&damage.span.start, |known| known.span.start) {
            Ok(index) => {
                let known = &mut view.damages[index];
                if known.span.end < damage.span.end {
                    *known = damage.clone();
                }
            }
            Err(index) => view.damages.insert(index, damage.clone()),
        }
        if view.damages.len() > HISTORY {
            // Merging errs towards a resend, where forgetting could pass a loss off as a delivery.
            let oldest = view.damages.remove(0);
            let next = &mut view.damages[0];
            next.span = span(oldest.span.start, oldest.span.end.max(next.span.end));
            next.origin = None;
        }
    }
}

fn begin_epoch(view: &mut View, id: u64) {
    let slowest = view.slowest_cursor();
    let epochs = Arc::make_mut(&mut view.epochs);
    epochs.push(match epochs.last() {
        Some(last) => Epoch { id, start: view.head, sequence: last.sequence + 1 },
        None => Epoch { id, start: 0, sequence: 0 },
    });
    while epochs.len() > HISTORY && epochs[1].start < slowest {
        epochs.remove(0);
    }
}
