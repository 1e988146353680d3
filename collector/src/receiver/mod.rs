//! The receiver: takes shipments from senders into the channel, and tells them what became of each.
//!
//! The [`Registry`] decides; the rest is gRPC around it.

mod intake;
mod peers;
mod registry;
mod server;
mod service;
mod stream;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Context;
use logchute_common::channel::{Channel, Transaction};
use logchute_common::id::Id;
use logchute_common::interceptors::Interceptors;
use logchute_common::monitor::{Counter, Monitor, Part, Role};
use logchute_common::net::{Listener, MAX_CONNECTIONS};
use logchute_common::sync::Locked;
use logchute_common::time::now_ms;
use logchute_common::transport::Dialer;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use self::peers::Peers;
pub use self::registry::{ParcelError, Registry};
use crate::config::Config;

/// What all senders together may have in flight, which bounds the memory that they cost.
const TOTAL_WINDOW_BYTES: u64 = 32 << 20;
/// Keeps a long link busy.
const MAX_WINDOW_BYTES: u64 = 16 << 20;
/// The first sweep waits this long too, which gives senders time to come back after a long outage.
const EXPIRY_INTERVAL: Duration = Duration::from_hours(1);

pub struct Receiver {
    channel: Channel,
    epoch: u64,
    part: Part,
    registry: Mutex<Registry>,
    interceptors: Interceptors,
    peers: Peers,
    stream_slots: Arc<Semaphore>,
    /// Cancelled when no new shipment is wanted.
    closing: CancellationToken,
}

impl Receiver {
    pub fn new(config: &Config, channel: &Channel, monitor: &Monitor) -> anyhow::Result<Arc<Self>> {
        let registry = Registry::restore(channel.id(), channel.saved(&Registry::shelf()));
        Ok(Arc::new(Self {
            channel: channel.clone(),
            epoch: channel.view().epoch(),
            part: monitor.part(Role::Source, "agents", "receiver"),
            registry: Mutex::new(registry.context("cannot read the record of shipments")?),
            interceptors: config.interceptors.clone(),
            peers: Peers(Dialer::new(vec![config.peers.clone()], config.peer_tls(), config.token.as_ref())?),
            stream_slots: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            closing: CancellationToken::new(),
        }))
    }

    /// Binds now. The future serves until it is dropped.
    pub async fn listen(
        self: &Arc<Self>,
        config: &Config,
    ) -> anyhow::Result<impl Future<Output = anyhow::Result<()>> + use<>> {
        let listener = Listener::bind(&config.listen, config.tls.as_ref(), &self.part).await?;
        let (receiver, token) = (self.clone(), config.token.clone());
        Ok(async move {
            tokio::select! {
                outcome = server::serve(receiver.clone(), listener, token) => outcome,
                () = receiver.keep_expiring() => Ok(()),
            }
        })
    }

    /// Turns new shipments away and asks senders to finish theirs. Settle is still answered.
    pub fn close(&self) {
        self.closing.cancel();
    }

    pub fn has_open_shipments(&self) -> bool {
        self.registry.locked().open_count() > 0
    }

    pub fn has_streams(&self) -> bool {
        self.stream_slots.available_permits() < MAX_CONNECTIONS
    }

    pub fn unreleased_count(&self) -> usize {
        self.registry.locked().unreleased_count()
    }

    async fn keep_expiring(&self) {
        loop {
            tokio::time::sleep(EXPIRY_INTERVAL).await;
            let mut registry = self.registry.locked();
            drop(self.channel.submit(Transaction::changing(registry.expire(&self.channel.view(), now_ms()))));
        }
    }

    fn window_bytes(&self) -> u64 {
        let senders = self.registry.locked().open_count().max(1) as u64;
        (TOTAL_WINDOW_BYTES / senders).min(MAX_WINDOW_BYTES)
    }

    fn prompt(&self, id: Id) {
        self.channel.urge(self.registry.locked().stored_end(id));
    }

    fn release(&self, id: Id) {
        let mut registry = self.registry.locked();
        drop(self.channel.submit(Transaction::changing(registry.release(id))));
    }

    fn refuse(&self, sender: &str, reason: &str, advice: &str) {
        self.part.count(Counter::Refused, 1);
        self.part.incident(format_args!("refused {sender}: {reason}"), advice);
    }
}
