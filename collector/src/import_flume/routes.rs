//! Flume's selectors and channels, as `when` and `otherwise` on sinks.
//!
//! An event's way through Flume depends only on its *case*: its source, and the value of that source's selector
//! header if the selector names that value. Rules are judged on all cases, so a sink never gets an event that it
//! would not have got in Flume, and any event that it would miss is reported.

use std::collections::{BTreeMap, BTreeSet};

use super::document::{Table, Value};
use super::settings::{Refusal, Scope};
use super::sinks::Output;
use super::sources::{Home, Source, unused_name};

/// Names the source where the header `source` is not ours to rely on.
const ORIGIN_HEADER: &str = "flume_source";

const SELECTORS: &[(&str, &str)] = &[
    ("replicating", "channel.ReplicatingChannelSelector"),
    ("multiplexing", "channel.MultiplexingChannelSelector"),
];

/// Channels, and whether each is required.
type Reach<'a> = BTreeMap<&'a str, bool>;

#[derive(Default)]
pub struct Selector<'a> {
    header: &'a str,
    by_value: BTreeMap<&'a str, Reach<'a>>,
    /// For every other value, and for none.
    default: Reach<'a>,
}

impl<'a> Selector<'a> {
    pub fn import(source: &Scope<'a>, agent_channels: &[&str]) -> Self {
        const NOTE: &str = "which sinks take the source's events";
        let read = |scope: &Scope<'a>, key: &str, among: &[&str]| {
            scope.carry(key, NOTE);
            let (known, unknown): (Vec<_>, Vec<_>) =
                scope.names(key).into_iter().partition(|name| among.contains(name));
            if let Some(name) = unknown.first() {
                scope.unsupported(key, format!("`{name}` is not among the channels that can be named here"));
            }
            known
        };
        let reach =
            |channels: Vec<&'a str>, is_required| channels.into_iter().map(move |name| (name, is_required));
        let (channels, selector) = (read(source, "channels", agent_channels), source.under("selector"));
        selector.carry("type", NOTE);
        match selector.get("type").map_or(Some("replicating"), |_| selector.kind(SELECTORS)) {
            Some("replicating") => {
                let optional = read(&selector, "optional", &channels);
                Self {
                    default: reach(channels, true).chain(reach(optional, false)).collect(),
                    ..Self::default()
                }
            }
            Some(_) => {
                let header =
                    selector.carry("header", "the header in `when`").unwrap_or("flume.selector.header");
                let default: Reach = reach(read(&selector, "default", &channels), true).collect();
                let (mapping, optional) = (selector.under("mapping"), selector.under("optional"));
                let mut by_value = BTreeMap::<_, Reach>::new();
                for (value, _) in mapping.entries() {
                    by_value.insert(value, reach(read(&mapping, value, &channels), true).collect());
                }
                for (value, _) in optional.entries() {
                    let required = by_value.remove(value).unwrap_or_else(|| default.clone());
                    by_value.insert(
                        value,
                        reach(read(&optional, value, &channels), false).chain(required).collect(),
                    );
                }
                Self { header, by_value, default }
            }
            None => {
                selector.unsupported(
                    "type",
                    "logchute has no such selector, so only the source's first channel is fed",
                );
                Self { default: reach(channels, true).take(1).collect(), ..Self::default() }
            }
        }
    }

    pub fn reaches(&self, channel: &str) -> bool {
        self.cases().any(|reach| reach.contains_key(channel))
    }

    fn cases(&self) -> impl Iterator<Item = &Reach<'a>> {
        self.by_value.values().chain([&self.default])
    }

    fn sends_all_to(&self, channel: &str) -> bool {
        self.cases().all(|reach| reach.contains_key(channel))
    }

    /// Forgets the channels that lead nowhere, and then the values that fare like any other.
    fn narrow(&mut self, outputs: &[Output]) {
        for reach in self.by_value.values_mut().chain([&mut self.default]) {
            reach.retain(|&channel, _| outputs.iter().any(|output| output.channel == channel));
        }
        self.by_value.retain(|_, reach| *reach != self.default);
    }
}

/// Returns the sinks' tables by name. One sink becomes several where a single rule cannot say what it takes.
pub fn connect(sources: &mut Vec<Source>, mut outputs: Vec<Output>) -> Vec<(String, Table)> {
    let has_outputs = !outputs.is_empty();
    sources.iter_mut().for_each(|source| source.selector.narrow(&outputs));
    sources.retain(|source| {
        // With no collector at all, an agent only waits for one.
        let is_kept = source.selector.cases().any(|reach| !reach.is_empty())
            || (!has_outputs && source.home == Home::Agent);
        if !is_kept && source.is_imported() {
            source.scope.leave_out(
                "source",
                Refusal::new("channels", "none of its channels leads to an imported sink"),
            );
        }
        is_kept
    });
    outputs.retain(|output| {
        let is_fed =
            sources.is_empty() || sources.iter().any(|source| source.selector.reaches(output.channel));
        if !is_fed {
            output.scope.leave_out("sink", Refusal::new("channel", "no source feeds its channel"));
        }
        is_fed
    });

    let is_source_header_ours =
        sources.iter().all(|source| source.keeps_source_header() && source.selector.header != "source");
    let origin = if is_source_header_ours { "source" } else { ORIGIN_HEADER };
    let sinks = Router { sources, outputs: &outputs, origin }.sinks();
    let mut whens = sinks.iter().filter_map(|(_, table)| table.get("when"));
    if whens.any(|when| matches!(when, Value::Table(when) if when.get(ORIGIN_HEADER).is_some())) {
        sources.iter_mut().for_each(|source| source.mark(ORIGIN_HEADER));
    }
    sinks
}

struct Router<'r, 'a> {
    sources: &'r [Source<'a>],
    outputs: &'r [Output<'a>],
    origin: &'static str,
}

impl Router<'_, '_> {
    fn sinks(&self) -> Vec<(String, Table)> {
        let mut taken: BTreeSet<_> = self.outputs.iter().map(|output| output.name.clone()).collect();
        let mut sinks = Vec::new();
        for output in self.outputs {
            for (index, mut table) in self.tables_for(output).into_iter().enumerate() {
                if self.is_optional(output.channel) {
                    table.set("optional", true);
                }
                let name = match index {
                    0 => output.name.clone(),
                    _ => unused_name(&format!("{}-{}", output.name, index + 1), &mut taken),
                };
                sinks.push((name, table));
            }
        }
        if sinks.iter().all(|(_, table)| table.get("optional").is_some()) {
            sinks.iter_mut().for_each(|(_, table)| table.remove("optional"));
        }
        self.report_gaps(&sinks);
        sinks
    }

    fn tables_for(&self, Output { channel, table, scope, .. }: &Output) -> Vec<Table> {
        if self.takes_all(channel) {
            return vec![table.clone()];
        }
        let mut tables: Vec<_> = self.whens(channel).map(|when| table.clone().with("when", when)).collect();
        let needs_otherwise = |source: &&Source| {
            source.selector.default.contains_key(channel) && !source.selector.sends_all_to(channel)
        };
        let needing: Vec<_> = self.sources.iter().filter(needs_otherwise).collect();
        let takes_too_much = self.cases_without_when().any(|reach| !reach.contains_key(channel));
        let takes_too_little = needing.iter().any(|source| self.default_has_when(&source.selector));
        if !needing.is_empty() && !takes_too_much && !takes_too_little {
            tables.push(table.clone().with("otherwise", true));
            return tables;
        }
        for source in needing {
            let why = format!(
                "`otherwise` takes what no sink's `when` matches, which is not the same here, so the sink of \
                 `{channel}` does not get the events with other values"
            );
            source.scope.unsupported("selector.default", why);
        }
        if tables.is_empty() {
            scope.leave_out("sink", Refusal::new("channel", "no rule selects exactly its channel's events"));
        }
        tables
    }

    /// For all that a channel gets but a selector's default. No event matches two of them.
    fn whens(&self, channel: &str) -> impl Iterator<Item = Table> {
        let mut by_values = BTreeMap::<Option<(&str, Vec<&str>)>, Vec<&Source>>::new();
        for source in self.sources {
            let Selector { header, by_value, .. } = &source.selector;
            let values =
                by_value.iter().filter(|(_, reach)| reach.contains_key(channel)).map(|(&value, _)| value);
            match values.collect::<Vec<_>>() {
                _ if source.selector.sends_all_to(channel) => by_values.entry(None).or_default().push(source),
                values if values.is_empty() => {}
                values => by_values.entry(Some((header, values))).or_default().push(source),
            }
        }
        let one_or_list =
            |values: Vec<&str>| if let [one] = values[..] { Value::from(one) } else { values.into() };
        by_values.into_iter().map(move |(values, sources)| {
            let mut when = Table::default();
            if sources.len() < self.sources.len() {
                let per_source = if self.origin == ORIGIN_HEADER { 1 } else { usize::MAX };
                let names = sources.iter().flat_map(|source| source.names().into_iter().take(per_source));
                when.set(self.origin, one_or_list(names.collect()));
            }
            if let Some((header, values)) = values {
                when.set(header, one_or_list(values));
            }
            when
        })
    }

    /// What `otherwise` takes. The sink of a channel that gets everything has no `when`.
    fn cases_without_when(&self) -> impl Iterator<Item = &Reach<'_>> {
        let selectors = || self.sources.iter().map(|source| &source.selector);
        let named = selectors().flat_map(|selector| selector.by_value.values());
        let defaulting = selectors().filter(|selector| !self.default_has_when(selector));
        named
            .filter(|reach| reach.keys().all(|channel| self.takes_all(channel)))
            .chain(defaulting.map(|selector| &selector.default))
    }

    /// A `when` cannot name "any other value", so it matches a default only by taking the whole source.
    fn default_has_when(&self, selector: &Selector) -> bool {
        selector.default.keys().any(|channel| !self.takes_all(channel) && selector.sends_all_to(channel))
    }

    fn takes_all(&self, channel: &str) -> bool {
        self.cases().all(|reach| reach.contains_key(channel))
    }

    fn is_optional(&self, channel: &str) -> bool {
        !self.sources.is_empty() && self.cases().all(|reach| reach.get(channel) != Some(&true))
    }

    fn cases(&self) -> impl Iterator<Item = &Reach<'_>> {
        self.sources.iter().flat_map(|source| source.selector.cases())
    }

    fn report_gaps(&self, sinks: &[(String, Table)]) {
        let is_required = |channel: &str| {
            let mut required = sinks.iter().filter(|(_, table)| table.get("optional").is_none());
            required
                .any(|(name, _)| self.outputs.iter().any(|own| own.name == *name && own.channel == channel))
        };
        for Source { scope, selector, .. } in self.sources.iter().filter(|_| !sinks.is_empty()) {
            let by_value = selector.by_value.iter().map(|(value, reach)| (Some(value), reach));
            for (value, reach) in by_value.chain([(None, &selector.default)]) {
                let key = |kind: &str, for_default: &str| {
                    format!(
                        "selector.{}",
                        value.map_or(for_default.to_owned(), |value| format!("{kind}.{value}"))
                    )
                };
                if reach.is_empty() {
                    let why = "these events reach no imported sink, so they go to the dead letters; \
                               to discard them, add a `filter` interceptor";
                    scope.unsupported(&key("mapping", "default"), why);
                }
                if let Some((channel, _)) =
                    reach.iter().find(|&(channel, &required)| !required && is_required(channel))
                {
                    let why = format!(
                        "the sink of `{channel}` stays required: a sink is optional for all its events or none, \
                         and one sink must be required"
                    );
                    scope.unsupported(&key("optional", "optional"), why);
                }
            }
        }
    }
}
