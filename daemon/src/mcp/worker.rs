//! The thread on which all communication with MCP servers runs.
//!
//! A message is parsed where it is read, and one of many megabytes must not stall the main runtime.

use std::future::pending;
use std::sync::LazyLock;
use std::{io, thread};

use tokio::runtime::{Builder, Handle};

/// Returns the worker's runtime, starting it on first use. If that fails, returns the current runtime.
pub fn get_worker_runtime() -> Handle {
    static WORKER: LazyLock<Option<Handle>> = LazyLock::new(|| spawn_worker_thread().ok());
    WORKER.clone().unwrap_or_else(Handle::current)
}

fn spawn_worker_thread() -> io::Result<Handle> {
    limit_retained_memory();
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    thread::Builder::new().name("mcp".into()).spawn(move || runtime.block_on(pending::<()>()))?;
    Ok(handle)
}

/// Makes every later allocation of several megabytes return to the OS when it is freed.
///
/// By default, glibc raises its `mmap` threshold to the size of each large block that is freed, up to
/// 32 MiB, and then retains twice that in each thread's arena, where `malloc_trim` does not reach it.
fn limit_retained_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `mallopt` has no preconditions, and locks the allocator.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 2 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 4 << 20);
    }
}
