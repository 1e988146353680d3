//! What each part of a pipeline reports about itself: counts, lags and problems.
//!
//! Status, the live page and the metrics all read this one record.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::sync::Locked;
use crate::time::now_ms;

/// Problems past this many in one part are logged but not kept, so that memory stays bounded.
const MAX_PROBLEMS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Source,
    Channel,
    Sink,
}

impl Role {
    pub fn word(self) -> &'static str {
        match self {
            Self::Source => "source",
            Self::Channel => "channel",
            Self::Sink => "sink",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Counter {
    /// Events committed: to the channel by a source, to its store or next hop by a sink.
    Events,
    /// The uncompressed size of those events.
    Bytes,
    /// Events that a `filter` interceptor dropped.
    Filtered,
    /// Events in which a `timestamp` interceptor found no time that it could read.
    UnparsedTimes,
    /// Events for which an interceptor had to shorten, repair or leave out a header.
    AlteredHeaders,
    /// Events cut in pieces for their size.
    Split,
    /// Bytes that were destroyed before they could be read or delivered.
    LostBytes,
    /// Channel bytes that an optional sink skipped because it fell behind.
    MissedBytes,
    DeadLettered,
    /// Events sent again without knowing whether they had arrived.
    PossibleDuplicates,
    /// Connections and messages turned away.
    Refused,
    /// Failed attempts that were or will be tried again.
    Retries,
}

impl Counter {
    pub const ALL: [Self; 12] = [
        Self::Events,
        Self::Bytes,
        Self::Filtered,
        Self::UnparsedTimes,
        Self::AlteredHeaders,
        Self::Split,
        Self::LostBytes,
        Self::MissedBytes,
        Self::DeadLettered,
        Self::PossibleDuplicates,
        Self::Refused,
        Self::Retries,
    ];
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    pub message: String,
    /// What the operator can do about it.
    pub advice: String,
    pub since_ms: i64,
}

/// How far behind a file or a sender is.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Lag {
    pub bytes: u64,
    /// When the oldest of those bytes began to wait.
    pub since_ms: Option<i64>,
}

/// A part's record at one moment.
#[derive(Clone, Debug)]
pub struct Report {
    pub role: Role,
    pub name: String,
    pub kind: String,
    pub counters: BTreeMap<Counter, u64>,
    pub problems: Vec<Problem>,
    /// The newest problem, even if it has since been solved.
    pub last_problem: Option<Problem>,
    pub lags: BTreeMap<String, Lag>,
    /// What a source has read, and the channel has yet to take.
    pub queued: Lag,
    pub commits_in: Option<Duration>,
    pub dead_letter_bytes: u64,
}

/// The parts of one process. Cheap to clone.
#[derive(Clone, Default)]
pub struct Monitor {
    parts: Arc<Mutex<Vec<Part>>>,
}

impl Monitor {
    /// Asking again for the same part, as after a reload, keeps its counters.
    pub fn part(&self, role: Role, name: &str, kind: &str) -> Part {
        let mut parts = self.parts.locked();
        let same = |part: &&Part| (part.0.role, part.name(), part.0.kind.as_str()) == (role, name, kind);
        let part = parts.iter().find(same).cloned().unwrap_or_else(|| {
            let (name, kind) = (name.to_owned(), kind.to_owned());
            let (counters, state) = Default::default();
            let part = Part(Arc::new(Record { role, name, kind, counters, state }));
            parts.push(part.clone());
            part
        });
        part.0.state.locked().retired = false;
        part
    }

    /// Hides every part until it is asked for again.
    pub fn retire_parts(&self) {
        for part in self.parts.locked().iter() {
            *part.0.state.locked() = State { retired: true, ..State::default() };
        }
    }

    pub fn parts(&self) -> Vec<Part> {
        self.parts.locked().iter().filter(|part| !part.0.state.locked().retired).cloned().collect()
    }

    pub fn find(&self, role: Role, name: &str) -> Option<Part> {
        self.parts().into_iter().find(|part| (part.role(), part.name()) == (role, name))
    }

    pub fn reports(&self) -> Vec<Report> {
        self.parts.locked().iter().filter_map(Part::report).collect()
    }

    pub fn has_problem(&self, role: Role) -> bool {
        self.parts.locked().iter().any(|part| part.role() == role && part.has_problem())
    }

    pub fn total(&self, counter: Counter) -> u64 {
        self.parts.locked().iter().map(|part| part.counted(counter)).sum()
    }
}

/// A source, the channel or a sink. Cheap to clone.
#[derive(Clone)]
pub struct Part(Arc<Record>);

struct Record {
    role: Role,
    name: String,
    kind: String,
    counters: [AtomicU64; Counter::ALL.len()],
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    retired: bool,
    problems: BTreeMap<String, Problem>,
    last_problem: Option<Problem>,
    lags: BTreeMap<String, Lag>,
    queued: Lag,
    commit_at: Option<Instant>,
    dead_letter_bytes: u64,
}

impl State {
    fn commits_in(&self) -> Option<Duration> {
        self.commit_at?.checked_duration_since(Instant::now())
    }
}

impl Part {
    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn role(&self) -> Role {
        self.0.role
    }

    pub fn kind(&self) -> &str {
        &self.0.kind
    }

    pub fn count(&self, counter: Counter, amount: u64) {
        self.0.counters[counter as usize].fetch_add(amount, Ordering::Relaxed);
    }

    pub fn counted(&self, counter: Counter) -> u64 {
        self.0.counters[counter as usize].load(Ordering::Relaxed)
    }

    /// Shows a problem until `solved` is called with its key. Repeating it logs nothing more.
    pub fn problem(&self, key: &str, message: impl Display, advice: &str) {
        let message = format!("{message:#}");
        let mut state = self.0.state.locked();
        let earlier = state.problems.get(key);
        if earlier.is_some_and(|earlier| earlier.message == message) {
            return;
        }
        tracing::warn!(part = self.name(), "{message}. {advice}");
        let since_ms = earlier.map_or_else(now_ms, |earlier| earlier.since_ms);
        let has_room = earlier.is_some() || state.problems.len() < MAX_PROBLEMS;
        let problem = Problem { message, advice: advice.to_owned(), since_ms };
        state.last_problem = Some(problem.clone());
        if has_room {
            state.problems.insert(key.to_owned(), problem);
        }
    }

    pub fn has_problem(&self) -> bool {
        !self.0.state.locked().problems.is_empty()
    }

    pub fn suffers_from(&self, key: &str) -> bool {
        self.0.state.locked().problems.contains_key(key)
    }

    pub fn solved(&self, key: &str) {
        if let Some(problem) = self.0.state.locked().problems.remove(key) {
            tracing::info!(part = self.name(), "recovered from: {}", problem.message);
        }
    }

    /// Logs something that went wrong once and needs no recovery, such as a refused connection.
    pub fn incident(&self, message: impl Display, advice: &str) {
        let problem =
            Problem { message: format!("{message:#}"), advice: advice.to_owned(), since_ms: now_ms() };
        tracing::warn!(part = self.name(), "{}. {advice}", problem.message);
        self.0.state.locked().last_problem = Some(problem);
    }

    pub fn set_lag(&self, name: &str, bytes: u64, since_ms: Option<i64>) {
        let lag = Lag { bytes, since_ms };
        let lags = &mut self.0.state.locked().lags;
        match lags.get_mut(name) {
            Some(known) => *known = lag,
            None => drop(lags.insert(name.to_owned(), lag)),
        }
    }

    pub fn forget_lag(&self, name: &str) {
        self.0.state.locked().lags.remove(name);
    }

    pub fn queue(&self, bytes: u64) {
        let queued = &mut self.0.state.locked().queued;
        queued.bytes += bytes;
        queued.since_ms.get_or_insert_with(now_ms);
    }

    pub fn dequeue(&self, bytes: u64) {
        let queued = &mut self.0.state.locked().queued;
        queued.bytes = queued.bytes.saturating_sub(bytes);
        queued.since_ms = (queued.bytes > 0).then(now_ms);
    }

    /// Until then, a sink whose cursor stands still is waiting for its roll interval, and has not stalled.
    pub fn plan_commit(&self, at: Option<Instant>) {
        self.0.state.locked().commit_at = at;
    }

    pub fn commits_in(&self) -> Option<Duration> {
        self.0.state.locked().commits_in()
    }

    pub fn set_dead_letter_bytes(&self, bytes: u64) {
        self.0.state.locked().dead_letter_bytes = bytes;
    }

    fn report(&self) -> Option<Report> {
        let state = self.0.state.locked();
        (!state.retired).then(|| Report {
            role: self.0.role,
            name: self.0.name.clone(),
            kind: self.0.kind.clone(),
            counters: Counter::ALL.into_iter().map(|counter| (counter, self.counted(counter))).collect(),
            problems: state.problems.values().cloned().collect(),
            last_problem: state.last_problem.clone(),
            lags: state.lags.clone(),
            queued: state.queued,
            commits_in: state.commits_in(),
            dead_letter_bytes: state.dead_letter_bytes,
        })
    }
}
