//! Observability for operators: live state, the log, the status page, metrics and traces.

mod live;
mod log;
mod memory;
mod metrics;
mod observer;
mod otlp;
mod page;
mod snapshot;
mod store_cache;
mod views;

pub use self::log::{flush_log, start_log};
pub use self::observer::DaemonObserver;
pub use self::snapshot::ObserverDataSources;
