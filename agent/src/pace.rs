//! Spaces a source's commits: a lone line goes out at once, and steady writes pay for few fsyncs.

use std::time::{Duration, Instant};

/// Under steady writes there is a commit this often.
const INTERVAL: Duration = Duration::from_millis(90);
/// How many may come sooner after a calm.
const BURST: u32 = 10;

#[derive(Default)]
pub struct Pace {
    /// When the commits so far would have ended, had each taken `INTERVAL`.
    until: Option<Instant>,
}

impl Pace {
    /// How long to let lines gather after a commit at `now`.
    pub fn pause_after(&mut self, now: Instant) -> Duration {
        let until = self.until.map_or(now, |until| until.max(now)) + INTERVAL;
        self.until = Some(until);
        (until - now).saturating_sub(INTERVAL * BURST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_steady_writes_are_paced() {
        let (mut pace, mut now) = (Pace::default(), Instant::now());
        assert_eq!(pace.pause_after(now), Duration::ZERO);
        for _ in 0..2 * BURST {
            now += pace.pause_after(now);
        }
        assert_eq!(pace.pause_after(now), INTERVAL);
        assert_eq!(pace.pause_after(now + 3 * INTERVAL), Duration::ZERO);
    }
}
