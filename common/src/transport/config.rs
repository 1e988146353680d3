use std::time::Duration;

use serde::Deserialize;

use crate::channel::Hold;
use crate::config::{Address, Invalid, NonEmpty, Secret, positive_duration};
use crate::net::{ClientTls, is_loopback};

/// The agent's `[forward]` table, and a `forward` sink.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ForwardConfig {
    pub collectors: NonEmpty<Address>,
    /// Used only while none of `collectors` answers.
    #[serde(default)]
    pub standby: Vec<Address>,
    #[serde(default)]
    pub ack: Ack,
    #[serde(default = "default_resend_after", deserialize_with = "positive_duration")]
    pub resend_after: Duration,
    pub tls: Option<ClientTls>,
    pub token: Option<Secret>,
    /// Allows a token to cross the network without TLS.
    #[serde(default)]
    pub insecure: bool,
}

/// The mark at which a sender deletes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ack {
    /// Survives the loss of a collector's disk, as far as the sender's channel has room.
    #[default]
    Delivered,
    /// Survives a collector's crash or power cut, but not the loss of its disk.
    Staged,
}

fn default_resend_after() -> Duration {
    Duration::from_mins(15)
}

impl ForwardConfig {
    pub fn hold(&self) -> Hold {
        match self.ack {
            Ack::Delivered => Hold::UntilDelivered,
            Ack::Staged => Hold::UntilStaged,
        }
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        if let Some(tls) = &self.tls {
            tls.load().map_err(|error| Invalid::at(&["tls"], error))?;
        }
        let Some(token) = &self.token else { return Ok(()) };
        super::bearer(token).map_err(|error| Invalid::at(&["token"], error))?;
        check_token_stays_private(
            self.collectors.iter().chain(&self.standby),
            self.tls.is_some(),
            self.insecure,
        )
        .map_err(|message| Invalid::at(&["token"], message))
    }
}

/// For a token that is sent to `receivers`.
pub fn check_token_stays_private<'a>(
    receivers: impl IntoIterator<Item = &'a Address>,
    has_tls: bool,
    insecure: bool,
) -> Result<(), &'static str> {
    if has_tls || insecure || receivers.into_iter().all(is_loopback) {
        Ok(())
    } else {
        Err("the token would cross the network in the clear: set `tls`, or `insecure = true`")
    }
}
