//! The `system_prompts` table, which has at most one row for each session.

use super::masks;
use super::messages::SessionRowKey;
use crate::redact::SecretRedactor;
use crate::store::database::StoreDatabase;
use crate::store::error::DatabaseResult;
use crate::store::sql::CachedSqlExecutor;

/// Stores `text` as the system prompt of `session`, with the offsets of the secrets in it.
pub fn set_system_prompt(
    db: &StoreDatabase,
    session: SessionRowKey,
    text: &str,
    redactor: &SecretRedactor,
) -> DatabaseResult<()> {
    let masks = masks::find_masks([text], redactor);
    db.execute_cached("REPLACE INTO system_prompts VALUES (?, ?, ?)", (session.0, masks, text))?;
    Ok(())
}

/// Loads the system prompt of `session` with its secrets masked, unless it is missing or empty.
pub fn load_masked_system_prompt(
    db: &StoreDatabase,
    session: SessionRowKey,
) -> DatabaseResult<Option<String>> {
    let select = "SELECT text, masks FROM system_prompts WHERE session = ?";
    let text = db.query_first_row(select, [session.0], |row| {
        let mut text = row.get(0)?;
        masks::apply_masks(vec![&mut text], row.get(1)?);
        Ok(text)
    })?;
    Ok(text.filter(|text| !text.is_empty()))
}

pub fn copy_system_prompt(
    db: &StoreDatabase,
    source: SessionRowKey,
    target: SessionRowKey,
) -> DatabaseResult<()> {
    db.execute_cached(
        "INSERT INTO system_prompts SELECT ?1, masks, text FROM system_prompts WHERE session = ?2",
        (target.0, source.0),
    )?;
    Ok(())
}

pub fn delete_system_prompt(db: &StoreDatabase, session: SessionRowKey) -> DatabaseResult<()> {
    db.execute_cached("DELETE FROM system_prompts WHERE session = ?", [session.0])?;
    Ok(())
}
