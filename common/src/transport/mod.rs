//! The sender: hands a channel's records to collectors, exactly once.
//!
//! The [`Ledger`] decides. Here one loop dials and opens shipments, and one task follows each shipment to its end.

mod books;
mod config;
mod dialer;
mod ledger;
mod settle;
mod shipment;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::future::BoxFuture;
use logchute_proto::{Hello, SettleRequest, Ticket, Tickets};
use prost::Message;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::books::Books;
pub use self::config::{Ack, ForwardConfig, check_token_stays_private};
use self::dialer::Target;
pub use self::dialer::{Client, Dialer, bearer, cause};
pub use self::ledger::{Ledger, Shipment, Tally};
pub use self::settle::call as call_settle;
use self::shipment::Link;
use crate::batch::Batch;
use crate::channel::{Channel, Position};
use crate::config::Address;
use crate::id::Id;
use crate::inlet::host_name;
use crate::monitor::{Counter, Part};
use crate::time::Backoff;

pub const HEARTBEAT: Duration = Duration::from_secs(5);
pub const MAX_TICKETS_IN_HELLO: usize = 256;
const MAX_REDIAL_DELAY: Duration = Duration::from_secs(2);
/// At a stop, how long parcels in flight get to be staged, and finished shipments to be released.
const STOP_GRACE: Duration = Duration::from_secs(2);
const DIAL_PROBLEM: &str = "dial";
const STREAM_PROBLEM: &str = "stream";
const ADVICE: &str =
    "Events wait in the channel; check the collectors, the balancer and the settings at both ends";

/// Picks what is sent of the batch at a position.
pub type Narrow = Box<dyn Fn(Position, Batch) -> BoxFuture<'static, Option<Batch>> + Send + Sync>;

pub struct Sender {
    channel: Channel,
    part: Part,
    books: Books,
    dialer: Dialer,
    resend_after: Duration,
    narrow: Option<Narrow>,
    stop: CancellationToken,
}

impl ForwardConfig {
    fn dialer(&self, tiers: Vec<Vec<Address>>) -> anyhow::Result<Dialer> {
        Dialer::new(tiers, self.tls.clone(), self.token.as_ref())
    }

    /// Checks that every address leads to a collector that accepts this sender. Sends no events.
    pub async fn probe(&self) -> anyhow::Result<()> {
        for address in self.collectors.iter().chain(&self.standby) {
            let dialer = self.dialer(vec![vec![address.clone()]])?;
            let ask = async |mut client: Client| client.settle(SettleRequest::default()).await.map_err(cause);
            dialer.first_to_answer(ask).await?;
        }
        Ok(())
    }

    /// Sends as the channel's consumer that is named like `part`, until `stop`.
    pub async fn run(
        self,
        channel: Channel,
        part: Part,
        narrow: Option<Narrow>,
        stop: CancellationToken,
    ) -> anyhow::Result<()> {
        let books = Books::open(&channel, &part).context("cannot read the record of shipments")?;
        let dialer = self.dialer(vec![self.collectors.to_vec(), self.standby.clone()])?;
        let resend_after = self.resend_after;
        Arc::new(Sender { channel, part, books, dialer, resend_after, narrow, stop }).run().await;
        Ok(())
    }
}

impl Sender {
    async fn run(self: Arc<Self>) {
        let followers = TaskTracker::new();
        for (id, ticket) in self.tickets(|_| true) {
            // One that turns out to hold nothing ends here, and is only released.
            self.books.write(|ledger| ledger.close(id));
            let sender = self.clone();
            followers.spawn(async move { sender.settle(id, ticket).await });
        }
        tokio::select! {
            () = self.keep_shipping(&followers) => {}
            () = self.books.keep_saving() => {}
            () = self.stop.cancelled() => {}
        }

        followers.close();
        let winding_down = async {
            let is_busy = |own: &Shipment| own.is_sending() || own.is_in_doubt();
            self.books.until(|ledger| !ledger.shipments().any(|(_, own)| is_busy(own))).await;
            if self.tickets(|_| true).is_empty() {
                followers.wait().await;
            }
        };
        let _ = timeout(STOP_GRACE, winding_down).await;
        self.books.save().await;
    }

    async fn keep_shipping(self: &Arc<Self>, followers: &TaskTracker) {
        let mut backoff = Backoff::up_to(MAX_REDIAL_DELAY);
        loop {
            let started = Instant::now();
            match self.open_shipment(followers).await {
                Ok(true) => backoff.reset(),
                Ok(false) if started.elapsed() > MAX_REDIAL_DELAY => backoff.reset(),
                Ok(false) => backoff.wait().await,
                Err(error) => {
                    self.part.count(Counter::Retries, 1);
                    self.part.problem(
                        DIAL_PROBLEM,
                        format_args!("cannot reach a collector: {error}"),
                        ADVICE,
                    );
                    backoff.wait().await;
                }
            }
        }
    }

    /// Returns when the next shipment may begin, and says whether this one carried anything and ended in order.
    async fn open_shipment(self: &Arc<Self>, followers: &TaskTracker) -> anyhow::Result<bool> {
        let (in_doubt, tickets): (Vec<_>, _) =
            self.tickets(Shipment::is_in_doubt).into_iter().take(MAX_TICKETS_IN_HELLO).unzip();
        let sender_name = format!("{}/{:.6}", host_name(), self.channel.id().to_string());
        let hello = Hello { sender_name, in_doubt: Tickets { tickets }.encode_to_vec().into() };
        let (target, _, link) =
            self.dialer.first_to_answer(|client| Link::open(client, hello.clone())).await?;
        let ticket = link.greeting.ticket.clone().unwrap_or_default();
        let id = Id::from_bytes(&ticket.shipment).context("the collector's greeting has no ticket")?;
        self.part.solved(DIAL_PROBLEM);
        tracing::debug!(part = self.part.name(), "sending to {target}");

        for (&earlier, settled) in in_doubt.iter().zip(&link.greeting.settled) {
            settled.answer.iter().for_each(|answer| self.take_answer(earlier, answer));
        }
        let view = self.channel.view();
        self.books.write(|ledger| ledger.open(id, ticket.clone(), link.greeting.volatile, &view));
        let staged_before = self.part.counted(Counter::Events);

        let broke = CancellationToken::new();
        let (sender, has_broken) = (self.clone(), broke.clone());
        followers.spawn(async move {
            sender.books.save().await;
            if let Err(error) = sender.ship(id, link).await {
                sender.close_broken(id, &target, &error);
                has_broken.cancel();
                sender.settle(id, ticket).await;
            }
        });

        // Waiting for the last parcel to be staged keeps the order, should the next shipment go to the same collector.
        let is_staged =
            |ledger: &Ledger| ledger.shipment(id).is_none_or(|own| !own.is_sending() && !own.is_in_doubt());
        broke.run_until_cancelled(self.books.until(is_staged)).await;
        Ok(!broke.is_cancelled() && self.part.counted(Counter::Events) > staged_before)
    }

    /// A stream that breaks with nothing in flight is no problem, since nothing is left in doubt.
    fn close_broken(&self, id: Id, target: &Target, error: &anyhow::Error) {
        if self.books.read(|ledger| ledger.shipment(id).is_some_and(|own| !own.unstaged().is_empty())) {
            self.part.count(Counter::Retries, 1);
            self.part.problem(
                STREAM_PROBLEM,
                format_args!("the stream to {target} broke: {error:#}"),
                ADVICE,
            );
        }
        self.books.write(|ledger| ledger.close(id));
    }

    fn tickets(&self, wanted: impl Fn(&Shipment) -> bool) -> Vec<(Id, Ticket)> {
        self.books.read(|ledger| {
            ledger
                .shipments()
                .filter(|(_, own)| wanted(own))
                .map(|(id, own)| (id, own.ticket().clone()))
                .collect()
        })
    }
}
