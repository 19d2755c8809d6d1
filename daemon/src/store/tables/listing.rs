//! Paginated lists of sessions. Each page is an index scan, regardless of the number of sessions.

use std::cmp::Reverse;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use baleen_proto::stored::{self, MAX_ROWS, StoredSessionSummary};
use jiff::Timestamp;
use rusqlite::Row;

use super::ledger::{read_count, read_usage_cost};
use super::messages::SessionRowKey;
use crate::event::SessionId;
use crate::settings::{ClientProfile, SettingKeyword};
use crate::store::database::StoreDatabase;
use crate::store::error::{DatabaseResult, InvalidStoreQueryError};
use crate::store::sql::{CachedSqlExecutor, JsonColumn, encode_directory};

/// The parameters of a list. A criterion that is `None` matches every session.
pub struct SessionFilter {
    pub profile: Option<String>,
    pub cwd: Option<PathBuf>,
    /// Matches the sessions that have this label, or a turn that ran under it.
    pub label: Option<String>,
    /// The cursor that the previous page returned.
    pub cursor: Option<String>,
    pub limit: u32,
    /// Whether to include open sessions that have no turn yet.
    pub includes_unprompted: bool,
}

/// One page of sessions, the most recently used first.
pub struct SessionPage<T = ListedSession> {
    pub sessions: Vec<T>,
    pub next_cursor: Option<String>,
}

/// A session as it appears in a client's list.
pub struct ListedSession {
    pub id: SessionId,
    pub cwd: PathBuf,
    pub additional_directories: Vec<PathBuf>,
    pub title: Option<String>,
    pub updated: Timestamp,
}

/// The sort key of a session. A page contains the sessions that sort below its cursor.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SessionPageCursor {
    updated_ms: i64,
    key: i64,
}

pub fn list_client_sessions(
    db: &StoreDatabase,
    filter: &SessionFilter,
) -> DatabaseResult<SessionPage> {
    select_page(db, filter, |row| {
        Ok(ListedSession {
            id: SessionId(row.get("id")?),
            cwd: row.get::<_, String>("cwd")?.into(),
            additional_directories: row.get::<_, JsonColumn<_>>("directories")?.0,
            title: row.get("title")?,
            updated: Timestamp::from_millisecond(row.get("updated")?).unwrap_or_default(),
        })
    })
}

pub fn list_operator_sessions(
    db: &StoreDatabase,
    filter: &SessionFilter,
) -> DatabaseResult<stored::SessionListPage> {
    let page = select_page(db, filter, |row| read_session_summary(db, row))?;
    Ok(stored::SessionListPage { sessions: page.sessions, next: page.next_cursor })
}

/// Loads the operator's summary of `session`.
pub fn load_session_summary(
    db: &StoreDatabase,
    session: SessionRowKey,
) -> DatabaseResult<StoredSessionSummary> {
    let select = "SELECT * FROM sessions WHERE key = ?";
    let summary = db.query_first_row(select, [session.0], |row| read_session_summary(db, row))?;
    Ok(summary.unwrap_or_default())
}

/// Returns the number of listed sessions that have a turn. It reads only indexes.
pub fn count_prompted_sessions(db: &StoreDatabase) -> DatabaseResult<u64> {
    let count = db.query_first_row(
        "SELECT (SELECT count(*) FROM sessions INDEXED BY sessions_by_use WHERE listed)
              - (SELECT count(*) FROM sessions WHERE turns = 0 AND listed = 1) AS prompted",
        (),
        |row| read_count(row, "prompted"),
    )?;
    Ok(count.unwrap_or(0))
}

fn read_session_summary(db: &StoreDatabase, row: &Row) -> rusqlite::Result<StoredSessionSummary> {
    let usage_cost = read_usage_cost(row)?;
    let owner_name: Option<String> = row.get("owner")?;
    Ok(StoredSessionSummary {
        id: row.get("id")?,
        parent: row.get("parent")?,
        title: row.get("title")?,
        label: row.get("label")?,
        profile: row.get("profile")?,
        cwd: row.get("cwd")?,
        created_ms: row.get("created")?,
        updated_ms: row.get("updated")?,
        turns: read_count(row, "turns")?,
        messages: read_count(row, "messages")?,
        usage: usage_cost.usage,
        cost: usage_cost.cost,
        open: owner_name.is_some_and(|name| db.owner_locks.is_alive(&name)),
    })
}

/// Selects the page of `filter`, and converts each row with `read_row`.
fn select_page<T>(
    db: &StoreDatabase,
    filter: &SessionFilter,
    read_row: impl Fn(&Row) -> rusqlite::Result<T>,
) -> DatabaseResult<SessionPage<T>> {
    let cursor = match &filter.cursor {
        Some(text) => text.parse()?,
        None => SessionPageCursor::FIRST_PAGE,
    };
    let limit = filter.limit.clamp(1, MAX_ROWS);
    let cwd = filter.cwd.as_deref().map(encode_directory);
    let select = format!(
        "SELECT * FROM sessions
         WHERE listed AND profile = ?1 AND {} AND (updated, key) < (?3, ?4) AND (?5 OR turns > 0)
           AND (?7 IS NULL OR label = ?7
                OR EXISTS (SELECT 1 FROM turns WHERE session = sessions.key AND turns.label = ?7))
         ORDER BY updated DESC, key DESC LIMIT ?6",
        if cwd.is_some() { "cwd = ?2" } else { "?2 IS NULL" }
    );
    // One query for each profile avoids an index across profiles, which every turn would update.
    let mut rows = Vec::new();
    for profile in <&ClientProfile>::ALL {
        if filter.profile.as_ref().is_some_and(|name| name != profile.name) {
            continue;
        }
        let params = (
            profile.name,
            &cwd,
            cursor.updated_ms,
            cursor.key,
            filter.includes_unprompted,
            limit + 1,
            &filter.label,
        );
        rows.extend(db.query_all(&select, params, |row| {
            let sort_key =
                SessionPageCursor { updated_ms: row.get("updated")?, key: row.get("key")? };
            Ok((sort_key, read_row(row)?))
        })?);
    }
    rows.sort_by_key(|(sort_key, _)| Reverse(*sort_key));
    let page_size = limit as usize;
    let next_cursor = (rows.len() > page_size).then(|| rows[page_size - 1].0.to_string());
    let sessions = rows.into_iter().take(page_size).map(|(_, session)| session).collect();
    Ok(SessionPage { sessions, next_cursor })
}

impl SessionPageCursor {
    const FIRST_PAGE: Self = Self { updated_ms: i64::MAX, key: i64::MAX };
}

impl fmt::Display for SessionPageCursor {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}.{}", self.updated_ms, self.key)
    }
}

impl FromStr for SessionPageCursor {
    type Err = InvalidStoreQueryError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Some((updated_ms, key)) = text.split_once('.')
            && let Ok(updated_ms) = updated_ms.parse()
            && let Ok(key) = key.parse()
        {
            return Ok(Self { updated_ms, key });
        }
        Err(InvalidStoreQueryError::Cursor(text.into()))
    }
}
