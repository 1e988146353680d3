//! The keys and values that a channel commits together with its records.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

/// Saved keys and their values.
pub type State = BTreeMap<Vec<u8>, Bytes>;

/// Keys to put or delete. Keys stay under 512 bytes; values may have any size.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Changes(BTreeMap<Vec<u8>, Option<Bytes>>);

impl Changes {
    /// What turns `old` into `new`.
    pub fn between(old: &State, new: &State) -> Self {
        let gone = old.keys().filter(|&key| !new.contains_key(key)).map(|key| (key.clone(), None));
        let changed = new.iter().filter(|&(key, value)| old.get(key) != Some(value));
        gone.chain(changed.map(|(key, value)| (key.clone(), Some(value.clone())))).collect()
    }

    pub fn put(&mut self, key: impl Into<Vec<u8>>, value: impl Into<Bytes>) {
        self.0.insert(key.into(), Some(value.into()));
    }

    pub fn delete(&mut self, key: impl Into<Vec<u8>>) {
        self.0.insert(key.into(), None);
    }

    /// `later` wins where both change a key.
    pub fn merge(&mut self, later: Self) {
        self.0.extend(later.0);
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], Option<&Bytes>)> {
        self.0.iter().map(|(key, value)| (key.as_slice(), value.as_ref()))
    }

    pub fn apply_to(&self, state: &mut State) {
        for (key, value) in &self.0 {
            match value {
                Some(value) => state.insert(key.clone(), value.clone()),
                None => state.remove(key),
            };
        }
    }

    /// Takes the checkpoints that are true only once the records before them are safe.
    pub(super) fn take_source_checkpoints(&mut self) -> Self {
        let is_source = |key: &[u8]| is_checkpoint(key) && !key.starts_with(SINK_CHECKPOINT.as_bytes());
        Self(self.0.extract_if(.., |key, _| is_source(key)).collect())
    }

    pub(super) fn take_checkpoints(&mut self) -> Self {
        Self(self.0.extract_if(.., |key, _| is_checkpoint(key)).collect())
    }
}

impl FromIterator<(Vec<u8>, Option<Bytes>)> for Changes {
    fn from_iter<I: IntoIterator<Item = (Vec<u8>, Option<Bytes>)>>(changes: I) -> Self {
        Self(changes.into_iter().collect())
    }
}

const CHECKPOINT: &str = "c";
/// No source's name holds a slash.
const SINK_CHECKPOINT: &str = "c/";

pub(super) fn is_checkpoint(key: &[u8]) -> bool {
    key.starts_with(CHECKPOINT.as_bytes())
}

/// One owner's corner of the state.
#[derive(Clone, Debug)]
pub struct Shelf {
    prefix: Vec<u8>,
}

impl Shelf {
    /// Where a source stands in the outside world. Checkpoints outlive a rebuild and the memory channel.
    pub fn checkpoints(source: &str) -> Self {
        Self::new(CHECKPOINT, source)
    }

    /// What a sink has left in the outside world. As lasting as a source's, and never held back for a delivery.
    pub fn sink_checkpoints(sink: &str) -> Self {
        Self::new(SINK_CHECKPOINT, sink)
    }

    /// Bookkeeping about channel positions. Notes last exactly as long as those positions keep their meaning.
    pub fn notes(owner: &str) -> Self {
        Self::new("n", owner)
    }

    /// The channel's own tables.
    pub(super) fn table(name: &str) -> Self {
        Self::new("q", name)
    }

    fn new(class: &str, owner: &str) -> Self {
        Self { prefix: format!("{class}{owner}\0").into_bytes() }
    }

    /// Turns the owner's keys into the channel's.
    pub fn place(&self, changes: Changes) -> Changes {
        changes.0.into_iter().map(|(key, value)| ([self.prefix.as_slice(), &key].concat(), value)).collect()
    }

    /// The names of the sources that have checkpoints.
    pub fn sources_in(state: &State) -> BTreeSet<String> {
        let keys = state.keys().filter(|key| !key.starts_with(SINK_CHECKPOINT.as_bytes()));
        let owners =
            keys.filter_map(|key| key.strip_prefix(CHECKPOINT.as_bytes())?.split(|&byte| byte == 0).next());
        owners.map(|owner| String::from_utf8_lossy(owner).into_owned()).collect()
    }

    pub fn clearing(&self, state: &State) -> Changes {
        self.place(Changes::between(&self.select(state), &State::new()))
    }

    pub fn moving_to(&self, other: &Self, state: &State) -> Changes {
        let mut changes = self.clearing(state);
        changes.merge(other.place(Changes::between(&State::new(), &self.select(state))));
        changes
    }

    /// What is on this shelf, under the owner's keys.
    pub fn select(&self, state: &State) -> State {
        let from_prefix = state.range(self.prefix.clone()..);
        from_prefix
            .map_while(|(key, value)| Some((key.strip_prefix(&*self.prefix)?.to_vec(), value.clone())))
            .collect()
    }
}
