//! The order in which waiting requests are admitted.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use crate::event::ConnectionId;

/// The maximum size of `FairQueue::known_connections`.
const MAX_TRACKED_CONNECTIONS: usize = 4096;

/// Orders the calls of one connection. A retry reuses its number, and so retains its position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequestSequenceNumber(pub(super) u64);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ModelRequestAttempt {
    First,
    Retry,
}

/// Serves connections round-robin, regardless of how many waiters each has.
///
/// Every second pop serves the latest connection that has not queued before, so that an interactive
/// user does not wait for a complete round.
pub struct FairQueue<Waiter> {
    waiters: HashMap<ConnectionId, BTreeMap<RequestSequenceNumber, Waiter>>,
    /// The keys of `waiters`, in the order in which they are served.
    round_robin: VecDeque<ConnectionId>,
    new_connections: Vec<ConnectionId>,
    /// The connections that have queued since the queue was last empty.
    known_connections: HashSet<ConnectionId>,
    /// Whether the last pop served one of `new_connections`.
    has_served_new_connection: bool,
}

impl<Waiter> Default for FairQueue<Waiter> {
    fn default() -> Self {
        Self {
            waiters: HashMap::new(),
            round_robin: VecDeque::new(),
            new_connections: Vec::new(),
            known_connections: HashSet::new(),
            has_served_new_connection: false,
        }
    }
}

impl<Waiter> FairQueue<Waiter> {
    pub fn is_empty(&self) -> bool {
        self.round_robin.is_empty()
    }

    pub fn count_waiters(&self) -> usize {
        self.waiters.values().map(BTreeMap::len).sum()
    }

    /// Enqueues `waiter`. Only a first `attempt` can give its `connection` priority as a new one.
    pub fn push_waiter(
        &mut self,
        connection: ConnectionId,
        sequence_number: RequestSequenceNumber,
        attempt: ModelRequestAttempt,
        waiter: Waiter,
    ) {
        if self.is_empty() || self.known_connections.len() >= MAX_TRACKED_CONNECTIONS {
            self.known_connections.clear();
        }
        let is_new =
            self.known_connections.insert(connection) && attempt == ModelRequestAttempt::First;
        let waiters = self.waiters.entry(connection).or_insert_with(|| {
            self.round_robin.push_back(connection);
            if is_new {
                self.new_connections.push(connection);
            }
            BTreeMap::new()
        });
        waiters.insert(sequence_number, waiter);
    }

    pub fn pop_waiter(&mut self) -> Option<Waiter> {
        let new_connection =
            if self.has_served_new_connection { None } else { self.new_connections.last() };
        self.has_served_new_connection = new_connection.is_some();
        let connection = *new_connection.or(self.round_robin.front())?;
        let (_, waiter) = self.waiters.get_mut(&connection)?.pop_first()?;
        self.rotate_connection(connection);
        Some(waiter)
    }

    /// Removes a waiter, and returns whether it was still queued.
    pub fn remove_waiter(
        &mut self,
        connection: ConnectionId,
        sequence_number: RequestSequenceNumber,
    ) -> bool {
        let Some(waiters) = self.waiters.get_mut(&connection) else { return false };
        let was_queued = waiters.remove(&sequence_number).is_some();
        if waiters.is_empty() {
            self.rotate_connection(connection);
        }
        was_queued
    }

    /// Moves `connection` to the end of the round, or removes it if it has no waiters.
    fn rotate_connection(&mut self, connection: ConnectionId) {
        self.new_connections.retain(|other| *other != connection);
        if let Some(index) = self.round_robin.iter().position(|other| *other == connection) {
            self.round_robin.remove(index);
        }
        if self.waiters.get(&connection).is_some_and(|waiters| !waiters.is_empty()) {
            self.round_robin.push_back(connection);
        } else {
            self.waiters.remove(&connection);
        }
    }
}
