//! Retiring a collector: it takes nothing new, and exits once its channel is empty.
//!
//! The request is a file in the data folder. So it reaches a running collector without an open port,
//! and a collector that is restarted halfway goes on draining.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use logchute_common::channel::{Channel, DiskStore};
use logchute_common::daemon::{self, ConfigSource};
use logchute_common::files::{ignore_missing, replace};
use logchute_common::time::poll_until;

use crate::config::Config;
use crate::pipeline;
use crate::receiver::Receiver;

const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// How long senders get to learn of the delivery. One that is away longer will resend, and count duplicates.
const RELEASE_WAIT: Duration = Duration::from_secs(30);

pub struct DrainRequest(PathBuf);

impl DrainRequest {
    pub fn at(data_dir: &Path) -> Self {
        Self(data_dir.join("drain"))
    }

    pub fn is_made(&self) -> bool {
        self.0.exists()
    }

    pub async fn made(&self) {
        while !self.is_made() {
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    }

    /// Waits until all is delivered and the senders know it.
    pub async fn empty(&self, channel: &Channel, receiver: &Receiver) {
        poll_until(|| !receiver.has_open_shipments()).await;
        channel.deliver(channel.flush().await).await;
        if tokio::time::timeout(RELEASE_WAIT, poll_until(|| receiver.unreleased_count() == 0)).await.is_err()
        {
            tracing::warn!(
                "everything is delivered, but the senders of {} shipments have not asked. If they come back, \
                 they will send those again unless this collector is running",
                receiver.unreleased_count()
            );
        }
    }

    pub fn finish(&self) -> anyhow::Result<()> {
        tracing::info!("drained: the channel is empty");
        Ok(ignore_missing(std::fs::remove_file(&self.0))?)
    }
}

/// Has the running collector drain, or does it here if none is running.
pub fn command(source: &ConfigSource) -> anyhow::Result<()> {
    let Config { data_dir, .. } = source.load()?;
    ensure!(data_dir.is_dir(), "there is no data folder at {}", data_dir.display());
    let request = DrainRequest::at(&data_dir);
    replace(&request.0, b"").with_context(|| format!("cannot write to {}", data_dir.display()))?;
    if DiskStore::is_in_use(&data_dir) {
        tracing::info!(
            "asked the running collector to drain; to call that off, delete {} and restart it",
            request.0.display()
        );
    }
    // Twice in a row, since a collector that reloads lets go of the folder for a moment.
    let mut free_checks = 0;
    while free_checks < 2 {
        free_checks = if DiskStore::is_in_use(&data_dir) { 0 } else { free_checks + 1 };
        std::thread::sleep(CHECK_INTERVAL / 2);
    }
    if request.is_made() {
        daemon::run(source, usize::MAX, pipeline::run)?;
    }
    ensure!(!request.is_made(), "stopped before the channel was empty; the next start goes on draining");
    Ok(())
}
