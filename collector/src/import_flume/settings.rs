//! The file's settings, each with a record of its fate.
//!
//! - A setting on which nobody passes a verdict ends as unsupported, so none can be dropped silently.
//! - A later verdict replaces an earlier one, except that an unsupported setting stays so and gathers reasons.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Bound;

use super::properties::{Properties, Property};
use super::report::{Fate, Finding, KNOCK_ON, Report};

const UNKNOWN: &str = "this setting is not known to the importer; if it is misspelt, Flume ignores it too";

/// Reasons that many kinds of part share.
pub const BATCHING: &str = "batches size themselves";
pub const RETRYING: &str = "failures are retried without end, with timeouts and delays that need no tuning";

pub struct Settings {
    properties: Properties,
    verdicts: RefCell<BTreeMap<String, (Fate, String)>>,
}

impl Settings {
    pub fn new(properties: Properties) -> Self {
        Self { properties, verdicts: RefCell::default() }
    }

    pub fn root(&self) -> Scope<'_> {
        Scope { settings: self, prefix: String::new() }
    }

    pub fn into_report(self, mut findings: Vec<Finding>) -> Report {
        self.root().settle_rest(Fate::Unsupported, UNKNOWN);
        findings.extend(self.verdicts.into_inner().into_iter().map(|(key, (fate, mut note))| {
            let property = self.properties.get(&key);
            if fate != Fate::Unnecessary && property.is_some_and(|property| property.value.contains(" #")) {
                note += " (a `#` after a value is part of the value, in Flume too)";
            }
            Finding { fate, line: property.map(|property| property.line), key, note }
        }));
        findings.sort();
        Report(findings)
    }
}

/// The settings whose keys start alike, such as those of one source.
#[derive(Clone)]
pub struct Scope<'a> {
    settings: &'a Settings,
    /// Empty, or ends with a dot.
    prefix: String,
}

impl<'a> Scope<'a> {
    pub fn under(&self, name: &str) -> Self {
        Self { settings: self.settings, prefix: format!("{}{name}.", self.prefix) }
    }

    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.settings.properties.get(&format!("{}{key}", self.prefix)).map(|property| property.value.as_str())
    }

    /// The keys are relative to this scope.
    pub fn entries(&self) -> Vec<(&'a str, &'a str)> {
        let after =
            self.settings.properties.range::<str, _>((Bound::Included(&*self.prefix), Bound::Unbounded));
        after
            .map_while(|(key, Property { value, .. })| Some((key.strip_prefix(&self.prefix)?, &**value)))
            .collect()
    }

    /// A list that is separated by white space, without repeats.
    pub fn names(&self, key: &str) -> Vec<&'a str> {
        let mut seen = std::collections::BTreeSet::new();
        self.get(key).unwrap_or_default().split_whitespace().filter(|&name| seen.insert(name)).collect()
    }

    /// As in Java, whatever is not `true` is false.
    pub fn flag(&self, key: &str, default: bool) -> bool {
        self.get(key).map_or(default, |value| value.eq_ignore_ascii_case("true"))
    }

    /// A value that is no count is reported, and then treated as not set.
    pub fn count(&self, key: &str) -> Option<u64> {
        let count = self.get(key)?.parse().ok();
        if count.is_none() {
            self.unsupported(key, "the value is not a plain count");
        }
        count
    }

    /// The `type`, as an alias in lower case, if it is one of `known`, which pairs aliases with class names.
    pub fn kind(&self, known: &[(&'static str, &str)]) -> Option<&'static str> {
        let written = self.get("type")?;
        let class = written.strip_prefix("org.apache.flume.");
        let is_meant =
            |(alias, name): &&(&str, &str)| written.eq_ignore_ascii_case(alias) || class == Some(name);
        known.iter().find(is_meant).map(|(alias, _)| *alias)
    }

    /// Why a part whose `type` is not known has to be left out.
    pub fn unknown_kind(&self, part: &str) -> Refusal {
        match self.get("type") {
            Some(kind) => Refusal::new("type", format!("logchute has no {part} like `{kind}`")),
            None => Refusal::missing("type"),
        }
    }

    /// Returns the value, and records where it goes.
    pub fn carry(&self, key: &str, note: impl Into<String>) -> Option<&'a str> {
        self.get(key).inspect(|_| self.judge(key, Fate::CarriedOver, note.into()))
    }

    pub fn require(&self, key: &str, note: impl Into<String>) -> Result<&'a str, Refusal> {
        self.carry(key, note).ok_or_else(|| Refusal::missing(key))
    }

    /// `keys` are separated by spaces. Those that are not set are passed over.
    pub fn unnecessary(&self, keys: &str, why: &str) {
        self.present(keys).for_each(|key| self.unnecessary_key(key, why));
    }

    /// For a key from the file, which may itself hold a space.
    pub fn unnecessary_key(&self, key: &str, why: &str) {
        self.judge(key, Fate::Unnecessary, why.to_owned());
    }

    /// Like `unnecessary`, for settings that have no counterpart.
    pub fn lacking(&self, keys: &str, why: &str) {
        self.present(keys).for_each(|key| self.unsupported(key, why));
    }

    /// A setting without a counterpart, which matters only if it asks for something else than logchute does.
    pub fn lacking_if(&self, differs: bool, key: &str, why: &str) {
        if differs { self.unsupported(key, why) } else { self.unnecessary(key, why) }
    }

    /// A switch that has no counterpart, which matters only if it is on.
    pub fn lacking_if_on(&self, key: &str, why: &str) {
        if self.flag(key, false) { self.unsupported(key, why) } else { self.unnecessary(key, "it is off") }
    }

    /// Reports the setting even if the file leaves it at its default.
    pub fn unsupported(&self, key: &str, why: impl Into<String>) {
        self.judge(key, Fate::Unsupported, why.into());
    }

    /// Passes a verdict on each setting that has none yet.
    pub fn settle_rest(&self, fate: Fate, note: &str) {
        let mut verdicts = self.settings.verdicts.borrow_mut();
        for (key, _) in self.entries() {
            verdicts.entry(format!("{}{key}", self.prefix)).or_insert_with(|| (fate, note.to_owned()));
        }
    }

    /// Reports that the whole source, sink or interceptor is not in the output.
    pub fn leave_out(&self, part: &str, Refusal { key, why }: Refusal) {
        self.unsupported(&key, format!("{why}, so this {part} is left out"));
        self.leave_out_for(part);
    }

    /// The same for the settings of a part whose refusal is reported elsewhere.
    pub fn leave_out_for(&self, part: &str) {
        let note = format!("{KNOCK_ON} {part}");
        self.settle_rest(Fate::Unsupported, &note);
        for (key, _) in self.entries() {
            let fate = self.settings.verdicts.borrow()[&format!("{}{key}", self.prefix)].0;
            if fate == Fate::CarriedOver {
                self.unsupported(key, &note);
            }
        }
    }

    fn present<'k>(&self, keys: &'k str) -> impl Iterator<Item = &'k str> {
        keys.split_whitespace().filter(|key| self.get(key).is_some())
    }

    fn judge(&self, key: &str, fate: Fate, note: String) {
        let (mut verdicts, key) = (self.settings.verdicts.borrow_mut(), format!("{}{key}", self.prefix));
        match verdicts.get_mut(&key) {
            Some((Fate::Unsupported, earlier)) if fate == Fate::Unsupported && !earlier.contains(&note) => {
                *earlier += &format!("; {note}");
            }
            Some((Fate::Unsupported, _)) => {}
            _ => drop(verdicts.insert(key, (fate, note))),
        }
    }
}

/// The setting that keeps a part from being imported.
pub struct Refusal {
    key: String,
    why: String,
}

impl Refusal {
    pub fn new(key: &str, why: impl Into<String>) -> Self {
        Self { key: key.to_owned(), why: why.into() }
    }

    pub fn missing(key: &str) -> Self {
        Self::new(key, "Flume needs this setting too")
    }
}
