//! Measures logchute beside its floors and its peers, and prints the table of `docs/performance.md`.

#![allow(clippy::unwrap_used, reason = "this is test code, where a panic is the way to fail")]

mod cost;
mod files;
mod inputs;
mod job;
mod latency;
mod long_link;
mod peers;
mod report;
mod scale;
mod sources;
mod stores;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use logchute_integration_tests::Sandbox;

use crate::cost::{Cost, Race};
use crate::inputs::{Input, Shape};
use crate::peers::FluentBit;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Group {
    Plain,
    Compressed,
    Multiline,
    Kafka,
    Hdfs,
    S3,
    OtherSinks,
    Sources,
    Latency,
    Scale,
    Shapes,
}

#[derive(Parser)]
pub struct Options {
    /// What to measure [default: everything]
    groups: Vec<Group>,
    /// The size of the access log
    #[arg(long, default_value_t = 5_000_000)]
    lines: u64,
    /// How often each path runs; the median counts
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Also measure this Fluent Bit binary
    #[arg(long, value_name = "PATH")]
    fluent_bit: Option<PathBuf>,
    /// Also measure this rsyslogd, which needs its RELP modules
    #[arg(long, value_name = "PATH")]
    rsyslog: Option<PathBuf>,
    /// Also measure this file.d binary
    #[arg(long, value_name = "PATH")]
    file_d: Option<PathBuf>,
    /// Also measure this Vector binary
    #[arg(long, value_name = "PATH")]
    vector: Option<PathBuf>,
    /// Also measure the Flume of the test services
    #[arg(long)]
    flume: bool,
    /// Write the chart of the plain path here, as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

pub struct Bench {
    options: Options,
    folder: Sandbox,
    inputs: RefCell<BTreeMap<(Shape, u64), Input>>,
}

impl Bench {
    /// Other shapes get a quarter of the access log's bytes.
    fn input(&self, shape: Shape) -> Input {
        self.sized_input(shape, self.options.lines)
    }

    /// For paths that would take minutes on the whole access log.
    fn smaller_input(&self) -> Input {
        self.sized_input(Shape::Access, self.options.lines / 5)
    }

    fn sized_input(&self, shape: Shape, lines: u64) -> Input {
        let path = self.folder.path(format!("{shape:?}-{lines}.log"));
        let write = || match shape {
            Shape::Access => shape.write(&path, u64::MAX, lines),
            _ => shape.write(&path, lines * 230 / 4, u64::MAX),
        };
        self.inputs.borrow_mut().entry((shape, lines)).or_insert_with(write).clone()
    }

    fn fluent_bit(&self, durable: bool) -> Option<FluentBit<'_>> {
        self.options.fluent_bit.as_deref().map(|binary| FluentBit { binary, durable })
    }

    fn run(&self, race: Race) -> BTreeMap<String, Cost> {
        race.run(self.options.rounds.into())
    }
}

fn main() {
    logchute_common::net::raise_descriptor_limit();
    let bench = Bench { options: Options::parse(), folder: Sandbox::new(), inputs: RefCell::default() };
    let Input { lines, bytes, .. } = bench.input(Shape::Access);
    eprintln!("the access log has {lines} lines of {} bytes on average", bytes / lines);
    report::print_header();
    let chosen = &bench.options.groups;
    for group in Group::value_variants().iter().filter(|group| chosen.is_empty() || chosen.contains(group)) {
        match group {
            Group::Plain => files::plain(&bench),
            Group::Compressed => files::compressed(&bench),
            Group::Multiline => files::multiline(&bench),
            Group::Kafka => stores::kafka(&bench),
            Group::Hdfs => stores::hdfs(&bench),
            Group::S3 => stores::s3(&bench),
            Group::OtherSinks => stores::others(&bench),
            Group::Sources => sources::sources(&bench),
            Group::Latency => latency::latency(&bench),
            Group::Scale => scale::scale(&bench),
            Group::Shapes => files::shapes(&bench),
        }
    }
}
