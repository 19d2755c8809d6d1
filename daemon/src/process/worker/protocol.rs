//! The definitions that the daemon and its workers share: jobs, limits and errors.

use std::io;
use std::process::ExitStatus;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The argument that makes `baleen-daemon` a worker. The next argument is a [`WorkerJob::NAME`].
pub const WORKER_FLAG: &str = "--worker";

/// The resident size at which a worker exits.
pub(super) const MAX_MEMORY_BYTES: u64 = 256 << 20;

/// The exit code of a worker that exceeded [`MAX_MEMORY_BYTES`].
pub(super) const MEMORY_LIMIT_EXIT_CODE: i32 = 90;

/// The size of the largest response that the daemon reads.
pub(super) const MAX_RESPONSE_BYTES: u64 = 16 << 20;

/// A function of untrusted text that runs in a worker.
pub trait WorkerJob: 'static {
    /// Selects the job on the worker's command line.
    const NAME: &str;
    /// The time limit of one request. It excludes the wait for a free worker.
    const TIMEOUT: Duration;
    /// Whether the worker runs at a lower CPU priority than the daemon.
    const IS_LOW_PRIORITY: bool;

    type Output: Serialize + DeserializeOwned + Send;

    /// Computes the output in the calling process. The daemon calls `WorkerPool::run_job` instead.
    fn compute_output(input: &str) -> Self::Output;
}

/// Why a job produced no output.
#[derive(Debug, thiserror::Error)]
pub enum WorkerError {
    #[error("the worker process could not be started: {0}")]
    Spawn(io::Error),
    #[error("the worker process exceeded its memory limit of {} MiB", MAX_MEMORY_BYTES >> 20)]
    MemoryLimit,
    #[error("the worker process exceeded its time limit of {} s", .0.as_secs())]
    Timeout(Duration),
    #[error("the worker process exceeded its output limit of {} MiB", MAX_RESPONSE_BYTES >> 20)]
    OutputLimit,
    #[error("the worker process crashed ({0})")]
    Crashed(ExitStatus),
    #[error("the exit status of the worker process could not be read: {0}")]
    Wait(io::Error),
    #[error("the worker process sent an invalid response: {0}")]
    InvalidResponse(serde_json::Error),
}
