//! A sliding-window counter of streamed bytes.

use std::time::Duration;

/// A ring buffer with one byte count for each of the last `SECONDS` seconds.
pub struct RateCounter<const SECONDS: usize> {
    counts: [u32; SECONDS],
    /// The latest second that has a count.
    latest_second: u64,
}

impl<const SECONDS: usize> RateCounter<SECONDS> {
    pub fn add_bytes(&mut self, now: Duration, bytes: usize) {
        let second = now.as_secs().max(self.latest_second);
        for skipped in (self.latest_second + 1..=second).take(SECONDS) {
            self.counts[skipped as usize % SECONDS] = 0;
        }
        self.latest_second = second;
        let count = &mut self.counts[second as usize % SECONDS];
        *count = count.saturating_add(bytes.try_into().unwrap_or(u32::MAX));
    }

    /// Returns the bytes per second over the two to three seconds before `now`.
    pub fn get_rate(&self, now: Duration) -> f64 {
        let bytes: f64 =
            (0..3).map(|seconds_ago| f64::from(self.get_count(now, seconds_ago))).sum();
        bytes / (2.0 + now.as_secs_f64().fract())
    }

    /// Iterates over the count of each complete second before `now`, oldest first.
    pub fn iter_history(&self, now: Duration) -> impl Iterator<Item = u32> {
        (1..SECONDS as u64).rev().map(move |seconds_ago| self.get_count(now, seconds_ago))
    }

    fn get_count(&self, now: Duration, seconds_ago: u64) -> u32 {
        match now.as_secs().checked_sub(seconds_ago) {
            Some(second) if (second..second + SECONDS as u64).contains(&self.latest_second) => {
                self.counts[second as usize % SECONDS]
            }
            _ => 0,
        }
    }
}

impl<const SECONDS: usize> Default for RateCounter<SECONDS> {
    fn default() -> Self {
        Self { counts: [0; SECONDS], latest_second: 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expired_counts_do_not_reappear_when_the_ring_buffer_wraps() {
        let from_secs = Duration::from_secs;
        let mut counter = RateCounter::<4>::default();
        counter.add_bytes(from_secs(10), 100);
        counter.add_bytes(from_secs(11), 300);
        assert_eq!(counter.get_rate(from_secs(12)), 200.0);
        assert_eq!(counter.iter_history(from_secs(12)).collect::<Vec<_>>(), [0, 100, 300]);
        assert_eq!(counter.get_rate(from_secs(15)), 0.0);
        counter.add_bytes(from_secs(99), 7);
        assert_eq!(counter.iter_history(from_secs(100)).collect::<Vec<_>>(), [0, 0, 7]);
    }
}
