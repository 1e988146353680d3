//! Sends all the records of a delivery to one partition, picked at random among those that have a leader.
//!
//! librdkafka's own way with records that have no key is much the same, but it reads the clock and looks up the
//! leader for every record.

use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use rdkafka::producer::{PARTITION_UA, Partitioner};

/// For a sink with one topic and no key.
pub struct ByDelivery(AtomicI32);

impl ByDelivery {
    pub fn new() -> Self {
        Self(AtomicI32::new(PARTITION_UA))
    }

    pub fn next_delivery(&self) {
        self.0.store(PARTITION_UA, Relaxed);
    }
}

impl Partitioner for ByDelivery {
    fn partition(&self, _: &str, _: Option<&[u8]>, count: i32, has_leader: impl Fn(i32) -> bool) -> i32 {
        let current = self.0.load(Relaxed);
        if (0..count).contains(&current) {
            return current;
        }
        let first = fastrand::i32(0..count);
        let picked = (first..count).chain(0..first).find(|&partition| has_leader(partition)).unwrap_or(first);
        self.0.store(picked, Relaxed);
        picked
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn deliveries_spread_over_the_partitions_that_have_a_leader() {
        fastrand::seed(1);
        let partitioner = ByDelivery::new();
        let pick = || partitioner.partition("logs", None, 4, |partition| partition != 2);
        let deliver = |_| {
            partitioner.next_delivery();
            let first = pick();
            assert_eq!([pick(), pick()], [first; 2]);
            first
        };
        assert_eq!(BTreeSet::from_iter((0..100).map(deliver)), [0, 1, 3].into());
    }
}
