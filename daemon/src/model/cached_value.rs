//! A value that is refreshed in the background.

use std::time::{Duration, Instant};

/// The last fetched value, with the time at which a refresh last started.
#[derive(Default)]
pub struct CachedValue<T> {
    pub value: T,
    refresh_started_at: Option<Instant>,
}

impl<T> CachedValue<T> {
    /// Returns whether no refresh has started within `ttl`. If so, the caller must start one.
    pub fn claim_refresh(&mut self, ttl: Duration) -> bool {
        let is_stale = self.refresh_started_at.is_none_or(|started_at| started_at.elapsed() > ttl);
        if is_stale {
            self.refresh_started_at = Some(Instant::now());
        }
        is_stale
    }
}
