//! Steps that change or drop events before they enter the channel.
//!
//! - Only `filter` drops an event.
//! - What comes out is within the batch limits if what went in was.
//! - A step that changes no event's bytes passes the block on without copying it.

mod extract;
mod filter;
mod headers;
mod pattern;
mod replace;
#[cfg(test)]
mod tests;
mod time_format;
mod timestamp;

use std::fmt::Display;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use serde::Deserialize;

pub use self::pattern::Pattern;
pub use self::time_format::TimeFormat;
use crate::batch::{
    Batch, BatchError, Description, Events, EventsBuilder, MAX_DESCRIPTION_BYTES, MAX_HEADER_SETS,
};
use crate::monitor::{Counter, Part};

/// An `interceptors` list, applied in order.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Vec<Interceptor>")]
pub struct Interceptors(Vec<Arc<Interceptor>>);

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Interceptor {
    Filter(filter::Filter),
    Extract(extract::Extract),
    Replace(replace::Replace),
    Timestamp(timestamp::Timestamp),
    Headers(headers::EditHeaders),
}

impl From<Vec<Interceptor>> for Interceptors {
    fn from(steps: Vec<Interceptor>) -> Self {
        Self(steps.into_iter().map(Arc::new).collect())
    }
}

impl Interceptors {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn extend(&mut self, later: &Self) {
        self.0.extend_from_slice(&later.0);
    }

    /// Returns batches that are within the limits and not empty.
    pub fn apply(&self, mut blocks: Vec<Events>, part: &Part) -> Vec<Events> {
        blocks.retain(|events| !events.is_empty());
        self.0.iter().fold(blocks, |blocks, step| {
            blocks.into_iter().flat_map(|events| step.apply(events, part)).collect()
        })
    }

    pub fn seal(&self, events: Vec<Events>, part: &Part) -> Vec<Batch> {
        self.apply(events, part).iter().map(Events::seal).collect()
    }

    /// Like `seal`, but keeps the compressed block if no event's bytes change.
    pub fn reseal(&self, batch: &Batch, part: &Part) -> Result<Vec<Batch>, BatchError> {
        let opened = batch.open()?;
        let seal = |events: &Events| {
            if std::ptr::eq(&**events.text(), &**opened.text()) {
                batch.redescribed(events.description().clone())
            } else {
                events.seal()
            }
        };
        Ok(self.apply(vec![opened.clone()], part).iter().map(seal).collect())
    }
}

impl Interceptor {
    fn apply(&self, events: Events, part: &Part) -> Vec<Events> {
        match self {
            Self::Filter(step) => step.apply(events, part).into_iter().collect(),
            Self::Extract(step) => step.apply(events, part),
            Self::Replace(step) => step.apply(events, part),
            Self::Timestamp(step) => step.apply(events, part),
            Self::Headers(step) => step.apply(events, part),
        }
    }
}

/// One batch, or several if the description has outgrown its limits.
fn fit(text: Bytes, mut description: Description) -> Vec<Events> {
    if description.header_sets.len() == 1 {
        description.header_set_indexes = Vec::new();
    }
    let fits = description.header_sets.len() <= MAX_HEADER_SETS
        && description.to_message().encoded_len() <= MAX_DESCRIPTION_BYTES;
    let events = Events::new(text, description);
    if fits {
        return vec![events];
    }
    let mut builder = EventsBuilder::default();
    events.iter().for_each(|event| builder.push(event.body, event.time_ms, event.headers));
    builder.finish()
}

/// Counts every mishap, but logs only when the count gains a digit, so that a flood stays out of the log.
fn report(part: &Part, counter: Counter, events: u64, message: impl Display, advice: &str) {
    let before = part.counted(counter);
    part.count(counter, events);
    if before.checked_ilog10() != (before + events).checked_ilog10() {
        part.incident(format_args!("{message} (events so far: {})", before + events), advice);
    }
}
