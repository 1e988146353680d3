//! Shows the events that a source would make of a sample.

use anyhow::{Context, bail};
use logchute_common::channel::{Channel, ChannelConfig, Medium};
use logchute_common::cli::{DryRunFlags, Sample, ShownEvent, block_on, log_dry_run, print};
use logchute_common::config::Name;
use logchute_common::daemon::ConfigSource;
use logchute_common::inlet::Inlet;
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
    let (monitor, scratch) =
        (Monitor::default(), tempfile::tempdir().context("cannot make a temporary folder")?);
    let part = monitor.part(Role::Source, name, source.kind.type_name());
    let blocks = block_on(async {
        // Nothing is sent to the inlet: it gives the headers.
        let in_memory = ChannelConfig { medium: Medium::Memory, max_size: None };
        let channel = Channel::open(scratch.path(), &in_memory, &Default::default(), &monitor)?;
        let inlet = Inlet::new(channel, part.clone(), source.headers.clone(), Default::default());
        let file = source.kind.reads_files().then_some(&*path);
        Ok([block, state.close_event()]
            .into_iter()
            .flat_map(|block| block.into_events(&inlet, file))
            .collect())
    })?;

    let blocks = source.interceptors.apply(blocks, &part);
    let events = || blocks.iter().flat_map(|block| block.iter());
    print(|out| events().try_for_each(|event| ShownEvent::of(&event).write(out, json)))?;
    log_dry_run(events().count(), &part);
    Ok(())
}
