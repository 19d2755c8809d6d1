//! Runs code whose memory use or safety Rust does not bound in a worker process, so that a crash,
//! a hang or a runaway allocation fails one request.
//!
//! A worker is the daemon's own program, started with [`WORKER_FLAG`] and an empty environment.
//! It serves one kind of [`WorkerJob`], one request at a time, over its stdin and stdout. Each message
//! is a little-endian `u64` byte count, followed by UTF-8 text (a request) or JSON (a response).

mod connection;
mod pool;
mod protocol;
mod serve;

pub use self::pool::WorkerPool;
pub use self::protocol::{WORKER_FLAG, WorkerError, WorkerJob};
pub use self::serve::serve_jobs;
