//! The commands that both binaries have.

mod channel;
mod check;
mod events;
mod folder;

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use clap::{Args, CommandFactory, Subcommand};
use clap_complete::Shell;

pub use self::channel::ChannelCommand;
pub use self::check::{Checked, Probe};
pub use self::events::{DryRunFlags, Sample, ShownEvent, log_dry_run};
pub use self::folder::Folder;
use crate::admin::fetch_status;
use crate::config::Address;
use crate::logging::Format;

#[derive(Args)]
pub struct LogFlags {
    /// How this process writes its own log; LOGCHUTE_LOG sets the level
    #[arg(long, value_name = "FORMAT", env = "LOGCHUTE_LOG_FORMAT", default_value = "text", global = true)]
    pub log_format: Format,
}

#[derive(Subcommand)]
pub enum SharedCommand {
    /// Check a config, and say what is wrong and where
    Check {
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
        /// Also try the collectors and stores; no events are sent
        #[arg(long)]
        connect: bool,
    },
    /// Show what a running process is doing, and what is stuck
    Status {
        /// Its admin port
        #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:4781")]
        admin: Address,
        /// For a program
        #[arg(long)]
        json: bool,
    },
    /// Print completions for a shell
    Completions { shell: Shell },
}

impl SharedCommand {
    pub fn run<C: Checked, Cli: CommandFactory>(self) -> anyhow::Result<()> {
        match self {
            Self::Check { config, connect } => check::run::<C>(&config, connect),
            Self::Status { admin, json } => {
                let status = block_on(fetch_status(&admin))?;
                let text =
                    if json { serde_json::to_string_pretty(&status)? + "\n" } else { status.to_string() };
                print(|out| Ok(out.write_all(text.as_bytes())?))
            }
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(
                    shell,
                    &mut Cli::command(),
                    format!("logchute-{}", C::ROLE),
                    &mut script,
                );
                print(|out| Ok(out.write_all(&script)?))
            }
        }
    }
}

/// Writes to standard output. A reader that has seen enough, such as `head`, is no error.
pub fn print(write: impl FnOnce(&mut dyn Write) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| Ok(out.flush()?)) {
        Err(error)
            if error.downcast_ref().is_some_and(|e: &io::Error| e.kind() == io::ErrorKind::BrokenPipe) =>
        {
            Ok(())
        }
        outcome => outcome,
    }
}

pub fn say(line: impl std::fmt::Display) -> anyhow::Result<()> {
    print(|out| Ok(writeln!(out, "{}", crate::words::printable(&line.to_string()))?))
}

/// A call that has run out of time is not waited for.
fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}
