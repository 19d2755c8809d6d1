//! The root of the live state.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::models::LiveModelRegistry;
use super::recent_turns::RecentTurns;
use super::session::{LiveConnection, LiveSession};
use crate::event::{ConnectionId, SessionId};
use crate::observe::metrics::DaemonMetrics;

/// The daemon's connections, sessions, model statistics and metrics.
pub struct LiveDaemonState {
    pub metrics: DaemonMetrics,
    pub(super) connections: Mutex<BTreeMap<ConnectionId, Arc<LiveConnection>>>,
    pub(super) sessions: Mutex<HashMap<SessionId, Arc<LiveSession>>>,
    pub(super) recent_turns: Mutex<RecentTurns>,
    pub(super) models: LiveModelRegistry,
    started: Instant,
    next_serial: AtomicU64,
}

impl LiveDaemonState {
    pub fn new() -> Self {
        Self {
            metrics: DaemonMetrics::default(),
            connections: Mutex::default(),
            sessions: Mutex::default(),
            recent_turns: Mutex::default(),
            models: LiveModelRegistry::default(),
            started: Instant::now(),
            next_serial: AtomicU64::default(),
        }
    }

    /// Returns the time since the daemon started, which is the clock of the live state.
    pub fn get_uptime(&self) -> Duration {
        self.started.elapsed()
    }

    /// Returns a session serial number that is greater than all earlier ones.
    pub(super) fn allocate_serial(&self) -> u64 {
        self.next_serial.fetch_add(1, Ordering::Relaxed)
    }
}
