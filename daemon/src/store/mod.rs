//! Stored sessions and the cost ledger, in SQLite. `docs/store.md` describes the format.
//!
//! One writer thread applies all writes in queue order and in small transactions, which bounds the
//! time that a turn waits for it. Reads that may be slow use separate connections.
//!
//! [`SessionStore`] and a session's [`SessionJournal`] submit jobs to the [`queue`]. The [`writer`] executes them
//! on the [`database`] connection, with the SQL in [`tables`].

mod change;
mod claims;
mod database;
mod deletion;
mod durability;
mod error;
mod files;
mod handle;
mod id_prefix;
mod journal;
pub mod message_format;
mod owner_locks;
mod queries;
mod queue;
mod record;
mod recovery;
mod reservations;
mod space_reserve;
mod sql;
mod state;
mod tables;
#[cfg(test)]
mod tests;
mod write;
mod writer;

pub use self::change::StoredSessionChange;
pub use self::claims::ClaimedSession;
pub use self::error::StoreError;
pub use self::handle::SessionStore;
pub use self::id_prefix::{SessionIdPrefix, SessionPrefixLookupError};
pub use self::journal::SessionJournal;
pub use self::record::{
    ClientSystemPrompt, SessionOwner, SessionRecord, StoredSessionOptions, TokenCheckpoint,
};
pub use self::reservations::{
    CostReservation, CostReservationOutcome, CostReservationRequest, DailySpendingCap,
};
pub use self::tables::listing::SessionPage;
pub use self::tables::messages::TranscriptPage;
