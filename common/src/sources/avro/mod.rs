//! The `avro` source, to which Flume's Avro sink and its RPC client send.

mod calls;
mod config;
mod events;
#[cfg(test)]
mod tests;

use self::calls::Calls;
pub use self::config::AvroConfig;
use super::server::{self, Decoded, Protocol};
use crate::avro::Compression;
use crate::batch::Headers;
use crate::inlet::{Inlet, RunMode};

pub async fn run(config: AvroConfig, inlet: Inlet, mode: RunMode) -> anyhow::Result<()> {
    let protocol = Avro { headers: inlet.headers().clone(), compression: config.compression };
    server::serve(protocol, &config.listen, config.tls.as_ref(), inlet, mode).await
}

/// Decodes all the bytes of one connection, as they are without TLS and deflate.
pub fn decode(bytes: &[u8]) -> Decoded {
    server::decode(Calls::new(Headers::new()), bytes)
}

struct Avro {
    headers: Headers,
    compression: Compression,
}

impl Protocol for Avro {
    type Decoder = Calls;

    const ADVICE: &str = "Nothing of that call was taken. Check that the client's `compression-type` and `ssl` \
        match this source's `compression` and `tls`";

    fn is_deflated(&self) -> bool {
        self.compression == Compression::Deflate
    }

    fn decoder(&self) -> Calls {
        Calls::new(self.headers.clone())
    }
}
