//! Sends all the records of a delivery to one partition. Those that have a leader take turns.
//!
//! librdkafka's own way with records that have no key is much the same, but it reads the clock and looks up the
//! leader for every record.

use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use rdkafka::producer::{PARTITION_UA, Partitioner};

/// For a sink with one topic and no key.
pub struct ByDelivery {
    picked: AtomicI32,
    /// It starts anywhere, so that collectors do not all begin with one partition.
    next_in_turn: AtomicI32,
}

impl ByDelivery {
    pub fn new() -> Self {
        Self { picked: PARTITION_UA.into(), next_in_turn: fastrand::i32(0..).into() }
    }

    pub fn next_delivery(&self) {
        self.picked.store(PARTITION_UA, Relaxed);
    }

    /// [`PARTITION_UA`] until librdkafka has asked about a record of this delivery.
    pub fn picked(&self) -> i32 {
        self.picked.load(Relaxed)
    }
}

impl Partitioner for ByDelivery {
    fn partition(&self, _: &str, _: Option<&[u8]>, count: i32, has_leader: impl Fn(i32) -> bool) -> i32 {
        let picked = self.picked();
        if (0..count).contains(&picked) {
            return picked;
        }
        let first = self.next_in_turn.load(Relaxed) % count;
        let picked = (first..count).chain(0..first).find(|&partition| has_leader(partition)).unwrap_or(first);
        self.picked.store(picked, Relaxed);
        self.next_in_turn.store(picked + 1, Relaxed);
        picked
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deliveries_spread_evenly_over_the_partitions_that_have_a_leader() {
        let (partitioner, mut deliveries) = (ByDelivery::new(), [0; 4]);
        let pick = || partitioner.partition("logs", None, 4, |partition| partition != 2);
        for _ in 0..30 {
            partitioner.next_delivery();
            assert_eq!(partitioner.picked(), PARTITION_UA);
            let first = pick();
            assert_eq!([pick(), partitioner.picked()], [first; 2]);
            deliveries[first as usize] += 1;
        }
        assert_eq!(deliveries, [10, 10, 0, 10]);
    }
}
