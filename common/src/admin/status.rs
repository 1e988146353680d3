//! A process at one moment. Its size does not grow with the number of files or agents.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Phase;
use crate::monitor::{Counter, Problem, Role};
use crate::words::{age, counted, number, size};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub program: String,
    pub version: String,
    pub host: String,
    pub now_ms: i64,
    pub uptime_seconds: u64,
    pub phase: Phase,
    pub health: Health,
    /// The worst of it, in a sentence.
    pub summary: String,
    pub reloads: u64,
    /// Why the config on disk is not the one that runs.
    pub reload_problem: Option<Problem>,
    pub sources: Vec<PartStatus>,
    /// Missing while it is not open.
    pub channel: Option<ChannelStatus>,
    pub sinks: Vec<PartStatus>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Ok,
    Warning,
    Stalled,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    Idle,
    Flowing,
    /// For a roll interval, its own or a later hop's.
    Waiting,
    /// The channel has no room, so the sources are held back.
    Full,
    Troubled,
    Stalled,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChannelStatus {
    #[serde(flatten)]
    pub part: PartStatus,
    pub used_bytes: u64,
    pub capacity_bytes: u64,
    pub is_full: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PartStatus {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub state: Activity,
    /// What it is waiting for.
    pub note: Option<String>,
    pub counters: BTreeMap<Counter, u64>,
    pub events_per_second: f64,
    pub bytes_per_second: f64,
    /// Events per second over the last `history_seconds`, oldest first.
    pub history: Vec<f64>,
    pub history_seconds: u64,
    /// For a source, what its files or agents have yet to hand over. For a sink, compressed channel bytes.
    pub backlog_bytes: u64,
    pub backlog_age_seconds: u64,
    /// What its dead letters take on disk.
    pub dead_letter_bytes: u64,
    /// How many files or agents it follows, how many of them are behind, and those that are furthest.
    pub input_count: u64,
    pub behind_count: u64,
    pub behind: Vec<Behind>,
    pub problem_count: u64,
    /// The oldest ones.
    pub problems: Vec<Problem>,
    pub last_problem: Option<Problem>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Behind {
    pub name: String,
    pub bytes: u64,
    pub age_seconds: u64,
}

impl Status {
    /// In the order of the flow.
    pub fn parts(&self) -> impl Iterator<Item = (Role, &PartStatus)> {
        let sources = self.sources.iter().map(|part| (Role::Source, part));
        let channel = self.channel.iter().map(|channel| (Role::Channel, &channel.part));
        sources.chain(channel).chain(self.sinks.iter().map(|part| (Role::Sink, part)))
    }

    /// Every problem with whose it is. Those that stall delivery come first.
    pub(super) fn problems(&self) -> impl Iterator<Item = (String, &Problem)> {
        let of_parts = |stalled: bool| {
            self.parts()
                .filter(move |(_, part)| (part.state == Activity::Stalled) == stalled)
                .flat_map(|(role, part)| part.problems.iter().map(move |problem| (part.title(role), problem)))
        };
        let of_config = self.reload_problem.iter().map(|problem| ("the config".to_owned(), problem));
        of_parts(true).chain(of_config).chain(of_parts(false))
    }

    pub(super) fn ago(&self, problem: &Problem) -> String {
        age(seconds_between(problem.since_ms, self.now_ms))
    }
}

impl Activity {
    pub(super) fn word(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Flowing => "flowing",
            Self::Waiting => "waiting",
            Self::Full => "full",
            Self::Troubled => "troubled",
            Self::Stalled => "stalled",
        }
    }
}

impl Health {
    pub(super) fn word(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Warning => "warning",
            Self::Stalled => "stalled",
        }
    }
}

impl PartStatus {
    pub(super) fn title(&self, role: Role) -> String {
        match role {
            Role::Source => format!("the source {}", self.name),
            Role::Channel => "the channel".to_owned(),
            Role::Sink => format!("the sink {}", self.name),
        }
    }

    /// The last problem, unless it is among those that still stand.
    pub(super) fn past_problem(&self) -> Option<&Problem> {
        self.last_problem.as_ref().filter(|last| !self.problems.contains(last))
    }

    /// Such as "3 of 200 files are behind".
    pub(super) fn inputs(&self) -> Option<String> {
        let all = counted(self.input_count, if self.kind == "receiver" { "agent" } else { "file" });
        match self.behind_count {
            _ if self.input_count == 0 => None,
            0 => Some(format!("{all}, none behind")),
            behind => Some(format!("{all}, {} behind", number(behind))),
        }
    }

    /// Each count of something that did not simply pass through, unless it is zero.
    pub(super) fn incidents(&self) -> impl Iterator<Item = (Counter, String)> {
        self.counters.iter().filter(|(_, count)| **count > 0).filter_map(|(&counter, &count)| {
            let text = match counter {
                Counter::Events | Counter::Bytes => return None,
                Counter::Filtered => format!("{} filtered", number(count)),
                Counter::UnparsedTimes => format!("{} with no readable time", number(count)),
                Counter::AlteredHeaders => format!("{} with altered headers", number(count)),
                Counter::Split => format!("{} split", number(count)),
                Counter::LostBytes => format!("{} lost", size(count)),
                Counter::MissedBytes => format!("{} missed", size(count)),
                Counter::DeadLettered => format!("{} dead-lettered", number(count)),
                Counter::PossibleDuplicates => format!("{} possibly duplicated", number(count)),
                Counter::Refused => format!("{} refused", number(count)),
                Counter::Retries => format!("{} retried", number(count)),
            };
            Some((counter, text))
        })
    }

    pub(super) fn total(&self, counter: Counter) -> u64 {
        self.counters.get(&counter).copied().unwrap_or(0)
    }
}

pub(super) fn seconds_between(earlier_ms: i64, later_ms: i64) -> u64 {
    u64::try_from(later_ms.saturating_sub(earlier_ms) / 1000).unwrap_or(0)
}
