//! A synchronisation point at which a reply waits for the test.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio_util::sync::CancellationToken;

use crate::wait_until;

/// Blocks any number of replies until it is opened. It then stays open.
#[derive(Clone, Debug, Default)]
pub struct ReplyGate {
    opened: CancellationToken,
    arrival_count: Arc<AtomicUsize>,
}

impl ReplyGate {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn release_replies(&self) {
        self.opened.cancel();
    }

    /// Returns the number of replies that have reached the gate.
    pub fn get_arrival_count(&self) -> usize {
        self.arrival_count.load(Ordering::SeqCst)
    }

    /// Waits until a reply has reached the gate. The client may not have read the earlier chunks yet.
    #[track_caller]
    pub fn wait_for_blocked_reply(&self) {
        wait_until("the model to reach its gate", || self.get_arrival_count() > 0);
    }

    pub(super) async fn wait_until_open(&self) {
        self.arrival_count.fetch_add(1, Ordering::SeqCst);
        self.opened.cancelled().await;
    }
}
