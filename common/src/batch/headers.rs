//! A header set, kept in its encoded form.
//!
//! A batch may have a thousand sets. This way one is decoded without an allocation, cloned by a reference count,
//! and compared in one piece.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{Hash, Hasher};

use bytes::Bytes;
use logchute_proto::HeaderSet;
use prost::{Message, decode_length_delimiter, encode_length_delimiter, length_delimiter_len};
use serde::{Deserialize, Serialize, Serializer};

use super::{BatchError, MAX_HEADERS, within};

/// The keys of protobuf's length-delimited fields 1 and 2.
const PAIR: u8 = 0x0a;
const NAME: u8 = 0x0a;
const VALUE: u8 = 0x12;

/// Names and their values: a [`HeaderSet`] whose names are in order, none twice.
#[derive(Clone, Default, Eq, Deserialize)]
#[serde(from = "BTreeMap<String, String>")]
pub struct Headers(Bytes);

/// Counts a set's headers. `()` takes no memory, so that is safe at any size.
#[derive(Message)]
struct Outline {
    #[prost(message, repeated, tag = "1")]
    headers: Vec<()>,
}

impl Headers {
    pub fn new() -> Self {
        Self::default()
    }

    pub(super) fn decode(encoded: Bytes) -> Result<Self, BatchError> {
        if is_in_order(&encoded) {
            return Ok(Self(encoded));
        }
        // Protobuf lets a sender write a map in any order.
        let unreadable = |_| BatchError::Malformed("a header set cannot be read");
        let count = Outline::decode(&*encoded).map_err(unreadable)?.headers.len();
        within("the number of headers", count, MAX_HEADERS)?;
        Ok(HeaderSet::decode(encoded).map_err(unreadable)?.headers.into())
    }

    pub(super) fn encoded(&self) -> &Bytes {
        &self.0
    }

    /// Each name and value, as bytes.
    pub(super) fn pairs(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut rest = &*self.0;
        std::iter::from_fn(move || take_pair(&mut rest))
    }

    /// In the order of the names.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.pairs().map(|(name, value)| (as_text(name), as_text(value)))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.pairs().find(|&(known, _)| known == name.as_bytes()).map(|(_, value)| as_text(value))
    }

    pub fn contains(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub fn len(&self) -> usize {
        self.pairs().count()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn insert(&mut self, name: &str, value: &str) {
        let skip_while = |mut rest, is_passed: &dyn Fn(&[u8]) -> bool| {
            let mut next = rest;
            while take_pair(&mut next).is_some_and(|(known, _)| is_passed(known)) {
                rest = next;
            }
            rest
        };
        let from_here = skip_while(&*self.0, &|known| known < name.as_bytes());
        let after = skip_while(from_here, &|known| known == name.as_bytes());
        let before = &self.0[..self.0.len() - from_here.len()];
        let pair_bytes = field_bytes(field_bytes(name.len()) + field_bytes(value.len()));
        let mut encoded = Vec::with_capacity(before.len() + pair_bytes + after.len());
        encoded.extend_from_slice(before);
        put_pair(&mut encoded, name, value);
        encoded.extend_from_slice(after);
        self.0 = encoded.into();
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        *self = Self::from_ordered(self.iter().filter(|(name, _)| keep(name)));
    }

    fn from_ordered<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let mut encoded = Vec::new();
        pairs.for_each(|(name, value)| put_pair(&mut encoded, name, value));
        Self(encoded.into())
    }
}

fn as_text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).expect("it was checked as the set was made")
}

fn is_in_order(mut encoded: &[u8]) -> bool {
    let is_text = |bytes: &[u8]| bytes.is_ascii() || str::from_utf8(bytes).is_ok();
    let mut previous = None;
    while !encoded.is_empty() {
        match take_pair(&mut encoded) {
            Some((name, value)) if previous < Some(name) && is_text(name) && is_text(value) => {
                previous = Some(name);
            }
            _ => return false,
        }
    }
    true
}

#[inline]
fn take_pair<'a>(input: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let mut pair = take_field(PAIR, input)?;
    let (name, value) = (take_field(NAME, &mut pair)?, take_field(VALUE, &mut pair)?);
    pair.is_empty().then_some((name, value))
}

#[inline]
fn take_field<'a>(key: u8, input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, mut rest) = match input.strip_prefix(&[key])? {
        [short @ ..0x80, rest @ ..] => (usize::from(*short), rest),
        mut long => (decode_length_delimiter(&mut long).ok()?, long),
    };
    let field = rest.split_off(..length)?;
    *input = rest;
    Some(field)
}

fn put_pair(out: &mut Vec<u8>, name: &str, value: &str) {
    let pair_bytes = field_bytes(name.len()) + field_bytes(value.len());
    for (key, length, text) in [(PAIR, pair_bytes, ""), (NAME, name.len(), name), (VALUE, value.len(), value)]
    {
        out.push(key);
        encode_length_delimiter(length, out).expect("a vector takes any write");
        out.extend_from_slice(text.as_bytes());
    }
}

fn field_bytes(length: usize) -> usize {
    1 + length_delimiter_len(length) + length
}

impl PartialEq for Headers {
    fn eq(&self, other: &Self) -> bool {
        // Events that follow each other mostly share one set.
        std::ptr::eq(&*self.0, &*other.0) || self.0 == other.0
    }
}

impl Hash for Headers {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl From<BTreeMap<String, String>> for Headers {
    fn from(headers: BTreeMap<String, String>) -> Self {
        Self::from_ordered(headers.iter().map(|(name, value)| (name.as_str(), value.as_str())))
    }
}

impl<const N: usize> From<[(&str, &str); N]> for Headers {
    fn from(pairs: [(&str, &str); N]) -> Self {
        pairs.into_iter().collect()
    }
}

/// Of two values under one name, the later counts.
impl<T: Into<String>> FromIterator<(T, T)> for Headers {
    fn from_iter<I: IntoIterator<Item = (T, T)>>(pairs: I) -> Self {
        BTreeMap::from_iter(pairs.into_iter().map(|(name, value)| (name.into(), value.into()))).into()
    }
}

impl<'a> Extend<(&'a str, &'a str)> for Headers {
    fn extend<I: IntoIterator<Item = (&'a str, &'a str)>>(&mut self, pairs: I) {
        pairs.into_iter().for_each(|(name, value)| self.insert(name, value));
    }
}

impl Serialize for Headers {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl fmt::Debug for Headers {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
