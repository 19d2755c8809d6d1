//! Helpers for locks, blocking work and cancellation, which confine a panic to the request that
//! caused it.

use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio_util::sync::CancellationToken;

/// Locks `mutex` even if it is poisoned, so that a panic fails one request and not all later ones.
pub fn lock_mutex<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` on the blocking thread pool. A panic in `work` resumes in the caller.
pub async fn run_blocking_task<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Runs `work`, whose cost grows with `input_bytes`, inline for a small input and otherwise with
/// [`run_blocking_task`].
pub async fn offload_task_if_large<T: Send + 'static>(
    input_bytes: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    /// Below this size, switching threads costs more than the work.
    const MAX_INLINE_BYTES: usize = 256 << 10;
    if input_bytes < MAX_INLINE_BYTES { work() } else { run_blocking_task(work).await }
}

/// Runs `work`, or returns `None` once `cancel` is cancelled.
///
/// If both are ready, cancellation takes precedence, unlike in
/// [`CancellationToken::run_until_cancelled`].
pub async fn run_unless_cancelled<T>(
    cancel: &CancellationToken,
    work: impl Future<Output = T>,
) -> Option<T> {
    tokio::select! {
        biased;
        () = cancel.cancelled() => None,
        output = work => Some(output),
    }
}
