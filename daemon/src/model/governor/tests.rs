use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::{join_all, poll_immediate};
use tokio::time::{Instant, sleep};

use super::fair_queue::{FairQueue, ModelRequestAttempt, RequestSequenceNumber};
use super::limiter::{ConcurrencyGovernor, GovernorLoad, LIMIT_TTL, RateLimitCause};
use crate::event::ConnectionId;

/// Simulates a server that accepts `capacity` concurrent requests.
#[derive(Default)]
struct SimulatedServer {
    governor: ConcurrencyGovernor,
    capacity: AtomicUsize,
    states_limit: bool,
    request_duration: Duration,
    running_count: AtomicUsize,
    rejected_count: AtomicUsize,
}

impl SimulatedServer {
    fn new(capacity: usize, states_limit: bool, request_duration: Duration) -> Self {
        Self { capacity: capacity.into(), states_limit, request_duration, ..Self::default() }
    }

    /// Retries one request until it is accepted, and returns the time of its acceptance.
    async fn run_call(&self, connection: u64) -> Instant {
        let mut sequence_number = None;
        loop {
            let permit = self
                .governor
                .acquire_permit(ConnectionId(connection), sequence_number, || {})
                .await;
            let capacity = self.capacity.load(Relaxed);
            let accepted_at = Instant::now();
            if self.running_count.load(Relaxed) < capacity {
                self.running_count.fetch_add(1, Relaxed);
                sleep(self.request_duration).await;
                self.running_count.fetch_sub(1, Relaxed);
                return accepted_at;
            }
            sleep(Duration::from_millis(5)).await;
            self.rejected_count.fetch_add(usize::from(sequence_number.is_some()), Relaxed);
            assert_eq!(
                permit.report_rate_limit(self.states_limit.then_some(capacity)),
                RateLimitCause::OwnRequests
            );
            sequence_number = Some(permit.get_sequence_number());
        }
    }

    /// Runs 200 concurrent calls from `connection_count` connections, and returns their duration.
    async fn run_burst(&self, connection_count: u64) -> Duration {
        let start = Instant::now();
        join_all((0..200).map(|call| self.run_call(call % connection_count))).await;
        start.elapsed()
    }
}

#[tokio::test(start_paused = true)]
async fn the_inferred_limit_is_saturated_and_rarely_exceeded() {
    for (states_limit, millis) in
        [(true, 50), (true, 2000), (true, 30_000), (false, 50), (false, 2000)]
    {
        let server = SimulatedServer::new(5, states_limit, Duration::from_millis(millis));
        let duration = server.run_burst(20).await;
        let rejected_count = server.rejected_count.load(Relaxed);
        assert!(rejected_count < 10, "{rejected_count} rejected again at {millis} ms");
        assert!(duration <= server.request_duration * 42, "{duration:?} at {millis} ms");
        assert_eq!(
            (server.governor.get_load().running_count, server.governor.get_load().queued_count),
            (0, 0)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_limit_increases_with_the_server_capacity_and_eventually_expires() {
    let server = SimulatedServer::new(2, true, Duration::from_secs(5));
    let raise_capacity = async {
        sleep(Duration::from_secs(1)).await;
        server.capacity.store(1000, Relaxed);
    };
    let (duration, ()) = tokio::join!(server.run_burst(1), raise_capacity);
    assert!(duration < Duration::from_secs(25), "{duration:?}");
    assert!(server.governor.get_load().concurrency_limit > Some(50));

    sleep(LIMIT_TTL).await;
    server.run_call(0).await;
    assert_eq!(server.governor.get_load().concurrency_limit, None);
}

#[tokio::test(start_paused = true)]
async fn a_new_connection_does_not_wait_for_a_complete_round() {
    for (capacity, connection_count) in [(5, 1), (5, 20), (1, 100)] {
        let server = SimulatedServer::new(capacity, true, Duration::from_secs(1));
        let new_connection = async {
            sleep(Duration::from_millis(2500)).await;
            let requested_at = Instant::now();
            server.run_call(999).await - requested_at
        };
        let (_, waited) = tokio::join!(server.run_burst(connection_count), new_connection);
        assert!(waited < server.request_duration, "{waited:?} behind {connection_count}");
    }
}

#[test]
fn connections_are_served_round_robin_and_new_ones_cause_no_starvation() {
    use ModelRequestAttempt::{First, Retry};
    let mut queue = FairQueue::default();
    let arrivals =
        [(1, Retry), (1, Retry), (1, Retry), (2, Retry), (3, First), (4, First), (5, First)];
    for (number, (id, attempt)) in (0..).zip(arrivals) {
        queue.push_waiter(ConnectionId(id), RequestSequenceNumber(number), attempt, id);
    }
    let order: Vec<_> = std::iter::from_fn(|| queue.pop_waiter()).collect();
    assert_eq!(order, [5, 1, 4, 2, 3, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_waiter_releases_its_queue_entry_and_its_permit() {
    let governor = ConcurrencyGovernor::default();
    let acquire_permit = || Box::pin(governor.acquire_permit(ConnectionId(0), None, || {}));
    let running = acquire_permit().await;
    assert_eq!(running.report_rate_limit(Some(1)), RateLimitCause::Server);
    let mut admitted = acquire_permit();
    let mut waiting = acquire_permit();
    assert!(poll_immediate(&mut admitted).await.or(poll_immediate(&mut waiting).await).is_none());
    drop(running);
    assert_eq!(
        governor.get_load(),
        GovernorLoad {
            running_count: 1,
            queued_count: 1,
            concurrency_limit: Some(1),
            remaining_pause: None
        }
    );
    drop((waiting, admitted));
    assert_eq!(
        governor.get_load(),
        GovernorLoad {
            running_count: 0,
            queued_count: 0,
            concurrency_limit: Some(1),
            remaining_pause: None
        }
    );
}

#[tokio::test(start_paused = true)]
async fn a_pause_delays_every_connection() {
    let governor = ConcurrencyGovernor::default();
    let start = Instant::now();
    let mut queued = false;
    governor.pause_requests(Duration::from_secs(7));
    governor.acquire_permit(ConnectionId(1), None, || queued = true).await;
    assert_eq!((start.elapsed(), queued), (Duration::from_secs(7), true));
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_from_external_load_is_attributed_to_the_server() {
    for calls in 2..8 {
        let governor = &ConcurrencyGovernor::default();
        let retry_until_server_is_cause = |call| async move {
            sleep(Duration::from_millis(call)).await;
            let mut sequence_number = None;
            for _ in 0..50 {
                let permit =
                    governor.acquire_permit(ConnectionId(call), sequence_number, || {}).await;
                sleep(Duration::from_millis(50)).await;
                if permit.report_rate_limit(Some(5)) == RateLimitCause::Server {
                    return;
                }
                sequence_number = Some(permit.get_sequence_number());
            }
            panic!("{calls} calls retry indefinitely without a backoff");
        };
        join_all((0..calls).map(retry_until_server_is_cause)).await;
    }
}
