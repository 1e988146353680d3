use std::time::Duration;

use logchute_common::config::{Address, Invalid, NonEmpty, Secret, positive_duration};
use logchute_common::net::{ClientTls, is_loopback};
use serde::Deserialize;

use super::properties::{self, Properties};
use super::topics::check_name;
use crate::sinks::format::Format;
use crate::sinks::template::Template;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KafkaConfig {
    pub brokers: NonEmpty<Address>,
    pub topic: Template,
    /// An event for which it gives no text has no key.
    pub key: Option<Template>,
    #[serde(default)]
    pub format: Format,
    /// Off by default, since they more than halve a producer's rate.
    #[serde(default)]
    pub record_headers: bool,
    #[serde(default)]
    pub delivery: Guarantee,
    /// How long events wait for a topic that depends on them before they go to the dead letters.
    #[serde(default = "default_missing_topic_wait", deserialize_with = "positive_duration")]
    pub missing_topic_wait: Duration,
    /// Starts the transactional id and the consumer group, for clusters whose ACLs go by prefix.
    #[serde(default = "default_id_prefix")]
    pub id_prefix: String,
    pub tls: Option<ClientTls>,
    pub sasl: Option<Sasl>,
    /// Allows a password to cross the network without TLS.
    #[serde(default)]
    pub insecure: bool,
    #[serde(default)]
    pub producer: Properties,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Guarantee {
    #[default]
    ExactlyOnce,
    AtLeastOnce,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sasl {
    pub mechanism: Mechanism,
    pub username: String,
    pub password: Secret,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Mechanism {
    #[serde(rename = "PLAIN", alias = "plain")]
    Plain,
    #[serde(rename = "SCRAM-SHA-256", alias = "scram-sha-256")]
    ScramSha256,
    #[serde(rename = "SCRAM-SHA-512", alias = "scram-sha-512")]
    ScramSha512,
}

impl Mechanism {
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::ScramSha512 => "SCRAM-SHA-512",
        }
    }
}

fn default_missing_topic_wait() -> Duration {
    Duration::from_secs(30)
}

fn default_id_prefix() -> String {
    "logchute-".to_owned()
}

impl KafkaConfig {
    pub fn is_exact(&self) -> bool {
        self.delivery == Guarantee::ExactlyOnce
    }

    pub fn partitions_by_delivery(&self) -> bool {
        self.key.is_none() && self.topic.as_constant().is_some() && !self.producer.chooses_partitions()
    }

    pub fn check(&self) -> Result<(), Invalid> {
        // With no headers each fallback is used, and `x` stands for a header that has none.
        let push = |text: &mut String, fallback: &str| {
            text.push_str(if fallback.is_empty() { "x" } else { fallback })
        };
        let sample = self.topic.render_escaped(&[].into(), 0, &Default::default(), push);
        check_name(&sample).map_err(|fault| Invalid::at(&["topic"], fault))?;
        if self.id_prefix.len() > 100 || self.id_prefix.contains(char::is_control) {
            return Err(Invalid::at(&["id_prefix"], "use at most 100 printable characters"));
        }
        if let Some(tls) = &self.tls {
            if tls.server_name.is_some() {
                let message = "each broker's certificate is checked against that broker's own name";
                return Err(Invalid::at(&["tls", "server_name"], message));
            }
            tls.load().map_err(|error| Invalid::at(&["tls"], error))?;
        }
        let is_plain = self.sasl.as_ref().is_some_and(|sasl| sasl.mechanism == Mechanism::Plain);
        if is_plain && self.tls.is_none() && !self.insecure && !self.brokers.iter().all(is_loopback) {
            let message =
                "the password would cross the network in the clear: set `tls`, or `insecure = true`";
            return Err(Invalid::at(&["sasl"], message));
        }
        properties::check(self)
    }
}
