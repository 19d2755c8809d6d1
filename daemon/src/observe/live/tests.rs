//! Tests time-dependent warnings and folding with a simulated clock.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use baleen_proto::snapshot::{SnapshotSelection, WarningName};

use super::events::apply_event;
use super::session::{LiveConnection, LiveSession};
use super::state::LiveDaemonState;
use super::warnings::SessionWarning;
use crate::event::{
    ConnectionId, SessionEvent, SessionId, ToolCallView, TurnOutcome, TurnWaitReason,
};
use crate::settings::profile;
use crate::util::sync::lock_mutex;

/// Registers a session and starts its turn at second 0.
fn start_session(
    live: &LiveDaemonState,
    label: &str,
    parent: Option<&Arc<LiveSession>>,
) -> Arc<LiveSession> {
    let serial = live.allocate_serial();
    let session = Arc::new(LiveSession {
        serial,
        id: SessionId::generate_random(),
        parent: parent.cloned(),
        connection: Arc::new(LiveConnection {
            id: ConnectionId(serial),
            label: Mutex::new(label.into()),
            profile: &profile::EDITOR,
            pid: 0,
            connected_at: Duration::ZERO,
            redactor: Arc::default(),
        }),
        cwd: String::new(),
        state: Mutex::default(),
    });
    lock_mutex(&live.sessions).insert(session.id.clone(), session.clone());
    apply_event(
        live,
        &session,
        SessionEvent::TurnStarted { prompt: "Go", traceparent: None },
        Duration::ZERO,
    );
    session
}

/// Emits `ToolCalled` and then `next_event` at second 0.
fn start_tool_call(live: &LiveDaemonState, session: &LiveSession, next_event: SessionEvent<'_>) {
    let called = SessionEvent::ToolCalled {
        id: "1",
        name: "make",
        arguments: None,
        view: &ToolCallView::default(),
    };
    apply_event(live, session, called, Duration::ZERO);
    apply_event(live, session, next_event, Duration::ZERO);
}

fn list_warnings_at_time(live: &LiveDaemonState, second: u64) -> Vec<String> {
    let (snapshot, _) =
        live.build_snapshot(&SnapshotSelection::default(), Duration::from_secs(second));
    snapshot
        .warnings
        .into_iter()
        .map(|warning| format!("{}: {}", warning.subject, warning.message))
        .collect()
}

#[test]
fn each_kind_of_wait_has_its_own_warning_threshold() {
    for (reason, threshold_seconds, expected) in [
        (None, 30, "The model has sent nothing for 30 seconds"),
        (Some(TurnWaitReason::SlowClient), 5, "The client has stopped reading"),
        (Some(TurnWaitReason::Queued), 60, "The provider has had no free slot for 60 seconds"),
        (Some(TurnWaitReason::Budget), 60, "queued near a spending cap for 60 seconds"),
    ] {
        let live = LiveDaemonState::new();
        let session = start_session(&live, "bot", None);
        if let Some(reason) = reason {
            apply_event(&live, &session, SessionEvent::Waiting(reason), Duration::ZERO);
        }
        assert_eq!(list_warnings_at_time(&live, threshold_seconds - 1), [""; 0]);
        assert!(
            list_warnings_at_time(&live, threshold_seconds).concat().contains(expected),
            "{expected}"
        );
    }
}

#[test]
fn a_tool_is_stuck_a_minute_after_its_last_progress() {
    let live = LiveDaemonState::new();
    let session = start_session(&live, "bot", None);
    start_tool_call(&live, &session, SessionEvent::ToolRunning { id: "1" });
    apply_event(
        &live,
        &session,
        SessionEvent::ToolProgress { id: "1", display: &[] },
        Duration::from_secs(50),
    );
    assert_eq!(list_warnings_at_time(&live, 109), [""; 0]);
    assert_eq!(
        list_warnings_at_time(&live, 230),
        ["bot: A tool has shown no progress for 3 minutes: make"]
    );
}

#[test]
fn the_state_duration_counts_from_the_first_retry() {
    let live = LiveDaemonState::new();
    let session = start_session(&live, "bot", None);
    for attempt in [1, 2] {
        let retry = TurnWaitReason::Retry { attempt, error: "no" };
        apply_event(
            &live,
            &session,
            SessionEvent::Waiting(retry),
            Duration::from_secs(attempt.into()),
        );
    }
    let row = live.build_detail(&session.id.0, Duration::from_secs(5)).unwrap().session;
    assert_eq!((&*row.activity, row.state_ms), ("retry 2: no", 4000));
}

#[test]
fn a_finished_subagent_is_folded_after_a_delay_unless_a_filter_is_set() {
    let live = LiveDaemonState::new();
    let parent = start_session(&live, "parent", None);
    let end = SessionEvent::TurnEnded { outcome: &TurnOutcome::Finished, rolled_back: false };
    for session in [start_session(&live, "child", Some(&parent)), parent] {
        apply_event(&live, &session, end, Duration::ZERO);
    }
    let count_rows = |fold, filter: &str, second| {
        let selection =
            SnapshotSelection { fold, filter: filter.into(), ..SnapshotSelection::default() };
        let (snapshot, _) = live.build_snapshot(&selection, Duration::from_secs(second));
        (snapshot.sessions.len(), snapshot.folded)
    };
    assert_eq!(count_rows(true, "", 10), (1, 1));
    assert_eq!(
        [count_rows(true, "", 9), count_rows(true, "parent", 10), count_rows(false, "", 10)],
        [(2, 0); 3]
    );
}

#[test]
fn a_finished_subagent_with_a_warning_is_not_folded() {
    let live = LiveDaemonState::new();
    let child = start_session(&live, "child", Some(&start_session(&live, "parent", None)));
    let grandchild = start_session(&live, "grandchild", Some(&child));
    for session in [&grandchild, &child] {
        let end = SessionEvent::TurnEnded { outcome: &TurnOutcome::Finished, rolled_back: false };
        apply_event(&live, session, end, Duration::ZERO);
    }
    lock_mutex(&grandchild.state).last_turn_warning =
        Some(SessionWarning { name: WarningName::CacheCollapse, message: "Cold.".into() });
    let selection = SnapshotSelection { fold: true, ..SnapshotSelection::default() };
    let (snapshot, _) = live.build_snapshot(&selection, Duration::from_secs(20));
    assert_eq!((snapshot.totals.need_attention, snapshot.folded), (1, 1));
    assert_eq!(snapshot.sessions[1].label, "grandchild");
}

#[test]
fn waiting_for_permission_or_a_subagent_raises_no_stuck_warning() {
    let live = LiveDaemonState::new();
    let [requester, parent] = ["asking", "parent"].map(|label| start_session(&live, label, None));
    start_tool_call(
        &live,
        &requester,
        SessionEvent::Waiting(TurnWaitReason::Permission { id: "1" }),
    );
    start_tool_call(&live, &parent, SessionEvent::ToolRunning { id: "1" });
    start_session(&live, "child", Some(&parent));
    assert_eq!(
        list_warnings_at_time(&live, 600),
        ["child: The model has sent nothing for 10 minutes"]
    );
}
