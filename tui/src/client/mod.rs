//! An ACP client for the terminal, which reaches the daemon through the same shim as an editor.
//!
//! [`ShimProcess`] provides the connection, [`open_session`] creates or resumes a session on it,
//! and [`TurnRunner`] runs one prompt, with a [`TurnPrinter`] for its output and a [`TurnRecord`]
//! for its result.

mod error;
mod messages;
mod permission_prompt;
mod printer;
mod record;
mod session;
mod shim;
mod turn;

pub use self::error::AcpRunError;
pub use self::printer::{TurnOutputMode, TurnPrinter};
pub use self::record::TurnRecord;
pub use self::session::{SessionSelectionArgs, open_session};
pub use self::shim::{ShimConnection, ShimProcess, get_shim_path};
pub use self::turn::TurnRunner;
