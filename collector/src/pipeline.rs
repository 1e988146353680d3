//! The collector, wired: receiver and sources → channel → sinks.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use logchute_common::admin::Phase;
use logchute_common::channel::{Channel, DiskStore, Hold, Store, Transaction, View};
use logchute_common::daemon::Node;
use logchute_common::inlet::RunMode;
use logchute_common::monitor::{Monitor, Role};
use logchute_common::sources;
use logchute_common::sync::{all_done, first_failure};
use logchute_common::time::poll_until;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::dead_letters::{DeadLetters, Keeper};
use crate::drain::DrainRequest;
use crate::receiver::Receiver;
use crate::routing::{Routing, UNROUTED, may_leave_events};
use crate::sinks::{SinkContext, Unrouted, drive};

/// How long each step of a clean stop may take. Running out costs time at the next start, never data.
const FINISH_GRACE: Duration = Duration::from_secs(3);
const DELIVERY_GRACE: Duration = Duration::from_secs(15);
const RELEASE_GRACE: Duration = Duration::from_secs(1);
const COMMIT_GRACE: Duration = Duration::from_secs(20);

pub async fn run(mut config: Config, Node { monitor, stop, board }: Node) -> anyhow::Result<()> {
    let channel = open_channel(&config, &monitor)?;
    let stop_sinks = CancellationToken::new();
    let routing = follow_rules(&config, &channel)?;
    let mut sinks = start_sinks(&config, &channel, &routing, &monitor, &stop_sinks);
    let dead_letters = Keeper::new(&config, &channel, routing, &monitor);

    let drain = DrainRequest::at(&config.data_dir);
    let receiver = Receiver::new(&config, &channel, &monitor)?;
    if drain.is_made() {
        receiver.close();
        config.sources.clear();
    }
    let mut server = JoinSet::from_iter([receiver.listen(&config).await?]);
    config.sources.values_mut().for_each(|source| source.interceptors.extend(&config.interceptors));
    let intake = RunMode::default();
    let mut sources = sources::start(config.sources, &channel, &monitor, &intake);
    board.running(&channel);

    tokio::select! {
        error = first_failure(&mut sinks) => return Err(error),
        error = first_failure(&mut server) => return Err(error),
        error = first_failure(&mut sources) => return Err(error),
        () = dead_letters.run() => {}
        () = drain.made() => board.enter(Phase::Draining),
        () = stop.cancelled() => {}
    }

    // Senders that finish and hear of the delivery now have nothing to settle later.
    receiver.close();
    intake.stop.cancel();
    let _ = timeout(FINISH_GRACE, poll_until(|| !receiver.has_open_shipments())).await;
    timeout(FINISH_GRACE, all_done(&mut sources)).await.unwrap_or(Ok(()))?;
    let draining = async {
        tracing::info!("draining");
        // A source that waits for room in a full channel outlasts its grace, and still has events to add.
        all_done(&mut sources).await?;
        drain.empty(&channel, &receiver).await;
        anyhow::Ok(())
    };
    let is_drained = !stop.is_cancelled() && stop.run_until_cancelled(draining).await.transpose()?.is_some();
    let delivering = async {
        tokio::select! {
            () = async { channel.deliver(channel.flush().await).await } => true,
            () = poll_until(|| monitor.has_problem(Role::Sink)) => false,
        }
    };
    if timeout(DELIVERY_GRACE, delivering).await == Ok(true) {
        let _ = timeout(RELEASE_GRACE, poll_until(|| !receiver.has_streams())).await;
    }
    stop_sinks.cancel();
    timeout(COMMIT_GRACE, all_done(&mut sinks)).await.unwrap_or(Ok(()))?;
    if is_drained { drain.finish() } else { Ok(()) }
}

fn open_channel(config: &Config, monitor: &Monitor) -> anyhow::Result<Channel> {
    let disk = DiskStore::open(&config.data_dir)?;
    let mut consumers: BTreeMap<_, _> =
        config.sinks.iter().map(|(name, sink)| (name.to_string(), sink.hold())).collect();
    let saved = View::load(|shelf| disk.saved(shelf))?;
    if may_leave_events(&config.rules())
        || (saved.consumers.contains_key(UNROUTED) && saved.backlog_bytes(UNROUTED) > 0)
    {
        consumers.insert(UNROUTED.to_owned(), Hold::UntilDelivered);
    }
    Channel::over(disk, &config.channel, &consumers, monitor)
}

fn follow_rules(config: &Config, channel: &Channel) -> anyhow::Result<Arc<Routing>> {
    let (view, saved) = (channel.view(), channel.saved(&Routing::shelf()));
    let mut routing = Routing::restore(&saved)?;
    routing.apply_from(view.head, config.rules());
    routing.forget_before(view.slowest_cursor());
    // Queued ahead of every new record, so no record is ever without its rules.
    drop(channel.submit(Transaction::changing(routing.changes_from(&saved))));
    Ok(Arc::new(routing))
}

fn start_sinks(
    config: &Config,
    channel: &Channel,
    routing: &Arc<Routing>,
    monitor: &Monitor,
    stop: &CancellationToken,
) -> JoinSet<anyhow::Result<()>> {
    let context = |name: &str, kind| SinkContext {
        channel: channel.clone(),
        part: monitor.part(Role::Sink, name, kind),
        routing: routing.clone(),
        dead_letters: Arc::new(Mutex::new(DeadLetters::new(
            &config.data_dir,
            name,
            channel.capacity_bytes(),
        ))),
    };
    let mut sinks = JoinSet::new();
    for (name, sink) in &config.sinks {
        sinks.spawn(sink.kind.clone().run(context(name, sink.kind.type_name()), stop.clone()));
    }
    if channel.view().consumers.contains_key(UNROUTED) {
        let driving = drive(Unrouted, context(UNROUTED, "dead-letters"), stop.clone());
        sinks.spawn(async {
            driving.await;
            Ok(())
        });
    }
    sinks
}
