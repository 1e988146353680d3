//! Which sink takes which events.
//!
//! Rules are saved with the position from which they apply. So every sink judges an event by the same rules,
//! however far behind it is, and a change of config cannot drop an event between two sinks.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use logchute_common::batch::{Batch, Headers};
use logchute_common::channel::{Changes, Position, Shelf, Span, State};
use logchute_common::sync::Locked;
use serde::{Deserialize, Serialize};

/// The built-in sink that puts the events that no other takes into the dead letters.
pub const UNROUTED: &str = "(unrouted)";

/// Saved as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    All,
    /// Each header must have one of its values.
    When(BTreeMap<String, Vec<String>>),
    /// The events that no `When` matches.
    Otherwise,
}

/// By sink name.
pub type Rules = BTreeMap<String, Rule>;

/// Whether some event could match none of the rules.
pub fn may_leave_events(rules: &Rules) -> bool {
    rules.values().all(|rule| matches!(rule, Rule::When(_)))
}

/// What a sink takes of a batch.
#[derive(Debug, PartialEq)]
pub enum Selection {
    All,
    Nothing,
    /// By header set.
    Some(Vec<bool>),
}

impl Selection {
    pub fn takes(&self, header_set: usize) -> bool {
        match self {
            Self::All => true,
            Self::Nothing => false,
            Self::Some(taken) => taken[header_set],
        }
    }
}

/// Each set of rules, by the position from which it applies.
#[derive(Debug, Default)]
pub struct Routing(Mutex<BTreeMap<Position, Arc<Rules>>>);

impl Routing {
    pub fn shelf() -> Shelf {
        Shelf::notes("(routing)")
    }

    pub fn restore(saved: &State) -> anyhow::Result<Self> {
        let entry = |(key, value): (&Vec<u8>, &bytes::Bytes)| {
            let rules: Rules = serde_json::from_slice(value)?;
            anyhow::Ok((Position::from_be_bytes(key.as_slice().try_into()?), Arc::new(rules)))
        };
        Ok(Self(Mutex::new(saved.iter().map(entry).collect::<Result<_, _>>()?)))
    }

    /// The first rules of a channel apply to all that it holds.
    pub fn apply_from(&mut self, head: Position, rules: Rules) {
        let mut history = self.0.locked();
        match history.last_key_value() {
            Some((_, last)) if **last == rules => {}
            Some(_) => drop(history.insert(head, rules.into())),
            None => drop(history.insert(0, rules.into())),
        }
    }

    /// Drops the rules that apply only before `position`.
    pub fn forget_before(&mut self, position: Position) {
        let mut history = self.0.locked();
        if let Some((&in_force, _)) = history.range(..=position).next_back() {
            *history = history.split_off(&in_force);
        }
    }

    pub fn rename(&mut self, old: &str, new: &str) {
        for rules in self.0.locked().values_mut().map(Arc::make_mut) {
            // An earlier sink of that name still decides what `otherwise` means here.
            let earlier = rules.remove(new).map(|rule| (format!("({}) {new}", rules.len()), rule));
            let renamed = rules.remove(old).map(|rule| (new.to_owned(), rule));
            rules.extend(earlier.into_iter().chain(renamed));
        }
    }

    /// Gives the newest span of the channel to one sink alone. The result must be committed with that span.
    pub fn reserve_for(&self, sink: &str, span: Span) -> Changes {
        let mut history = self.0.locked();
        let current = history.last_key_value().map(|(_, rules)| rules.clone()).unwrap_or_default();
        let entries =
            [(span.start, Arc::new([(sink.to_owned(), Rule::All)].into())), (span.end, current)].into();
        let changes = Self::shelf().place(Changes::between(&State::new(), &encode(&entries)));
        history.extend(entries);
        changes
    }

    /// What must be committed to replace `saved` with these rules.
    pub fn changes_from(&self, saved: &State) -> Changes {
        Self::shelf().place(Changes::between(saved, &encode(&self.0.locked())))
    }

    pub fn select(&self, sink: &str, position: Position, batch: &Batch) -> Selection {
        let in_force = self.0.locked().range(..=position).next_back().map(|(_, rules)| rules.clone());
        let Some(rules) = &in_force else { return Selection::Nothing };
        let sets = batch.description().header_sets.iter();
        let taken: Vec<_> = sets.map(|set| takes(rules, sink, set)).collect();
        match (taken.contains(&true), taken.contains(&false)) {
            (_, false) => Selection::All,
            (false, _) => Selection::Nothing,
            _ => Selection::Some(taken),
        }
    }
}

fn encode(history: &BTreeMap<Position, Arc<Rules>>) -> State {
    let json = |rules: &Rules| serde_json::to_vec(rules).expect("rules are made of strings");
    history.iter().map(|(from, rules)| (from.to_be_bytes().to_vec(), json(rules).into())).collect()
}

pub fn takes(rules: &Rules, sink: &str, headers: &Headers) -> bool {
    let matches = |rule: &Rule| match rule {
        Rule::When(wanted) => wanted
            .iter()
            .all(|(name, values)| headers.get(name).is_some_and(|v| values.iter().any(|value| value == v))),
        _ => false,
    };
    match rules.get(sink) {
        Some(Rule::All) => true,
        Some(Rule::Otherwise) => !rules.values().any(matches),
        Some(rule) => matches(rule),
        None => sink == UNROUTED && may_leave_events(rules) && !rules.values().any(matches),
    }
}

#[cfg(test)]
mod tests {
    use logchute_common::batch::Events;

    use super::*;

    fn when(level: &str) -> Rule {
        Rule::When([("level".to_owned(), vec![level.to_owned()])].into())
    }

    fn takers(routing: &Routing, position: Position, level: &str) -> Vec<&'static str> {
        let batch = Events::from_lines("x\n".into(), [("level", level)].into(), 0).seal();
        let sinks = ["a", "b", "c", UNROUTED].into_iter();
        sinks.filter(|sink| routing.select(sink, position, &batch) == Selection::All).collect()
    }

    #[test]
    fn an_event_is_judged_by_the_rules_of_its_own_position() {
        let mut routing = Routing::default();
        routing.apply_from(
            7,
            [("a".into(), when("error")), ("b".into(), Rule::Otherwise), ("c".into(), Rule::All)].into(),
        );
        routing.apply_from(100, [("a".into(), when("info")), ("b".into(), when("error"))].into());
        routing.forget_before(99);
        let mut saved = State::new();
        routing.changes_from(&saved).apply_to(&mut saved);
        let routing = Routing::restore(&Routing::shelf().select(&saved)).unwrap();

        assert_eq!(takers(&routing, 0, "error"), ["a", "c"]);
        assert_eq!(takers(&routing, 99, "info"), ["b", "c"]);
        assert_eq!(takers(&routing, 100, "error"), ["b"]);
        assert_eq!(takers(&routing, 100, "debug"), [UNROUTED]);
    }
}
