//! The daemon's main loop, which accepts clients, runs periodic maintenance and decides when to exit.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use interprocess::local_socket::tokio::Stream;
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::accept::accept_connection;
use super::daemon::{DaemonState, ShutdownRequest};
use super::listener::DaemonListener;
use super::platform::{self, ShutdownSignals};
use super::run_mode::DaemonRunMode;

const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(1);

/// How often a daemon with a shutdown deadline checks whether it is idle.
const DRAIN_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// How often a daemon with a pending upgrade checks whether it is idle. An upgrade has no deadline,
/// so one background command can delay it for days.
const UPGRADE_POLL_INTERVAL: Duration = Duration::from_millis(250);

/// The state that persists from one maintenance run to the next.
struct DaemonMaintenanceState {
    /// When the daemon last had a client or a status page viewer.
    last_active: Instant,
    last_unload_check: Instant,
    /// The highest number of clients and sessions since free memory was last released.
    peak_load: usize,
}

/// Accepts clients from `listener` until a requested shutdown is due.
pub async fn run_accept_loop(
    daemon: &Arc<DaemonState>,
    mut listener: Option<&mut DaemonListener>,
    mut signals: ShutdownSignals,
) {
    let mut maintenance = DaemonMaintenanceState::new();
    let mut maintenance_ticks = interval(MAINTENANCE_INTERVAL);
    maintenance_ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut shutdown_request = daemon.watch_shutdown_request();
    loop {
        let request = shutdown_request.borrow_and_update().clone();
        let deadline = get_deadline(request.as_ref());
        let is_overdue = deadline.is_some_and(|deadline| deadline <= Instant::now());
        if request.is_some() && (is_overdue || !daemon.is_busy()) {
            return;
        }
        let poll_interval =
            if deadline.is_some() { DRAIN_POLL_INTERVAL } else { UPGRADE_POLL_INTERVAL };
        tokio::select! {
            stream = accept_stream(listener.as_deref_mut()) => {
                maintenance.last_active = Instant::now();
                accept_connection(daemon, stream).await;
            }
            () = signals.wait_for_signal() => {
                // A signal during a drain ends the drain.
                let timeout = match get_deadline(shutdown_request.borrow().as_ref()) {
                    Some(_) => Duration::ZERO,
                    None => daemon.get_drain_timeout(),
                };
                daemon.request_stop(timeout);
            }
            _ = maintenance_ticks.tick() => maintenance.run_maintenance(daemon),
            _ = shutdown_request.changed() => {}
            () = sleep(poll_interval), if request.is_some() => {}
        }
    }
}

fn get_deadline(request: Option<&ShutdownRequest>) -> Option<Instant> {
    request?.deadline
}

/// Accepts the next connection. Never completes without a listener.
async fn accept_stream(listener: Option<&mut DaemonListener>) -> Stream {
    match listener {
        Some(listener) => listener.accept_stream().await,
        None => std::future::pending().await,
    }
}

impl DaemonMaintenanceState {
    fn new() -> Self {
        let now = Instant::now();
        Self { last_active: now, last_unload_check: now, peak_load: 0 }
    }

    /// Checks the idle timeout, unloads idle sessions, and releases memory after the load has halved.
    fn run_maintenance(&mut self, daemon: &DaemonState) {
        let now = Instant::now();
        if !daemon.client_tasks.is_empty() || daemon.observer.has_page_viewers() {
            self.last_active = now;
        }
        let idle_time = now - self.last_active;
        // The last client may have disconnected up to one interval after `last_active`.
        let idle_timeout = Duration::from_secs(daemon.config.idle_exit_seconds)
            .saturating_add(MAINTENANCE_INTERVAL / 2);
        if daemon.mode == DaemonRunMode::OnDemand && idle_time > idle_timeout {
            daemon.request_stop(Duration::ZERO);
        }

        let unloaded_count = self.unload_idle_sessions(daemon, now);
        let session_count = daemon.services.session_count.load(Ordering::Relaxed);
        let load = daemon.client_tasks.len() + session_count;
        // This accounts for a client that connected and disconnected between two runs.
        let was_recently_active = idle_time < MAINTENANCE_INTERVAL * 3;
        self.peak_load = self.peak_load.max(load).max(usize::from(was_recently_active));
        if unloaded_count > 0 || load * 2 < self.peak_load {
            self.peak_load = load;
            tokio::task::spawn_blocking(platform::release_free_memory);
        }
    }

    /// Unloads the sessions that have been idle for `unload_seconds`, and returns their number. The
    /// check runs at most ten times in that period.
    fn unload_idle_sessions(&mut self, daemon: &DaemonState, now: Instant) -> usize {
        let unload_timeout = Duration::from_secs(daemon.config.unload_seconds);
        if now - self.last_unload_check < unload_timeout / 10 {
            return 0;
        }
        self.last_unload_check = now;
        let connections = daemon.list_connections();
        let sessions = connections.iter().flat_map(|connection| connection.list_active_sessions());
        sessions.filter(|session| session.unload_session_if_idle(unload_timeout)).count()
    }
}
