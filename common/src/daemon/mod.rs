//! The life of a process: start, reload on SIGHUP, and a clean stop on SIGTERM or SIGINT.
//!
//! - A reload is a clean stop and a start, so it is exact for the same reasons that a restart is.
//! - A config that is refused, or that fails at once, leaves the last good one running.
//! - The admin port and the watchdog outlive each pipeline.

mod source;
#[cfg(test)]
mod tests;
mod watchdog;

use std::path::Path;
use std::pin::pin;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::runtime::{Builder, Handle};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

pub use self::source::{ConfigSource, default_data_dir};
use self::watchdog::Watchdog;
use crate::admin::{AdminConfig, Board, Phase, Port};
use crate::channel::Channel;
use crate::config::Document;
use crate::logging;
use crate::monitor::Monitor;
use crate::sync::{blocking, parallelism};

/// A reloaded config that fails this soon is taken to be at fault, and the one before it comes back.
const RELOAD_TRIAL: Duration = Duration::from_secs(10);
/// Whatever is unfinished by then is recovered at the next start, as after a kill.
const STOP_LIMIT: Duration = Duration::from_secs(60);

/// What a pipeline gets from its process.
#[derive(Clone)]
pub struct Node {
    pub monitor: Monitor,
    pub stop: CancellationToken,
    pub board: Arc<Board>,
}

/// A binary's config, as the process sees it.
pub trait Program: Document + Clone {
    /// `agent` or `collector`.
    const ROLE: &str;

    fn data_dir(&self) -> &Path;

    fn admin(&self) -> Option<&AdminConfig>;

    /// Refuses a reload that the next start would refuse, while the old pipeline still runs.
    fn check_reload(&self, channel: &Channel, monitor: &Monitor) -> anyhow::Result<()>;
}

/// Sets up logging, runs a command, and prints its error. A panic in any thread ends the process.
pub fn main(log_format: logging::Format, command: impl FnOnce() -> anyhow::Result<()>) -> ExitCode {
    logging::init(log_format);
    std::panic::set_hook(Box::new(|panic| {
        let trace = std::backtrace::Backtrace::capture();
        logging::last_words(&anyhow::anyhow!("{panic}\nThis is a bug; {NOTHING_LOST}.\n{trace}"));
        logging::flush();
        std::process::abort();
    }));
    let outcome = command().inspect_err(logging::last_words);
    logging::flush();
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Runs a pipeline until it ends or the process is told to stop. `max_threads` bounds its async workers.
pub fn run<C, F>(
    source: &ConfigSource,
    max_threads: usize,
    pipeline: impl Fn(C, Node) -> F,
) -> anyhow::Result<()>
where
    C: Program,
    F: Future<Output = anyhow::Result<()>> + Send + 'static,
{
    Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (mut hangup, mut stop_signals) = (signal(SignalKind::hangup())?, StopSignals::listen()?);
        let mut config: C = source.load()?;
        let board = Arc::new(Board::new(C::ROLE));
        let watchdog = Watchdog::start(&board, &Handle::current());
        let mut port = Port::default();
        // The config to go back to.
        let mut previous = None;
        'runs: loop {
            board.enter(Phase::Starting);
            let node =
                Node { monitor: board.monitor.clone(), stop: Default::default(), board: board.clone() };
            let opened = port.follow(config.admin(), &board).await;
            let mut running = pin!({
                let (work, board, watchdog) =
                    (pipeline(config.clone(), node.clone()), board.clone(), watchdog.clone());
                blocking(move || opened.and_then(|()| run_to_the_end(work, max_threads, &board, &watchdog)))
            });

            let reloaded = loop {
                tokio::select! {
                    outcome = &mut running => match (outcome, previous.take()) {
                        (Err(error), Some(old)) if board.running_for() < RELOAD_TRIAL => {
                            board.reload_failed("the new config cannot run, so the old one is back", &error);
                            config = old;
                            continue 'runs;
                        }
                        (outcome, _) => return outcome,
                    },
                    _ = hangup.recv() => {
                        board.reload_asked();
                        match reload(source, &config, &board) {
                            Ok(new) => break Some(new),
                            Err(error) => board.reload_failed("the old config stays", &error),
                        }
                    }
                    () = stop_signals.next() => break None,
                }
            };
            board.enter(if reloaded.is_some() { Phase::Reloading } else { Phase::Stopping });
            node.stop.cancel();
            let (outcome, reloaded) = wind_down(running, reloaded, &mut stop_signals, &board).await;
            let Some(new) = reloaded else { return outcome };
            let old = std::mem::replace(&mut config, new);
            match outcome {
                Ok(()) => previous = Some(old),
                Err(error) => {
                    tracing::warn!("before the reload: {error:#}");
                    // One that has just failed is only a last resort.
                    previous.get_or_insert(old);
                }
            }
        }
    })
}

/// SIGTERM and SIGINT.
struct StopSignals(Signal, Signal);

impl StopSignals {
    fn listen() -> std::io::Result<Self> {
        Ok(Self(signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?))
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
        }
    }
}

/// Waits for a pipeline that was told to stop. Gives its outcome, and `reloaded` unless a signal called that off.
async fn wind_down<C>(
    mut running: impl Future<Output = anyhow::Result<()>> + Unpin,
    mut reloaded: Option<C>,
    stop_signals: &mut StopSignals,
    board: &Board,
) -> (anyhow::Result<()>, Option<C>) {
    let deadline = tokio::time::Instant::now() + STOP_LIMIT;
    loop {
        tokio::select! {
            outcome = &mut running => return (outcome, reloaded),
            () = tokio::time::sleep_until(deadline) => exit_now("the pipeline did not stop in time"),
            () = stop_signals.next() => match reloaded.take() {
                Some(_) => board.enter(Phase::Stopping),
                None => exit_now("stopped by a second signal"),
            },
        }
    }
}

fn reload<C: Program>(source: &ConfigSource, running: &C, board: &Board) -> anyhow::Result<C> {
    let new: C = source.load()?;
    let place = |config: &C| config.data_dir().canonicalize().unwrap_or_else(|_| config.data_dir().into());
    ensure!(
        place(&new) == place(running),
        "a reload cannot change `data_dir`: the channel and the file positions would stay behind in {}. \
         Stop the process, move that folder, and start again",
        running.data_dir().display()
    );
    board.with_channel(|channel| new.check_reload(channel, &board.monitor)).transpose()?;
    Ok(new)
}

/// Each run has a runtime of its own, so that none of its tasks can outlive it and keep the channel open.
fn run_to_the_end(
    work: impl Future<Output = anyhow::Result<()>>,
    max_threads: usize,
    board: &Board,
    watchdog: &Watchdog,
) -> anyhow::Result<()> {
    let runtime = Builder::new_multi_thread()
        .worker_threads(parallelism().min(max_threads))
        .max_blocking_threads(32 + 4 * parallelism())
        .enable_all()
        .build()
        .context("cannot start threads")?;
    watchdog.watch(Some(runtime.handle()));
    let outcome = runtime.block_on(work);
    board.let_go_of_channel();
    drop(runtime);
    watchdog.watch(None);
    outcome
}

const NOTHING_LOST: &str = "nothing is lost, and the next start picks up from here";

fn exit_now(reason: &str) -> ! {
    tracing::error!("{reason}; {NOTHING_LOST}");
    logging::flush();
    std::process::exit(1)
}
