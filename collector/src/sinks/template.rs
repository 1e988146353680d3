//! Settings with `%{header}` and time escapes: paths, topics, keys and tables.

use std::fmt::{self, Write};
use std::str::FromStr;

use foldhash::HashMap;
use jiff::{Timestamp, civil};
use logchute_common::batch::{Events, Headers};
pub use logchute_common::time::Zone;
use serde::Deserialize;

const SECOND_MS: i64 = 1000;
const MINUTE_MS: i64 = 60 * SECOND_MS;
const HOUR_MS: i64 = 60 * MINUTE_MS;
const DAY_MS: i64 = 24 * HOUR_MS;

/// The letters that mean what they do in `strftime`.
const STRFTIME_LETTERS: &str = "YymdHIMSjaAbBpDFGV";
const SYNTAX: &str =
    "use `%{header}`, a time escape such as `%Y`, `%m`, `%d` or `%H`, or `%%` for a percent sign";

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Template {
    source: String,
    pieces: Vec<Piece>,
}

#[derive(Clone, Debug, PartialEq)]
enum Piece {
    Text(String),
    /// `fallback` stands in for a header that is missing or empty.
    Header {
        name: String,
        fallback: String,
    },
    Strftime(String),
    UtcOffset,
    EpochSeconds,
    EpochMilliseconds,
}

/// What a template gives for each event of a batch.
#[derive(Debug, PartialEq)]
pub struct Rendered<T> {
    /// Distinct, in the order of their first events.
    pub values: Vec<T>,
    /// Per event, or empty if there is one value.
    indexes: Vec<u32>,
}

impl<T> Rendered<T> {
    /// Which of the `values` belongs to the event at this index.
    pub fn index_of(&self, event: usize) -> usize {
        self.indexes.get(event).map_or(0, |&index| index as usize)
    }

    pub fn of(&self, event: usize) -> &T {
        &self.values[self.index_of(event)]
    }
}

impl<T: Clone + Eq + std::hash::Hash> Rendered<T> {
    /// Calls `render` once for each header set and stretch of time that `templates` can tell apart.
    pub fn new(events: &Events, templates: &[&Template], render: impl Fn(&Headers, i64) -> T) -> Self {
        let description = events.description();
        let pieces = || templates.iter().flat_map(|template| &template.pieces);
        let by_headers = description.header_sets.len() > 1 && pieces().any(Piece::is_header);
        let step_ms =
            pieces().filter_map(Piece::step_ms).min().filter(|_| !description.time_offsets_ms.is_empty());
        let (mut values, mut by_value, mut by_key) = (Vec::new(), HashMap::default(), HashMap::default());
        let mut previous = None;
        let count = if by_headers || step_ms.is_some() { events.len() } else { events.len().min(1) };
        let index_of = |event: usize| {
            let set = description.header_set_indexes.get(event).map_or(0, |&set| set as usize);
            let offset_ms = description.time_offsets_ms.get(event).copied().unwrap_or(0);
            let time_ms = description.time_ms.wrapping_add(offset_ms);
            let key = (by_headers.then_some(set), step_ms.map(|step_ms| time_ms.div_euclid(step_ms)));
            if let Some((_, index)) = previous.filter(|&(previous, _)| previous == key) {
                return index;
            }
            let index = *by_key.entry(key).or_insert_with(|| {
                let value = render(&description.header_sets[set], time_ms);
                *by_value.entry(value).or_insert_with_key(|value: &T| {
                    values.push(value.clone());
                    values.len() as u32 - 1
                })
            });
            previous = Some((key, index));
            index
        };
        let indexes = (0..count).map(index_of).collect();
        Self { indexes: if values.len() > 1 { indexes } else { Vec::new() }, values }
    }
}

impl Template {
    /// The text, if it is the same for every event.
    pub fn as_constant(&self) -> Option<&str> {
        Some(self.fixed_start()).filter(|_| self.pieces.iter().all(|piece| matches!(piece, Piece::Text(_))))
    }

    /// The text before the first escape that depends on the event.
    pub fn fixed_start(&self) -> &str {
        match self.pieces.first() {
            Some(Piece::Text(text)) => text,
            _ => "",
        }
    }

    pub fn uses_headers(&self) -> bool {
        self.pieces.iter().any(Piece::is_header)
    }

    /// Header values go in as they are.
    pub fn render(&self, headers: &Headers, time_ms: i64, calendar: &Calendar) -> String {
        self.render_escaped(headers, time_ms, calendar, String::push_str)
    }

    /// `push_value` appends a header's value to what has been rendered so far.
    pub fn render_escaped(
        &self,
        headers: &Headers,
        time_ms: i64,
        calendar: &Calendar,
        mut push_value: impl FnMut(&mut String, &str),
    ) -> String {
        let mut text = String::new();
        let local = std::cell::LazyCell::new(|| calendar.local(time_ms));
        for piece in &self.pieces {
            let written = match piece {
                Piece::Text(fixed) => text.write_str(fixed),
                Piece::Header { name, fallback } => {
                    push_value(&mut text, headers.get(name).filter(|v| !v.is_empty()).unwrap_or(fallback));
                    Ok(())
                }
                Piece::Strftime(format) => write!(text, "{}", local.time.strftime(format)),
                Piece::UtcOffset => {
                    let (sign, minutes) =
                        (if local.offset_ms < 0 { '-' } else { '+' }, local.offset_minutes());
                    write!(text, "{sign}{:02}{:02}", minutes / 60, minutes % 60)
                }
                Piece::EpochSeconds => write!(text, "{}", local.rounded_ms / SECOND_MS),
                Piece::EpochMilliseconds => write!(text, "{time_ms}"),
            };
            written.expect("every escape was checked, and the year is in range");
        }
        text
    }

    /// Allocates per distinct value, not per event.
    pub fn render_all(&self, events: &Events, calendar: &Calendar) -> Rendered<String> {
        Rendered::new(events, &[self], |headers, time_ms| self.render(headers, time_ms, calendar))
    }
}

impl Piece {
    fn is_header(&self) -> bool {
        matches!(self, Self::Header { .. })
    }

    /// The piece stays the same for this long. Time zones differ by whole minutes.
    fn step_ms(&self) -> Option<i64> {
        match self {
            Self::Text(_) | Self::Header { .. } => None,
            Self::EpochMilliseconds => Some(1),
            Self::EpochSeconds => Some(SECOND_MS),
            Self::Strftime(format) if format == "%S" => Some(SECOND_MS),
            Self::Strftime(_) | Self::UtcOffset => Some(MINUTE_MS),
        }
    }

    /// Reads one piece from the start of `text`, and returns the rest with it.
    fn parse(text: &str) -> Result<(Self, &str), String> {
        let Some(escape) = text.strip_prefix('%') else {
            let (fixed, rest) = text.split_at(text.find('%').unwrap_or(text.len()));
            return Ok((Self::Text(fixed.to_owned()), rest));
        };
        if let Some(rest) = escape.strip_prefix("[localhost]") {
            return Ok((Self::Text(rustix::system::uname().nodename().to_string_lossy().into()), rest));
        }
        let mut rest = escape.chars();
        let piece = match rest.next().ok_or(format!("it ends with a lone `%`; {SYNTAX}"))? {
            '{' => {
                let (inside, rest) = rest.as_str().split_once('}').ok_or("a `%{` is not closed by `}`")?;
                let (name, fallback) = inside.split_once(":-").unwrap_or((inside, ""));
                if name.trim().is_empty() {
                    return Err("`%{}` needs the name of a header".to_owned());
                }
                return Ok((Self::Header { name: name.trim().to_owned(), fallback: fallback.into() }, rest));
            }
            '%' => Self::Text("%".to_owned()),
            's' => Self::EpochSeconds,
            't' => Self::EpochMilliseconds,
            'z' => Self::UtcOffset,
            // Flume's unpadded month, day and hours.
            'n' => Self::Strftime("%-m".to_owned()),
            'e' => Self::Strftime("%-d".to_owned()),
            'k' => Self::Strftime("%-H".to_owned()),
            'l' => Self::Strftime("%-I".to_owned()),
            letter if STRFTIME_LETTERS.contains(letter) => Self::Strftime(format!("%{letter}")),
            other => return Err(format!("`%{other}` is not an escape; {SYNTAX}")),
        };
        Ok((piece, rest.as_str()))
    }
}

impl FromStr for Template {
    type Err = String;

    fn from_str(source: &str) -> Result<Self, String> {
        let (mut pieces, mut rest) = (Vec::new(), source);
        while !rest.is_empty() {
            let (piece, after) = Piece::parse(rest)?;
            match (pieces.last_mut(), piece) {
                (Some(Piece::Text(text)), Piece::Text(more)) => text.push_str(&more),
                (_, piece) => pieces.push(piece),
            }
            rest = after;
        }
        Ok(Self { source: source.to_owned(), pieces })
    }
}

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        source.parse()
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.source)
    }
}

/// How time escapes read an event's time. The default is UTC, not rounded.
#[derive(Clone, Debug, Default)]
pub struct Calendar {
    pub time_zone: Zone,
    pub round: Option<Rounding>,
}

struct Local {
    time: civil::DateTime,
    offset_ms: i64,
    rounded_ms: i64,
}

impl Local {
    fn offset_minutes(&self) -> i64 {
        self.offset_ms.abs() / MINUTE_MS
    }
}

impl Calendar {
    fn local(&self, time_ms: i64) -> Local {
        let instant = timestamp(time_ms);
        let offset = self.time_zone.0.to_offset(instant);
        let offset_ms = i64::from(offset.seconds()) * SECOND_MS;
        let excess_ms = self.round.map_or(0, |Rounding { step_ms, within_ms }| {
            (instant.as_millisecond() + offset_ms).rem_euclid(within_ms) % step_ms
        });
        let rounded_ms = (instant.as_millisecond() - excess_ms).max(0);
        Local { time: offset.to_datetime(timestamp(rounded_ms)), offset_ms, rounded_ms }
    }
}

/// Senders choose an event's time, so it is held to the years 1970 to 9999.
pub fn timestamp(time_ms: i64) -> Timestamp {
    Timestamp::from_millisecond(time_ms.max(0)).unwrap_or(Timestamp::MAX)
}

/// A `round` setting. As in Flume, the count starts anew with each minute, hour or day.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Rounding {
    step_ms: i64,
    within_ms: i64,
}

impl TryFrom<String> for Rounding {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let step_ms =
            humantime::parse_duration(&text).map_or(0, |step| step.as_millis().try_into().unwrap_or(0));
        [(SECOND_MS, MINUTE_MS), (MINUTE_MS, HOUR_MS), (HOUR_MS, DAY_MS)]
            .into_iter()
            .find(|&(unit_ms, within_ms)| step_ms % unit_ms == 0 && (1..=within_ms).contains(&step_ms))
            .map(|(_, within_ms)| Self { step_ms, within_ms })
            .ok_or(format!(
                "{text:?} is not 1 to 60 seconds, 1 to 60 minutes or 1 to 24 hours, such as \"10m\""
            ))
    }
}

#[cfg(test)]
mod tests;
