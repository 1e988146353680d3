//! The Kafka sink, and the only module that uses rdkafka.
//!
//! - A range of the channel and the cursor at its end go into one transaction.
//! - Kafka's cursor is read back only after fencing, and counts only if this channel knows its epoch.
//! - The topic under which Kafka keeps the cursor is in the sink's notes before the first commit that uses it.
//! - An event goes to the dead letters only if it was refused on its own account.

mod client;
mod config;
mod cursor;
mod loans;
mod outlet;
mod partitioner;
mod properties;
mod session;
#[cfg(test)]
mod tests;
mod topics;
mod verdicts;
mod worker;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use logchute_common::channel::{Changes, Position, Span};
use logchute_common::config::Invalid;
use logchute_common::sync::blocking;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub use self::config::KafkaConfig;
use self::cursor::Cursor;
use self::session::{Session, Written};
use self::worker::Worker;
use super::{Delivery, Destination, Replay, Sink, SinkContext};

const ANCHOR_NOTE: &[u8] = b"kafka-anchor";
const TOPIC_PROBLEM: &str = "topic";
const COMMIT_INTERVAL: Duration = Duration::from_millis(100);
/// A commit empties the producer's pipeline, so a sink that is behind makes fewer.
const BUSY_COMMIT_INTERVAL: Duration = Duration::from_secs(1);
const BUSY_BACKLOG_BYTES: u64 = 512 << 10;

impl Destination for KafkaConfig {
    type Sink = KafkaSink;

    const ADVICE: &str = "check the brokers, the topic and the sink's `tls` and `sasl`";

    fn validate(&self) -> Result<(), Invalid> {
        self.check()
    }

    async fn open(&self, context: &SinkContext) -> anyhow::Result<KafkaSink> {
        let name = crate::renaming::lasting_name(&context.channel, context.name());
        let id = format!("{}{}-{name}", self.id_prefix, context.channel.id());
        let anchor =
            context.notes().get(ANCHOR_NOTE).map(|topic| String::from_utf8_lossy(topic).into_owned());
        // The notes of a channel that was restored from a backup may be older than the first commit.
        let anchors: BTreeSet<_> =
            anchor.iter().cloned().chain(self.topic.as_constant().map(Into::into)).collect();
        let config = Arc::new(self.clone());
        let (worker, cursors) = Worker::start(move |stop| Session::open(config, id, &anchors, stop)).await?;

        let view = context.channel.view();
        let recalled = cursors.iter().filter_map(|cursor| view.recall(cursor.epoch, cursor.position)).max();
        if let Some(cursor) = recalled.filter(|&cursor| cursor > context.cursor()) {
            context.advance(cursor, Changes::default()).await;
        }
        Ok(KafkaSink { context: context.clone(), worker, anchor, position: 0, replayed_until: None })
    }

    async fn probe(&self) -> anyhow::Result<()> {
        let (config, stop) = (self.clone(), CancellationToken::new());
        let _stop_when_dropped = stop.clone().drop_guard();
        // Without the sink's transactional id, which would fence a collector that is running.
        blocking(move || session::connect(&config, None, config.producer.batch_bytes(), &stop).map(drop))
            .await
    }
}

pub struct KafkaSink {
    context: SinkContext,
    worker: Worker,
    /// As the notes have it.
    anchor: Option<String>,
    /// Of the latest delivery.
    position: Position,
    /// Up to here each delivery is committed by itself, so that the next refusal replays one batch and no more.
    replayed_until: Option<Position>,
}

impl KafkaSink {
    fn noting_replay<T>(&mut self, outcome: anyhow::Result<T>) -> anyhow::Result<T> {
        if outcome.as_ref().is_err_and(|error| error.is::<Replay>()) {
            self.replayed_until = self.replayed_until.max(Some(self.position));
        }
        outcome
    }
}

impl Sink for KafkaSink {
    async fn write(&mut self, delivery: Delivery) -> anyhow::Result<()> {
        self.position = delivery.key.position;
        let (sent, head) = (delivery.clone(), self.context.channel.view().head);
        let written = self.worker.call(move |session| session.write(&sent, head)).await;
        match self.noting_replay(written)? {
            Written::Sent { refused, anchor } => {
                self.context.part.solved(TOPIC_PROBLEM);
                if let Some(topic) = anchor.filter(|topic| Some(topic) != self.anchor.as_ref()) {
                    let note = (ANCHOR_NOTE.to_vec(), Some(topic.clone().into()));
                    self.context.save(Changes::from_iter([note])).await;
                    self.anchor = Some(topic);
                }
                self.context.refuse(&delivery, refused).await
            }
            Written::Waiting(fault) => {
                let advice = "Create it, or its events go to the dead letters after `missing_topic_wait`";
                self.context.part.problem(TOPIC_PROBLEM, fault, advice);
                tokio::time::sleep(topics::RETRY_INTERVAL).await;
                self.noting_replay(Err(Replay.into()))
            }
        }
    }

    fn commit_at(&self, first_write: Instant) -> Instant {
        if Some(self.position) <= self.replayed_until {
            first_write
        } else if self.context.channel.view().head - self.position > BUSY_BACKLOG_BYTES {
            first_write + BUSY_COMMIT_INTERVAL
        } else {
            first_write + COMMIT_INTERVAL
        }
    }

    async fn commit(&mut self, span: Span) -> anyhow::Result<Changes> {
        let cursor = Cursor { epoch: self.context.channel.view().epoch(), position: span.end };
        let committed = self.worker.call(move |session| session.commit(cursor)).await;
        self.noting_replay(committed).map(|()| Changes::default())
    }
}
