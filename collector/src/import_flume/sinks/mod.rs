//! Flume's sinks and sink groups.
//!
//! Flume's sinks on one channel share its events, while ours each get them all. So each channel yields one sink.

mod avro;
mod files;
mod hbase;
mod kafka;
mod template;

use std::collections::{BTreeMap, BTreeSet};

pub use self::avro::{address, compression as avro_compression};
use super::channels;
use super::document::{Table, Value};
use super::settings::{RETRYING, Refusal, Scope};
use super::sources::{Source, unused_name};
use super::verify;

const KINDS: &[(&str, &str)] = &[
    ("hdfs", "sink.hdfs.HDFSEventSink"),
    ("file_roll", "sink.RollingFileSink"),
    ("kafka", "sink.kafka.KafkaSink"),
    ("avro", "sink.AvroSink"),
    ("hbase", "sink.hbase.HBaseSink"),
    ("hbase2", "sink.hbase2.HBase2Sink"),
    ("asynchbase", "sink.hbase.AsyncHBaseSink"),
    ("logger", "sink.LoggerSink"),
];
const PROCESSORS: &[(&str, &str)] = &[
    ("default", "sink.DefaultSinkProcessor"),
    ("failover", "sink.FailoverSinkProcessor"),
    ("load_balance", "sink.LoadBalancingSinkProcessor"),
];

/// Where one channel's events go.
pub struct Output<'a> {
    pub name: String,
    pub channel: &'a str,
    pub scope: Scope<'a>,
    pub table: Table,
}

/// Says whether an event on the sink's channel could have this header in Flume.
type MayHave<'f> = &'f dyn Fn(&str) -> bool;

pub fn import<'a>(flume: &Scope<'a>, channels: &[&'a str], sources: &[Source]) -> Vec<Output<'a>> {
    let ranks = failover_ranks(flume);
    let mut by_channel = BTreeMap::<_, Vec<_>>::new();
    for name in flume.names("sinks") {
        let scope = flume.under("sinks").under(name);
        match scope.carry("channel", "which events the sink takes") {
            Some(channel) if channels.contains(&channel) => {
                by_channel.entry(channel).or_default().push((name, scope))
            }
            Some(_) => {
                scope.leave_out("sink", Refusal::new("channel", "it is not among the agent's channels"))
            }
            None => scope.leave_out("sink", Refusal::missing("channel")),
        }
    }
    let mut taken: BTreeSet<_> = flume.names("sinks").into_iter().map(str::to_owned).collect();
    let mut outputs = Vec::new();
    for &channel in channels {
        let feeders: Vec<_> = sources.iter().filter(|source| source.selector.reaches(channel)).collect();
        let may_have = |header: &str| feeders.iter().any(|source| source.chain.may_have(header));
        let mut sinks = by_channel.remove(channel).unwrap_or_default();
        sinks.sort_by_key(|(name, _)| ranks.get(name));
        let imported = |(name, scope): &(&str, Scope<'a>)| {
            let table = verify::name(name).and_then(|()| import_one(scope, &may_have));
            let is_standby = ranks.get(name).is_some_and(|&rank| rank > 0);
            Some((checked((*name).to_owned(), channel, scope, table)?, is_standby))
        };
        let mut imported = sinks.iter().filter_map(imported);
        if let Some((mut first, _)) = imported.next() {
            imported.for_each(|(other, is_standby)| merge(&mut first, &other, is_standby));
            outputs.push(first);
        }

        let scope = flume.under("channels").under(channel);
        let is_kafka = scope.kind(&[channels::KAFKA]).is_some();
        if is_kafka && sinks.is_empty() {
            let name = unused_name(&format!("{channel}-kafka"), &mut taken);
            outputs.extend(checked(name, channel, &scope, kafka::from_channel(&scope, &may_have)));
        } else if is_kafka {
            scope.unsupported(
                "type",
                "the disk channel is used, so events do not pass through the topic, nor come from it",
            );
            scope.leave_out_for("channel");
        }
    }
    outputs
}

fn checked<'a>(
    name: String,
    channel: &'a str,
    scope: &Scope<'a>,
    table: Result<Table, Refusal>,
) -> Option<Output<'a>> {
    let table = table.and_then(|table| verify::sink(&table).map(|()| table));
    let table = table.map_err(|refusal| scope.leave_out("sink", refusal)).ok()?;
    Some(Output { name, channel, scope: scope.clone(), table })
}

fn import_one(scope: &Scope, may_have: MayHave) -> Result<Table, Refusal> {
    match scope.kind(KINDS).ok_or_else(|| scope.unknown_kind("sink"))? {
        "hdfs" => files::from_hdfs(scope),
        "file_roll" => files::from_file_roll(scope),
        "kafka" => kafka::from_sink(scope, may_have),
        "avro" => avro::import(scope),
        "logger" => {
            scope.carry("type", "a `stdout` sink");
            scope.unnecessary("maxBytesToLog", "events are printed whole");
            Ok(Table::of_type("stdout"))
        }
        _ => hbase::import(scope),
    }
}

/// Takes another sink of the same channel into the first.
fn merge(first: &mut Output, other: &Output, is_standby: bool) {
    let without = |table: &Table, keys: &[&str]| {
        let mut table = table.clone();
        keys.iter().for_each(|key| table.remove(key));
        table
    };
    let differs_only_in = |keys: &[&str]| without(&first.table, keys) == without(&other.table, keys);
    if let Some(Value::List(more)) =
        other.table.get("hosts").filter(|_| differs_only_in(&["hosts", "standby"]))
    {
        let key = if is_standby { "standby" } else { "hosts" };
        let mut hosts =
            if let Some(Value::List(hosts)) = first.table.get(key) { hosts.clone() } else { Vec::new() };
        hosts.extend(more.iter().filter(|host| !hosts.contains(host)).cloned().collect::<Vec<_>>());
        first.table.set(key, hosts);
        for carried in ["type", "hostname", "port"] {
            other.scope.carry(carried, format!("`{key}` of the sink `{}`", first.name));
        }
    } else if differs_only_in(&["file_prefix"]) {
        let why =
            format!("the sink `{}` writes the same events to the same place, and uses all cores", first.name);
        other.scope.entries().into_iter().for_each(|(key, _)| other.scope.unnecessary_key(key, &why));
    } else {
        let why = format!(
            "it shares its channel's events with `{}`, which here gets them all and is retried until it takes them",
            first.name
        );
        other.scope.leave_out("sink", Refusal::new("channel", why));
    }
}

/// Settles the sink groups. For each sink in a failover group, returns how many sinks are tried before it.
fn failover_ranks<'a>(flume: &Scope<'a>) -> BTreeMap<&'a str, usize> {
    let mut ranks = BTreeMap::new();
    for name in flume.names("sinkgroups") {
        let group = flume.under("sinkgroups").under(name);
        let (mut sinks, processor) = (group.names("sinks"), group.under("processor"));
        let channels: BTreeSet<_> =
            sinks.iter().filter_map(|sink| flume.under("sinks").under(sink).get("channel")).collect();
        group.carry("sinks", "one sink for the group");
        processor.carry("type", "how the group's sinks are joined into one");
        processor.unnecessary("maxpenalty backoff selector.maxTimeOut", RETRYING);
        processor.unnecessary("selector", "load is spread over the hosts that answer");
        if channels.len() > 1 {
            group.unsupported(
                "sinks",
                "they read different channels, so they are imported as if they were in no group",
            );
            processor.leave_out_for("group");
        } else if processor.kind(PROCESSORS) == Some("failover") {
            let priorities = processor.under("priority");
            let priority =
                |sink: &&str| priorities.carry(sink, "the order of the hosts")?.parse::<i64>().ok();
            // Flume numbers the sinks that have no priority -1, -2 and so on.
            sinks.sort_by_cached_key(|sink| std::cmp::Reverse(priority(sink).unwrap_or(-1)));
            ranks.extend(sinks.into_iter().zip(0..));
        } else if processor.get("type").is_some() && processor.kind(PROCESSORS).is_none() {
            processor.unsupported(
                "type",
                "logchute has no such processor, so the group is taken to balance its load",
            );
        }
    }
    ranks
}

/// The hosts that all events go on to, if this is only a first tier.
pub fn next_tier(outputs: &[Output]) -> Vec<String> {
    let [Output { table, .. }] = outputs else { return Vec::new() };
    let Some(Value::List(hosts)) = table.get("hosts") else { return Vec::new() };
    let host = |address: &Value| match address {
        Value::Text(address) => Some(address.rsplit_once(':')?.0.to_owned()),
        _ => None,
    };
    BTreeSet::from_iter(hosts.iter().filter_map(host)).into_iter().collect()
}
