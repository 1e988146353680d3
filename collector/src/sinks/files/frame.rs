//! Makes one zstd frame of a whole file.

use std::io::{self, Write};
use std::mem::take;

use bytes::Bytes;
use logchute_common::batch::compress_block;
use logchute_common::sync::parallelism;
use tokio::sync::{Semaphore, SemaphorePermit};
use zstd::zstd_safe::CParameter;

const LEVEL: i32 = 1;
/// About what an encoder at that level occupies.
pub const ENCODER_BYTES: usize = 1400 << 10;
/// Each thread takes about two jobs' worth of memory.
const MAX_THREADS: usize = 8;
const JOB_BYTES: u32 = 1 << 20;

/// Files that are written side by side spread over the cores anyway. Two, since a file starts as the last one ends.
static THREADED_FILES: Semaphore = Semaphore::const_new(2);

type Encoder = zstd::Encoder<'static, Vec<u8>>;

#[derive(Default)]
pub struct Frame {
    /// Frames that wait for `encoder`, which only a large file gets: a thousand encoders would not fit in memory.
    parked: Vec<u8>,
    encoder: Option<Encoder>,
    threads: Option<SemaphorePermit<'static>>,
}

impl Frame {
    /// Returns the bytes of the frame that are ready.
    pub fn push(&mut self, text: &[u8]) -> io::Result<Bytes> {
        if self.encoder.is_none() {
            if self.parked.len() < ENCODER_BYTES / 2 {
                self.parked.extend_from_slice(&compress_block(text));
                return Ok(Bytes::new());
            }
            self.threads = THREADED_FILES.try_acquire().ok();
        }
        let encoder = self.take_encoder()?;
        let encoder = self.encoder.insert(encoder);
        encoder.write_all(text)?;
        let ready = Bytes::copy_from_slice(encoder.get_ref());
        encoder.get_mut().clear();
        Ok(ready)
    }

    /// Returns the rest of the frame.
    pub fn finish(mut self, text: &[u8]) -> io::Result<Bytes> {
        let mut encoder = self.take_encoder()?;
        encoder.write_all(text)?;
        Ok(encoder.finish()?.into())
    }

    /// Leaves out the threads, which have a limit of their own.
    pub fn memory_bytes(&self) -> usize {
        self.parked.capacity() + self.encoder.as_ref().map_or(0, |_| ENCODER_BYTES)
    }

    fn take_encoder(&mut self) -> io::Result<Encoder> {
        if let Some(encoder) = self.encoder.take() {
            return Ok(encoder);
        }
        let mut encoder = Encoder::new(Vec::new(), LEVEL)?;
        encoder.include_checksum(true)?;
        if self.threads.is_some() {
            encoder.multithread(parallelism().min(MAX_THREADS) as u32)?;
            encoder.set_parameter(CParameter::JobSize(JOB_BYTES))?;
        }
        if !self.parked.is_empty() {
            zstd::stream::copy_decode(take(&mut self.parked).as_slice(), &mut encoder)?;
        }
        Ok(encoder)
    }
}
