//! Shows the events that a source would make of a sample.

use anyhow::bail;
use logchute_common::cli::{DryRunFlags, Sample, ShownEvent, log_dry_run, print};
use logchute_common::config::Name;
use logchute_common::daemon::ConfigSource;
use logchute_common::inlet::source_headers;
use logchute_common::monitor::{Monitor, Role};
use logchute_common::sources::SourceKind;

use crate::config::Config;
use crate::lines::CutState;

pub fn run(DryRunFlags { config, source, json, sample }: DryRunFlags) -> anyhow::Result<()> {
    let (path, sample) = (std::path::absolute(&sample)?, Sample::read(&sample)?);
    let Config { sources, .. } = ConfigSource::file(&config)?.load()?;
    let mut chosen =
        sources.iter().filter(|(name, _)| source.as_deref().is_none_or(|wanted| wanted == name.as_str()));
    let (Some((name, source)), None) = (chosen.next(), chosen.next()) else {
        bail!(
            "choose with --source among: {}",
            sources.keys().map(Name::as_str).collect::<Vec<_>>().join(", ")
        );
    };

    let (format, mut state) = (source.kind.format(), CutState::default());
    let (block, _) = format.cut(&mut state, sample.bytes.into(), sample.is_whole);
    let part = Monitor::default().part(Role::Source, name, source.kind.type_name());
    let (headers, file) =
        (source_headers(name, &source.headers), source.kind.reads_files().then_some(&*path));
    let blocks = [block, state.close_event()].map(|block| block.into_events(&part, &headers, file)).concat();

    let blocks = source.interceptors.apply(blocks, &part);
    let events = || blocks.iter().flat_map(|block| block.iter());
    print(|out| events().try_for_each(|event| ShownEvent::of(&event).write(out, json)))?;
    log_dry_run(events().count(), &part);
    Ok(())
}
