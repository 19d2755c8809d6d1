//! Admits requests under a concurrency limit that is inferred from 429 responses.

use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};

use super::fair_queue::{FairQueue, ModelRequestAttempt, RequestSequenceNumber};
use crate::event::ConnectionId;
use crate::util::sync::lock_mutex;

/// The bounds of the interval after which a limit that the server stated is probed with one more
/// request.
const STATED_LIMIT_PROBE_INTERVAL: RangeInclusive<Duration> =
    Duration::from_secs(2)..=Duration::from_mins(5);

/// The bounds of the probe interval for a limit that is inferred from the accepted requests.
const INFERRED_LIMIT_PROBE_INTERVAL: RangeInclusive<Duration> =
    Duration::from_millis(500)..=Duration::from_secs(30);

/// The factor by which each failed probe lengthens the probe interval.
const PROBE_BACKOFF_FACTOR: u32 = 4;

/// How long a raised limit must cause no 429 before it is raised again.
const RAISE_INTERVAL: Duration = Duration::from_secs(1);

/// The time after the last reduction at which a limit expires, provided that the queue is empty.
pub const LIMIT_TTL: Duration = Duration::from_mins(10);

/// The concurrency limiter of one account. Clones share the state.
#[derive(Clone, Default)]
pub struct ConcurrencyGovernor {
    state: Arc<Mutex<GovernorState>>,
}

/// A queued or running request. Dropping it leaves the queue or releases the capacity.
pub struct ModelRequestPermit {
    governor: ConcurrencyGovernor,
    connection: ConnectionId,
    sequence_number: RequestSequenceNumber,
    /// `None` until the waiter has received its admission.
    admission: Option<GovernorAdmissionSnapshot>,
}

/// The cause to which a 429 is attributed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RateLimitCause {
    /// This governor admitted too many requests.
    OwnRequests,
    /// The server is overloaded, or another process uses the account.
    Server,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GovernorLoad {
    pub running_count: usize,
    pub queued_count: usize,
    pub concurrency_limit: Option<usize>,
    pub remaining_pause: Option<Duration>,
}

/// The governor's counters at the time that a request was admitted.
#[derive(Clone, Copy, Default)]
struct GovernorAdmissionSnapshot {
    running_count: usize,
    reduction_count: u64,
}

#[derive(Default)]
struct GovernorState {
    running_count: usize,
    queue: FairQueue<oneshot::Sender<GovernorAdmissionSnapshot>>,
    limit: Option<ConcurrencyLimit>,
    /// The number of times that the limit has been reduced.
    reduction_count: u64,
    paused_until: Option<Instant>,
    /// The earliest time at which a timer task will dispatch the queue.
    next_dispatch_at: Option<Instant>,
    last_sequence_number: RequestSequenceNumber,
}

struct ConcurrencyLimit {
    max_running: usize,
    reduced_at: Instant,
    next_raise_at: Instant,
    probe_interval: Duration,
    /// Whether the limit has been raised since its last reduction.
    is_rising: bool,
}

impl ConcurrencyGovernor {
    /// Waits until a request of `connection` may start, and calls `on_queued` if it has to wait.
    /// A retry passes the sequence number of its previous permit as `previous`.
    pub async fn acquire_permit(
        &self,
        connection: ConnectionId,
        previous: Option<RequestSequenceNumber>,
        on_queued: impl FnOnce(),
    ) -> ModelRequestPermit {
        let (mut permit, mut receiver) = {
            let mut state = lock_mutex(&self.state);
            let now = Instant::now();
            state.last_sequence_number.0 += 1;
            let sequence_number = previous.unwrap_or(state.last_sequence_number);
            let create_permit = |admission| ModelRequestPermit {
                governor: self.clone(),
                connection,
                sequence_number,
                admission,
            };
            if state.queue.is_empty() {
                state.limit.take_if(|limit| now > limit.reduced_at + LIMIT_TTL);
                if state.has_capacity(now) {
                    return create_permit(Some(state.admit_request()));
                }
            }
            let attempt = if previous.is_some() {
                ModelRequestAttempt::Retry
            } else {
                ModelRequestAttempt::First
            };
            let (sender, receiver) = oneshot::channel();
            state.queue.push_waiter(connection, sequence_number, attempt, sender);
            self.dispatch_queue(&mut state);
            (create_permit(None), receiver)
        };
        permit.admission = match receiver.try_recv() {
            Ok(admission) => Some(admission),
            Err(_) => {
                on_queued();
                receiver.await.ok()
            }
        };
        permit
    }

    /// Admits no request for `duration`.
    pub fn pause_requests(&self, duration: Duration) {
        let mut state = lock_mutex(&self.state);
        let pause_end = Instant::now() + duration;
        state.paused_until = state.paused_until.max(Some(pause_end));
        if let Some(limit) = &mut state.limit {
            limit.next_raise_at = limit.next_raise_at.max(pause_end + limit.probe_interval);
        }
    }

    pub fn get_load(&self) -> GovernorLoad {
        let state = lock_mutex(&self.state);
        let now = Instant::now();
        GovernorLoad {
            running_count: state.running_count,
            queued_count: state.queue.count_waiters(),
            concurrency_limit: state.limit.as_ref().map(|limit| limit.max_running),
            remaining_pause: state.paused_until.and_then(|end| end.checked_duration_since(now)),
        }
    }

    /// Admits queued requests up to the limit, and schedules another dispatch if some remain.
    fn dispatch_queue(&self, state: &mut GovernorState) {
        if state.queue.is_empty() {
            return;
        }
        let now = Instant::now();
        while !state.queue.is_empty() && (state.has_capacity(now) || state.try_raise_limit(now)) {
            if state.has_capacity(now)
                && let Some(waiter) = state.queue.pop_waiter()
            {
                // If the waiter has just been cancelled, dropping its permit releases the capacity.
                let _ = waiter.send(state.admit_request());
            }
        }
        if !state.queue.is_empty() {
            self.schedule_dispatch(state, now);
        }
    }

    /// Starts a timer for the end of the pause or else the next raise, unless an earlier one runs.
    fn schedule_dispatch(&self, state: &mut GovernorState, now: Instant) {
        let pause_end = state.paused_until.filter(|&end| end > now);
        let next_raise_at = state.limit.as_ref().map(|limit| limit.next_raise_at);
        if let Some(deadline) = pause_end.or(next_raise_at)
            && state.next_dispatch_at.is_none_or(|scheduled| deadline < scheduled)
            && let Ok(runtime) = Handle::try_current()
        {
            state.next_dispatch_at = Some(deadline);
            let governor = self.clone();
            runtime.spawn(async move {
                sleep_until(deadline).await;
                let mut state = lock_mutex(&governor.state);
                state.next_dispatch_at.take_if(|scheduled| *scheduled == deadline);
                governor.dispatch_queue(&mut state);
            });
        }
    }
}

impl ModelRequestPermit {
    pub fn get_sequence_number(&self) -> RequestSequenceNumber {
        self.sequence_number
    }

    /// Adjusts the limit after this request received a 429, which may include a `stated_limit`.
    pub fn report_rate_limit(&self, stated_limit: Option<usize>) -> RateLimitCause {
        let mut state = lock_mutex(&self.governor.state);
        let admission = self.admission.unwrap_or_default();
        let other_count = state.running_count - 1;
        let peak_count = state.running_count.max(admission.running_count);
        let predates_reduction = admission.reduction_count != state.reduction_count;
        match stated_limit {
            Some(limit) if peak_count > limit => {
                state.reduce_limit(limit, STATED_LIMIT_PROBE_INTERVAL);
            }
            // The last reduction covers this request. Another would also mark the requests that
            // were admitted since then as predating a reduction.
            Some(_) if predates_reduction => {}
            // The 429s of a burst arrive one by one, until only the accepted requests are running.
            _ if other_count > 0 => {
                let current = state.limit.as_ref().map_or(other_count, |limit| limit.max_running);
                state.reduce_limit(other_count.min(current), INFERRED_LIMIT_PROBE_INTERVAL);
            }
            Some(limit) => {
                state.reduce_limit(limit, STATED_LIMIT_PROBE_INTERVAL);
                return RateLimitCause::Server;
            }
            None => return RateLimitCause::Server,
        }
        RateLimitCause::OwnRequests
    }
}

impl Drop for ModelRequestPermit {
    fn drop(&mut self) {
        let mut state = lock_mutex(&self.governor.state);
        let was_queued = self.admission.is_none()
            && state.queue.remove_waiter(self.connection, self.sequence_number);
        if !was_queued {
            state.running_count -= 1;
            self.governor.dispatch_queue(&mut state);
        }
    }
}

impl GovernorState {
    fn is_paused(&self, now: Instant) -> bool {
        self.paused_until.is_some_and(|end| end > now)
    }

    fn has_capacity(&self, now: Instant) -> bool {
        !self.is_paused(now)
            && self.limit.as_ref().is_none_or(|limit| self.running_count < limit.max_running)
    }

    fn admit_request(&mut self) -> GovernorAdmissionSnapshot {
        self.running_count += 1;
        GovernorAdmissionSnapshot {
            running_count: self.running_count,
            reduction_count: self.reduction_count,
        }
    }

    /// Sets the limit to `max_running`, with a probe interval within `interval_bounds`.
    fn reduce_limit(&mut self, max_running: usize, interval_bounds: RangeInclusive<Duration>) {
        let (min_interval, max_interval) = interval_bounds.into_inner();
        let probe_interval = match &self.limit {
            Some(limit) if limit.is_rising => limit.probe_interval * PROBE_BACKOFF_FACTOR,
            Some(limit) => limit.probe_interval,
            None => min_interval,
        };
        let probe_interval = probe_interval.clamp(min_interval, max_interval);
        let now = Instant::now();
        self.limit = Some(ConcurrencyLimit {
            max_running,
            reduced_at: now,
            next_raise_at: now + probe_interval,
            probe_interval,
            is_rising: false,
        });
        self.reduction_count += 1;
    }

    /// Raises the limit if that is due: by one after a reduction, and by half after a raise.
    fn try_raise_limit(&mut self, now: Instant) -> bool {
        let is_paused = self.is_paused(now);
        let Some(limit) = &mut self.limit else { return false };
        if is_paused || now < limit.next_raise_at {
            return false;
        }
        limit.max_running += if limit.is_rising { limit.max_running.div_ceil(2) } else { 1 };
        limit.is_rising = true;
        limit.next_raise_at = now + RAISE_INTERVAL;
        true
    }
}
