//! Helpers for locking, blocking work and timeouts, which depend on no other module.

pub mod cpu_task;
pub mod sync;
pub mod thread_priority;
pub mod timeout;
pub mod truncate;
