//! The live state of one connection and of one session.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use baleen_proto::snapshot::ActivityState;

use super::turn::{LiveTurn, TurnActivity};
use super::warnings::{self, PromptCacheMonitor, SessionWarning};
use crate::event::{ConnectionId, SessionId, UsageCost};
use crate::redact::SecretRedactor;
use crate::settings::ClientProfile;
use crate::util::sync::lock_mutex;

/// A connected ACP client.
pub struct LiveConnection {
    pub id: ConnectionId,
    pub label: Mutex<Arc<str>>,
    pub profile: &'static ClientProfile,
    pub pid: u32,
    pub connected_at: Duration,
    pub redactor: Arc<SecretRedactor>,
}

/// An open session.
pub struct LiveSession {
    /// A number that increases with each registered session.
    pub serial: u64,
    pub id: SessionId,
    pub parent: Option<Arc<LiveSession>>,
    pub connection: Arc<LiveConnection>,
    pub cwd: String,
    /// A thread that holds this lock may lock an ancestor's state, but never a descendant's.
    pub state: Mutex<LiveSessionState>,
}

/// The part of a [`LiveSession`] that events modify.
#[derive(Default)]
pub struct LiveSessionState {
    pub title: Option<String>,
    pub model: String,
    pub turn: Option<Box<LiveTurn>>,
    /// The number of turns that have ended.
    pub turn_count: u64,
    pub idle_since: Duration,
    pub busy_subagent_count: usize,
    pub context_tokens: u64,
    pub context_window: Option<u64>,
    /// Includes the usage of subagents.
    pub usage_cost: UsageCost,
    pub cache: PromptCacheMonitor,
    /// The warning about how the last turn ended, if any.
    pub last_turn_warning: Option<SessionWarning>,
}

impl LiveConnection {
    pub fn get_label(&self) -> Arc<str> {
        lock_mutex(&self.label).clone()
    }
}

impl LiveSession {
    /// Iterates from the parent up to the top-level session.
    pub fn iter_ancestors(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(self.parent.as_deref(), |session| session.parent.as_deref())
    }
}

impl LiveSessionState {
    pub fn get_activity(&self) -> TurnActivity<'_> {
        match &self.turn {
            Some(turn) => turn.get_activity(),
            None => TurnActivity::new(ActivityState::Idle, "idle", self.idle_since),
        }
    }

    /// Returns the active warnings, most severe first.
    pub fn list_warnings(&self, now: Duration) -> Vec<SessionWarning> {
        let mut warnings = Vec::new();
        if let Some(turn) = &self.turn {
            warnings.extend(warnings::check_progress(turn, self.busy_subagent_count, now));
            warnings.extend(warnings::check_for_loop(turn));
        }
        warnings.extend(self.last_turn_warning.clone());
        warnings.extend(self.cache.get_warning());
        warnings
    }

    /// Returns the estimated output tokens per second, or 0 unless a response is streaming.
    pub fn estimate_token_rate(&self, now: Duration) -> f64 {
        if let Some(turn) = &self.turn
            && let Some(call) = &turn.model_call
            && call.first_token_at.is_some()
        {
            call.model.estimate_tokens(turn.streamed.get_rate(now))
        } else {
            0.0
        }
    }
}
