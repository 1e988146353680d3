//! Shows what the interceptors make of a sample, and which sinks take each event.

use anyhow::Context;
use logchute_common::batch::{EventsBuilder, Headers, check_headers};
use logchute_common::cli::{DryRunFlags, Sample, ShownEvent, log_dry_run, print};
use logchute_common::daemon::ConfigSource;
use logchute_common::inlet::source_headers;
use logchute_common::interceptors::Interceptors;
use logchute_common::monitor::{Monitor, Role};

use crate::config::Config;
use crate::routing::{UNROUTED, takes};

#[derive(clap::Args)]
pub struct DryRun {
    #[command(flatten)]
    flags: DryRunFlags,
    /// Give each event a header, as its agent would; repeat it for several
    #[arg(long, value_name = "NAME=VALUE", value_parser = header)]
    header: Vec<(String, String)>,
    /// The sample holds events as `logchute-agent dry-run --json` prints them
    #[arg(long)]
    events: bool,
}

fn header(text: &str) -> anyhow::Result<(String, String)> {
    let (name, value) = text.split_once('=').context("write it as NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

impl DryRun {
    pub fn run(self) -> anyhow::Result<()> {
        let DryRunFlags { config, source, json, sample } = &self.flags;
        let sample = Sample::read(sample)?;
        let config: Config = ConfigSource::file(config)?.load()?;
        let (mut headers, mut interceptors) = (Headers::new(), Interceptors::default());
        if let Some(name) = source {
            let found = config.sources.iter().find(|(own, _)| own.as_str() == name);
            let (_, source) = found.with_context(|| format!("the config has no source `{name}`"))?;
            headers = source_headers(name, &source.headers);
            interceptors.extend(&source.interceptors);
        }
        self.header.iter().for_each(|(name, value)| headers.insert(name, value));
        interceptors.extend(&config.interceptors);

        let text = encoding_rs::UTF_8.decode(&sample.bytes).0;
        let lines = text.lines().take(text.lines().count() - usize::from(!sample.is_whole));
        let mut builder = EventsBuilder::default();
        for (number, line) in (1..).zip(lines) {
            self.add(line, &headers, &mut builder).with_context(|| format!("line {number} of the sample"))?;
        }

        let (part, rules) = (Monitor::default().part(Role::Source, "dry-run", "dry-run"), config.rules());
        let blocks = interceptors.apply(builder.finish(), &part);
        let events = || blocks.iter().flat_map(|block| block.iter());
        print(|out| {
            events().try_for_each(|event| {
                let sinks = rules.keys().map(String::as_str).chain([UNROUTED]);
                let sinks =
                    sinks.filter(|sink| takes(&rules, sink, event.headers)).map(str::to_owned).collect();
                ShownEvent { sinks: Some(sinks), ..ShownEvent::of(&event) }.write(out, *json)
            })
        })?;
        log_dry_run(events().count(), &part);
        Ok(())
    }

    fn add(&self, line: &str, headers: &Headers, builder: &mut EventsBuilder) -> anyhow::Result<()> {
        let mut event = match self.events {
            true => serde_json::from_str(line)?,
            false => ShownEvent { body: line.to_owned(), ..ShownEvent::default() },
        };
        event.headers.extend(headers.iter());
        check_headers(&event.headers)?;
        builder.push(event.body.as_bytes(), event.time_ms()?, &event.headers);
        Ok(())
    }
}
