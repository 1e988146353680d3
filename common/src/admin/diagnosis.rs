//! From the parts' reports and the channel's view to a [`Status`]: what is stuck, and why.

use std::cmp::Reverse;
use std::time::Duration;

use super::status::seconds_between;
use super::trends::{Pace, SILENT_SAMPLES, passed_on_bytes};
use super::{Activity, Behind, Board, ChannelStatus, Health, PartStatus, Phase, Status};
use crate::channel::{Channel, DISK_PROBLEM, Hold, View, WRITE_PROBLEM};
use crate::inlet::host_name;
use crate::monitor::{Counter, Lag, Problem, Report, Role};
use crate::sync::Locked;
use crate::time::now_ms;
use crate::words::{age, shortened};

/// Of one part's files, agents or problems.
const MAX_LISTED: usize = 10;
const MAX_TEXT_BYTES: usize = 2000;
/// The channel's problems that keep every event out of it.
const BLOCKING_PROBLEMS: [&str; 2] = [WRITE_PROBLEM, DISK_PROBLEM];
const SLOW_COMMIT: Duration = Duration::from_secs(10);

impl Board {
    pub fn status(&self) -> Status {
        let (now_ms, life) = (now_ms(), self.life.locked().clone());
        let open = self.with_channel(|channel| (channel.view(), Gauges::of(channel)));
        let is_unwritable = self.monitor.parts().iter().any(|part| {
            part.role() == Role::Channel && BLOCKING_PROBLEMS.iter().any(|key| part.suffers_from(key))
        });
        let trends = self.trends.locked();
        let (mut sources, mut channel, mut sinks) = (Vec::new(), None, Vec::new());
        for report in self.monitor.reports() {
            let (role, commits_in) = (report.role, report.commits_in);
            let rates = trends.rates.get(&(role, report.name.clone(), report.kind.clone()));
            let mut part = PartStatus::new(report, now_ms);
            if let Some(rates) = rates {
                [part.events_per_second, part.bytes_per_second] = rates.current();
                (part.history, part.history_seconds) = rates.history();
            }
            if part.state == Activity::Idle && part.events_per_second > 0.0 {
                part.state = Activity::Flowing;
            }
            match (role, &open) {
                (Role::Source, _) => sources.push(part),
                (Role::Channel, open) => {
                    channel = open.as_ref().map(|(view, own)| own.judge(part, view, is_unwritable, now_ms))
                }
                (Role::Sink, open) => {
                    if let Some((view, _)) = open {
                        part.judge_sink(view, trends.paces.get(&part.name), commits_in, now_ms);
                    }
                    sinks.push(part);
                }
            }
        }
        if let Some(ChannelStatus { part, .. }) = &mut channel {
            part.backlog_bytes = sinks.iter().map(|sink| sink.backlog_bytes).max().unwrap_or(0);
            part.backlog_age_seconds = sinks.iter().map(|sink| sink.backlog_age_seconds).max().unwrap_or(0);
            if part.state == Activity::Idle && sources.iter().any(|source| source.events_per_second > 0.0) {
                part.state = Activity::Flowing;
            }
        }
        let mut status = Status {
            program: format!("logchute-{}", self.role),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            host: host_name(),
            now_ms,
            uptime_seconds: self.started.elapsed().as_secs(),
            phase: life.phase,
            health: Health::Ok,
            summary: String::new(),
            reloads: life.reloads,
            reload_problem: life.reload_problem.map(bounded),
            sources,
            channel,
            sinks,
        };
        (status.health, status.summary) = status.verdict();
        status
    }
}

impl Status {
    fn verdict(&self) -> (Health, String) {
        let titles = |wanted: &dyn Fn(&PartStatus) -> bool| {
            let found: Vec<_> =
                self.parts().filter(|(_, part)| wanted(part)).map(|(role, part)| part.title(role)).collect();
            (!found.is_empty()).then(|| found.join(", "))
        };
        let is_stalled = |part: &PartStatus| part.state == Activity::Stalled;
        if let Some(stalled) = titles(&is_stalled) {
            let oldest = self
                .parts()
                .filter(|(_, part)| is_stalled(part))
                .map(|(_, part)| part.backlog_age_seconds)
                .max();
            let waited = oldest
                .filter(|&oldest| oldest > 0)
                .map(|oldest| format!("; the oldest event has waited {}", age(oldest)));
            return (
                Health::Stalled,
                format!("Delivery has stalled at {stalled}{}", waited.unwrap_or_default()),
            );
        }
        let warning = if self.reload_problem.is_some() {
            "The last reload failed, and the old config runs".to_owned()
        } else if let Some(troubled) = titles(&|part| part.problem_count > 0) {
            format!("There is a problem at {troubled}")
        } else if self.channel.as_ref().is_some_and(|channel| channel.is_full) {
            "The channel is full: the sinks set the pace".to_owned()
        } else if let Some(lossy) = titles(&|part| part.counters.get(&Counter::LostBytes) > Some(&0)) {
            format!("Data was lost at {lossy}")
        } else if let Some(holding) = titles(&|part| part.dead_letter_bytes > 0) {
            format!("Dead letters wait at {holding}")
        } else if self.phase == Phase::Running {
            return (Health::Ok, "Nothing is stuck".to_owned());
        } else {
            return (Health::Ok, format!("It is {}", self.phase.word()));
        };
        (Health::Warning, warning)
    }
}

impl PartStatus {
    fn new(report: Report, now_ms: i64) -> Self {
        let age_of = |lag: &Lag| lag.since_ms.map_or(0, |since_ms| seconds_between(since_ms, now_ms));
        let mut behind: Vec<_> = report.lags.iter().filter(|(_, lag)| lag.bytes > 0).collect();
        behind.sort_by_key(|(_, lag)| Reverse((age_of(lag), lag.bytes)));
        let listed = |(name, lag): &(&String, &Lag)| Behind {
            name: shortened(name, MAX_TEXT_BYTES),
            bytes: lag.bytes,
            age_seconds: age_of(lag),
        };
        let mut problems = report.problems;
        problems.sort_by_key(|problem| problem.since_ms);
        Self {
            name: report.name,
            kind: report.kind,
            state: if problems.is_empty() { Activity::Idle } else { Activity::Troubled },
            note: None,
            counters: report.counters,
            events_per_second: 0.0,
            bytes_per_second: 0.0,
            history: Vec::new(),
            history_seconds: 0,
            backlog_bytes: behind
                .iter()
                .fold(report.queued.bytes, |sum, (_, lag)| lag.bytes.saturating_add(sum)),
            backlog_age_seconds: behind.first().map_or(0, |(_, lag)| age_of(lag)).max(age_of(&report.queued)),
            dead_letter_bytes: report.dead_letter_bytes,
            input_count: report.lags.len() as u64,
            behind_count: behind.len() as u64,
            behind: behind.iter().take(MAX_LISTED).map(listed).collect(),
            problem_count: problems.len() as u64,
            problems: problems.into_iter().take(MAX_LISTED).map(bounded).collect(),
            last_problem: report.last_problem.map(bounded),
        }
    }

    fn judge_sink(&mut self, view: &View, pace: Option<&Pace>, commits_in: Option<Duration>, now_ms: i64) {
        self.backlog_bytes = view.backlog_bytes(&self.name);
        if self.backlog_bytes == 0 {
            return;
        }
        let oldest_ms = pace.and_then(|pace| pace.oldest).map_or(now_ms, |(_, stored_at_ms)| stored_at_ms);
        self.backlog_age_seconds = seconds_between(oldest_ms, now_ms);
        if pace.is_some_and(Pace::is_stalled) {
            self.stall(self.silence(now_ms));
            if view.consumers.get(&self.name).is_some_and(|own| own.hold == Hold::WhileThereIsRoom) {
                self.note = Some("it is optional, so nothing waits for it".to_owned());
            }
            return;
        }
        if let Some(rest) = commits_in.filter(|rest| rest.as_secs() > 0) {
            self.note = Some(format!("publishes within {}", age(rest.as_secs() + 1)));
        } else if passed_on_bytes(&view.progress(&self.name)) == view.head {
            self.note = Some("all is on the collectors' disks, until their sinks publish".to_owned());
        }
        if self.state == Activity::Idle {
            self.state = if self.note.is_some() { Activity::Waiting } else { Activity::Flowing };
        }
    }

    fn silence(&self, now_ms: i64) -> Problem {
        let (message, advice) = match self.kind.as_str() {
            "forward" => (
                "the collector is connected, but takes nothing",
                "Its channel is probably full: look at the collector's status",
            ),
            _ => (
                "the store neither answers nor fails",
                "Events wait in the channel; check the store, and the network or the pipe to it",
            ),
        };
        Problem {
            message: message.into(),
            advice: advice.into(),
            since_ms: now_ms - i64::from(SILENT_SAMPLES) * 1000,
        }
    }

    /// A stall always has a cause on show.
    fn stall(&mut self, presumed: Problem) {
        self.state = Activity::Stalled;
        if self.problems.is_empty() {
            (self.problems, self.problem_count) = (vec![presumed], 1);
        }
    }
}

struct Gauges {
    capacity_bytes: u64,
    is_full: bool,
    committing_for: Duration,
}

impl Gauges {
    fn of(channel: &Channel) -> Self {
        Self {
            capacity_bytes: channel.capacity_bytes(),
            is_full: channel.is_full(),
            committing_for: channel.committing_for(),
        }
    }

    fn judge(&self, mut part: PartStatus, view: &View, is_unwritable: bool, now_ms: i64) -> ChannelStatus {
        let Self { capacity_bytes, is_full, committing_for } = *self;
        if committing_for > SLOW_COMMIT || is_unwritable {
            part.stall(Problem {
                message: "a write to the channel does not return".to_owned(),
                advice: "Check the disk of `data_dir`".to_owned(),
                since_ms: now_ms - committing_for.as_millis() as i64,
            });
        } else if is_full {
            part.state = Activity::Full;
            part.note = Some("nothing is lost: new events wait in their files and senders".to_owned());
        }
        ChannelStatus { part, used_bytes: view.used_bytes(), capacity_bytes, is_full }
    }
}

fn bounded(problem: Problem) -> Problem {
    Problem { message: shortened(&problem.message, MAX_TEXT_BYTES), ..problem }
}
