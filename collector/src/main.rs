use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use logchute_collector::config::Config;
use logchute_collector::dead_letters::DeadLettersCommand;
use logchute_collector::dry_run::DryRun;
use logchute_collector::flags::Flags;
use logchute_collector::{certs, drain, import_flume, pipeline, renaming};
use logchute_common::cli::{ChannelCommand, Folder, LogFlags, SharedCommand};
use logchute_common::daemon;
use logchute_common::net::raise_descriptor_limit;

/// Also serves librdkafka, which allocates each record on one thread and frees it on another. glibc is slow at that.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

#[derive(Parser)]
#[command(version, about, args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    log: LogFlags,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Shared(SharedCommand),
    /// Print the events that the interceptors make of a sample, and the sinks that take each; stores nothing
    DryRun(DryRun),
    /// Look into the channel, mend it, or settle the backlog of a sink that leaves the config
    #[command(subcommand)]
    Channel(CollectorChannelCommand),
    /// See, replay or delete the events that no sink took or that a store refused
    #[command(subcommand)]
    DeadLetters(DeadLettersCommand),
    /// Retire a collector: take nothing new, and exit once its channel is empty
    Drain(Flags),
    /// Make a certificate authority, and certificates for collectors and agents
    Certs {
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
        /// A name or address by which agents reach the collectors; repeat it for several
        #[arg(long, value_name = "NAME", required = true)]
        host: Vec<String>,
    },
    /// Turn a Flume agent's properties into configs, and report what became of each setting
    ImportFlume(import_flume::Command),
}

#[derive(Subcommand)]
enum CollectorChannelCommand {
    #[command(flatten)]
    Shared(ChannelCommand),
    /// Give a sink's backlog and dead letters to its new name
    RenameSink {
        old: String,
        new: String,
        #[command(flatten)]
        folder: Folder,
    },
    /// Give up a sink's backlog, so that it can leave the config
    DropSink {
        name: String,
        #[command(flatten)]
        folder: Folder,
        /// Without it, only say how much would be given up
        #[arg(long)]
        yes: bool,
    },
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    raise_descriptor_limit();
    daemon::main(cli.log.log_format, || match cli.command {
        None => daemon::run(&cli.flags.into_source()?, usize::MAX, pipeline::run),
        Some(Command::Shared(command)) => command.run::<Config, Cli>(),
        Some(Command::DryRun(command)) => command.run(),
        Some(Command::Channel(command)) => match command {
            CollectorChannelCommand::Shared(command) => command.run::<Config>(),
            CollectorChannelCommand::RenameSink { old, new, folder } => {
                renaming::rename_sink(folder, &old, &new)
            }
            CollectorChannelCommand::DropSink { name, folder, yes } => {
                renaming::drop_sink(folder, &name, yes)
            }
        },
        Some(Command::DeadLetters(command)) => command.run(),
        Some(Command::Drain(flags)) => drain::command(&flags.into_source()?),
        Some(Command::Certs { out, host }) => certs::write(&out, &host),
        Some(Command::ImportFlume(command)) => command.run(),
    })
}
