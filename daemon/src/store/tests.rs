//! Tests of the store through its public interface.

use std::fs;
use std::sync::Arc;

use baleen_proto::home::BaleenHome;
use baleen_proto::stored::{
    self, MessageStatus, SessionDeletionCounts, StoreQuery, StoredTurn, StoredTurnOutcome,
    UsageGroupKey, UsageReport,
};
use baleen_proto::usage::TokenUsage;
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use super::*;
use crate::conversation::history::{HistoryEntry, MessageHistory};
use crate::conversation::message::{ConversationMessage, MessageKind};
use crate::event::{SessionId, TurnOutcome, UsageCost};
use crate::store::message_format::encode_entry;

struct TestStore {
    directory: TempDir,
    store: SessionStore,
}

impl TestStore {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        Self {
            store: SessionStore::new(&BaleenHome::from_root(directory.path().into()), None),
            directory,
        }
    }

    fn create_session(&self, parent: Option<&SessionId>, cwd: &str) -> (SessionId, SessionJournal) {
        let id = SessionId::generate_random();
        let record = SessionRecord {
            id: id.clone(),
            parent: parent.cloned(),
            profile: "editor".into(),
            cwd: cwd.into(),
            additional_directories: Vec::new(),
            title: None,
            options: StoredSessionOptions::default(),
            system_prompt: None,
        };
        (id, self.store.create_session(record, build_owner()))
    }

    async fn run_query<T: DeserializeOwned>(&self, query: StoreQuery) -> T {
        serde_json::from_str(self.store.run_query(query).await.unwrap().get()).unwrap()
    }

    async fn list_session_ids(&self, cwd: Option<&str>) -> Vec<SessionId> {
        let mut ids = Vec::new();
        let mut cursor = None;
        loop {
            let page =
                self.store.list_sessions("editor", cwd.map(Into::into), cursor).await.unwrap();
            ids.extend(page.sessions.into_iter().map(|session| session.id));
            cursor = page.next_cursor;
            if cursor.is_none() {
                return ids;
            }
        }
    }

    fn execute_sql(&self, sql: &str) {
        let db = rusqlite::Connection::open(self.directory.path().join("store.db")).unwrap();
        db.execute_batch(sql).unwrap();
    }

    fn read_file_bytes(&self) -> Vec<u8> {
        let files =
            ["store.db", "store.db-wal"].map(|name| fs::read(self.directory.path().join(name)));
        files.into_iter().flatten().flatten().collect()
    }
}

fn build_owner() -> SessionOwner {
    SessionOwner { label: "zed".into(), pid: 7, redactor: Arc::default() }
}

fn build_entry(text: &str, kind: MessageKind) -> HistoryEntry {
    encode_entry(&ConversationMessage::from_user_text(text), kind)
}

fn build_prompt(text: &str) -> (ConversationMessage, MessageKind) {
    (ConversationMessage::from_user_text(text), MessageKind::Prompt)
}

fn build_model_call(prompt: u64, cost: Option<f64>) -> StoredSessionChange {
    let usage_cost = UsageCost { usage: TokenUsage { prompt, ..TokenUsage::default() }, cost };
    StoredSessionChange::ModelCall { provider: "p".into(), model: "m".into(), usage_cost }
}

fn build_turn_start(rolls_back: bool, prompt: &str) -> StoredSessionChange {
    StoredSessionChange::TurnStarted { rolls_back, prompt_excerpt: prompt.into() }
}

fn build_turn(text: &str) -> Vec<StoredSessionChange> {
    vec![
        build_turn_start(false, text),
        StoredSessionChange::Append(build_entry(text, MessageKind::Prompt)),
        StoredSessionChange::TurnEnded { outcome: TurnOutcome::Finished, rolled_back: false },
    ]
}

/// Applies a random change to `history`, and returns the equivalent change for the store.
fn apply_random_change(
    random: &mut fastrand::Rng,
    history: &mut MessageHistory,
) -> StoredSessionChange {
    let text = random.u64(..).to_string().repeat(random.usize(1..2000));
    let count = random.usize(..=history.len());
    match random.u8(..8) {
        0 => {
            history.truncate(history.len() - count);
            StoredSessionChange::Retract(count)
        }
        1 => {
            let summary = random.bool().then(|| build_entry(&text, MessageKind::Injected));
            *history = history.to_compacted(summary.as_ref(), count);
            StoredSessionChange::Compact { summary, keep_count: count }
        }
        _ => {
            let entry = build_entry(&text, MessageKind::Prompt);
            history.push(&entry);
            StoredSessionChange::Append(entry)
        }
    }
}

#[tokio::test]
async fn the_stored_history_matches_random_changes_through_rollbacks_interruptions_and_forks() {
    let fixture = TestStore::new();
    for seed in 0..6 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (id, mut journal) = fixture.create_session(None, "/");
        let mut history = MessageHistory::default();
        for _ in 0..25 {
            let initial_history = history.clone();
            let rolls_back = random.bool();
            journal.enqueue_changes(vec![build_turn_start(rolls_back, "")]);
            for _ in 0..random.u8(..6) {
                journal.enqueue_changes(vec![apply_random_change(&mut random, &mut history)]);
            }
            assert!(
                journal.load_history().await.unwrap().0.concat_json() == history.concat_json(),
                "seed {seed}"
            );
            let interrupted_history =
                if rolls_back { initial_history.clone() } else { history.clone() };
            match random.u8(..4) {
                0 => {
                    let fork =
                        fixture.store.fork_session(&id, "editor", build_owner()).await.unwrap();
                    assert!(
                        fork.journal.load_history().await.unwrap().0.concat_json()
                            == interrupted_history.concat_json()
                    );
                    drop(journal);
                    journal = fixture
                        .store
                        .claim_session(&id, "editor", build_owner())
                        .await
                        .unwrap()
                        .journal;
                    history = interrupted_history;
                }
                branch => {
                    let rolled_back = branch == 1;
                    journal.enqueue_changes(vec![StoredSessionChange::TurnEnded {
                        outcome: TurnOutcome::Cancelled,
                        rolled_back,
                    }]);
                    history = if rolled_back { initial_history } else { history };
                }
            }
            assert!(
                journal.load_history().await.unwrap().0.concat_json() == history.concat_json(),
                "seed {seed}"
            );
        }
    }
}

#[tokio::test]
async fn a_multi_step_fork_is_consistent_when_its_source_retracts_messages() {
    let fixture = TestStore::new();
    for steps in 0..8 {
        let (id, journal) = fixture.create_session(None, "/");
        journal.enqueue_changes(build_turn("kept"));
        journal.enqueue_changes(vec![build_turn_start(false, "")]);
        let large_entry = build_entry(&"x".repeat(300 << 10), MessageKind::Prompt);
        journal.enqueue_changes(
            (0..6).map(|_| StoredSessionChange::Append(large_entry.clone())).collect(),
        );
        let roll_back = async {
            for _ in 0..steps {
                journal.commit_changes(Vec::new()).await.unwrap();
            }
            journal.enqueue_changes(vec![StoredSessionChange::TurnEnded {
                outcome: TurnOutcome::Refusal,
                rolled_back: true,
            }]);
        };

        let (fork, ()) =
            tokio::join!(fixture.store.fork_session(&id, "editor", build_owner()), roll_back);

        let copied_count = fork.unwrap().journal.load_history().await.unwrap().0.len();
        assert!(matches!(copied_count, 1 | 7), "{copied_count} messages after {steps} steps");
    }
}

#[tokio::test]
async fn the_transcript_retains_and_marks_compacted_and_rolled_back_messages() {
    let fixture = TestStore::new();
    let (id, journal) = fixture.create_session(None, "/");
    journal.enqueue_changes(build_turn("old"));
    journal.enqueue_changes(vec![
        build_turn_start(true, "undone"),
        StoredSessionChange::Append(build_entry("undone", MessageKind::Prompt)),
        StoredSessionChange::TurnEnded { outcome: TurnOutcome::Cancelled, rolled_back: true },
        build_turn_start(true, "new"),
        StoredSessionChange::Append(build_entry("new", MessageKind::Prompt)),
        StoredSessionChange::Compact {
            summary: Some(build_entry("summary", MessageKind::Injected)),
            keep_count: 1,
        },
        StoredSessionChange::TurnEnded { outcome: TurnOutcome::Finished, rolled_back: false },
    ]);

    let query = StoreQuery::Show { id: format!(" {} ", id.0[..8].to_uppercase()), from: 0 };
    let messages = fixture.run_query::<stored::SessionTranscript>(query).await.messages;
    assert_eq!(
        messages.iter().map(|message| (&*message.text, message.standing)).collect::<Vec<_>>(),
        [
            ("old", MessageStatus::Compacted),
            ("undone", MessageStatus::RolledBack),
            ("new", MessageStatus::Current),
            ("summary", MessageStatus::Current)
        ]
    );
    assert_eq!(
        journal.load_transcript_page(0).await.unwrap().messages,
        ["old", "new"].map(build_prompt)
    );
    let turns = fixture.run_query::<Vec<StoredTurn>>(StoreQuery::Turns { limit: 2 }).await;
    assert_eq!(
        turns.iter().map(|turn| (&*turn.prompt, turn.outcome)).collect::<Vec<_>>(),
        [("new", StoredTurnOutcome::Finished), ("undone", StoredTurnOutcome::Cancelled)]
    );
}

#[tokio::test]
async fn lists_are_paginated_and_omit_subagents_and_closed_sessions_without_a_prompt() {
    let fixture = TestStore::new();
    let mut expected = Vec::new();
    for number in 0..120 {
        let (id, journal) =
            fixture.create_session(None, if number % 2 == 0 { "/a/" } else { "/b" });
        journal.enqueue_changes(build_turn("hello"));
        fixture.create_session(Some(&id), "/a").1.enqueue_changes(build_turn("hello"));
        expected.insert(0, id);
    }
    let (unused, journal) = fixture.create_session(None, "/b");
    assert_eq!(fixture.list_session_ids(None).await[0], unused);
    drop(journal);

    assert_eq!(fixture.list_session_ids(None).await, expected);
    let expected_in_a: Vec<_> = expected.into_iter().skip(1).step_by(2).collect();
    assert_eq!(fixture.list_session_ids(Some("/a")).await, expected_in_a);
    assert_eq!(fixture.run_query::<stored::StoreSummary>(StoreQuery::Summary).await.sessions, 120);
    assert!(fixture.store.claim_session(&unused, "editor", build_owner()).await.is_ok());
}

#[tokio::test]
async fn subagent_cost_is_added_to_its_ancestors_and_the_ledger_outlives_them() {
    let fixture = TestStore::new();
    let (root, journal) = fixture.create_session(None, "/");
    journal.enqueue_changes(vec![build_model_call(1, Some(0.25))]);
    let (child, _) = fixture.create_session(Some(&root), "/");
    fixture
        .create_session(Some(&child), "/")
        .1
        .enqueue_changes(vec![build_model_call(10, Some(0.5)), build_model_call(u64::MAX, None)]);
    drop(journal);

    let usage_cost =
        fixture.store.claim_session(&root, "editor", build_owner()).await.unwrap().usage_cost;
    assert_eq!((usage_cost.usage.prompt, usage_cost.cost), (11 + u64::from(u32::MAX), Some(0.75)));
    fixture.store.delete_session(&root, "editor").await.unwrap();
    assert!(matches!(
        fixture.store.delete_session(&child, "editor").await,
        Err(StoreError::NotFound)
    ));

    let query = StoreQuery::Usage {
        by: vec![UsageGroupKey::Label, UsageGroupKey::Model],
        days: Some(2),
        zone: None,
    };
    let UsageReport { lines, total } = fixture.run_query(query).await;
    assert_eq!((total.calls, total.unpriced_calls, total.cost), (3, 1, Some(0.75)));
    assert_eq!(
        lines,
        [stored::UsageReportRow { keys: vec!["zed".into(), "m".into()], totals: total }]
    );
    assert_eq!(fixture.store.get_daily_cost(Some("zed")).await.unwrap(), 0.75);
    assert_eq!(fixture.store.get_daily_cost(Some("other")).await.unwrap(), 0.0);
}

/// Older versions of SQLite leave stale copies of rows that they move between pages.
#[tokio::test]
async fn deletion_leaves_no_copy_of_the_text_in_pages_of_other_sessions() {
    let fixture = TestStore::new();
    let mut random = fastrand::Rng::with_seed(1);
    let (ids, journals): (Vec<_>, Vec<_>) =
        (0..30).map(|_| fixture.create_session(None, "/")).unzip();
    for _ in 0..1500 {
        let number = random.usize(..ids.len());
        let text = format!("<{number}>").repeat([3, 20, 80, 400, 1800][random.usize(..5)]);
        journals[number].enqueue_changes(build_turn(&text));
        journals[number].enqueue_changes(vec![StoredSessionChange::Title(text)]);
    }
    drop(journals);
    fixture.list_session_ids(None).await;

    let initial_size = fixture.read_file_bytes().len();
    for (number, id) in ids.iter().enumerate().step_by(2) {
        let text = format!("<{number}><{number}>");
        assert!(memchr::memmem::find(&fixture.read_file_bytes(), text.as_bytes()).is_some());
        fixture.store.delete_session(id, "editor").await.unwrap();
        assert_eq!(
            memchr::memmem::find(&fixture.read_file_bytes(), text.as_bytes()),
            None,
            "{text}"
        );
    }
    let counts = fixture
        .run_query::<SessionDeletionCounts>(StoreQuery::Prune {
            older_than_days: 0,
            dry_run: false,
        })
        .await;
    assert_eq!(counts.sessions, 15);
    assert!(fixture.read_file_bytes().len() < initial_size / 20);
}

#[tokio::test]
async fn pruning_deletes_only_old_closed_sessions() {
    let fixture = TestStore::new();
    let (_, closed) = fixture.create_session(None, "/");
    let (open, journal) = fixture.create_session(None, "/");
    closed.enqueue_changes(build_turn("closed"));
    drop(closed);
    journal.commit_changes(build_turn("open")).await.unwrap();
    fixture.execute_sql("UPDATE sessions SET updated = updated - 3 * 86400000");
    let (new, closed) = fixture.create_session(None, "/");
    closed.enqueue_changes(build_turn("new"));
    drop(closed);

    for (dry_run, remaining_count) in [(true, 3), (false, 2)] {
        let counts = fixture
            .run_query::<SessionDeletionCounts>(StoreQuery::Prune { older_than_days: 2, dry_run })
            .await;
        assert_eq!(counts, SessionDeletionCounts { sessions: 1, still_open: 1 });
        assert_eq!(fixture.list_session_ids(None).await.len(), remaining_count);
    }
    assert_eq!(fixture.list_session_ids(None).await, [new, open]);
}

#[tokio::test]
async fn failed_writes_are_retried_in_order_and_block_no_other_session() {
    let fixture = TestStore::new();
    let [(_, failing), (_, other)] = [(); 2].map(|()| fixture.create_session(None, "/"));
    failing.commit_changes(build_turn("one")).await.unwrap();
    fixture.execute_sql(
        "CREATE TRIGGER fail BEFORE INSERT ON messages WHEN NEW.json LIKE '%two%'
         BEGIN SELECT raise(ABORT, 'no'); END",
    );
    failing.enqueue_changes(build_turn("two"));
    assert!(matches!(
        failing.commit_changes(build_turn("three")).await,
        Err(StoreError::Unusable(_))
    ));
    assert!(failing.wait_for_capacity().await.is_err());
    other.commit_changes(build_turn("fine")).await.unwrap();
    other.wait_for_capacity().await.unwrap();

    fixture.execute_sql("DROP TRIGGER fail");
    failing.wait_for_capacity().await.unwrap();
    assert_eq!(
        failing.load_transcript_page(0).await.unwrap().messages,
        ["one", "two", "three"].map(build_prompt)
    );
    assert_eq!(fixture.run_query::<stored::StoreSummary>(StoreQuery::Summary).await.trouble, None);
}

#[tokio::test]
async fn deleting_a_session_with_failed_writes_retains_its_ledger_entries() {
    let fixture = TestStore::new();
    let (id, journal) = fixture.create_session(None, "/a");
    let change_directory = |cwd: &str| StoredSessionChange::Directories {
        cwd: cwd.into(),
        additional_directories: Vec::new(),
    };
    journal.commit_changes(vec![change_directory("/b")]).await.unwrap();
    fixture.execute_sql(
        "CREATE TRIGGER fail BEFORE INSERT ON messages BEGIN SELECT raise(ABORT, 'no'); END",
    );
    journal.enqueue_changes(build_turn("unstored"));
    journal.enqueue_changes(vec![
        build_model_call(1, Some(0.25)),
        change_directory("/c"),
        build_model_call(1, Some(0.5)),
    ]);
    drop(journal);

    fixture.store.delete_session(&id, "editor").await.unwrap();

    let by = vec![UsageGroupKey::Label, UsageGroupKey::Directory];
    let report: UsageReport =
        fixture.run_query(StoreQuery::Usage { by, days: None, zone: None }).await;
    let costs: Vec<_> =
        report.lines.iter().map(|line| (line.keys.join(" "), line.totals.cost)).collect();
    assert_eq!(costs, [("zed /b".into(), Some(0.25)), ("zed /c".into(), Some(0.5))]);
    assert_eq!(fixture.run_query::<stored::StoreSummary>(StoreQuery::Summary).await.trouble, None);
}

#[tokio::test]
async fn a_turn_waits_for_capacity_while_the_write_queue_is_full() {
    let fixture = TestStore::new();
    let (_, journal) = fixture.create_session(None, "/");
    journal.commit_changes(Vec::new()).await.unwrap();
    let other = rusqlite::Connection::open(fixture.directory.path().join("store.db")).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();

    journal.enqueue_changes(build_turn("small"));
    assert!(futures_util::FutureExt::now_or_never(journal.wait_for_capacity()).is_some());
    journal.enqueue_changes(vec![StoredSessionChange::SystemPrompt(" ".repeat(8 << 20))]);
    assert!(futures_util::FutureExt::now_or_never(journal.wait_for_capacity()).is_none());
    drop(other);
    journal.wait_for_capacity().await.unwrap();
}
