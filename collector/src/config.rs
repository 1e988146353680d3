use std::collections::BTreeMap;
use std::path::PathBuf;

use logchute_common::admin::AdminConfig;
use logchute_common::channel::ChannelConfig;
use logchute_common::config::{Address, Document, Invalid, Name, Secret, Typed};
use logchute_common::interceptors::Interceptors;
use logchute_common::net::{ClientTls, ServerTls, check_exposure};
use logchute_common::sources::{self, NetworkSource, Sources};
use logchute_common::transport::{bearer, check_token_stays_private};
use serde::Deserialize;

use crate::routing::Rules;
use crate::sinks::SinkConfig;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub data_dir: PathBuf,
    #[serde(default = "default_listen")]
    pub listen: Address,
    pub tls: Option<ServerTls>,
    pub token: Option<Secret>,
    #[serde(default)]
    pub insecure: bool,
    /// The collectors behind the same balancer. The list may include this one.
    #[serde(default)]
    pub peers: Vec<Address>,
    /// Signs the peers' certificates, where `tls` has no `ca`.
    pub peers_ca: Option<PathBuf>,
    #[serde(default)]
    pub channel: ChannelConfig,
    pub admin: Option<AdminConfig>,
    /// For all that this collector receives.
    #[serde(default)]
    pub interceptors: Interceptors,
    #[serde(default)]
    pub sources: Sources<NetworkSource>,
    pub sinks: BTreeMap<Name, SinkConfig>,
}

fn default_listen() -> Address {
    Address { host: "127.0.0.1".to_owned(), port: 4780 }
}

impl Config {
    pub fn rules(&self) -> Rules {
        self.sinks.iter().map(|(name, sink)| (name.to_string(), sink.rule())).collect()
    }

    /// Towards its peers, a collector shows the certificate that it listens with.
    pub fn peer_tls(&self) -> Option<ClientTls> {
        self.tls.clone().map(|tls| ClientTls {
            ca: tls.ca.or_else(|| self.peers_ca.clone()),
            cert: Some(tls.cert),
            key: Some(tls.key),
            server_name: None,
        })
    }
}

impl Document for Config {
    const TYPED: &[Typed] = &[
        Typed { path: &["interceptors", "*"], common_keys: &[] },
        Typed::SOURCE_INTERCEPTORS,
        Typed::SOURCES,
        Typed { path: &["sinks", "*"], common_keys: SinkConfig::COMMON_KEYS },
    ];

    fn validate(&self) -> Result<(), Invalid> {
        self.admin.iter().try_for_each(AdminConfig::validate)?;
        check_exposure(
            &self.listen,
            self.tls.as_ref(),
            Some(("token", self.token.is_some())),
            self.insecure,
        )?;
        self.token.as_ref().map(bearer).transpose().map_err(|error| Invalid::at(&["token"], error))?;
        if self.token.is_some() {
            check_token_stays_private(&self.peers, self.tls.is_some(), self.insecure)
                .map_err(|message| Invalid::at(&["peers"], message))?;
        }
        if let Some(tls) = self.peer_tls().filter(|_| self.peers_ca.is_some()) {
            tls.load().map_err(|error| Invalid::at(&["peers_ca"], error))?;
        }
        sources::validate(&self.sources)?;
        if self.sinks.values().all(|sink| sink.optional) {
            return Err(Invalid::at(&["sinks"], "at least one sink that is not optional is needed"));
        }
        self.sinks
            .iter()
            .try_for_each(|(name, sink)| sink.validate().map_err(|error| error.under(&["sinks", name])))
    }
}

#[cfg(test)]
mod tests {
    use logchute_common::config::parse;

    use super::*;

    #[test]
    fn a_token_goes_to_remote_peers_in_the_clear_only_if_that_is_allowed() {
        let load = |keys: &str| {
            parse::<Config>(
                &format!("data_dir = 'data'\nsinks.out.type = 'stdout'\ntoken = 'secret'\n{keys}"),
                None,
            )
        };
        load("peers = ['127.0.0.1:4781']").unwrap();
        load("peers = ['c2.example.com:4780']\ninsecure = true").unwrap();
        let error = load("peers = ['c2.example.com:4780']").unwrap_err().to_string();
        assert!(error.contains("in the clear"), "{error}");
    }

    #[test]
    fn an_unreadable_peers_ca_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        crate::certs::write(folder.path(), &["localhost".to_owned()]).unwrap();
        let load = |ca: &str| {
            let [ca, cert, key] = [ca, "collector.pem", "collector.key"].map(|name| folder.path().join(name));
            let tls = format!("peers_ca = {ca:?}\ntls = {{ cert = {cert:?}, key = {key:?} }}");
            parse::<Config>(&format!("data_dir = 'data'\nsinks.out.type = 'stdout'\n{tls}"), None)
        };
        load("ca.pem").unwrap();
        let error = load("missing.pem").unwrap_err().to_string();
        assert!(error.contains("cannot read") && error.contains("missing.pem"), "{error}");
    }
}
