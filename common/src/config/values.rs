//! Settings that check themselves as they are read.

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;
use std::time::Duration;

use serde::de::{self, Error, IntoDeserializer, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::batch::{Headers, MAX_HEADERS, check_headers};

/// The name of a source or a sink. It appears in keys, file names and metric labels.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(String);

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let is_plain = name.chars().all(|c| c.is_alphanumeric() || matches!(c, '-' | '_' | '.' | ' '));
        if is_plain && (1..=100).contains(&name.len()) && !name.starts_with('.') {
            Ok(Self(name))
        } else {
            Err(format!("{name:?} cannot be a name: use up to 100 letters, digits, `-` and `_`"))
        }
    }
}

impl Name {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// `HOST:PORT`. The host is resolved each time it is used.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Address {
    /// An IPv6 address has no brackets here.
    pub host: String,
    pub port: u16,
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let authority = text.trim().parse::<http::uri::Authority>().ok().filter(|_| !text.contains('@'));
        let parts = authority.as_ref().and_then(|authority| Some((authority.host(), authority.port_u16()?)));
        match parts {
            Some((host, port)) if !host.is_empty() => {
                Ok(Self { host: host.trim_matches(['[', ']']).into(), port })
            }
            _ => Err(format!("{text:?} is not of the form HOST:PORT, such as \"127.0.0.1:4780\"")),
        }
    }
}

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// A list with at least one item. A lone string stands for a list of one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NonEmpty<T>(Vec<T>);

impl<T> Deref for NonEmpty<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for NonEmpty<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NonEmpty(Vec::new()))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for NonEmpty<T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string or a list")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self, E> {
        Ok(Self(vec![T::deserialize(text.into_deserializer())?]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self, A::Error> {
        let items = Vec::deserialize(de::value::SeqAccessDeserializer::new(items))?;
        if items.is_empty() { Err(A::Error::custom("the list is empty")) } else { Ok(Self(items)) }
    }
}

/// For `deserialize_with`: a duration such as `"5m"`, above zero and short enough to add to a clock.
pub fn positive_duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    const TEN_YEARS: Duration = Duration::from_hours(24 * 3650);
    match humantime_serde::deserialize(deserializer)? {
        Duration::ZERO => Err(D::Error::custom("the duration must be above zero")),
        duration => Ok(TEN_YEARS.min(duration)),
    }
}

/// For `deserialize_with`: configured headers, which leave room for those that sources and interceptors add.
pub fn checked_headers<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Headers, D::Error> {
    let headers = Headers::deserialize(deserializer)?;
    if headers.len() > MAX_HEADERS / 2 {
        return Err(D::Error::custom(format_args!("at most {} headers can be set", MAX_HEADERS / 2)));
    }
    check_headers(&headers).map_err(D::Error::custom)?;
    Ok(headers)
}
