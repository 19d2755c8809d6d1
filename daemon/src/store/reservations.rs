//! The maximum cost of the model calls in progress, which the daily caps count before the ledger does.
//!
//! Each daemon publishes its reservations in a file named after its owner lock,
//! so those of a killed daemon are ignored. No lock is shared, since a suspended daemon would keep it.
//! Instead, a daemon publishes first, then reads the other files, and then the ledger: of two
//! concurrent reservations at least one sees the other, and a call's cost reaches the ledger before
//! its reservation leaves the file. All of this runs on the writer thread, in order with the writes.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;
use std::{fs, mem, ops};

use baleen_proto::file::read_text;
use baleen_proto::home::{add_path_context, create_private_dir};
use futures_util::FutureExt;
use tokio::sync::{Mutex as AsyncMutex, Notify};

use super::error::{DatabaseResult, StoreError};
use super::owner_locks::SessionOwnerLocks;
use super::queue::StoreJobQueue;
use super::writer::StoreWriter;

use crate::util::sync::lock_mutex;

/// The interval at which a waiting call polls the other daemons' files. It is random, so that
/// two daemons that withdrew because of each other do not collide again.
const POLL_INTERVAL_MS: ops::Range<u64> = 50..150;

/// Reserved amounts are integers, so that releasing all of them leaves exactly zero.
const MICRO_USD_PER_USD: f64 = 1e6;

/// Reserved millionths of a dollar, by label.
type ReservedCostTotals = HashMap<String, u128>;

/// This daemon's reservations.
pub struct CostReservations {
    queue: Arc<StoreJobQueue>,
    directory: PathBuf,
    /// Only the writer thread locks this.
    amounts: Mutex<ReservedCostTotals>,
    released: Notify,
    /// A FIFO queue for each label that has waiting calls.
    wait_queues: Mutex<HashMap<String, Weak<AsyncMutex<()>>>>,
}

/// The maximum cost of a model call, and the caps that apply to it.
#[derive(Clone)]
pub struct CostReservationRequest {
    pub label: String,
    pub max_cost_usd: f64,
    pub label_cap_usd: Option<f64>,
    pub day_cap_usd: Option<f64>,
}

/// A granted reservation. Dropping it releases the amount after all previously queued writes, so
/// the caller must queue the call's actual cost first.
pub struct CostReservation {
    reservations: Arc<CostReservations>,
    label: String,
    micro_usd: u128,
}

/// The result of a [`CostReservationRequest`].
pub enum CostReservationOutcome {
    Granted(CostReservation),
    CapReached { cap: DailySpendingCap, spent_usd: f64, cap_usd: f64 },
}

/// A cap that is checked against the ledger.
#[derive(Clone, Copy)]
pub enum DailySpendingCap {
    Label,
    Day,
}

impl CostReservations {
    pub fn new(queue: Arc<StoreJobQueue>) -> Arc<Self> {
        Arc::new(Self {
            directory: queue.state.database_path.with_file_name("reservations"),
            queue,
            amounts: Mutex::default(),
            released: Notify::new(),
            wait_queues: Mutex::default(),
        })
    }

    /// Reserves the cost of a call unless a cap has been reached. While the calls in progress could
    /// still reach one, it calls `on_wait` and waits for their actual cost.
    pub async fn reserve_cost(
        self: &Arc<Self>,
        request: CostReservationRequest,
        on_wait: impl FnOnce(),
    ) -> Result<CostReservationOutcome, StoreError> {
        let wait_queue = self.get_wait_queue(&request.label);
        let may_skip_queue = request.max_cost_usd == 0.0 || wait_queue.try_lock().is_ok();
        if may_skip_queue && let Some(outcome) = self.try_reserve_cost(request.clone()).await? {
            return Ok(outcome);
        }
        on_wait();
        let _queue_head = wait_queue.lock().await;
        loop {
            let released = self.released.notified();
            if let Some(outcome) = self.try_reserve_cost(request.clone()).await? {
                return Ok(outcome);
            }
            let poll_interval = Duration::from_millis(fastrand::u64(POLL_INTERVAL_MS));
            let _ = tokio::time::timeout(poll_interval, released).await;
        }
    }

    fn get_wait_queue(&self, label: &str) -> Arc<AsyncMutex<()>> {
        let mut wait_queues = lock_mutex(&self.wait_queues);
        if let Some(wait_queue) = wait_queues.get(label).and_then(Weak::upgrade) {
            return wait_queue;
        }
        wait_queues.retain(|_, wait_queue| wait_queue.strong_count() > 0);
        let wait_queue = Arc::default();
        wait_queues.insert(label.into(), Arc::downgrade(&wait_queue));
        wait_queue
    }

    /// Returns `None` if the decision depends on the cost of calls in progress.
    async fn try_reserve_cost(
        self: &Arc<Self>,
        request: CostReservationRequest,
    ) -> Result<Option<CostReservationOutcome>, StoreError> {
        let reservations = self.clone();
        self.queue
            .run_job_on_writer(move |writer| reservations.decide_reservation(writer, request))
            .await
    }

    fn decide_reservation(
        self: Arc<Self>,
        writer: &mut StoreWriter,
        request: CostReservationRequest,
    ) -> DatabaseResult<Option<CostReservationOutcome>> {
        let CostReservationRequest { label, max_cost_usd, label_cap_usd, day_cap_usd } = request;
        let micro_usd = u128::from((max_cost_usd * MICRO_USD_PER_USD).ceil() as u64);
        let mut reserved = lock_mutex(&self.amounts).clone();
        *lock_mutex(&self.amounts).entry(label.clone()).or_default() += micro_usd;
        let reservation = CostReservation { reservations: self.clone(), label, micro_usd };
        let owner_locks = &writer.get_database()?.owner_locks;
        self.publish_amounts(owner_locks)?;
        self.add_other_daemon_reservations(owner_locks, &mut reserved)?;

        let mut must_wait = false;
        for (cap, label, cap_usd) in [
            (DailySpendingCap::Label, Some(reservation.label.as_str()), label_cap_usd),
            (DailySpendingCap::Day, None, day_cap_usd),
        ] {
            let Some(cap_usd) = cap_usd else { continue };
            let spent_usd = writer.get_daily_cost(label)?;
            if spent_usd >= cap_usd {
                return Ok(Some(CostReservationOutcome::CapReached { cap, spent_usd, cap_usd }));
            }
            must_wait |= spent_usd + sum_usd(&reserved, label) >= cap_usd;
        }
        // A call that costs nothing cannot exceed a cap.
        if must_wait && micro_usd > 0 {
            reservation.release_ungranted_reservation(&writer.get_database()?.owner_locks)?;
            return Ok(None);
        }
        Ok(Some(CostReservationOutcome::Granted(reservation)))
    }

    /// Subtracts `micro_usd` from the amount of `label`. The caller publishes the change.
    fn subtract_amount(&self, label: &str, micro_usd: u128) {
        let mut amounts = lock_mutex(&self.amounts);
        if let Some(amount) = amounts.get_mut(label) {
            *amount -= micro_usd;
        }
        amounts.retain(|_, amount| *amount > 0);
    }

    /// Atomically replaces this daemon's file.
    fn publish_amounts(&self, owner_locks: &SessionOwnerLocks) -> io::Result<()> {
        let Some(owner) = owner_locks.get_own_name() else { return Ok(()) };
        let path = self.directory.join(owner);
        let temporary_path = path.with_extension("tmp");
        create_private_dir(&self.directory)?;
        fs::write(&temporary_path, serde_json::to_vec(&*lock_mutex(&self.amounts))?)
            .and_then(|()| fs::rename(&temporary_path, &path))
            .map_err(|error| add_path_context(&path, error))
    }

    /// Adds the amounts of the other running daemons to `reserved`, and removes exited daemons' files.
    fn add_other_daemon_reservations(
        &self,
        owner_locks: &SessionOwnerLocks,
        reserved: &mut ReservedCostTotals,
    ) -> io::Result<()> {
        for entry in fs::read_dir(&self.directory)? {
            let path = entry?.path();
            let owner = path.file_stem().and_then(OsStr::to_str).unwrap_or_default();
            if !owner_locks.is_alive(owner) {
                // A file that cannot be removed is skipped again by the next reader.
                let _ = fs::remove_file(&path);
                continue;
            }
            if owner_locks.get_own_name() == Some(owner) || path.extension().is_some() {
                continue;
            }
            let amounts: ReservedCostTotals = match read_text(&path) {
                Ok(json) => serde_json::from_str(&json)?,
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                Err(error) => return Err(add_path_context(&path, error)),
            };
            for (label, micro_usd) in amounts {
                *reserved.entry(label).or_default() += micro_usd;
            }
        }
        Ok(())
    }
}

impl CostReservation {
    /// Releases a reservation that was never granted. It wakes no waiting call, since none has seen it.
    fn release_ungranted_reservation(mut self, owner_locks: &SessionOwnerLocks) -> io::Result<()> {
        self.reservations.subtract_amount(&self.label, mem::take(&mut self.micro_usd));
        self.reservations.publish_amounts(owner_locks)
    }
}

impl Drop for CostReservation {
    fn drop(&mut self) {
        let micro_usd = self.micro_usd;
        if micro_usd == 0 {
            return;
        }
        let reservations = self.reservations.clone();
        let label = mem::take(&mut self.label);
        let release = self.reservations.queue.run_job_on_writer(move |writer| {
            reservations.subtract_amount(&label, micro_usd);
            reservations.released.notify_waiters();
            if let Err(error) = reservations.publish_amounts(&writer.get_database()?.owner_locks) {
                tracing::warn!("cannot release a cost reservation for other daemons: {error}");
            }
            Ok(())
        });
        // The first poll queues the job.
        release.now_or_never();
    }
}

/// Returns the dollars that `label` has reserved, or all labels if it is `None`.
fn sum_usd(amounts: &ReservedCostTotals, label: Option<&str>) -> f64 {
    let micro_usd = match label {
        Some(label) => amounts.get(label).copied().unwrap_or(0),
        None => amounts.values().sum(),
    };
    micro_usd as f64 / MICRO_USD_PER_USD
}
