//! The ledger, shared among a sender's tasks and saved to its channel.

use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::watch;

use super::Ledger;
use crate::channel::{Channel, Commit, Progress};
use crate::monitor::{Counter, Part};
use crate::sync::Locked;

/// Marks can be asked for again after a crash, so saving them may wait unless somebody needs the room or the news.
const LAZY_SAVE: Duration = Duration::from_secs(2);

pub(super) struct Books {
    ledger: Mutex<Ledger>,
    changed: watch::Sender<()>,
    channel: Channel,
    part: Part,
}

impl Books {
    pub fn open(channel: &Channel, part: &Part) -> anyhow::Result<Self> {
        let ledger =
            Ledger::restore(part.name(), &channel.view(), channel.saved(&Ledger::shelf(part.name())))?;
        Ok(Self {
            ledger: ledger.into(),
            changed: Default::default(),
            channel: channel.clone(),
            part: part.clone(),
        })
    }

    pub fn read<T>(&self, look: impl FnOnce(&Ledger) -> T) -> T {
        look(&self.ledger.locked())
    }

    /// For a change that no other task waits for.
    pub fn write_quietly<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        change(&mut self.ledger.locked())
    }

    pub fn write(&self, change: impl FnOnce(&mut Ledger)) {
        let staged = self.write_quietly(|ledger| {
            change(ledger);
            ledger.take_staged()
        });
        self.part.count(Counter::Events, staged.events);
        self.part.count(Counter::Bytes, staged.bytes);
        self.changed.send_replace(());
    }

    pub fn watch(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub async fn until(&self, holds: impl Fn(&Ledger) -> bool) {
        let mut changed = self.watch();
        while !self.read(&holds) && changed.changed().await.is_ok() {}
    }

    pub fn save(&self) -> Commit {
        // Submitting under the lock keeps saves in the order of their contents.
        let mut ledger = self.ledger.locked();
        let commit = self.channel.submit(ledger.transaction());
        self.channel.hurry();
        commit
    }

    /// Passes the marks on to the channel. Never returns.
    pub async fn keep_saving(&self) {
        let mut urged = self.channel.watch_urged();
        let saved = || self.channel.view().progress(self.part.name());
        let reach =
            |progress: &Progress| progress.delivered.total_bytes() * 2 + progress.staged.total_bytes();
        loop {
            self.until(|ledger| ledger.progress() != saved()).await;
            let saved = saved();
            let frees_much = |ledger: &Ledger| {
                reach(&ledger.progress()).abs_diff(reach(&saved)) >= self.channel.capacity_bytes() / 8
            };
            tokio::select! {
                () = tokio::time::sleep(LAZY_SAVE) => {}
                () = self.until(frees_much) => {}
                _ = urged.wait_for(|&urged| urged > saved.cursor()) => {}
            }
            self.save().await;
        }
    }
}
