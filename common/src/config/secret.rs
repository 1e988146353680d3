use std::fmt;
use std::path::PathBuf;

use serde::de::{self, Deserialize, Deserializer, MapAccess, Visitor};

/// A setting that must not reach logs or status: a string (often `"${env:NAME}"`), or `{ file = "path" }`.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Takes as long for a near miss as for a far one.
    pub fn matches(&self, offered: &[u8]) -> bool {
        subtle::ConstantTimeEq::ct_eq(self.0.as_bytes(), offered).into()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("<secret>")
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(SecretVisitor)
    }
}

struct SecretVisitor;

/// serde's own message would repeat the number.
macro_rules! refuse_numbers {
    ($($visit:ident($number:ty)),*) => {$(
        fn $visit<E: de::Error>(self, _: $number) -> Result<Secret, E> {
            Err(E::invalid_type(de::Unexpected::Other("a number"), &self))
        }
    )*};
}

impl<'de> Visitor<'de> for SecretVisitor {
    type Value = Secret;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string or { file = \"path\" }")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Secret, E> {
        if text.is_empty() { Err(E::custom("the secret is empty")) } else { Ok(Secret(text.to_owned())) }
    }

    refuse_numbers!(visit_i64(i64), visit_u64(u64), visit_i128(i128), visit_u128(u128), visit_f64(f64));

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Secret, A::Error> {
        #[derive(serde::Deserialize)]
        #[serde(deny_unknown_fields)]
        struct InFile {
            file: PathBuf,
        }
        let InFile { file } = InFile::deserialize(de::value::MapAccessDeserializer::new(map))?;
        let bytes = std::fs::read(&file)
            .map_err(|error| de::Error::custom(format_args!("cannot read {}: {error}", file.display())))?;
        self.visit_str(encoding_rs::UTF_8.decode(&bytes).0.trim_end_matches(['\r', '\n']))
    }
}
