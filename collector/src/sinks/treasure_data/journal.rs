//! Which events go into which import, decided before any is sent.

use logchute_common::channel::{Changes, Position};
use logchute_common::id::Id;
use serde::{Deserialize, Serialize};

use crate::sinks::{Delivery, SinkContext};

const NOTE: &[u8] = b"treasure-data";
/// As in Treasure Data's own Fluentd plugin.
const MAX_IMPORT_EVENTS: usize = 8096;
const IMPORT_BYTES: usize = 4 << 20;

/// An event's batch, and its original index there. Dead letters do not shift it.
pub type Mark = (Position, u32);

pub fn mark(delivery: &Delivery, index: usize) -> Mark {
    (delivery.key.position, delivery.original_index(index))
}

/// The sink's events from `first` to `last`, both included.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Import {
    pub id: String,
    pub first: Mark,
    pub last: Mark,
}

impl Import {
    pub fn new(first: Mark, last: Mark) -> Self {
        Self { id: Id::random().to_string(), first, last }
    }
}

/// The settings that decide where an import goes and what its bytes are.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Target {
    pub database: String,
    pub table: String,
    pub parse_json: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Journal {
    pub target: Target,
    /// Every event before it is stored, dead-lettered, or in one of `imports`.
    pub end: Position,
    pub imports: Vec<Import>,
}

impl Journal {
    pub fn load(context: &SinkContext) -> serde_json::Result<Option<Self>> {
        context.notes().get(NOTE).map(|saved| serde_json::from_slice(saved)).transpose()
    }

    pub async fn save(&self, context: &SinkContext) -> serde_json::Result<()> {
        context.save(Changes::from_iter([(NOTE.to_vec(), Some(serde_json::to_vec(self)?.into()))])).await;
        Ok(())
    }

    /// To be saved together with the cursor.
    pub fn removal() -> Changes {
        Changes::from_iter([(NOTE.to_vec(), None)])
    }
}

/// Cuts the events into imports as they pass, and keeps none of them.
#[derive(Default)]
pub struct Plan {
    pub imports: Vec<Import>,
    /// Of the last import.
    events: usize,
    bytes: usize,
}

impl Plan {
    pub fn add(&mut self, delivery: &Delivery) {
        let sets = delivery.events.description().header_sets.iter();
        let header_bytes: Vec<usize> =
            sets.map(|set| set.iter().map(|(name, value)| name.len() + value.len()).sum()).collect();
        for event in delivery.events.iter() {
            let (mark, bytes) =
                (mark(delivery, event.index), event.body.len() + header_bytes[event.header_set]);
            match self.imports.last_mut() {
                Some(import) if self.events < MAX_IMPORT_EVENTS && self.bytes + bytes <= IMPORT_BYTES => {
                    (import.last, self.events, self.bytes) = (mark, self.events + 1, self.bytes + bytes);
                }
                _ => {
                    self.imports.push(Import::new(mark, mark));
                    (self.events, self.bytes) = (1, bytes);
                }
            }
        }
    }
}
