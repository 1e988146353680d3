//! The `avro` sink, which sends to Flume's Avro source. That protocol cannot be asked what it took, so this
//! hop is at least once.
//!
//! - The cursor passes an event only after a server has answered `OK` for it.
//! - While the process lives, only a call that got no answer is ever sent twice.

mod client;
mod config;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, bail};
use logchute_common::avro::{Call, EncodedHeaders, Status};
use logchute_common::channel::{Changes, Position, Span};
use logchute_common::config::{Address, Invalid};
use logchute_common::monitor::{Counter, Part};
use logchute_common::sync::Locked;
use tokio::time::Instant;

use self::client::Client;
pub use self::config::AvroConfig;
use super::{Delivery, Destination, Sink, SinkContext};

/// Events are sent at once; this paces the saving of the cursor, and so bounds what a crash repeats.
const COMMIT_INTERVAL: Duration = Duration::from_millis(200);
/// Choosing a host anew spreads the load, and leaves a standby once it is no longer needed.
const CONNECTION_AGE: Duration = Duration::from_mins(1);
const MAX_CALL_BYTES: usize = 4 << 20;

/// What outlives a failed connection.
#[derive(Debug, Default)]
struct History {
    /// The channel's epoch, within which positions are never reused.
    epoch: u64,
    /// The newest batch that a server took events of, and how many.
    taken: Option<(Position, usize)>,
    /// The hosts that failed a call, and when.
    failures: Vec<(Address, Instant)>,
}

impl History {
    /// A failed reload brings the old config back, history and all, over a channel that was opened anew.
    fn enter(&mut self, epoch: u64) {
        if std::mem::replace(&mut self.epoch, epoch) != epoch {
            self.taken = None;
        }
    }

    fn events_taken(&self, position: Position) -> usize {
        match self.taken {
            Some((newest, events)) if position == newest => events,
            Some((newest, _)) if position < newest => usize::MAX,
            _ => 0,
        }
    }

    /// A host that connects but fails its calls must not stay the first choice.
    fn order(&mut self, config: &AvroConfig) -> Vec<Address> {
        let mut hosts = config.hosts.to_vec();
        fastrand::shuffle(&mut hosts);
        hosts.extend_from_slice(&config.standby);
        self.failures.retain(|(_, at)| at.elapsed() < CONNECTION_AGE);
        hosts.sort_by_key(|host| self.failures.iter().rposition(|(failed, _)| failed == host));
        hosts
    }
}

#[derive(Clone, Debug, serde::Deserialize)]
#[serde(transparent)]
pub struct Avro {
    config: AvroConfig,
    #[serde(skip)]
    history: Arc<Mutex<History>>,
}

impl Avro {
    async fn connect(&self) -> anyhow::Result<Client> {
        let (hosts, mut faults) = (self.history.locked().order(&self.config), Vec::new());
        for host in hosts {
            match Client::connect(&host, &self.config).await {
                Ok(client) => return Ok(client),
                Err(error) => faults.push(format!("{host}: {error:#}")),
            }
        }
        // Sorted, so that the same trouble is logged once.
        faults.sort();
        bail!("cannot connect to {}", faults.join("; "))
    }
}

impl Destination for Avro {
    type Sink = AvroSink;

    const ADVICE: &str = "check that Flume's Avro source runs, and that its `compression-type` and `ssl` match \
        this sink's `compression` and `tls`";

    fn validate(&self) -> Result<(), Invalid> {
        self.config
            .tls
            .iter()
            .try_for_each(|tls| tls.load().map(drop).map_err(|error| Invalid::at(&["tls"], error)))
    }

    async fn open(&self, context: &SinkContext) -> anyhow::Result<AvroSink> {
        self.history.locked().enter(context.channel.view().epoch());
        let client = self.connect().await?;
        Ok(AvroSink { avro: self.clone(), part: context.part.clone(), client, connected_at: Instant::now() })
    }

    async fn probe(&self) -> anyhow::Result<()> {
        for host in self.config.hosts.iter().chain(&self.config.standby) {
            Client::connect(host, &self.config).await.with_context(|| format!("cannot connect to {host}"))?;
        }
        Ok(())
    }
}

pub struct AvroSink {
    avro: Avro,
    part: Part,
    client: Client,
    connected_at: Instant,
}

impl AvroSink {
    async fn send(&mut self, call: &Call) -> anyhow::Result<()> {
        let outcome = self.client.call(call).await;
        if matches!(outcome, Ok(Status::Ok)) {
            return Ok(());
        }
        let host = &self.client.address;
        self.avro.history.locked().failures.push((host.clone(), Instant::now()));
        if outcome.is_err() {
            self.part.count(Counter::PossibleDuplicates, call.event_count() as u64);
        }
        outcome.with_context(|| format!("cannot send to {host}"))?;
        bail!(
            "{host} turned events away: its channel is full, or its `transactionCapacity` is under `batch_size`"
        )
    }
}

impl Sink for AvroSink {
    async fn write(&mut self, Delivery { key, events, .. }: Delivery) -> anyhow::Result<()> {
        // Also replaces a connection that a firewall has dropped for being idle.
        if self.connected_at.elapsed() > CONNECTION_AGE {
            (self.client, self.connected_at) = (self.avro.connect().await?, Instant::now());
        }
        let sets = &events.description().header_sets;
        let headers: Vec<_> = sets.iter().map(EncodedHeaders::new).collect();
        let (taken, mut call) = (self.avro.history.locked().events_taken(key.position), Call::default());
        for event in events.iter().skip(taken) {
            call.push(event.body, event.time_ms, &headers[event.header_set]);
            let is_full = call.event_count() == self.avro.config.batch_size.get()
                || call.size_bytes() >= MAX_CALL_BYTES;
            if is_full || event.index + 1 == events.len() {
                self.send(&std::mem::take(&mut call)).await?;
                self.avro.history.locked().taken = Some((key.position, event.index + 1));
            }
        }
        Ok(())
    }

    fn commit_at(&self, first_write: Instant) -> Instant {
        first_write + COMMIT_INTERVAL
    }

    async fn commit(&mut self, _: Span) -> anyhow::Result<Changes> {
        Ok(Changes::default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_taken_is_skipped_until_the_channel_is_opened_anew() {
        let mut history = History { epoch: 1, taken: Some((500, 100)), ..History::default() };
        history.enter(1);
        assert_eq!([0, 500, 900].map(|position| history.events_taken(position)), [usize::MAX, 100, 0]);
        history.enter(2);
        assert_eq!([0, 500, 900].map(|position| history.events_taken(position)), [0; 3]);
    }
}
