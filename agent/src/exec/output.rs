//! A command's standard output becomes events; its standard error goes to our own log.

use std::io;
use std::time::{Duration, Instant};

use bytes::{BufMut, Bytes, BytesMut};
use logchute_common::batch::BLOCK_BYTES;
use logchute_common::channel::Changes;
use logchute_common::inlet::Inlet;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{ChildStderr, ChildStdout};
use tokio::time::{sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::lines::{Block, CutState, Format};
use crate::pace::Pace;

/// How long a pipe may stay silent after the command's end. Only a process that left the group keeps it open.
const DRAIN_PATIENCE: Duration = Duration::from_millis(500);
const MAX_STDERR_LINE_BYTES: u64 = 4096;

pub struct Output<'a> {
    inlet: &'a Inlet,
    format: Format,
    state: CutState,
    unsent: BytesMut,
}

impl<'a> Output<'a> {
    pub fn new(inlet: &'a Inlet, format: Format) -> Self {
        Self { inlet, format, state: CutState::default(), unsent: BytesMut::new() }
    }

    pub async fn send_all(mut self, mut stdout: ChildStdout, ended: &CancellationToken) -> io::Result<()> {
        let (mut pace, mut next_send, mut last_read) = (Pace::default(), Instant::now(), Instant::now());
        let mut new_bytes = 0;
        let outcome = loop {
            self.unsent.reserve(64 << 10);
            let mut room = (&mut self.unsent).limit(BLOCK_BYTES - new_bytes);
            let event_deadline = last_read + self.format.event_timeout();
            tokio::select! {
                biased;
                () = sleep_until(next_send.into()), if new_bytes > 0 => {}
                read = stdout.read_buf(&mut room) => match read {
                    Ok(0) | Err(_) => break read.map(drop),
                    Ok(read) => (new_bytes, last_read) = (new_bytes + read, Instant::now()),
                },
                () = sleep_until(event_deadline.into()), if new_bytes == 0 && self.state.open_event_bytes() > 0 => {
                    let block = self.state.close_event();
                    self.send(block).await;
                }
                () = silent_after(ended) => break Ok(()),
            }
            let is_due = new_bytes > 0 && Instant::now() >= next_send;
            if is_due || new_bytes == BLOCK_BYTES {
                self.cut(false).await;
                new_bytes = 0;
            }
            if is_due {
                next_send = Instant::now() + pace.pause_after(Instant::now());
            }
        };
        self.cut(true).await;
        let block = self.state.close_event();
        self.send(block).await;
        outcome
    }

    async fn cut(&mut self, is_complete: bool) {
        let raw: Bytes = self.unsent.split().freeze();
        let (block, consumed) = self.format.cut(&mut self.state, raw.clone(), is_complete);
        self.unsent.extend_from_slice(&raw[consumed..]);
        self.send(block).await;
    }

    async fn send(&self, block: Block) {
        let events = block.into_events(self.inlet.part(), self.inlet.headers(), None);
        if !events.is_empty() {
            self.inlet.send(events, Changes::default()).await;
        }
    }
}

pub async fn log_all(stderr: ChildStderr, inlet: &Inlet, ended: &CancellationToken) {
    let mut stderr = BufReader::new(stderr);
    loop {
        let mut line = Vec::new();
        let mut limited = (&mut stderr).take(MAX_STDERR_LINE_BYTES);
        tokio::select! {
            biased;
            _ = limited.read_until(b'\n', &mut line) => {}
            () = silent_after(ended) => {}
        }
        if line.is_empty() {
            return;
        }
        tracing::warn!(
            part = inlet.part().name(),
            "the command says {:?}",
            String::from_utf8_lossy(line.trim_ascii_end())
        );
    }
}

async fn silent_after(ended: &CancellationToken) {
    ended.cancelled().await;
    sleep(DRAIN_PATIENCE).await;
}
