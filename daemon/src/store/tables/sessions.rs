//! The `sessions` table: creation, ownership and deletion of rows.

use std::path::PathBuf;

use super::messages::SessionRowKey;
use super::session_row::SessionRow;
use super::{ledger, system_prompts};
use crate::event::{SessionId, UsageCost};
use crate::store::database::StoreDatabase;
use crate::store::error::{DatabaseError, DatabaseResult, SessionOwnershipError, StoreError};
use crate::store::id_prefix::SessionIdPrefix;
use crate::store::record::{SessionOwner, SessionRecord};
use crate::store::sql::{
    CachedSqlExecutor, JsonColumn, encode_directories, encode_directory, get_unix_time_ms,
};

/// Inserts the row of a new session that `owner` has open.
pub fn insert_session(
    db: &StoreDatabase,
    record: &SessionRecord,
    owner: &SessionOwner,
    timestamp_ms: i64,
) -> DatabaseResult<()> {
    db.execute_cached(
        "INSERT INTO sessions (id, parent, profile, cwd, directories, title, options, label, owner,
                               owner_pid, listed, created, updated)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?2 IS NULL, ?11, ?11)",
        (
            &*record.id.0,
            record.parent.as_ref().map(|parent| &*parent.0),
            &record.profile,
            encode_directory(&record.cwd),
            encode_directories(&record.additional_directories),
            record.title.as_deref().map(|title| owner.redactor.redact_text(title)),
            JsonColumn(&record.options),
            &owner.label,
            db.owner_locks.get_own_name(),
            owner.pid,
            timestamp_ms,
        ),
    )?;
    Ok(())
}

/// Inserts the session `fork_id` with the attributes and system prompt of `source`, and no messages.
///
/// The row is unlisted and has no turns, so the periodic cleanup deletes an incomplete fork.
pub fn insert_fork(
    db: &StoreDatabase,
    source: SessionRowKey,
    fork_id: &SessionId,
    owner: &SessionOwner,
) -> DatabaseResult<()> {
    let owner_name = db.owner_locks.get_own_name();
    db.execute_cached(
        "INSERT INTO sessions (id, profile, cwd, directories, options, label, owner, owner_pid,
                               listed, created, updated)
         SELECT ?1, profile, cwd, directories, options, ?2, ?3, ?4, 0, ?5, ?5
         FROM sessions WHERE key = ?6",
        (&*fork_id.0, &owner.label, owner_name, owner.pid, get_unix_time_ms(), source.0),
    )?;
    system_prompts::copy_system_prompt(db, source, SessionRowKey(db.last_insert_rowid()))
}

pub fn copy_title(
    db: &StoreDatabase,
    source: SessionRowKey,
    target: SessionRowKey,
) -> DatabaseResult<()> {
    db.execute_cached(
        "UPDATE sessions SET title = (SELECT title FROM sessions WHERE key = ?2) WHERE key = ?1",
        (target.0, source.0),
    )?;
    Ok(())
}

/// Makes `owner` the owner of the closed session `id` of `profile`, and ends its interrupted turn.
pub fn assign_owner(
    db: &StoreDatabase,
    id: &SessionId,
    profile: &str,
    owner: &SessionOwner,
) -> DatabaseResult<()> {
    let mut row = find_session(db, id, Some(profile))?;
    ensure_not_owned(db, id, &row, "close it there, or fork it (session/fork)")?;
    row.end_interrupted_turn(db)?;
    row.save_history_state(db)?;
    db.execute_cached(
        "UPDATE sessions SET owner = ?, owner_pid = ?, label = ?, listed = parent IS NULL
         WHERE key = ?",
        (db.owner_locks.get_own_name(), owner.pid, &owner.label, row.key.0),
    )?;
    Ok(())
}

/// Clears the owner of `row`. A session without turns is also unlisted, and its retention period
/// starts at `timestamp_ms`.
pub fn release_session(
    db: &StoreDatabase,
    mut row: SessionRow,
    timestamp_ms: i64,
) -> DatabaseResult<()> {
    row.end_interrupted_turn(db)?;
    row.save_history_state(db)?;
    let key = row.key.0;
    db.execute_cached("UPDATE sessions SET owner = NULL, owner_pid = NULL WHERE key = ?", [key])?;
    if row.turn_count == 0 {
        let update = "UPDATE sessions SET listed = 0, updated = ? WHERE key = ?";
        db.execute_cached(update, (timestamp_ms, key))?;
    }
    Ok(())
}

/// Releases one batch of the sessions whose daemon was killed. Returns whether there were any.
pub fn release_orphaned_sessions(db: &StoreDatabase) -> DatabaseResult<bool> {
    let select_next_owner = "SELECT owner FROM sessions WHERE owner > ? ORDER BY owner";
    let select_batch = "SELECT id FROM sessions WHERE owner = ? LIMIT 32";
    let mut owner_name = String::new();
    while let Some(name) = db.query_first_row(select_next_owner, [&owner_name], |row| row.get(0))? {
        owner_name = name;
        if !db.owner_locks.is_alive(&owner_name) {
            for id in db.query_all(select_batch, [&owner_name], |row| row.get(0).map(SessionId))? {
                release_session(db, SessionRow::load_by_id(db, &id)?, get_unix_time_ms())?;
            }
            return Ok(true);
        }
    }
    Ok(false)
}

/// Loads the session `id`. If `profile` is given, a session of another profile is not found.
pub fn find_session(
    db: &StoreDatabase,
    id: &SessionId,
    profile: Option<&str>,
) -> DatabaseResult<SessionRow> {
    let row = SessionRow::load_by_id(db, id)?;
    if profile.is_some_and(|profile| profile != row.profile) {
        return Err(StoreError::NotFound.into());
    }
    Ok(row)
}

/// Loads the session `id`, and fails unless this daemon still owns it.
pub fn load_owned_session(db: &StoreDatabase, id: &SessionId) -> DatabaseResult<SessionRow> {
    let row = match SessionRow::load_by_id(db, id) {
        Err(DatabaseError::Store(StoreError::NotFound)) => {
            return Err(SessionOwnershipError::SessionRemoved(id.clone()).into());
        }
        result => result?,
    };
    if row.owner.as_ref().map(|owner| owner.lock_name.as_str()) != db.owner_locks.get_own_name() {
        return Err(SessionOwnershipError::ClaimedByOtherDaemon(id.clone()).into());
    }
    Ok(row)
}

/// Fails if a running daemon owns the session of `row`. The error message ends with `hint`.
pub fn ensure_not_owned(
    db: &StoreDatabase,
    id: &SessionId,
    row: &SessionRow,
    hint: &'static str,
) -> DatabaseResult<()> {
    match &row.owner {
        Some(owner) if db.owner_locks.is_alive(&owner.lock_name) => {
            let label = row.label.clone();
            let pid = owner.client_pid;
            Err(SessionOwnershipError::OpenInOtherClient { id: id.clone(), label, pid, hint }
                .into())
        }
        _ => Ok(()),
    }
}

/// Loads the record of session `id`, and the totals of that session and its subagents.
pub fn load_record(
    db: &StoreDatabase,
    id: &SessionId,
) -> DatabaseResult<(SessionRecord, UsageCost)> {
    let result = db.query_first_row(
        "SELECT * FROM sessions LEFT JOIN system_prompts ON session = key WHERE id = ?",
        [&*id.0],
        |row| {
            let record = SessionRecord {
                id: id.clone(),
                parent: row.get::<_, Option<_>>("parent")?.map(SessionId),
                profile: row.get("profile")?,
                cwd: PathBuf::from(row.get::<_, String>("cwd")?),
                additional_directories: row.get::<_, JsonColumn<_>>("directories")?.0,
                title: row.get("title")?,
                options: row.get::<_, JsonColumn<_>>("options")?.0,
                system_prompt: row.get("text")?,
            };
            Ok((record, ledger::read_usage_cost(row)?))
        },
    )?;
    Ok(result.ok_or(StoreError::NotFound)?)
}

/// Returns the IDs of the direct subagents of `parent`, oldest first.
pub fn list_subagent_ids(db: &StoreDatabase, parent: &SessionId) -> DatabaseResult<Vec<SessionId>> {
    let select = "SELECT id FROM sessions WHERE parent = ? ORDER BY key";
    Ok(db.query_all(select, [&*parent.0], |row| row.get(0).map(SessionId))?)
}

/// Returns up to two IDs that start with `prefix`, which suffices to detect an ambiguous prefix.
pub fn list_ids_with_prefix(
    db: &StoreDatabase,
    prefix: &SessionIdPrefix,
) -> DatabaseResult<Vec<SessionId>> {
    let select = "SELECT id FROM sessions WHERE id >= ?1 AND id < ?1 || char(0x10ffff) LIMIT 2";
    Ok(db.query_all(select, [prefix.as_str()], |row| row.get(0).map(SessionId))?)
}

/// Deletes the row of `key`, and queues the session's rows in other tables for incremental erasure.
pub fn mark_session_deleted(
    db: &StoreDatabase,
    SessionRowKey(key): SessionRowKey,
) -> DatabaseResult<()> {
    db.execute_cached("DELETE FROM sessions WHERE key = ?", [key])?;
    db.execute_cached("INSERT INTO deleted VALUES (?)", [key])?;
    Ok(())
}
