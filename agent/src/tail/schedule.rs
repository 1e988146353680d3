//! Whose turn it is, and when. No I/O happens here.
//!
//! A family that was woken gets a quick turn, for small amounts only. Whatever is left waits in the
//! backlog, a block per turn. The two queues alternate, so a quiet file is never more than a block away.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::time::Instant;

use super::log::{Family, LogId};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Turn {
    Quick,
    Bulk,
}

#[derive(Default)]
pub struct Schedule {
    woken: VecDeque<Family>,
    is_woken: HashSet<Family>,
    backlog: VecDeque<Family>,
    in_backlog: HashSet<Family>,
    /// Those in the backlog whose unread bytes may be destroyed soon.
    at_risk: HashSet<Family>,
    was_quick: bool,
    alarms: BTreeSet<(Instant, LogId)>,
    alarm_of: HashMap<LogId, Instant>,
}

impl Schedule {
    pub fn wake(&mut self, family: &Family) {
        if self.is_woken.insert(family.clone()) {
            self.woken.push_back(family.clone());
        }
    }

    pub fn postpone(&mut self, family: &Family, is_at_risk: bool) {
        if self.in_backlog.insert(family.clone()) {
            self.backlog.push_back(family.clone());
        }
        if is_at_risk {
            self.at_risk.insert(family.clone());
        }
    }

    /// While the way to the stores is congested, a backlog that is safe in its file stays there.
    pub fn next(&mut self, is_congested: bool) -> Option<(Family, Turn)> {
        let bulk = match is_congested {
            true if self.at_risk.is_empty() => None,
            true => self.backlog.iter().position(|family| self.at_risk.contains(family)),
            false => (!self.backlog.is_empty()).then_some(0),
        };
        let is_backlogs_turn = self.was_quick && bulk.is_some();
        self.was_quick = !self.woken.is_empty() && !is_backlogs_turn;
        if self.was_quick {
            let family = self.woken.pop_front()?;
            self.is_woken.remove(&family);
            return Some((family, Turn::Quick));
        }
        let family = self.backlog.remove(bulk?)?;
        self.in_backlog.remove(&family);
        self.at_risk.remove(&family);
        Some((family, Turn::Bulk))
    }

    pub fn is_idle(&self) -> bool {
        self.woken.is_empty() && self.backlog.is_empty()
    }

    pub fn holds_only(&self, family: &Family) -> bool {
        self.woken.iter().chain(&self.backlog).eq([family])
    }

    /// Of several alarms for one log only the earliest is kept.
    pub fn set_alarm(&mut self, id: LogId, at: Instant) {
        if self.alarm_of.get(&id).is_none_or(|&set| at < set) {
            self.cancel_alarm(id);
            self.alarm_of.insert(id, at);
            self.alarms.insert((at, id));
        }
    }

    pub fn cancel_alarm(&mut self, id: LogId) {
        if let Some(at) = self.alarm_of.remove(&id) {
            self.alarms.remove(&(at, id));
        }
    }

    pub fn next_alarm(&self) -> Option<Instant> {
        self.alarms.first().map(|&(at, _)| at)
    }

    pub fn take_rung(&mut self, now: Instant) -> Option<LogId> {
        let &(_, id) = self.alarms.first().filter(|&&(at, _)| at <= now)?;
        self.cancel_alarm(id);
        Some(id)
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn a_quiet_file_passes_any_backlog_and_congestion_holds_back_only_what_is_safe() {
        let [flooded, rotated, quiet] =
            ["flooded", "rotated", "quiet"].map(|name| Family::from(Path::new(name)));
        let mut schedule = Schedule::default();
        schedule.postpone(&flooded, false);
        schedule.postpone(&rotated, true);
        schedule.wake(&quiet);
        assert_eq!(schedule.next(true), Some((quiet, Turn::Quick)));
        assert_eq!(schedule.next(true), Some((rotated, Turn::Bulk)));
        assert_eq!(schedule.next(true), None);
        assert_eq!(schedule.next(false), Some((flooded, Turn::Bulk)));
        assert!(schedule.is_idle());
    }
}
