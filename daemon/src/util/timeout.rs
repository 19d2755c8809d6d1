//! Timeouts on input that stay correct when the daemon is suspended, such as by `SIGSTOP`.
//!
//! After a suspension, tokio fires the expired timers before it polls the sockets and pipes, so its
//! own `timeout` fails although the input is buffered. Use these functions wherever an expiry is
//! reported as the peer's failure.

use std::time::Duration;

use tokio::time::{self, Instant};

/// The last interval of every timeout, during which the runtime reads buffered input.
const FINAL_INTERVAL: Duration = Duration::from_millis(20);

/// A timer that fires later than this indicates that the runtime was not running.
const MAX_TIMER_LATENCY: Duration = Duration::from_millis(100);

/// The error of a [`run_with_timeout`] that expired.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("timed out after {} ms", .0.as_millis())]
pub struct TimeoutError(pub Duration);

/// Runs `future` until it completes or [`wait_for_expiry`] of `duration` returns.
pub async fn run_with_timeout<F: IntoFuture>(
    duration: Duration,
    future: F,
) -> Result<F::Output, TimeoutError> {
    tokio::select! {
        biased;
        output = future => Ok(output),
        () = wait_for_expiry(duration) => Err(TimeoutError(duration)),
    }
}

/// Sleeps for `duration`, of which a suspension of any length consumes at most half of the remainder.
///
/// In a `select!`, use `biased` and make this the last branch.
pub async fn wait_for_expiry(duration: Duration) {
    let mut remaining = duration;
    while remaining > FINAL_INTERVAL {
        remaining /= 2;
        time::sleep(remaining).await;
    }
    loop {
        let deadline = Instant::now() + FINAL_INTERVAL;
        time::sleep_until(deadline).await;
        if deadline.elapsed() <= MAX_TIMER_LATENCY {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    const DURATION: Duration = Duration::from_secs(60);

    /// Returns how long a timeout of `DURATION` runs on after an hour's suspension at `offset`.
    async fn measure_time_after_suspension(offset: Duration) -> Duration {
        let expiry = tokio::spawn(wait_for_expiry(DURATION));
        time::sleep(offset).await;
        time::advance(Duration::from_hours(1)).await;
        let resumed = Instant::now();
        expiry.await.unwrap();
        resumed.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn a_timeout_expires_after_its_duration() {
        let started = Instant::now();
        assert_eq!(run_with_timeout(DURATION, pending::<()>()).await, Err(TimeoutError(DURATION)));
        assert!((DURATION..DURATION + MAX_TIMER_LATENCY).contains(&started.elapsed()));
    }

    #[tokio::test(start_paused = true)]
    async fn a_suspension_leaves_time_to_read_buffered_input() {
        assert!(measure_time_after_suspension(Duration::from_secs(1)).await >= DURATION / 2);
        assert!(measure_time_after_suspension(DURATION).await >= FINAL_INTERVAL);
    }
}
