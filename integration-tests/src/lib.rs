//! What the black-box tests and the benchmark share: running the binaries, and judging what they deliver.

#![allow(clippy::unwrap_used, reason = "this is test code, where a panic is the way to fail")]

pub mod admin;
pub mod avro;
pub mod balancer;
pub mod cable;
mod dead_letters;
pub mod disk_image;
pub mod forward;
pub mod hbase;
mod kafka;
pub mod oracle;
pub mod process;
pub mod raw_sender;
pub mod sandbox;
pub mod services;
pub mod treasure_data;
pub mod wait;
pub mod writer;

pub use admin::{Admin, metric};
pub use dead_letters::read_dead_letters;
pub use oracle::{Oracle, Verdict};
pub use process::Process;
pub use sandbox::{Sandbox, free_address, published_files, read_published};
pub use services::Services;
pub use wait::{wait_for, wait_until};
pub use writer::LiveWriter;

/// The root of the checkout.
pub fn repository() -> &'static std::path::Path {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The size of a run: `short` unless the environment variable says otherwise.
pub fn scale(variable: &str, short: u64) -> u64 {
    std::env::var(variable).map_or(short, |value| value.parse().unwrap())
}
