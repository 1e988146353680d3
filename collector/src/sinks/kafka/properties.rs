//! librdkafka's properties: our defaults, the user's `producer` table, and what the promise fixes.

use std::collections::BTreeMap;
use std::fmt;

use logchute_common::config::{Invalid, Secret};
use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;
use serde::Deserialize;
use toml::{Table, Value};

use super::client::{RawProducer, Reports};
use super::config::KafkaConfig;

/// librdkafka's own default for both `message.max.bytes` and `batch.size`.
const DEFAULT_MAX_BYTES: usize = 1_000_000;
pub const QUEUE_BYTES: usize = 8 << 20;
/// A commit waits for lingering records, and must not be taken for a stall.
const MAX_LINGER_MS: f64 = 5000.0;

const STICKINESS: &str = "sticky.partitioning.linger.ms";

const DEFAULTS: &[(&str, &str)] = &[
    ("client.id", "logchute"),
    ("compression.type", "lz4"),
    // Places keys as Java clients do.
    ("partitioner", "murmur2_random"),
    // Records without a key move to another partition about every thousand records.
    (STICKINESS, "1"),
    ("queue.buffering.max.messages", "50000"),
    // The brokers ask for a retry whenever a transaction follows closely on the last.
    ("retry.backoff.ms", "20"),
    ("reconnect.backoff.max.ms", "1000"),
    ("socket.keepalive.enable", "true"),
];

/// Each of these has two names, and librdkafka would take whichever came last.
const ALIASES: &[(&str, &str)] = &[
    ("metadata.broker.list", "bootstrap.servers"),
    ("max.in.flight.requests.per.connection", "max.in.flight"),
    ("sasl.mechanisms", "sasl.mechanism"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("compression.codec", "compression.type"),
    ("request.required.acks", "acks"),
    ("topic.request.required.acks", "acks"),
    ("topic.acks", "acks"),
    ("topic.partitioner", "partitioner"),
];

/// The `producer` table. Any of its values may be a secret.
#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "Table")]
pub struct Properties(BTreeMap<String, String>);

impl fmt::Debug for Properties {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

impl TryFrom<Table> for Properties {
    type Error = String;

    fn try_from(table: Table) -> Result<Self, String> {
        let mut properties = Self::default();
        table.into_iter().try_for_each(|(name, value)| properties.add(name, value))?;
        Ok(properties)
    }
}

impl Properties {
    fn add(&mut self, name: String, value: Value) -> Result<(), String> {
        let text = match value {
            Value::String(text) => text,
            Value::Integer(_) | Value::Float(_) | Value::Boolean(_) => value.to_string(),
            Value::Table(ref table) if table.contains_key("file") => {
                let secret = Secret::deserialize(value);
                secret.map_err(|error| format!("`{name}`: {}", error.message()))?.expose().to_owned()
            }
            // To TOML, `linger.ms = 5` without quotes is a table.
            Value::Table(table) => {
                return table
                    .into_iter()
                    .try_for_each(|(rest, value)| self.add(format!("{name}.{rest}"), value));
            }
            _ => return Err(format!("`{name}` must be a string, a number, true or false")),
        };
        if self.get(usual_name(&name)).is_some() {
            return Err(format!("`{name}` is set twice, perhaps under another of its names"));
        }
        self.0.insert(name, text);
        Ok(())
    }

    fn get(&self, usual: &str) -> Option<&str> {
        self.0.iter().find(|(name, _)| usual_name(name) == usual).map(|(_, value)| value.trim())
    }

    fn bytes(&self, name: &str) -> usize {
        self.get(name).and_then(|value| value.parse().ok()).unwrap_or(DEFAULT_MAX_BYTES)
    }

    pub fn chooses_partitions(&self) -> bool {
        self.get("partitioner").is_some() || self.get(STICKINESS).is_some()
    }

    pub fn max_record_bytes(&self) -> usize {
        self.bytes("message.max.bytes")
    }

    pub fn batch_bytes(&self) -> usize {
        self.bytes("batch.size").min(self.max_record_bytes())
    }

    /// librdkafka's messages may quote what it was given.
    pub fn explain(&self, error: KafkaError) -> anyhow::Error {
        anyhow::Error::msg(match error {
            KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, _, name, _) => {
                format!(
                    "librdkafka has no property `{name}`; its names differ in part from the Java client's"
                )
            }
            KafkaError::ClientConfig(_, _, name, _) => {
                format!("librdkafka, as it is built here, does not take this value for `{name}`")
            }
            other => {
                let values = self.0.values().filter(|value| value.len() > 3);
                values.fold(other.to_string(), |message, value| message.replace(value, "<value>"))
            }
        })
    }
}

fn usual_name(name: &str) -> &str {
    ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, usual)| usual)
}

fn is_all(acks: &str) -> bool {
    acks == "-1" || acks.eq_ignore_ascii_case("all")
}

fn is_false(flag: &str) -> bool {
    ["false", "f", "0"].contains(&flag.to_ascii_lowercase().as_str())
}

/// What `tls` and `sasl` stand for.
fn security(config: &KafkaConfig) -> BTreeMap<&'static str, String> {
    let mut properties = BTreeMap::new();
    let protocol = match (&config.sasl, &config.tls) {
        (None, None) => return properties,
        (None, Some(_)) => "ssl",
        (Some(_), None) => "sasl_plaintext",
        (Some(_), Some(_)) => "sasl_ssl",
    };
    properties.insert("security.protocol", protocol.to_owned());
    if let Some(tls) = &config.tls {
        let files = [
            ("ssl.ca.location", &tls.ca),
            ("ssl.certificate.location", &tls.cert),
            ("ssl.key.location", &tls.key),
        ];
        properties.extend(
            files.iter().filter_map(|(name, path)| Some((*name, path.as_ref()?.display().to_string()))),
        );
    }
    if let Some(sasl) = &config.sasl {
        properties.insert("sasl.mechanism", sasl.mechanism.name().to_owned());
        properties.insert("sasl.username", sasl.username.clone());
        properties.insert("sasl.password", sasl.password.expose().to_owned());
    }
    properties
}

/// For any client of this sink. `id` names its transactions, if it is to have them.
pub fn build(config: &KafkaConfig, id: Option<&str>) -> ClientConfig {
    let user = &config.producer;
    let mut client: ClientConfig =
        DEFAULTS.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    let queue_bytes = QUEUE_BYTES.max(2 * user.max_record_bytes());
    client.set("queue.buffering.max.kbytes", (queue_bytes / 1024).to_string());
    if config.partitions_by_delivery() {
        // Otherwise librdkafka asks no partitioner about a record without a key.
        client.set(STICKINESS, "0");
    }
    if user.get("acks").is_none_or(is_all) && !user.get("enable.idempotence").is_some_and(is_false) {
        client.set("enable.idempotence", "true");
    } else {
        // Without idempotence, only this keeps a retry from overtaking.
        client.set("max.in.flight", "1");
    }
    client.extend(user.0.iter().map(|(name, value)| (usual_name(name).to_owned(), value.clone())));
    client.extend(security(config).into_iter().map(|(name, value)| (name.to_owned(), value)));
    let brokers: Vec<_> = config.brokers.iter().map(ToString::to_string).collect();
    client.set("bootstrap.servers", brokers.join(","));
    client.extend(id.map(|id| ("transactional.id".to_owned(), id.to_owned())));
    client
}

/// Why a property cannot have this value.
fn objection(config: &KafkaConfig, name: &str, value: &str) -> Option<&'static str> {
    const NEEDS_AT_LEAST_ONCE: &str =
        "this breaks exactly-once delivery; it needs `delivery = \"at-least-once\"`";
    Some(match name {
        "bootstrap.servers" => "list the brokers in `brokers`",
        "transactional.id" | "group.id" => "each collector and sink needs its own; set `id_prefix` instead",
        "isolation.level" | "enable.auto.commit" => "the sink sets this itself",
        "acks" if value == "0" => "without acknowledgements, events would be lost unnoticed",
        "acks" if config.is_exact() && !is_all(value) => NEEDS_AT_LEAST_ONCE,
        "enable.idempotence" if config.is_exact() && is_false(value) => NEEDS_AT_LEAST_ONCE,
        "partitioner" if config.key.is_some() && value == "random" => {
            "this would break the order of each `key`"
        }
        "linger.ms" if value.parse().is_ok_and(|ms: f64| ms > MAX_LINGER_MS) => "the limit is 5000",
        _ if security(config).contains_key(name) => "`tls` and `sasl` set this already",
        _ => return None,
    })
}

pub fn check(config: &KafkaConfig) -> Result<(), Invalid> {
    let user = &config.producer;
    for (name, value) in &user.0 {
        if let Some(objection) = objection(config, usual_name(name), value.trim()) {
            return Err(Invalid::at(&["producer", name], objection));
        }
        let alone = ClientConfig::new().set(name, value).create_native_config();
        alone.map_err(|error| Invalid::at(&["producer", name], user.explain(error)))?;
    }
    if user.0.is_empty() {
        return Ok(());
    }
    // librdkafka checks combinations only when it makes a client. Without brokers, that connects nowhere.
    let mut together = build(config, config.is_exact().then_some("check"));
    let client: Result<RawProducer, _> =
        together.remove("bootstrap.servers").create_with_context(Reports::default());
    client.map(drop).map_err(|error| Invalid::at(&["producer"], user.explain(error)))
}
