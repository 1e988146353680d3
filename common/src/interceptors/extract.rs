use foldhash::HashMap;
use serde::Deserialize;

use super::fit;
use super::headers::{put, report_altered};
use super::pattern::{Pattern, Scan};
use crate::batch::{Description, Event, Events, MAX_HEADER_NAME_BYTES, MAX_HEADER_VALUE_BYTES};
use crate::monitor::Part;

/// Sets a header for each named group that takes part in an event's first match.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Extract {
    regex: Groups,
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "Pattern")]
struct Groups {
    pattern: Pattern,
    /// With their numbers.
    names: Vec<(usize, String)>,
}

impl TryFrom<Pattern> for Groups {
    type Error = String;

    fn try_from(pattern: Pattern) -> Result<Self, String> {
        let named =
            pattern.group_names().enumerate().filter_map(|(number, name)| Some((number, name?.into())));
        let names: Vec<(usize, String)> = named.collect();
        if names.is_empty() {
            Err(r"the pattern needs a named group, such as `(?<level>\w+)`, to name the header".to_owned())
        } else if names.iter().any(|(_, name)| name.len() > MAX_HEADER_NAME_BYTES) {
            Err(format!("a group's name can have at most {MAX_HEADER_NAME_BYTES} bytes"))
        } else {
            Ok(Self { pattern, names })
        }
    }
}

impl Extract {
    pub fn apply(&self, events: Events, part: &Part) -> Vec<Events> {
        let Groups { pattern, names } = &self.regex;
        let mut scan = pattern.scan(&events, names.last().map_or(0, |(number, _)| number + 1));
        let (mut known, mut key) = (HashMap::<Vec<u8>, u32>::default(), Vec::new());
        let (mut header_sets, mut is_altered) = (Vec::new(), Vec::new());
        let mut header_set_indexes = Vec::with_capacity(events.len());
        for event in events.iter() {
            let groups = if scan.enter(&event) { names.as_slice() } else { &[] };
            key.clear();
            key.extend((event.header_set as u32).to_le_bytes());
            for (number, _) in groups {
                let value = value_of(&scan, &event, *number);
                key.extend(value.map_or(u32::MAX, |value| value.len() as u32).to_le_bytes());
                key.extend_from_slice(value.unwrap_or_default());
            }
            header_set_indexes.push(known.get(&key).copied().unwrap_or_else(|| {
                let (mut headers, mut is_exact) = (event.headers.clone(), true);
                for (number, name) in groups {
                    is_exact &=
                        value_of(&scan, &event, *number).is_none_or(|value| put(&mut headers, name, value));
                }
                let index = header_sets.len() as u32;
                header_sets.push(headers);
                is_altered.push(!is_exact);
                known.insert(key.clone(), index);
                index
            }));
        }
        report_altered(part, header_set_indexes.iter().filter(|&&set| is_altered[set as usize]).count());
        let description = Description { header_sets, header_set_indexes, ..events.description().clone() };
        fit(events.text().clone(), description)
    }
}

/// Of a value that is too long, just enough to cut it at a character and to see that it was cut.
fn value_of<'a>(scan: &Scan, event: &Event<'a>, group: usize) -> Option<&'a [u8]> {
    let value = &event.body[scan.group(group)?];
    Some(&value[..value.len().min(MAX_HEADER_VALUE_BYTES + char::MAX_LEN_UTF8)])
}
