//! Turns deliveries into records and transactions. Its methods block.
//!
//! After [`Replay`] no transaction is open, and the session goes on. After any other error it must be dropped.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Context;
use logchute_common::channel::Position;
use logchute_common::time::now_ms;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::{Producer, PurgeConfig};
use tokio_util::sync::CancellationToken;

use super::client::Client;
use super::config::KafkaConfig;
use super::cursor::{Cursor, Group, fence};
use super::outlet::{Outlet, Record};
use super::properties::{self, QUEUE_BYTES};
use super::topics::{self, Standing, Topics};
use super::verdicts::{Tag, Verdicts, too_large_for};
use crate::sinks::format::Format;
use crate::sinks::template::{Calendar, Rendered};
use crate::sinks::{Delivery, Replay};

/// librdkafka never forgets a topic, so past this many it gets a fresh start.
const MAX_TOPICS: usize = 2000;
/// What librdkafka allocates for a header, beyond its text.
const HEADER_OVERHEAD_BYTES: usize = 80;

pub enum Written {
    Sent {
        /// Events that were not sent and never can be, by their index in the delivery.
        refused: Vec<(usize, String)>,
        /// The first topic that this session wrote to.
        anchor: Option<String>,
    },
    /// Nothing was sent, and the transaction is undone, since a topic may yet appear.
    Waiting(String),
}

pub struct Session {
    config: Arc<KafkaConfig>,
    id: String,
    client: Client,
    stop: CancellationToken,
    /// `None` without transactions.
    group: Option<Group>,
    anchor: Option<String>,
    has_records: bool,
    topics: Topics,
    verdicts: Verdicts,
    /// Keys and headers sent since the queue was last empty. librdkafka's own bound leaves them out.
    uncounted_bytes: usize,
}

impl Session {
    /// Also returns the cursors that Kafka holds under `anchors`.
    pub fn open(
        config: Arc<KafkaConfig>,
        id: String,
        anchors: &BTreeSet<String>,
        stop: CancellationToken,
    ) -> anyhow::Result<(Self, Vec<Cursor>)> {
        let verdicts = Verdicts::new(config.producer.batch_bytes());
        let client = connect(&config, config.is_exact().then_some(&id), verdicts.batch_bytes, &stop)?;
        let taken = config.is_exact().then(|| Group::take_over(&client, &config, &id, anchors));
        let (group, cursors) = taken.transpose()?.unzip();
        let topics = Topics::new(config.missing_topic_wait);
        let session = Self {
            config,
            id,
            client,
            stop,
            group,
            anchor: None,
            has_records: false,
            topics,
            verdicts,
            uncounted_bytes: 0,
        };
        Ok((session, cursors.unwrap_or_default()))
    }

    pub fn idle(&self) {
        self.client.note_progress();
    }

    /// `head` is where the channel ends.
    pub fn write(&mut self, delivery: &Delivery, head: Position) -> anyhow::Result<Written> {
        let topics = self.config.topic.render_all(&delivery.events, &Calendar::default());
        let (place, now) = ((delivery.key.position, head), Instant::now());
        let mut standing = |topic: &String| match self.config.topic.as_constant() {
            Some(_) => Ok(Standing::Usable),
            None => self.topics.standing(topic, place, now, || topics::look_up(&self.client, topic)),
        };
        let standings = topics.values.iter().map(&mut standing).collect::<anyhow::Result<Vec<_>>>()?;
        if let Some(Standing::Awaited(fault)) = standings.iter().find(|s| matches!(s, Standing::Awaited(_))) {
            // An open transaction would hold up every consumer meanwhile.
            let _ = self.abort()?;
            return Ok(Written::Waiting(fault.clone()));
        }
        let refused = self.send_all(delivery, &topics, &standings).map_err(|error| self.recover(error))?;
        Ok(Written::Sent { refused, anchor: self.anchor.clone() })
    }

    fn send_all(
        &mut self,
        delivery: &Delivery,
        topics: &Rendered<String>,
        standings: &[Standing],
    ) -> anyhow::Result<Vec<(usize, String)>> {
        let (config, events, now_ms) = (self.config.clone(), &delivery.events, now_ms());
        let keys = config.key.as_ref().map(|key| key.render_all(events, &Calendar::default()));
        let limits: Vec<_> = topics
            .values
            .iter()
            .map(|topic| self.verdicts.limits(topic, delivery.key.position, now_ms))
            .collect();
        let first_number =
            self.verdicts.number(delivery.key, delivery.original_index(events.len() - 1) as usize + 1);
        let (suspects, mut previous_index) = (self.verdicts.suspects(delivery.key), 0);
        let mut condemned = self.verdicts.condemned(delivery.key);
        let (mut encoder, mut encoded, mut refused) = (config.format.encoder(events), Vec::new(), Vec::new());

        let producer = self.client.producer.clone();
        let mut outlet = Outlet::new(&producer, &topics.values, events.text());
        for event in events.iter() {
            let (which, original_index) =
                (topics.index_of(event.index), delivery.original_index(event.index));
            let topic = &topics.values[which];
            if let Standing::Refused(reason) = &standings[which] {
                refused.push((event.index, reason.clone()));
                continue;
            }
            if let Some(reason) = condemned.remove(&original_index) {
                refused.push((event.index, reason));
                continue;
            }
            let value = if config.format == Format::Text {
                event.body
            } else {
                encoded.clear();
                encoder.push(&event, &mut encoded);
                &encoded
            };
            let key = keys.as_ref().map(|keys| keys.of(event.index).as_str()).filter(|key| !key.is_empty());
            let headers = config.record_headers.then_some(event.headers);
            let header_bytes =
                headers.map(|headers| headers.iter().map(|(name, value)| name.len() + value.len()).sum());
            let extra_bytes = key.map_or(0, str::len) + header_bytes.unwrap_or(0);
            let bytes = value.len() + extra_bytes;
            if bytes >= limits[which].refused_bytes {
                refused.push((event.index, too_large_for(topic, bytes)));
                continue;
            }
            if suspects
                .as_ref()
                .is_some_and(|suspects| suspects.splits_before(previous_index, original_index))
            {
                self.flush()?;
            }
            previous_index = original_index;
            if !self.has_records {
                self.begin(topic)?;
            }
            let timestamp = limits[which].timestamp(event.time_ms);
            let tag =
                Tag::new(first_number + original_index as usize, timestamp.map(|time_ms| time_ms - now_ms));
            let record = Record { topic: which, key, value, headers, timestamp, tag };
            if !self.send(&mut outlet, &record, topic)? {
                let limit = config.producer.max_record_bytes();
                let advice = "raise it, and the topic's `max.message.bytes`";
                let reason = format!(
                    "a record of {bytes} bytes is too large for `message.max.bytes` in `producer`, which is {limit}; {advice}"
                );
                refused.push((event.index, reason));
            }
            self.uncounted_bytes +=
                extra_bytes + header_bytes.map_or(0, |_| event.headers.len() * HEADER_OVERHEAD_BYTES);
            if self.uncounted_bytes > 2 * QUEUE_BYTES {
                self.flush()?;
            }
        }
        self.client.poll();
        self.client.check_records()?;
        self.verdicts.close_case(delivery.key);
        Ok(refused)
    }

    /// Waits for room in the queue. False if the record is too large for the producer.
    fn send(&self, outlet: &mut Outlet, record: &Record, topic: &str) -> anyhow::Result<bool> {
        loop {
            let Err(code) = outlet.send(record) else { return Ok(true) };
            match (code, self.client.producer.in_flight_count()) {
                (Code::MessageSizeTooLarge, _) => return Ok(false),
                (Code::QueueFull, queued) if queued > 0 => {
                    self.client.wait_for_queue(queued - 1, || self.client.check_records())?;
                }
                // The queue may have emptied just now. If it stays too small, the user has made it so.
                (Code::QueueFull, _) => {
                    let again = outlet.send(record);
                    return again.map(|()| true).context("a record exceeds `queue.buffering.max.kbytes`");
                }
                _ => return Err(self.client.record_error(code, topic)),
            }
        }
    }

    fn begin(&mut self, topic: &str) -> anyhow::Result<()> {
        self.client.note_progress();
        if self.group.is_some() {
            self.client.persist("begin a transaction", |_| self.client.producer.begin_transaction())?;
            self.anchor.get_or_insert_with(|| topic.to_owned());
        }
        self.has_records = true;
        Ok(())
    }

    fn flush(&mut self) -> anyhow::Result<()> {
        self.client.wait_for_queue(0, || self.client.check_records())?;
        self.uncounted_bytes = 0;
        self.client.check_records()
    }

    /// Once it returns, the records and the cursor are with every in-sync replica, or as many as `acks` asks for.
    pub fn commit(&mut self, cursor: Cursor) -> anyhow::Result<()> {
        if self.has_records {
            self.finish(cursor).map_err(|error| self.recover(error))?;
        }
        self.has_records = false;
        self.verdicts.end_transaction();
        if self.topics.count() > MAX_TOPICS {
            self.topics.forget();
            self.reconnect()?;
        }
        Ok(())
    }

    fn finish(&mut self, cursor: Cursor) -> anyhow::Result<()> {
        if let Some((group, anchor)) = self.group.as_ref().zip(self.anchor.as_ref()) {
            group.stage(&self.client, anchor, cursor)?;
        }
        // Left to the commit, this wait would go in steps of 100 ms.
        self.flush()?;
        match self.group {
            Some(_) => {
                self.client.persist("commit", |timeout| self.client.producer.commit_transaction(timeout))
            }
            None => Ok(()),
        }
    }

    /// Turns an error that rejected records caused into a [`Replay`].
    fn recover(&mut self, error: anyhow::Error) -> anyhow::Error {
        if !self.client.await_rejections() {
            return error;
        }
        match self.abort() {
            Ok(replay) => replay.into(),
            Err(error) => error,
        }
    }

    /// Undoes what can be undone, and learns from whatever was rejected.
    fn abort(&mut self) -> anyhow::Result<Replay> {
        let (producer, is_exact) = (&self.client.producer, self.group.is_some());
        self.client.wait_for_queue(0, || {
            if is_exact {
                producer.purge(PurgeConfig::default().queue().non_blocking());
            }
            Ok(())
        })?;
        let batch_bytes = self.verdicts.batch_bytes;
        self.verdicts.judge(&self.client.take_rejections());
        self.verdicts.end_transaction();
        let is_open = std::mem::take(&mut self.has_records) && is_exact;
        if is_open {
            // The fencing below would abort too, but only after librdkafka's half second between attempts.
            let _ = self.client.persist("abort a transaction", |timeout| producer.abort_transaction(timeout));
        }
        // A refused batch leaves a gap in the producer's sequence numbers, which would fail its next transaction.
        if is_open || self.verdicts.batch_bytes != batch_bytes {
            self.reconnect()?;
        }
        Ok(Replay)
    }

    fn reconnect(&mut self) -> anyhow::Result<()> {
        let id = self.group.as_ref().map(|_| self.id.as_str());
        self.client = connect(&self.config, id, self.verdicts.batch_bytes, &self.stop)?;
        id.map_or(Ok(()), |_| fence(&self.client))
    }
}

/// Returns once the cluster has answered, and has the topic if the config names one.
pub fn connect(
    config: &KafkaConfig,
    id: Option<&str>,
    batch_bytes: usize,
    stop: &CancellationToken,
) -> anyhow::Result<Client> {
    let mut properties = properties::build(config, id);
    let client = Client::new(config, properties.set("batch.size", batch_bytes.to_string()), stop.clone())?;
    match config.topic.as_constant() {
        Some(topic) => topics::require(&client, topic)?,
        None => client.persist("reach the cluster", |timeout| {
            let cluster = client.producer.client().fetch_cluster_id(timeout);
            cluster.map(drop).ok_or(rdkafka::error::KafkaError::MetadataFetch(Code::OperationTimedOut))
        })?,
    }
    Ok(client)
}
