//! Filters and sorts the sessions of a snapshot.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use baleen_proto::snapshot::{ActivityState, SortOrder, WarningName};

use super::session::{LiveSession, LiveSessionState};
use super::turn::TurnActivity;
use crate::event::ConnectionId;
use crate::util::sync::lock_mutex;

/// A busy session without an event for this long is listed before the other busy sessions.
const INACTIVITY_THRESHOLD: Duration = Duration::from_secs(5);

/// The time for which a finished subagent stays in a folded list.
const FOLD_DELAY: Duration = Duration::from_secs(10);

/// The fields needed to filter and sort a session, so that only listed sessions cost a full row.
pub struct SessionSortKey<'a> {
    pub session: &'a LiveSession,
    /// The serial number of the top-level session of this session's tree.
    pub root_serial: u64,
    pub state: ActivityState,
    pub priority: AttentionPriority,
    pub warnings: Vec<WarningName>,
    /// Whether the session is a subagent without warnings that finished [`FOLD_DELAY`] ago.
    pub is_foldable: bool,
    matches_filter: bool,
    /// The value of the selected numeric order. Larger values sort first.
    sort_value: f64,
}

/// How urgently a session needs attention, from most to least.
///
/// All `Busy` sessions compare equal, so that their rows keep their positions between frames.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum AttentionPriority {
    HasWarning(WarningName),
    AwaitingPermission { since: Duration },
    Inactive { since: Duration },
    Busy,
    Idle { since: Reverse<Duration> },
}

impl<'a> SessionSortKey<'a> {
    /// Reads the key of `session` at `now`. `filter_words` must be lowercase.
    pub fn new(
        session: &'a LiveSession,
        filter_words: &[&str],
        order: SortOrder,
        now: Duration,
    ) -> Self {
        let state = lock_mutex(&session.state);
        let activity = state.get_activity();
        let warnings: Vec<_> =
            state.list_warnings(now).into_iter().map(|warning| warning.name).collect();
        let priority = match warnings.first() {
            Some(most_severe) => AttentionPriority::HasWarning(*most_severe),
            None => get_activity_priority(&state, &activity, now),
        };
        let matches_filter = filter_words.is_empty() || {
            let text = build_search_text(session, &state, activity.state, &warnings);
            filter_words.iter().all(|word| text.contains(word))
        };
        let sort_value = match order {
            SortOrder::Wait if activity.state != ActivityState::Idle => {
                now.saturating_sub(activity.since).as_secs_f64()
            }
            SortOrder::Attention | SortOrder::Label | SortOrder::Wait => 0.0,
            SortOrder::Speed => state.estimate_token_rate(now),
            SortOrder::Context => state.context_tokens as f64,
            SortOrder::Cost => state.usage_cost.cost.unwrap_or(0.0),
        };
        let is_foldable = session.parent.is_some()
            && matches!(priority, AttentionPriority::Idle { .. })
            && activity.since + FOLD_DELAY <= now;
        Self {
            session,
            root_serial: session.iter_ancestors().last().unwrap_or(session).serial,
            state: activity.state,
            priority,
            warnings,
            is_foldable,
            matches_filter,
            sort_value,
        }
    }

    /// Returns whether the session has a warning or waits for permission.
    pub fn needs_attention(&self) -> bool {
        matches!(
            self.priority,
            AttentionPriority::HasWarning(_) | AttentionPriority::AwaitingPermission { .. }
        )
    }
}

/// Returns the session trees that contain a match, in `order`. A tree ranks as its top-ranked session.
///
/// `keys` must be sorted by `root_serial`.
pub fn select_trees<'k, 's>(
    keys: &'k [SessionSortKey<'s>],
    order: SortOrder,
) -> Vec<&'k [SessionSortKey<'s>]> {
    let mut trees: Vec<_> = keys
        .chunk_by(|a, b| a.root_serial == b.root_serial)
        .filter(|tree| tree.iter().any(|key| key.matches_filter))
        .collect();
    let mut lowercase_labels = HashMap::<ConnectionId, Arc<str>>::new();
    trees.sort_by_cached_key(|tree| {
        let connection = &tree[0].session.connection;
        let label = lowercase_labels
            .entry(connection.id)
            .or_insert_with(|| connection.get_label().to_lowercase().into());
        // The bit patterns of non-negative floats have the same order as the floats.
        let sort_value = tree.iter().map(|key| key.sort_value.to_bits()).max();
        let priority = match order {
            SortOrder::Label => None,
            _ => tree.iter().map(|key| key.priority).min(),
        };
        (Reverse(sort_value), priority, label.clone())
    });
    trees
}

/// Returns the sessions of `tree` with each parent directly before its descendants.
pub fn sort_depth_first<'s>(tree: &[SessionSortKey<'s>]) -> Vec<&'s LiveSession> {
    let mut sessions: Vec<_> = tree.iter().map(|key| key.session).collect();
    sessions.sort_by_cached_key(|session| {
        let mut path: Vec<_> = session.iter_ancestors().map(|ancestor| ancestor.serial).collect();
        path.reverse();
        path.push(session.serial);
        path
    });
    sessions
}

/// Returns the priority of a session that has no warning.
fn get_activity_priority(
    state: &LiveSessionState,
    activity: &TurnActivity<'_>,
    now: Duration,
) -> AttentionPriority {
    let Some(turn) = &state.turn else {
        return AttentionPriority::Idle { since: Reverse(activity.since) };
    };
    if activity.state == ActivityState::Permission {
        AttentionPriority::AwaitingPermission { since: activity.since }
    } else if state.busy_subagent_count == 0 && turn.last_event_at + INACTIVITY_THRESHOLD <= now {
        AttentionPriority::Inactive { since: turn.last_event_at }
    } else {
        AttentionPriority::Busy
    }
}

/// Joins the fields that a filter searches, in lowercase.
fn build_search_text(
    session: &LiveSession,
    state: &LiveSessionState,
    activity_state: ActivityState,
    warnings: &[WarningName],
) -> String {
    let label = session.connection.get_label();
    let mut fields = vec![
        &*session.id.0,
        &label,
        state.title.as_deref().unwrap_or_default(),
        &session.cwd,
        session.connection.profile.name,
        &state.model,
        activity_state.as_str(),
    ];
    fields.extend(warnings.iter().map(|name| name.as_str()));
    fields.join(" ").to_lowercase()
}
