//! Runs CPU-bound work on a low-priority thread. Dropping the future sets the task's [`CancelFlag`].

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::oneshot;

use super::thread_priority::lower_thread_priority;

/// The stack size of a task's thread, large enough for recursive parsers. Only the pages in use
/// are resident.
const STACK_BYTES: usize = 64 << 20;

/// Signals to a CPU task that its future was dropped.
#[derive(Clone, Default)]
pub struct CancelFlag(Arc<AtomicBool>);

/// The reason that a CPU task has no result.
#[derive(Debug, thiserror::Error)]
pub enum CpuTaskError {
    #[error("cannot spawn a thread for a CPU task: {0}")]
    Spawn(io::Error),
    #[error("a CPU task panicked")]
    Panicked,
}

/// Sets its flag when it is dropped.
struct CancelFlagGuard(CancelFlag);

struct CancellableReader<'a, R> {
    source: R,
    cancel_flag: &'a CancelFlag,
}

/// Runs `work` on a new low-priority thread and returns its result.
///
/// The thread is not pooled, because an unprivileged thread cannot raise its priority again.
pub async fn run_cpu_task<T: Send + 'static>(
    work: impl FnOnce(&CancelFlag) -> T + Send + 'static,
) -> Result<T, CpuTaskError> {
    let cancel_flag = CancelFlag::default();
    let _guard = CancelFlagGuard(cancel_flag.clone());
    let (sender, receiver) = oneshot::channel();
    std::thread::Builder::new()
        .name("cpu-task".into())
        .stack_size(STACK_BYTES)
        .spawn(move || {
            lower_thread_priority();
            let _ = sender.send(work(&cancel_flag));
        })
        .map_err(CpuTaskError::Spawn)?;
    receiver.await.map_err(|_| CpuTaskError::Panicked)
}

impl CancelFlag {
    pub fn is_set(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// Returns a reader that reads from `source` and fails once this flag is set.
    pub fn wrap_reader(&self, source: impl Read) -> impl Read {
        CancellableReader { source, cancel_flag: self }
    }
}

impl Drop for CancelFlagGuard {
    fn drop(&mut self) {
        let CancelFlag(flag) = &self.0;
        flag.store(true, Ordering::Relaxed);
    }
}

impl<R: Read> Read for CancellableReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.cancel_flag.is_set() {
            return Err(io::Error::other("the call was cancelled"));
        }
        self.source.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn dropping_the_future_interrupts_an_unbounded_read() {
        let (sender, receiver) = std::sync::mpsc::sync_channel(1);
        let task = run_cpu_task(move |cancel_flag| {
            let result = io::copy(&mut cancel_flag.wrap_reader(io::repeat(0)), &mut io::sink());
            sender.send(result.unwrap_err().to_string()).unwrap();
        });
        assert!(task.now_or_never().is_none());
        assert_eq!(receiver.recv().unwrap(), "the call was cancelled");
    }
}
