//! Turns a delivery into text for each of its partitions, and refuses the events that can never be written.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use foldhash::HashSet;
use futures::{StreamExt, TryStreamExt, stream};
use logchute_common::batch::{BLOCK_BYTES, Events};
use logchute_common::sync::{Locked, blocking};

use super::layout::check_length;
use super::settings::Settings;
use super::store::{CALLS_AT_ONCE, Store, Unwritable, split_path};
use crate::sinks::format::Format;
use crate::sinks::template::Rendered;
use crate::sinks::{Delivery, SinkContext};

/// Less than this is split sooner than it is handed to another thread.
const INLINE_BYTES: usize = 32 << 10;
/// Headers can make JSON any number of times larger than its batch, so text is made this much at a time.
const MAX_CUT_BYTES: usize = 4 * BLOCK_BYTES;
const MAX_KNOWN_FOLDERS: usize = 8192;

/// Whole events, each with its newline.
pub struct Piece {
    pub text: Bytes,
    /// The same text as a zstd frame, where the channel has one.
    pub frame: Option<Bytes>,
}

pub struct Splitter<S> {
    pub settings: Arc<Settings>,
    pub store: Arc<S>,
    pub context: SinkContext,
    pub known_folders: Mutex<HashSet<String>>,
}

/// A delivery, part of the way through.
pub struct Split {
    pub partitions: Rendered<String>,
    /// By their index in `partitions`.
    pub pieces: Vec<(usize, Piece)>,
    refusals: Vec<Option<&'static str>>,
    events: Events,
    next_event: usize,
    format: Format,
    cut_bytes: usize,
}

impl<S: Store> Splitter<S> {
    /// Whether splitting these events is worth another thread.
    pub fn is_heavy(&self, events: &Events) -> bool {
        let description = events.description();
        let is_uniform = description.header_sets.len() == 1 && description.time_offsets_ms.is_empty();
        events.text().len() >= INLINE_BYTES && !(is_uniform && self.settings.format == Format::Text)
    }

    pub async fn split(self: Arc<Self>, delivery: Delivery) -> anyhow::Result<Split> {
        let (settings, events) = (self.settings.clone(), delivery.events.clone());
        let is_heavy = self.is_heavy(&events);
        let render = move || settings.layout.partitions(&events);
        let partitions = if is_heavy { blocking(render).await } else { render() };

        let refusals = self.refusals(&partitions.values).await?;
        if refusals.iter().any(Option::is_some) {
            let refusal = |event| Some((event, refusals[partitions.index_of(event)]?.to_owned()));
            let refused: Vec<_> = (0..delivery.events.len()).filter_map(refusal).collect();
            self.context.refuse(&delivery, refused).await?;
        }

        let Settings { format, roll_bytes, .. } = *self.settings;
        let (events, cut_bytes) = (delivery.events, MAX_CUT_BYTES.min(roll_bytes as usize));
        let mut split =
            Split { partitions, pieces: Vec::new(), refusals, events, next_event: 0, format, cut_bytes };
        let text = split.events.text();
        if split.refusals == [None] && format == Format::Text && text.len() as u64 <= roll_bytes {
            let frame = delivery.whole.map(|batch| batch.block());
            split.pieces.push((0, Piece { text: text.clone(), frame }));
            split.next_event = split.events.len();
            return Ok(split);
        }
        Ok(split.cut().await)
    }

    async fn refusals(&self, partitions: &[String]) -> anyhow::Result<Vec<Option<&'static str>>> {
        let mut refusals: Vec<_> =
            partitions.iter().map(|p| check_length(p).err().map(|why| why.0)).collect();
        if !self.settings.layout.headers_name_folders() {
            return Ok(refusals);
        }
        let folder = |index: usize| split_path(&partitions[index]).0;
        let new: Vec<_> = {
            let mut known = self.known_folders.locked();
            if known.len() > MAX_KNOWN_FOLDERS {
                known.clear();
            }
            (0..partitions.len()).filter(|&i| refusals[i].is_none() && !known.contains(folder(i))).collect()
        };
        let make = |index| async move {
            match self.store.make_folder(folder(index)).await {
                Ok(()) => Ok((index, None)),
                Err(error) => error.downcast().map(|Unwritable(reason)| (index, Some(reason))),
            }
        };
        let made: Vec<_> = stream::iter(new).map(make).buffer_unordered(CALLS_AT_ONCE).try_collect().await?;
        for (index, refusal) in made {
            refusals[index] = refusal;
            self.known_folders.locked().extend(refusal.is_none().then(|| folder(index).to_owned()));
        }
        Ok(refusals)
    }
}

impl Split {
    pub fn is_done(&self) -> bool {
        self.next_event == self.events.len()
    }

    /// Replaces `pieces` with those of the next events.
    pub async fn cut(self) -> Self {
        if self.events.text().len() < INLINE_BYTES {
            self.cut_now()
        } else {
            blocking(|| self.cut_now()).await
        }
    }

    fn cut_now(mut self) -> Self {
        // Exact for plain text that takes one cut, which spares each partition's text its growth.
        let mut sizes = vec![0; self.partitions.values.len()];
        if self.events.text().len() <= self.cut_bytes && self.next_event == 0 {
            for event in self.events.iter() {
                sizes[self.partitions.index_of(event.index)] += event.body.len() + 1;
            }
        }
        let mut texts: Vec<_> = sizes.into_iter().map(Vec::with_capacity).collect();
        let (mut encoder, mut cut_bytes) = (self.format.encoder(&self.events), 0);
        for event in self.events.iter().skip(self.next_event) {
            self.next_event += 1;
            let partition = self.partitions.index_of(event.index);
            if self.refusals[partition].is_none() {
                let text = &mut texts[partition];
                let start = text.len();
                encoder.push(&event, text);
                text.push(b'\n');
                cut_bytes += text.len() - start;
            }
            if cut_bytes >= self.cut_bytes {
                break;
            }
        }
        let filled = texts.into_iter().enumerate().filter(|(_, text)| !text.is_empty());
        let piece = |text: Vec<u8>| Piece { text: text.into_boxed_slice().into(), frame: None };
        self.pieces = filled.map(|(partition, text)| (partition, piece(text))).collect();
        self
    }
}
