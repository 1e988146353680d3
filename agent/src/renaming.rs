//! File positions are saved under their source's name, so they must follow a source that is renamed.

use anyhow::{bail, ensure};
use logchute_common::channel::{Changes, DiskStore, Shelf, Store};
use logchute_common::cli::{Folder, say};
use logchute_common::sources::Sources;

use crate::config::Config;
use crate::sources::Source;

/// Gives each new source the positions of the vanished one that has read some of its files.
pub fn carry_over(sources: &Sources<Source>, disk: &DiskStore) -> anyhow::Result<()> {
    let state = disk.state();
    let known = Shelf::sources_in(&state);
    let is_configured = |name: &str| sources.keys().any(|own| own.as_str() == name);
    let vanished: Vec<_> = known.iter().filter(|name| !is_configured(name)).collect();
    let mut successions = Vec::new();
    for (new, source) in sources.iter().filter(|(name, _)| !known.contains(name.as_str())) {
        let mut predecessors =
            vanished.iter().filter(|old| source.kind.resumes_from(Shelf::checkpoints(old).select(&state)));
        let Some(old) = predecessors.next() else { continue };
        if let Some(other) = predecessors.next() {
            bail!(
                "the new source `{new}` covers files that `{old}` and `{other}` have read, and can take over the \
                 positions of only one. Keep them apart, or accept that one's files are sent again with \
                 `channel forget-source`"
            );
        }
        successions.push((old, new));
    }
    let mut changes = Changes::default();
    for (old, new) in successions {
        changes.merge(Shelf::checkpoints(old).moving_to(&Shelf::checkpoints(new), &state));
        tracing::info!(
            "the source `{new}` takes over the file positions of `{old}`, so nothing is sent again"
        );
    }
    if !changes.is_empty() {
        disk.save(&changes)?;
    }
    Ok(())
}

pub fn forget_source(folder: Folder, name: &str, is_sure: bool) -> anyhow::Result<()> {
    let (_, disk) = folder.open::<Config>()?;
    let state = disk.state();
    let known = Vec::from_iter(Shelf::sources_in(&state));
    ensure!(
        known.iter().any(|own| own == name),
        "no source `{name}` has saved positions; these have: {}",
        known.join(", ")
    );
    ensure!(
        is_sure,
        "the files that `{name}` has read would be sent again by any source that follows them; add --yes"
    );
    disk.save(&Shelf::checkpoints(name).clearing(&state))?;
    say(format_args!("forgot the positions of `{name}`"))
}
