//! Detection of repeated tool calls, for the circuit breaker and the `looping` warning.

use std::collections::VecDeque;

/// The number of calls that are retained. A cycle is detected only if all its repetitions fit.
const WINDOW_LENGTH: usize = 256;

/// The latest tool calls of a turn. `Call` is the value that is returned for a matching call.
pub struct LoopDetector<Call> {
    /// Each call with its fingerprint, the newest first.
    window: VecDeque<(u64, Call)>,
}

impl<Call> Default for LoopDetector<Call> {
    fn default() -> Self {
        Self { window: VecDeque::new() }
    }
}

impl<Call> LoopDetector<Call> {
    /// Records `call`, whose `fingerprint` is a hash of its tool, its arguments and its result.
    pub fn record_call(&mut self, fingerprint: u64, call: Call) {
        self.window.truncate(WINDOW_LENGTH - 1);
        self.window.push_front((fingerprint, call));
    }

    pub fn count_calls(&self) -> usize {
        self.window.len()
    }

    /// Returns the distinct calls of the shortest run of latest calls in which each occurs at least
    /// `min_count` times, in any order. Such a run has produced no new result since its first cycle.
    pub fn find_cycle(&self, min_count: usize) -> Option<Vec<&Call>> {
        let mut distinct: Vec<ToolCallOccurrences<Call>> = Vec::new();
        for (fingerprint, call) in &self.window {
            match distinct.iter_mut().find(|entry| entry.fingerprint == *fingerprint) {
                Some(entry) => entry.count += 1,
                None => {
                    distinct.push(ToolCallOccurrences { fingerprint: *fingerprint, call, count: 1 })
                }
            }
            if distinct.len() * min_count > self.window.len() {
                break;
            }
            if distinct.iter().all(|entry| entry.count >= min_count) {
                return Some(distinct.into_iter().map(|entry| entry.call).collect());
            }
        }
        None
    }

    /// Returns the most frequent of the latest `call_count` calls, and its number of occurrences.
    pub fn find_most_frequent_call(&self, call_count: usize) -> Option<(&Call, usize)> {
        let latest = self.window.iter().take(call_count);
        let count = |fingerprint| latest.clone().filter(|(other, _)| *other == fingerprint).count();
        let counts = latest.clone().map(|(fingerprint, call)| (call, count(*fingerprint)));
        counts.max_by_key(|(_, count)| *count)
    }
}

struct ToolCallOccurrences<'a, Call> {
    fingerprint: u64,
    call: &'a Call,
    count: usize,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record_calls(calls: &str) -> LoopDetector<char> {
        let mut detector = LoopDetector::default();
        calls.chars().for_each(|call| detector.record_call(call.into(), call));
        detector
    }

    #[test]
    fn a_cycle_is_a_run_of_latest_calls_that_are_all_repeated() {
        for (calls, expected) in [
            ("", None),
            ("xaa", None),
            ("xaaa", Some("a")),
            ("aaax", None),
            ("xababab", Some("ba")),
            ("abbaab", Some("ba")),
            ("aabaabaab", Some("ba")),
            ("aabaacaa", None),
            ("a1a2a3a4a", None),
        ] {
            let detector = record_calls(calls);
            let cycle = detector.find_cycle(3).map(String::from_iter);
            assert_eq!(cycle.as_deref(), expected, "{calls}");
        }
    }

    #[test]
    fn only_the_latest_calls_are_counted() {
        let detector = record_calls(&format!("{}a1a2a", "b".repeat(1000)));
        assert_eq!(detector.count_calls(), WINDOW_LENGTH);
        assert_eq!(detector.find_most_frequent_call(6), Some((&'a', 3)));
    }
}
