//! The operator's queries. Their results are read and serialised off the runtime.

use baleen_proto::stored::{
    MAX_ROWS, SessionDeletionCounts, SessionTranscript, StoreQuery, StoreSummary,
};
use jiff::tz::TimeZone;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use super::database::StoreDatabase;
use super::deletion::{self, SessionDeletionMode};
use super::error::{DatabaseResult, InvalidStoreQueryError, StoreError};
use super::id_prefix::SessionIdPrefix;
use super::queue::{ReaderPriorityClass, StoreJobQueue};
use super::tables::listing::{self, SessionFilter};
use super::tables::session_row::SessionRow;
use super::tables::{ledger, messages, sessions, system_prompts, turns};
use crate::event::SessionId;
use crate::settings::{ClientProfile, SettingKeyword};
use crate::util::sync::run_blocking_task;

/// Runs `query`, and returns its result as JSON.
pub async fn run_query(
    queue: &StoreJobQueue,
    query: StoreQuery,
) -> Result<Box<RawValue>, StoreError> {
    match query {
        StoreQuery::List { profile, cwd, cursor, limit } => {
            let filter = SessionFilter {
                profile: profile.map(normalize_profile_name).transpose()?,
                cwd: cwd.map(Into::into),
                label: None,
                cursor,
                limit,
                includes_unprompted: false,
            };
            read_as_json(queue, move |db| listing::list_operator_sessions(db, &filter)).await
        }
        StoreQuery::Show { id: id_prefix, from } => {
            let start_number = from.try_into().unwrap_or(u32::MAX);
            read_as_json(queue, move |db| {
                load_transcript(db, &resolve_id_prefix(db, &id_prefix)?, start_number)
            })
            .await
        }
        StoreQuery::Delete { id: id_prefix } => {
            let id = queue
                .read_snapshot(ReaderPriorityClass::Operator, move |db| {
                    resolve_id_prefix(db, &id_prefix)
                })
                .await?;
            deletion::delete_session(queue, id, None).await?;
            Ok(encode_json(&SessionDeletionCounts { sessions: 1, still_open: 0 }))
        }
        StoreQuery::Prune { older_than_days, dry_run } => {
            let mode =
                if dry_run { SessionDeletionMode::DryRun } else { SessionDeletionMode::Delete };
            Ok(encode_json(&deletion::prune_sessions(queue, older_than_days, mode).await?))
        }
        StoreQuery::Usage { by: groups, days, zone } => {
            read_as_json(queue, move |db| {
                let zone = TimeZone::try_system_with_tz_env(zone.as_deref().map(str::as_bytes));
                ledger::build_usage_report(db, &groups, days, &zone.unwrap_or(TimeZone::UTC))
            })
            .await
        }
        StoreQuery::Turns { limit } => {
            read_as_json(queue, move |db| turns::list_recent_turns(db, limit.min(MAX_ROWS))).await
        }
        StoreQuery::Summary => Ok(encode_json(&build_summary(queue).await)),
    }
}

async fn read_as_json<T: Serialize>(
    queue: &StoreJobQueue,
    read: impl FnOnce(&StoreDatabase) -> DatabaseResult<T> + Send + 'static,
) -> Result<Box<RawValue>, StoreError> {
    queue.read_snapshot(ReaderPriorityClass::Operator, |db| Ok(encode_json(&read(db)?))).await
}

fn encode_json(value: &impl Serialize) -> Box<RawValue> {
    to_raw_value(value).expect("query results have only string keys")
}

/// Returns the stored spelling of the profile that the user typed as `name`.
fn normalize_profile_name(name: String) -> Result<String, StoreError> {
    match <&ClientProfile>::parse_keyword(&name) {
        Ok(profile) => Ok(profile.name.into()),
        Err(cause) => Err(StoreError::BadRequest(InvalidStoreQueryError::Profile { name, cause })),
    }
}

/// Returns the only stored session ID that starts with `input`.
fn resolve_id_prefix(db: &StoreDatabase, input: &str) -> DatabaseResult<SessionId> {
    let prefix = SessionIdPrefix::new(input);
    let candidates = sessions::list_ids_with_prefix(db, &prefix)?;
    Ok(prefix.select_unique_id(candidates, |id| id).map_err(InvalidStoreQueryError::IdPrefix)?)
}

/// Loads the page of the transcript of `id` that starts at `start_number`, with secrets masked.
fn load_transcript(
    db: &StoreDatabase,
    id: &SessionId,
    start_number: u32,
) -> DatabaseResult<SessionTranscript> {
    let SessionRow { key, window, .. } = SessionRow::load_by_id(db, id)?;
    let subagent_ids = sessions::list_subagent_ids(db, id)?;
    let (messages, next) = messages::read_masked_page(db, key, &window, start_number)?;
    Ok(SessionTranscript {
        session: listing::load_session_summary(db, key)?,
        system_prompt: system_prompts::load_masked_system_prompt(db, key)?,
        subagents: subagent_ids.iter().map(SessionId::to_string).collect(),
        messages,
        next,
    })
}

/// Returns the store's size and totals. If the database cannot be read, the summary has the error.
async fn build_summary(queue: &StoreJobQueue) -> StoreSummary {
    let result = queue.read_snapshot(ReaderPriorityClass::Operator, load_totals).await;
    let path = queue.state.database_path.clone();
    StoreSummary {
        path: path.display().to_string(),
        bytes: run_blocking_task(move || StoreDatabase::get_disk_usage(&path)).await,
        trouble: match &result {
            Ok(_) => queue.state.get_warning(),
            Err(error) => Some(error.to_string()),
        },
        ..result.unwrap_or_default()
    }
}

/// Loads the fields of the summary that come from the database.
fn load_totals(db: &StoreDatabase) -> DatabaseResult<StoreSummary> {
    Ok(StoreSummary {
        sessions: listing::count_prompted_sessions(db)?,
        today: ledger::build_usage_report(db, &[], Some(1), &TimeZone::system())?.total,
        ..StoreSummary::default()
    })
}
