//! Builds the snapshot rows and session details from the live state.

use std::collections::HashMap;
use std::time::Duration;

use baleen_proto::snapshot::{
    ActivityState, ConnectionSnapshot, ConversationEntry, DaemonTotals, ModelSnapshot,
    SessionDetail, SessionSnapshot, SnapshotSelection, StatusSnapshot, StatusWarning,
};

use super::models::HISTORY_SECONDS;
use super::ordering::{SessionSortKey, select_trees, sort_depth_first};
use super::recent_turns::assemble_turns;
use super::session::{LiveConnection, LiveSession};
use super::state::LiveDaemonState;
use super::timeline::to_millis;
use super::turn::TurnOutcomeSummary;
use super::warnings::SessionWarning;
use crate::event::{ConnectionId, SessionId, UsageCost};
use crate::observe::metrics::SessionGaugeCounts;
use crate::util::sync::lock_mutex;

impl LiveDaemonState {
    /// Builds the parts of a snapshot, and of the gauges, that derive from events.
    pub fn build_snapshot(
        &self,
        selection: &SnapshotSelection,
        now: Duration,
    ) -> (StatusSnapshot, SessionGaugeCounts) {
        let sessions: Vec<_> = lock_mutex(&self.sessions).values().cloned().collect();
        let connections: Vec<_> = lock_mutex(&self.connections).values().cloned().collect();
        let filter = selection.filter.to_lowercase();
        let filter_words: Vec<_> = filter.split_whitespace().collect();
        let limit = selection.limit.unwrap_or(usize::MAX);

        let mut keys: Vec<_> = sessions
            .iter()
            .map(|session| SessionSortKey::new(session, &filter_words, selection.sort, now))
            .collect();
        keys.sort_unstable_by_key(|key| (key.root_serial, key.session.serial));
        let mut counts = SessionGaugeCounts::default();
        let mut session_counts = HashMap::<ConnectionId, usize>::new();
        for key in &keys {
            *counts.states.entry(key.state).or_default() += 1;
            *session_counts.entry(key.session.connection.id).or_default() += 1;
            for name in &key.warnings {
                *counts.warnings.entry(*name).or_default() += 1;
            }
        }
        if selection.fold && filter_words.is_empty() {
            keys.retain(|key| !key.is_foldable);
        }

        let trees = select_trees(&keys, selection.sort);
        let listed_sessions = trees.iter().flat_map(|tree| sort_depth_first(tree)).take(limit);
        let connection_rows = connections.iter().take(limit).map(|connection| {
            let session_count = session_counts.get(&connection.id).copied().unwrap_or(0);
            build_connection_row(connection, session_count, now)
        });
        let models = self.models.build_rows(now);
        let snapshot = StatusSnapshot {
            totals: DaemonTotals {
                connections: connections.len(),
                sessions: sessions.len(),
                busy: keys.iter().filter(|key| key.state != ActivityState::Idle).count(),
                queued: counts.states.get(&ActivityState::Queued).copied().unwrap_or(0),
                need_attention: keys.iter().filter(|key| key.needs_attention()).count(),
                turns: self.metrics.get_turn_count(),
                ..sum_model_totals(&models)
            },
            warnings: list_session_warnings(&keys, limit, now),
            connections: connection_rows.collect(),
            matched: trees.iter().map(|tree| tree.len()).sum(),
            folded: sessions.len() - keys.len(),
            sessions: listed_sessions.map(|session| build_session_row(session, now)).collect(),
            models,
            ..StatusSnapshot::default()
        };
        (snapshot, counts)
    }

    /// Builds the detail of the session `id`, or returns `None` if it is not live.
    pub fn build_detail(&self, id: &str, now: Duration) -> Option<SessionDetail> {
        let session = lock_mutex(&self.sessions).get(&SessionId(id.into()))?.clone();
        let state = lock_mutex(&session.state);
        let mut records = lock_mutex(&self.recent_turns).list_records(session.serial);
        if let Some(turn) = &state.turn {
            let outcome = TurnOutcomeSummary::new_running();
            records.extend(turn.build_open_records(now, &session.connection.redactor, &outcome));
        }
        let has_ended_turns = state.turn_count > 0;
        drop(state);

        let turns = assemble_turns(records);
        let trimmed = match turns.first() {
            Some(turn) => {
                turn.number > 1
                    || !matches!(turn.entries.first(), Some(ConversationEntry::Prompt { .. }))
            }
            None => has_ended_turns,
        };
        Some(SessionDetail { session: build_session_row(&session, now), turns, trimmed })
    }
}

/// Returns the warnings of the `limit` sessions whose warnings are most severe.
fn list_session_warnings(
    keys: &[SessionSortKey<'_>],
    limit: usize,
    now: Duration,
) -> Vec<StatusWarning> {
    let mut keys: Vec<_> = keys.iter().filter(|key| !key.warnings.is_empty()).collect();
    keys.sort_by_cached_key(|key| (key.priority, key.session.connection.get_label()));
    keys.iter().take(limit).flat_map(|key| build_session_row(key.session, now).warnings).collect()
}

fn build_connection_row(
    connection: &LiveConnection,
    session_count: usize,
    now: Duration,
) -> ConnectionSnapshot {
    ConnectionSnapshot {
        id: connection.id.0,
        label: connection.get_label().to_string(),
        profile: connection.profile.name.into(),
        pid: connection.pid,
        connected_ms: to_millis(now.saturating_sub(connection.connected_at)),
        sessions: session_count,
    }
}

fn build_session_row(session: &LiveSession, now: Duration) -> SessionSnapshot {
    let state = lock_mutex(&session.state);
    let label = session.connection.get_label();
    let activity = state.get_activity();
    let to_status_warning = |SessionWarning { name, message }| StatusWarning {
        session: Some(session.id.to_string()),
        ..StatusWarning::new(name, &label, message)
    };
    SessionSnapshot {
        id: session.id.to_string(),
        parent: session.parent.as_ref().map(|parent| parent.id.to_string()),
        depth: session.iter_ancestors().count(),
        connection: session.connection.id.0,
        label: label.to_string(),
        profile: session.connection.profile.name.into(),
        title: state.title.clone(),
        cwd: session.cwd.clone(),
        model: state.model.clone(),
        state: activity.state,
        activity: activity.format_description(),
        state_ms: to_millis(now.saturating_sub(activity.since)),
        turn_ms: state.turn.as_ref().map(|turn| to_millis(now.saturating_sub(turn.started))),
        turns: state.turn_count,
        tokens_per_second: state.estimate_token_rate(now),
        context_used: state.context_tokens,
        context_size: state.context_window,
        usage: state.usage_cost.usage,
        cost: state.usage_cost.cost,
        warnings: state.list_warnings(now).into_iter().map(to_status_warning).collect(),
    }
}

/// Returns totals with the usage, cost and throughput summed over `models`.
fn sum_model_totals(models: &[ModelSnapshot]) -> DaemonTotals {
    let mut totals = DaemonTotals { throughput: vec![0; HISTORY_SECONDS], ..Default::default() };
    let mut usage_cost = UsageCost::default();
    for model in models {
        usage_cost += UsageCost { usage: model.usage, cost: model.cost };
        totals.tokens_per_second += model.tokens_per_second;
        for (sum, token_count) in totals.throughput.iter_mut().zip(&model.throughput) {
            *sum += token_count;
        }
    }
    DaemonTotals { usage: usage_cost.usage, cost: usage_cost.cost, ..totals }
}
