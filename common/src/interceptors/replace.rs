use serde::Deserialize;

use super::pattern::{Pattern, Scan};
use super::{fit, report};
use crate::batch::{Description, Events, EventsBuilder, MAX_EVENT_BYTES};
use crate::monitor::{Counter, Part};

/// Replaces every match in each event.
#[derive(Debug, Deserialize)]
#[serde(try_from = "Settings")]
pub(super) struct Replace {
    pattern: Pattern,
    pieces: Vec<Piece>,
    /// Finding groups is slower than finding a match, so only those that are used are asked for.
    groups: usize,
    adds_newlines: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    regex: Pattern,
    with: String,
}

#[derive(Debug)]
enum Piece {
    Text(String),
    Group(usize),
}

impl TryFrom<Settings> for Replace {
    type Error = String;

    fn try_from(Settings { regex: pattern, with }: Settings) -> Result<Self, String> {
        let (mut pieces, mut groups, mut rest) = (Vec::new(), 1, with.as_str());
        while !rest.is_empty() {
            let piece;
            (piece, rest) = Piece::parse(rest, &pattern)?;
            if let Piece::Group(number) = piece {
                groups = groups.max(number + 1);
            }
            pieces.push(piece);
        }
        Ok(Self { pattern, pieces, groups, adds_newlines: with.contains('\n') })
    }
}

impl Piece {
    /// Reads one piece from the start of `text`, and returns the rest with it.
    fn parse<'a>(text: &'a str, pattern: &Pattern) -> Result<(Self, &'a str), String> {
        let split_where =
            |text: &'a str, ends: fn(char) -> bool| text.split_at(text.find(ends).unwrap_or(text.len()));
        let Some(reference) = text.strip_prefix('$') else {
            let (fixed, rest) = split_where(text, |c| c == '$');
            return Ok((Self::Text(fixed.to_owned()), rest));
        };
        let (group, rest) = match reference.chars().next() {
            Some('{') => reference[1..].split_once('}').ok_or("a `${` in `with` is not closed by `}`")?,
            Some('0'..='9') => split_where(reference, |c| !c.is_ascii_digit()),
            Some(c) if c.is_alphabetic() || c == '_' => {
                split_where(reference, |c| !c.is_alphanumeric() && c != '_')
            }
            _ => return Ok((Self::Text("$".to_owned()), reference.strip_prefix('$').unwrap_or(reference))),
        };
        let is_meant =
            |(number, name): &(usize, Option<&str>)| *name == Some(group) || group.parse() == Ok(*number);
        let (number, _) = pattern.group_names().enumerate().find(is_meant).ok_or_else(|| {
            format!(
                "`with` refers to the group `{group}`, which the pattern lacks; write `$$` for a dollar sign"
            )
        })?;
        Ok((Self::Group(number), rest))
    }
}

impl Replace {
    pub fn apply(&self, events: Events, part: &Part) -> Vec<Events> {
        let mut scan = self.pattern.scan(&events, self.groups);
        let (mut text, mut lengths) = (Vec::new(), Vec::with_capacity(events.len()));
        // Untouched events are copied in runs, and not at all if nothing matches.
        let (mut copied, mut start) = (0, 0);
        for event in events.iter() {
            let next = start + event.body.len() + 1;
            let mut length = event.body.len();
            if scan.enter(&event) {
                text.reserve(events.text().len() - copied);
                text.extend_from_slice(&events.text()[copied..start]);
                let rewritten_from = text.len();
                self.rewrite(&mut scan, event.body, &mut text);
                length = text.len() - rewritten_from;
                text.push(b'\n');
                copied = next;
            }
            if text.len() + (events.text().len() - copied) > MAX_EVENT_BYTES && copied > 0 {
                drop(text);
                return self.apply_to_large(&events, part);
            }
            lengths.push(length as u32);
            start = next;
        }
        if copied == 0 {
            return vec![events.clone()];
        }
        text.extend_from_slice(&events.text()[copied..]);
        if events.description().lengths.is_empty() && !self.adds_newlines {
            lengths = Vec::new();
        }
        fit(text.into(), Description { lengths, ..events.description().clone() })
    }

    /// For a result that may be over the limit of an event or of a batch.
    fn apply_to_large(&self, events: &Events, part: &Part) -> Vec<Events> {
        let mut scan = self.pattern.scan(events, self.groups);
        let (mut builder, mut rewritten) = (EventsBuilder::default(), Vec::new());
        for event in events.iter() {
            let mut body = event.body;
            if scan.enter(&event) {
                rewritten.clear();
                self.rewrite(&mut scan, body, &mut rewritten);
                body = &rewritten;
            }
            if builder.push_in_pieces(body, event.time_ms, event.headers) {
                let message = format_args!(
                    "`replace` grew an event to {} bytes, so it was cut into pieces of {MAX_EVENT_BYTES}",
                    body.len()
                );
                report(part, Counter::Split, 1, message, "Shorten `with`, or narrow the pattern");
            }
        }
        builder.finish()
    }

    /// The scan stands at the first match in `body`.
    fn rewrite(&self, scan: &mut Scan, body: &[u8], text: &mut Vec<u8>) {
        let mut copied = 0;
        while let Some(found) = scan.group(0) {
            text.extend_from_slice(&body[copied..found.start]);
            for piece in &self.pieces {
                text.extend_from_slice(match piece {
                    Piece::Text(fixed) => fixed.as_bytes(),
                    Piece::Group(number) => &body[scan.group(*number).unwrap_or_default()],
                });
            }
            copied = found.end;
            if !scan.find_next() {
                break;
            }
        }
        text.extend_from_slice(&body[copied..]);
    }
}
