//! Polling for a condition, with one timeout for all tests.

use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{env, thread};

/// The time after which any wait fails the test. The default allows for a loaded machine.
pub static WAIT_TIMEOUT: LazyLock<Duration> = LazyLock::new(|| {
    let seconds =
        env::var("BALEEN_TEST_TIMEOUT_SECONDS").map_or(60, |seconds| seconds.parse().unwrap());
    Duration::from_secs(seconds)
});

/// Polls until `condition` returns true. `description` completes the sentence "timed out waiting for ...".
#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    wait_for_value(description, || condition().then_some(()));
}

/// Polls until `probe` returns a value, and returns that value.
#[track_caller]
pub fn wait_for_value<T>(description: &str, probe: impl FnMut() -> Option<T>) -> T {
    match poll_until_timeout(probe) {
        Some(found) => found,
        None => panic!("timed out waiting for {description}"),
    }
}

/// Polls `probe` like [`wait_for_value`], but returns `None` on timeout. Destructors use it, because they
/// must not panic while a test is already failing.
pub(crate) fn poll_until_timeout<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    while start.elapsed() < *WAIT_TIMEOUT {
        if let Some(found) = probe() {
            return Some(found);
        }
        let pause = start.elapsed() / 8;
        thread::sleep(pause.clamp(Duration::from_millis(1), Duration::from_millis(100)));
    }
    None
}
