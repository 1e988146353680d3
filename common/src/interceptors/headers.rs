use serde::Deserialize;

use super::pattern::Pattern;
use super::{fit, report};
use crate::batch::{Events, Headers, MAX_HEADER_VALUE_BYTES, MAX_HEADERS};
use crate::config::{NonEmpty, checked_headers};
use crate::monitor::{Counter, Part};

/// Works on header sets, and never looks at an event. Its settings apply in the order of these fields.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct EditHeaders {
    /// Each new name, and the header whose value it takes.
    #[serde(default, deserialize_with = "checked_headers")]
    copy: Headers,
    remove: Option<NonEmpty<String>>,
    remove_matching: Option<Pattern>,
    #[serde(default, deserialize_with = "checked_headers")]
    set: Headers,
    #[serde(default, deserialize_with = "checked_headers")]
    set_if_absent: Headers,
}

impl EditHeaders {
    pub fn apply(&self, events: Events, part: &Part) -> Vec<Events> {
        let mut description = events.description().clone();
        let is_exact: Vec<_> = description.header_sets.iter_mut().map(|set| self.edit(set)).collect();
        if is_exact.contains(&false) {
            report_altered(part, events.iter().filter(|event| !is_exact[event.header_set]).count());
        }
        fit(events.text().clone(), description)
    }

    /// Whether there was room for every header.
    fn edit(&self, headers: &mut Headers) -> bool {
        let (before, mut is_exact) = (headers.clone(), true);
        for (name, from) in self.copy.iter() {
            is_exact &= before.get(from).is_none_or(|value| put(headers, name, value.as_bytes()));
        }
        headers.retain(|name| {
            !self.remove.as_ref().is_some_and(|names| names.iter().any(|known| known == name))
                && !self.remove_matching.as_ref().is_some_and(|pattern| pattern.is_match(name))
        });
        for (name, value) in self.set.iter() {
            is_exact &= put(headers, name, value.as_bytes());
        }
        for (name, value) in self.set_if_absent.iter() {
            is_exact &= headers.contains(name) || put(headers, name, value.as_bytes());
        }
        is_exact
    }
}

/// Sets a header within the limits, and says whether it now has exactly this value.
pub(super) fn put(headers: &mut Headers, name: &str, value: &[u8]) -> bool {
    if headers.len() >= MAX_HEADERS && !headers.contains(name) {
        return false;
    }
    let text = String::from_utf8_lossy(value);
    let text = &text[..text.floor_char_boundary(MAX_HEADER_VALUE_BYTES)];
    headers.insert(name, text);
    text.as_bytes() == value
}

pub(super) fn report_altered(part: &Part, events: usize) {
    let message = format_args!(
        "an interceptor repaired a header value that was not UTF-8, cut one to {MAX_HEADER_VALUE_BYTES} bytes, \
         or left out a header past the first {MAX_HEADERS}"
    );
    let advice = "The events themselves are whole. Narrow the `extract` pattern, or set fewer headers";
    report(part, Counter::AlteredHeaders, events as u64, message, advice);
}
