//! The errors of the store. Each message names the cause and the fix.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rusqlite::ErrorCode;
use rusqlite::types::FromSqlError;

use super::id_prefix::SessionPrefixLookupError;
use crate::event::SessionId;
use crate::settings::SettingKeywordError;

pub type DatabaseResult<T> = Result<T, DatabaseError>;

/// The error of a store operation, classified by how a caller can react to it.
#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("session not found in the store")]
    NotFound,
    #[error(transparent)]
    BadRequest(InvalidStoreQueryError),
    #[error(transparent)]
    Owned(SessionOwnershipError),
    #[error(transparent)]
    Unusable(StoreAccessError),
}

/// A parameter of a query is invalid.
#[derive(Clone, Debug, thiserror::Error)]
pub enum InvalidStoreQueryError {
    #[error("invalid cursor `{0:.64}`; request the first page without a cursor")]
    Cursor(String),
    #[error("invalid profile `{name:.64}`: {cause}")]
    Profile { name: String, cause: SettingKeywordError },
    #[error("{0}; `baleen sessions list` shows the stored sessions")]
    IdPrefix(SessionPrefixLookupError),
}

/// The caller does not own the session, and cannot claim it.
#[derive(Clone, Debug, thiserror::Error)]
pub enum SessionOwnershipError {
    #[error("session {id} is open in {label} (pid {pid}); {hint}")]
    OpenInOtherClient { id: SessionId, label: String, pid: u32, hint: &'static str },
    #[error("session {0} was claimed by another daemon; load it again")]
    ClaimedByOtherDaemon(SessionId),
    #[error(
        "session {0} is no longer in the store, and its history is lost; load it again or start a \
         new session"
    )]
    SessionRemoved(SessionId),
}

/// The store cannot be read or written. A later attempt may succeed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreAccessError {
    #[error("cannot use store {}: {}", path.display(), cause.format_with_hint())]
    Database { path: PathBuf, cause: Arc<DatabaseError> },
    #[error("the store is closed; run `baleen restart` and try again")]
    Closed,
    #[error("cannot reopen the store while another program reads it; close that program")]
    ReopenBlocked,
    #[error(
        "cannot erase the deleted text from disk while another program reads {}; close that \
         program and run `baleen restart`",
        .0.display()
    )]
    ErasureBlocked(PathBuf),
}

/// The error of an operation on a database connection, which does not name the store's path yet.
#[derive(Debug, thiserror::Error)]
pub enum DatabaseError {
    /// An error that is already classified.
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the file has format {found}, and this Baleen supports formats up to {supported}")]
    NewerFormat { found: u32, supported: u32 },
    #[error("the file is another program's database")]
    ForeignDatabase,
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("a stored message of this session is not valid JSON")]
    InvalidMessage(#[from] serde_json::Error),
    #[error("internal error: the store writer panicked; see `baleen logs`")]
    Panicked,
}

impl DatabaseError {
    /// Returns whether the file's structure is corrupt, so that any further write could lose more data.
    pub fn is_corruption(&self) -> bool {
        matches!(self.get_sqlite_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
    }

    /// Returns whether free disk space may fix this error.
    pub fn is_out_of_space(&self) -> bool {
        match self {
            Self::Io(error) => {
                matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
            }
            // SQLite reports an exceeded quota, and a WAL index that cannot grow, as I/O errors.
            _ => matches!(
                self.get_sqlite_code(),
                Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure)
            ),
        }
    }

    /// Converts this error of the store at `path` into a [`StoreError`].
    pub fn into_store_error(self, path: &Path) -> StoreError {
        match self {
            Self::Store(error) => error,
            cause => StoreError::Unusable(StoreAccessError::Database {
                path: path.into(),
                cause: Arc::new(cause),
            }),
        }
    }

    /// Formats the cause of this error, followed by the fix.
    fn format_with_hint(&self) -> String {
        const MOVE_HINT: &str = "Move it away, with its -wal file if it has one, and run `baleen \
                                 restart` to create a new store";
        const SPACE_HINT: &str =
            "Free some space, for example with `baleen sessions prune`, and try again";
        match (self, self.get_sqlite_code()) {
            (Self::NewerFormat { .. }, _) => format!(
                "{self}. The file was left untouched. Upgrade Baleen, or set BALEEN_HOME to \
                 another directory"
            ),
            (Self::ForeignDatabase, _) => format!("{self} and was left untouched. {MOVE_HINT}"),
            (Self::InvalidMessage(_), _) => format!("{self}. Start a new session"),
            _ if self.is_corruption() => {
                format!("the file is damaged ({self}) and was left untouched. {MOVE_HINT}")
            }
            // SQLite reports an exceeded quota or file size limit with this code.
            (_, Some(ErrorCode::SystemIoFailure)) => {
                format!("the disk is full or failing ({self}). {SPACE_HINT}")
            }
            _ if self.is_out_of_space() => format!("the disk is full. {SPACE_HINT}"),
            (_, Some(ErrorCode::DatabaseBusy)) => {
                "the file is locked by another program. Close that program and try again".into()
            }
            (Self::Io(_), _) | (_, Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly)) => {
                format!("{self}. Check that you have write access to the file and its directory")
            }
            _ => format!("{self}. Try again, or run `baleen restart`"),
        }
    }

    fn get_sqlite_code(&self) -> Option<ErrorCode> {
        match self {
            Self::Sqlite(error) => error.sqlite_error_code(),
            _ => None,
        }
    }
}

impl From<FromSqlError> for DatabaseError {
    fn from(error: FromSqlError) -> Self {
        Self::Sqlite(error.into())
    }
}

impl From<InvalidStoreQueryError> for DatabaseError {
    fn from(error: InvalidStoreQueryError) -> Self {
        Self::Store(StoreError::BadRequest(error))
    }
}

impl From<SessionOwnershipError> for DatabaseError {
    fn from(error: SessionOwnershipError) -> Self {
        Self::Store(StoreError::Owned(error))
    }
}
