//! The `hdfs` sink.
//!
//! - DataNodes fsync only on `hsync`, and only the current block, so every block ends with one.
//! - After any error the client is dropped with all its files. The next one reads Hadoop's config, finds the
//!   active NameNode and logs in anew, and deleting the abandoned files ends their leases.

use std::collections::BTreeMap;
use std::task::Poll;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use hdfs_native::acl::FsAction;
use hdfs_native::file::FileWriter;
use hdfs_native::{Client, ClientBuilder, HdfsError, WriteOptions};
use logchute_common::config::Invalid;
use serde::Deserialize;

use super::FileDestination;
use super::codec::Codec;
use super::remote::{ClientThreads, url_origin};
use super::settings::{Compression, Settings, file_keys};
use super::store::{Store, Unwritable, hidden_path, split_path};

/// Long enough for the client to give up on one hung NameNode or DataNode and go on with another.
const DEADLINE: Duration = Duration::from_secs(90);
/// The driver retries and says why, so the client should not try for minutes in silence.
const PROPERTIES: [(&str, &str); 4] = [
    ("ipc.client.connect.timeout", "5000"),
    ("ipc.client.rpc-timeout.ms", "15000"),
    ("dfs.client.failover.max.attempts", "5"),
    ("dfs.client.failover.sleep.base.millis", "10"),
];
/// Before Hadoop's umask.
const FOLDER_PERMISSION: u32 = 0o777;
const BLOCK_REPORT_LEAD: Duration = Duration::from_millis(10);

file_keys! {
    pub struct HdfsFiles {
        /// In place of `HADOOP_CONF_DIR`.
        conf_dir: Option<String>,
        /// With Kerberos, the user that the principal acts for.
        user: Option<String>,
        kerberos: Option<Kerberos>,
        /// Override those in Hadoop's XML files.
        #[serde(default)]
        properties: BTreeMap<String, String>,
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Kerberos {
    principal: String,
    keytab: String,
}

impl FileDestination for HdfsFiles {
    type Store = Hdfs;

    const STORE_ADVICE: &str =
        "check that HDFS is up and out of safe mode, and that this user may write there";

    fn settings(&self) -> Result<Settings, Invalid> {
        let origin = url_origin(&self.path, &["hdfs", "viewfs"], "hdfs://HOST:PORT/PATH")?;
        let codec = Codec::new(self.compression.unwrap_or(Compression::Gzip), Codec::ZstdStream);
        let settings = self.settings_for(origin.to_owned(), origin.len(), codec)?;
        let sample = settings.layout.sample();
        for (key, text) in [("path", split_path(&sample).0), ("file_prefix", split_path(&sample).1)] {
            if text.contains(':') || text.split('/').any(|name| matches!(name, "." | "..")) {
                return Err(Invalid::at(&[key], "HDFS allows no `:` in a name, and no folder `.` or `..`"));
            }
        }
        Ok(settings)
    }

    async fn connect(&self, origin: &str) -> anyhow::Result<Hdfs> {
        let threads = ClientThreads::new("hdfs", DEADLINE)?;
        let mut builder = ClientBuilder::new().with_url(origin).with_io_runtime(threads.handle.clone());
        let mut properties = BTreeMap::from(PROPERTIES);
        if let Some(folder) = &self.conf_dir {
            tokio::fs::metadata(folder).await.with_context(|| format!("cannot read `conf_dir` {folder}"))?;
            builder = builder.with_config_dir(folder);
        }
        if let Some(user) = &self.user {
            builder = builder.with_user(user);
        }
        if let Some(Kerberos { principal, keytab }) = &self.kerberos {
            tokio::fs::File::open(keytab)
                .await
                .with_context(|| format!("cannot read the keytab {keytab}"))?;
            properties.insert("hadoop.security.authentication", "kerberos");
            // GSSAPI refills the cache from the keytab. Naming it keeps retries from making one each.
            let cache = format!("MEMORY:logchute-{principal}");
            builder = builder.with_kerberos_principal(principal).with_kerberos_keytab(keytab);
            builder = builder.with_kerberos_cache(cache);
        }
        properties.extend(self.properties.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        let builder = builder.with_config(properties);
        let client = threads.run(async { builder.build_async().await.map_err(explain) }).await;
        let advice = "a host needs its port, and a nameservice needs `conf_dir` or HADOOP_CONF_DIR";
        let client = client.with_context(|| format!("cannot set up a client for {origin} ({advice})"))?;
        Ok(Hdfs { client, threads, origin: origin.to_owned() })
    }
}

pub struct Hdfs {
    client: Client,
    threads: ClientThreads,
    origin: String,
}

pub struct HdfsFile {
    hidden: String,
    /// Away while a call has it.
    writer: Option<FileWriter>,
    block_bytes: usize,
    length: usize,
}

impl Hdfs {
    /// `call` gets the absolute path.
    async fn call<T: Send + 'static, F: Future<Output = anyhow::Result<T>> + Send + 'static>(
        &self,
        action: &str,
        path: &str,
        call: impl FnOnce(Client, String) -> F,
    ) -> anyhow::Result<T> {
        let outcome = self.threads.run(call(self.client.clone(), format!("/{path}"))).await;
        let outcome = outcome.map_err(|error| error.downcast().map_or_else(|other| other, explain));
        outcome.with_context(|| format!("cannot {action} {}/{path}", self.origin))
    }
}

impl Store for Hdfs {
    type File = HdfsFile;

    /// A small file is written in one go, and holds no DataNode's thread while it fills.
    const PIECE_BYTES: usize = 512 << 10;
    const MAX_STREAMS: usize = 32;

    async fn open(&self, root: &str) -> anyhow::Result<()> {
        self.call("write to", root, async |client, root| {
            // A read comes first, since the client leaves a hung NameNode only for a call that is safe to repeat.
            exists(&client, &root).await?;
            Ok(client.mkdirs(&root, FOLDER_PERMISSION, true).await?)
        })
        .await
    }

    async fn probe(&self, root: &str) -> anyhow::Result<()> {
        self.call("write to", root, async |client, mut folder| {
            while folder.len() > 1 && !exists(&client, &folder).await? {
                folder.truncate(split_path(&folder).0.len().max(1));
            }
            ensure!(client.get_file_info(&folder).await?.isdir, "{folder} is not a folder");
            Ok(client.check_access(&folder, FsAction::WriteExecute).await?)
        })
        .await
    }

    async fn make_folder(&self, folder: &str) -> anyhow::Result<()> {
        self.call("make the folder", folder, async |client, folder| {
            client.mkdirs(&folder, FOLDER_PERMISSION, true).await.map_err(sort_folder_error)
        })
        .await
    }

    async fn create(&self, path: &str) -> anyhow::Result<HdfsFile> {
        let hidden = hidden_path(path);
        let created = self.call("create", &hidden, async |client, hidden| {
            let writer = client.create(&hidden, WriteOptions::default()).await?;
            let block_bytes = client.get_file_info(&hidden).await?.blocksize.filter(|&bytes| bytes > 0);
            Ok((writer, block_bytes.context("the NameNode gave no block size")? as usize))
        });
        let (writer, block_bytes) = created.await?;
        Ok(HdfsFile { hidden, writer: Some(writer), block_bytes, length: 0 })
    }

    async fn append(&self, file: &mut HdfsFile, piece: Vec<Bytes>) -> anyhow::Result<()> {
        for mut bytes in piece {
            while !bytes.is_empty() {
                let room = file.block_bytes - file.length % file.block_bytes;
                let part = bytes.split_to(room.min(bytes.len()));
                file.length += part.len();
                let mut writer = file.writer.take().context("the file has failed")?;
                let written = self.call("write", &file.hidden, async move |_, _| {
                    if writer.write_bytes(part).await? == room {
                        writer.hsync().await?;
                    }
                    Ok(writer)
                });
                file.writer = Some(written.await?);
            }
        }
        Ok(())
    }

    async fn finish(&self, HdfsFile { hidden, writer, length, .. }: HdfsFile) -> anyhow::Result<String> {
        let mut writer = writer.context("the file has failed")?;
        self.call("write", &hidden, async move |client, hidden| {
            writer.hsync().await?;
            unhurried(writer.close()).await?;
            // The writer follows a file whose folder was moved; publishing would not.
            let stored = client.get_file_info(&hidden).await?.length;
            ensure!(stored == length, "it has {stored} bytes instead of {length}");
            Ok(String::new())
        })
        .await
    }

    async fn publish(&self, path: &str, _: &str) -> anyhow::Result<bool> {
        self.call("publish", path, async |client, path| {
            let hidden = hidden_path(&path);
            match client.rename(&hidden, &path, false).await {
                Ok(()) => Ok(true),
                // A rename that returned an error may have happened, now or before a crash.
                Err(_) if !exists(&client, &hidden).await? => Ok(exists(&client, &path).await?),
                Err(error) => Err(error.into()),
            }
        })
        .await
    }

    async fn discard(&self, path: &str) -> anyhow::Result<()> {
        self.call("delete", &hidden_path(path), async |client, hidden| {
            // Deleting needs write permission even where there is nothing to delete.
            if exists(&client, &hidden).await? {
                client.delete(&hidden, false).await?;
            }
            Ok(())
        })
        .await
    }
}

/// Lets `work` go on only a moment after each answer that it gets.
///
/// Closing a file ends its last block and then asks the NameNode to complete it. If the DataNode's report of that
/// block has not got there first, the client sleeps for half a second, which would allow two commits a second.
async fn unhurried<T>(work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    loop {
        if let Poll::Ready(outcome) = futures::poll!(&mut work) {
            return outcome;
        }
        futures::pending!();
        tokio::time::sleep(BLOCK_REPORT_LEAD).await;
    }
}

async fn exists(client: &Client, path: &str) -> Result<bool, HdfsError> {
    match client.get_file_info(path).await {
        Ok(_) => Ok(true),
        Err(HdfsError::FileNotFound(_)) => Ok(false),
        Err(error) => Err(error),
    }
}

fn sort_folder_error(error: HdfsError) -> anyhow::Error {
    let HdfsError::RPCError(class, _) = &error else {
        let is_file = matches!(error, HdfsError::AlreadyExists(_));
        return if is_file { Unwritable::FILE_IN_THE_WAY.into() } else { error.into() };
    };
    match class.rsplit(['.', '$']).next() {
        Some("ParentNotDirectoryException") => Unwritable::FILE_IN_THE_WAY.into(),
        Some("MaxDirectoryItemsExceededException") => Unwritable::FOLDER_FULL.into(),
        Some("PathComponentTooLongException" | "InvalidPathException") => Unwritable::BAD_NAME.into(),
        _ => error.into(),
    }
}

/// Keeps the first line of Java's stack trace, and adds what to do where Hadoop's words do not say.
fn explain(error: HdfsError) -> anyhow::Error {
    let message = error.to_string();
    let cause = message.lines().next().unwrap_or_default().trim_end_matches('.');
    let advice = match &error {
        HdfsError::GSSAPIError(..) | HdfsError::NoSASLMechanism => {
            "; the Kerberos login failed: check `kerberos`, or renew the ticket with kinit"
        }
        _ if cause.contains("SIMPLE authentication is not enabled") => "; this cluster needs `kerberos`",
        _ if cause.contains("erasure-coded") => {
            "; give the folder a policy with `hdfs ec -setPolicy -replicate`"
        }
        _ => "",
    };
    anyhow!("{cause}{advice}")
}
