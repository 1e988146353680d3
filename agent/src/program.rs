//! The agent, as the shared life cycle and commands see it.

use std::path::Path;

use futures::FutureExt;
use logchute_common::admin::AdminConfig;
use logchute_common::channel::Channel;
use logchute_common::cli::{Checked, Probe};
use logchute_common::daemon::Program;
use logchute_common::monitor::Monitor;
use logchute_common::sources::SourceKind;

use crate::config::Config;

impl Program for Config {
    const ROLE: &str = "agent";

    fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    fn admin(&self) -> Option<&AdminConfig> {
        self.admin.as_ref()
    }

    fn check_reload(&self, channel: &Channel, _: &Monitor) -> anyhow::Result<()> {
        // A stopping agent does not wait for the collectors.
        channel.check_reload(&self.channel, |_| true, |_| true)
    }
}

impl Config {
    fn collectors(&self) -> String {
        let addresses = self.forward.collectors.iter().chain(&self.forward.standby);
        addresses.map(ToString::to_string).collect::<Vec<_>>().join(", ")
    }
}

impl Checked for Config {
    fn summary(&self) -> String {
        let sources = self.sources.iter().map(|(name, own)| format!("{name} ({})", own.kind.type_name()));
        format!("{} → {}", sources.collect::<Vec<_>>().join(", "), self.collectors())
    }

    fn probes(&self) -> Vec<Probe<'_>> {
        vec![(format!("the collectors {}", self.collectors()), self.forward.probe().boxed_local())]
    }
}
