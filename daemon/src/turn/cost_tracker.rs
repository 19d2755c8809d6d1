//! The spending of a session, and the reservations under its turn and session caps.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use crate::event::UsageCost;
use crate::settings::config::LimitsConfigTable;
use crate::util::sync::lock_mutex;

/// The usage and cost of a session, including its subagents.
pub struct CostTracker {
    totals: Mutex<CostTotals>,
    parent: Option<Arc<Self>>,
    /// Whether the session has called a model that has no price.
    has_unpriced_call: AtomicBool,
    /// In a root session, the maximum cost in US dollars of each model request in progress.
    reserved_amounts: Mutex<Vec<f64>>,
    /// Notified when an amount is removed from `reserved_amounts`.
    reservation_released: Notify,
}

#[derive(Clone, Copy)]
struct CostTotals {
    session: UsageCost,
    turn: UsageCost,
}

/// An amount that counts toward `turn_usd` and `session_usd` until it is dropped.
pub(super) struct SessionCostReservation<'a> {
    root: &'a CostTracker,
    amount_usd: f64,
}

/// The error for a model request whose spending cap has been reached.
#[derive(Debug, thiserror::Error)]
#[error("the spending of {scope}, about ${spent_usd:.4}, has reached the cap {key} = {cap_usd}")]
pub(super) struct SpendingCapError {
    pub scope: &'static str,
    /// The key of the cap under `[limits]`.
    pub key: &'static str,
    pub spent_usd: f64,
    pub cap_usd: f64,
}

impl CostTracker {
    /// Creates a tracker that starts at `session_total`, and also adds every new cost to `parent`.
    pub fn new(session_total: UsageCost, parent: Option<Arc<Self>>) -> Self {
        Self {
            totals: Mutex::new(CostTotals { session: session_total, turn: UsageCost::default() }),
            parent,
            has_unpriced_call: AtomicBool::new(false),
            reserved_amounts: Mutex::default(),
            reservation_released: Notify::new(),
        }
    }

    /// Resets the total of the current turn.
    pub fn begin_turn(&self) {
        lock_mutex(&self.totals).turn = UsageCost::default();
    }

    pub fn get_session_total(&self) -> UsageCost {
        lock_mutex(&self.totals).session
    }

    /// Adds `usage_cost` to the totals of this session and of all its ancestors.
    pub fn add_cost(&self, usage_cost: UsageCost) {
        for tracker in self.iter_ancestors() {
            let mut totals = lock_mutex(&tracker.totals);
            totals.session += usage_cost;
            totals.turn += usage_cost;
        }
    }

    /// Records a call to a model without a price, and returns whether it is the session's first.
    pub(super) fn mark_first_unpriced_call(&self) -> bool {
        !self.has_unpriced_call.swap(true, Ordering::Relaxed)
    }

    /// Reserves `amount_usd` under the caps of the root session, which its subagents share.
    ///
    /// While the requests in progress could reach a cap, it calls `on_wait` and waits for one to end.
    pub(super) async fn reserve_cost(
        &self,
        limits: &LimitsConfigTable,
        amount_usd: f64,
        on_wait: impl Fn(),
    ) -> Result<SessionCostReservation<'_>, SpendingCapError> {
        let root = self.iter_ancestors().last().unwrap_or(self);
        loop {
            let released = root.reservation_released.notified();
            if let Some(reservation) = root.try_reserve_cost(limits, amount_usd)? {
                return Ok(reservation);
            }
            on_wait();
            released.await;
        }
    }

    /// Returns `None` if the requests in progress could still reach a cap.
    fn try_reserve_cost(
        &self,
        limits: &LimitsConfigTable,
        amount_usd: f64,
    ) -> Result<Option<SessionCostReservation<'_>>, SpendingCapError> {
        let totals = *lock_mutex(&self.totals);
        let mut reserved_amounts = lock_mutex(&self.reserved_amounts);
        let mut must_wait = false;
        for (scope, key, total, cap_usd) in [
            ("this turn", "turn_usd", totals.turn, limits.turn_usd),
            ("this session", "session_usd", totals.session, limits.session_usd),
        ] {
            let Some(cap_usd) = cap_usd else { continue };
            let spent_usd = total.cost.unwrap_or(0.0);
            if spent_usd >= cap_usd {
                return Err(SpendingCapError { scope, key, spent_usd, cap_usd });
            }
            must_wait |= spent_usd + reserved_amounts.iter().sum::<f64>() >= cap_usd;
        }
        // A request that costs nothing cannot exceed a cap.
        if must_wait && amount_usd > 0.0 {
            return Ok(None);
        }
        reserved_amounts.push(amount_usd);
        Ok(Some(SessionCostReservation { root: self, amount_usd }))
    }

    /// Iterates over this tracker and its ancestors, ending with the root.
    fn iter_ancestors(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |tracker| tracker.parent.as_deref())
    }
}

impl Drop for SessionCostReservation<'_> {
    fn drop(&mut self) {
        let mut amounts = lock_mutex(&self.root.reserved_amounts);
        if let Some(index) = amounts.iter().position(|&amount| amount == self.amount_usd) {
            amounts.swap_remove(index);
        }
        self.root.reservation_released.notify_waiters();
    }
}
