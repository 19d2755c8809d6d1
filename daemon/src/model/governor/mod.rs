//! The governor: an adaptive concurrency limiter with a fair queue, one for each account.
//!
//! It has no limit until the server responds with 429. It then reduces the limit to the server's,
//! and periodically probes for a higher one.

mod fair_queue;
mod limiter;
#[cfg(test)]
mod tests;

pub use self::fair_queue::RequestSequenceNumber;
pub use self::limiter::{ConcurrencyGovernor, ModelRequestPermit, RateLimitCause};
