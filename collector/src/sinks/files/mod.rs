//! The file, HDFS and S3 sinks: one way of writing and publishing files, over a small [`Store`] trait.
//!
//! ```text
//! delivery → split (by partition) → sink (gathers, rolls) → codec → writer (one per file) → journal (publishes)
//! ```

mod codec;
mod frame;
mod hdfs;
mod journal;
mod layout;
mod local;
mod remote;
mod s3;
mod settings;
mod sink;
mod split;
mod store;
#[cfg(test)]
mod tests;
mod writer;

use std::sync::Arc;

use anyhow::anyhow;
use logchute_common::config::Invalid;

pub use self::hdfs::HdfsFiles;
use self::journal::Journal;
pub use self::layout::Layout;
pub use self::local::LocalFiles;
pub use self::s3::S3Files;
use self::settings::Settings;
use self::sink::FileSink;
use self::store::Store;
use super::{Destination, SinkContext};

/// The settings of a sink that writes files.
pub trait FileDestination: Send + Sync + 'static {
    type Store: Store;

    const STORE_ADVICE: &str;

    fn settings(&self) -> Result<Settings, Invalid>;

    /// `origin` is that of the settings, or one that they had before a crash.
    fn connect(&self, origin: &str) -> impl Future<Output = anyhow::Result<Self::Store>> + Send;
}

impl<D: FileDestination> Destination for D {
    type Sink = FileSink<D::Store>;

    const ADVICE: &str = D::STORE_ADVICE;

    fn validate(&self) -> Result<(), Invalid> {
        self.settings().map(drop)
    }

    async fn open(&self, context: &SinkContext) -> anyhow::Result<Self::Sink> {
        let settings = self.settings().map_err(|invalid| anyhow!(invalid.message))?;
        let store = Arc::new(self.connect(&settings.origin).await?);
        store.open(settings.layout.root()).await?;
        let journal = Journal::new(context.clone(), store.clone(), settings.origin.clone());
        journal.recover(self).await?;
        Ok(FileSink::new(settings, store, journal, context))
    }

    async fn probe(&self) -> anyhow::Result<()> {
        let settings = self.settings().map_err(|invalid| anyhow!(invalid.message))?;
        self.connect(&settings.origin).await?.probe(settings.layout.root()).await
    }
}
