use jiff::tz::TimeZone;
use serde::Deserialize;

use super::pattern::Pattern;
use super::time_format::{Reading, TimeFormat};
use super::{fit, report};
use crate::batch::{Description, Events};
use crate::monitor::{Counter, Part};
use crate::time::Zone;

/// How much of a text that is no time goes into the log.
const QUOTED_BYTES: usize = 40;

/// Takes each event's time from its text.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Timestamp {
    regex: Pattern,
    format: TimeFormat,
    #[serde(default = "local_zone")]
    time_zone: Zone,
}

/// A program that logs no zone almost always logs its machine's time.
fn local_zone() -> Zone {
    Zone(TimeZone::system())
}

impl Timestamp {
    pub fn apply(&self, events: Events, part: &Part) -> Vec<Events> {
        let group = self.group();
        let mut scan = self.regex.scan(&events, group + 1);
        let arrival_ms = events.description().time_ms;
        let mut latest: Option<Reading> = None;
        let (mut unparsed, mut first_fault) = (0, None);
        let mut times_ms = Vec::with_capacity(events.len());
        for event in events.iter() {
            let text = scan.enter(&event).then(|| scan.group(group)).flatten().map(|at| &event.body[at]);
            let time_ms = text.and_then(|text| {
                latest.as_ref().and_then(|latest| latest.same_second(text)).or_else(|| {
                    match self.format.read(text, &self.time_zone.0, arrival_ms) {
                        Ok(reading) => latest.insert(reading).same_second(text),
                        Err(fault) => {
                            first_fault.get_or_insert((text, fault));
                            None
                        }
                    }
                })
            });
            unparsed += u64::from(time_ms.is_none());
            times_ms.push(time_ms.unwrap_or(event.time_ms));
        }
        if unparsed > 0 {
            self.report(part, unparsed, first_fault);
        }
        let time_ms = times_ms.first().copied().unwrap_or(arrival_ms);
        let mut time_offsets_ms = times_ms;
        time_offsets_ms.iter_mut().for_each(|time| *time = time.wrapping_sub(time_ms));
        if time_offsets_ms.iter().all(|&offset| offset == 0) {
            time_offsets_ms = Vec::new();
        }
        fit(events.text().clone(), Description { time_ms, time_offsets_ms, ..events.description().clone() })
    }

    /// The group named `time`, or else the first, or else the whole match.
    fn group(&self) -> usize {
        let named = self.regex.group_names().position(|name| name == Some("time"));
        named.unwrap_or_else(|| usize::from(self.regex.group_names().count() > 1))
    }

    fn report(&self, part: &Part, unparsed: u64, fault: Option<(&[u8], anyhow::Error)>) {
        let message = match fault {
            Some((text, fault)) => {
                let text = String::from_utf8_lossy(&text[..text.len().min(QUOTED_BYTES)]);
                format!("{text:?} is not a time in the format `{}`: {fault:#}", self.format)
            }
            None => format!("an event does not match the `timestamp` pattern {:?}", self.regex),
        };
        let advice = "Such events keep the time they had. Check the interceptor's `regex` and `format`";
        report(part, Counter::UnparsedTimes, unparsed, message, advice);
    }
}
