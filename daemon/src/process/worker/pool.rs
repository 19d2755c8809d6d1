//! Starts workers on demand, reuses them, and stops those that are idle.

use std::collections::{BTreeMap, VecDeque};
use std::marker::PhantomData;
use std::ptr;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::connection::WorkerProcess;
use super::protocol::{WorkerError, WorkerJob};
use crate::settings::ClientSettings;
use crate::util::sync::{lock_mutex, offload_task_if_large, run_blocking_task};
use crate::util::timeout::run_with_timeout;

/// The maximum number of workers in one pool, which bounds their total memory.
const MAX_WORKERS: usize = 8;

/// One client's maximum share of a pool, so that it cannot block other clients.
const MAX_WORKERS_PER_CLIENT: usize = 2;

const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

/// The workers of one kind of job. Pools share nothing, so a slow job never delays another kind.
pub struct WorkerPool<J> {
    permits: Semaphore,
    /// The permits of each client that has a job, by the address of its settings.
    client_permits: Mutex<BTreeMap<usize, Weak<Semaphore>>>,
    /// Ordered by the time at which they became idle.
    idle_workers: Mutex<VecDeque<IdleWorkerProcess>>,
    job: PhantomData<fn() -> J>,
}

struct IdleWorkerProcess {
    worker: WorkerProcess,
    _idle_timer: AbortOnDropHandle<()>,
}

impl<J: WorkerJob> WorkerPool<J> {
    pub const fn new() -> Self {
        Self {
            permits: Semaphore::const_new(MAX_WORKERS),
            client_permits: Mutex::new(BTreeMap::new()),
            idle_workers: Mutex::new(VecDeque::new()),
            job: PhantomData,
        }
    }

    /// Computes the output for `input` in a worker. An error, or dropping the future, kills that worker.
    pub async fn run_job(
        &'static self,
        input: &str,
        client: &ClientSettings,
    ) -> Result<J::Output, WorkerError> {
        let client_permits = self.get_client_permits(client);
        let _client_permit = client_permits.acquire().await.expect("the semaphore is never closed");
        let _permit = self.permits.acquire().await.expect("the semaphore is never closed");
        let response = run_with_timeout(J::TIMEOUT, self.send_request(input)).await;
        let response = response.map_err(|_| WorkerError::Timeout(J::TIMEOUT))??;
        let output =
            offload_task_if_large(response.len(), move || serde_json::from_slice(&response)).await;
        output.map_err(WorkerError::InvalidResponse)
    }

    fn get_client_permits(&self, client: &ClientSettings) -> Arc<Semaphore> {
        let key = ptr::from_ref(client).addr();
        let mut client_permits = lock_mutex(&self.client_permits);
        client_permits.retain(|_, permits| permits.strong_count() > 0);
        client_permits.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let permits = Arc::new(Semaphore::new(MAX_WORKERS_PER_CLIENT));
            client_permits.insert(key, Arc::downgrade(&permits));
            permits
        })
    }

    async fn send_request(&'static self, input: &str) -> Result<Vec<u8>, WorkerError> {
        let mut worker = match self.take_idle_worker() {
            Some(worker) => worker,
            None => run_blocking_task(|| WorkerProcess::spawn_for_job(J::NAME))
                .await
                .map_err(WorkerError::Spawn)?,
        };
        let response = worker.send_request(input).await?;
        self.release_worker(worker);
        Ok(response)
    }

    /// Takes the most recently used worker, so that surplus workers reach their idle timeout.
    fn take_idle_worker(&self) -> Option<WorkerProcess> {
        let mut idle_workers = lock_mutex(&self.idle_workers);
        while let Some(IdleWorkerProcess { mut worker, .. }) = idle_workers.pop_back() {
            if worker.is_running() {
                return Some(worker);
            }
        }
        None
    }

    fn release_worker(&'static self, worker: WorkerProcess) {
        let idle_timer = tokio::spawn(async {
            sleep(IDLE_TIMEOUT).await;
            // All timers have the same duration, so the one that fires belongs to the first worker.
            lock_mutex(&self.idle_workers).pop_front();
        });
        let idle_worker =
            IdleWorkerProcess { worker, _idle_timer: AbortOnDropHandle::new(idle_timer) };
        lock_mutex(&self.idle_workers).push_back(idle_worker);
    }
}
