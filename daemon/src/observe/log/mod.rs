//! The daemon's log: one redacted line for each event, written and rotated off the runtime thread.

mod file;
mod tail;
mod writer;

pub use self::tail::read_tail;
pub use self::writer::{flush_log, start_log};
