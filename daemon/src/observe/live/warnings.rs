//! Detects the conditions under which a session needs attention, and formats their warnings.

use std::time::Duration;

use baleen_proto::snapshot::{ActivityState, WarningName};
use baleen_proto::usage::TokenUsage;

use super::turn::{LiveTurn, ModelRetryState, TurnOutcomeSummary};
use crate::event::TurnOutcome;

const STALLED_CLIENT_THRESHOLD: Duration = Duration::from_secs(5);
const MODEL_INACTIVITY_THRESHOLD: Duration = Duration::from_secs(30);
const TOOL_INACTIVITY_THRESHOLD: Duration = Duration::from_secs(60);
const QUEUE_WAIT_THRESHOLD: Duration = Duration::from_secs(60);
const RETRY_COUNT_THRESHOLD: u32 = 3;

/// A loop is this many repetitions of a cycle, or of one call among the last [`LOOP_WINDOW`] calls.
const LOOP_REPEATS: usize = 4;
const LOOP_WINDOW: usize = 12;

/// Providers do not reliably cache a shorter prefix.
const MIN_CACHEABLE_TOKENS: u64 = 1024;

/// A warning about a session, without the fields that identify that session.
#[derive(Clone)]
pub struct SessionWarning {
    pub name: WarningName,
    pub message: String,
}

/// Detects when a session's requests stop hitting the provider's prefix cache.
#[derive(Default)]
pub struct PromptCacheMonitor {
    last_usage: TokenUsage,
    has_collapsed: bool,
}

/// Returns the `stalled-client` or `stuck` warning if `turn` is making no progress at `now`.
///
/// A tool call is not stuck while `busy_subagent_count` is positive, since it may await a subagent.
pub fn check_progress(
    turn: &LiveTurn,
    busy_subagent_count: usize,
    now: Duration,
) -> Option<SessionWarning> {
    let activity = turn.get_activity();
    if let Some(ModelRetryState { count, last_error, .. }) = &turn.retries
        && *count >= RETRY_COUNT_THRESHOLD
        && activity.state.is_awaiting_model()
    {
        let message = format!("The model call has failed {count} times: {last_error}");
        return Some(SessionWarning { name: WarningName::Stuck, message });
    }
    let inactivity = now.saturating_sub(turn.last_event_at);
    let message = match activity.state {
        ActivityState::SlowClient if inactivity >= STALLED_CLIENT_THRESHOLD => {
            let message = "The client has stopped reading its output, which blocks the turn".into();
            return Some(SessionWarning { name: WarningName::StalledClient, message });
        }
        ActivityState::Model | ActivityState::Streaming
            if inactivity >= MODEL_INACTIVITY_THRESHOLD =>
        {
            format!("The model has sent nothing for {}", format_duration(inactivity))
        }
        ActivityState::Tool
            if inactivity >= TOOL_INACTIVITY_THRESHOLD && busy_subagent_count == 0 =>
        {
            let duration = format_duration(inactivity);
            format!("A tool has shown no progress for {duration}: {}", activity.description)
        }
        ActivityState::Queued if inactivity >= QUEUE_WAIT_THRESHOLD => {
            let duration = format_duration(inactivity);
            if turn.wait.as_ref().is_some_and(|wait| wait.is_for_budget) {
                format!("The model call has been queued near a spending cap for {duration}")
            } else {
                format!("The provider has had no free slot for {duration}")
            }
        }
        _ => return None,
    };
    Some(SessionWarning { name: WarningName::Stuck, message })
}

/// Returns the `looping` warning if `turn` keeps repeating tool calls with the same results.
pub fn check_for_loop(turn: &LiveTurn) -> Option<SessionWarning> {
    let detector = &turn.loop_detector;
    let (tool, count) = detector.find_most_frequent_call(LOOP_WINDOW)?;
    let message = if count >= LOOP_REPEATS {
        let call_count = detector.count_calls().min(LOOP_WINDOW);
        format!(
            "{count} of the last {call_count} tool calls were the same call of {tool}, \
             with the same result"
        )
    } else {
        let call_count = detector.find_cycle(LOOP_REPEATS)?.len();
        format!(
            "The same {call_count} tool calls were repeated {LOOP_REPEATS} times, \
             with the same results"
        )
    };
    Some(SessionWarning { name: WarningName::Looping, message })
}

/// Returns the warning about a turn that ended with `outcome`, if one applies.
///
/// `is_post_missing` is true if the profile expects a post and the turn made none.
pub fn check_ended_turn(
    outcome: &TurnOutcome,
    summary: &TurnOutcomeSummary,
    is_post_missing: bool,
) -> Option<SessionWarning> {
    let name = match outcome {
        TurnOutcome::Failed(_) => WarningName::TurnFailed,
        TurnOutcome::Stopped(_) => WarningName::TurnStopped,
        TurnOutcome::Finished | TurnOutcome::MaxTokens | TurnOutcome::Refusal
            if is_post_missing =>
        {
            let message = "The last turn ended without posting, so nobody saw its response".into();
            return Some(SessionWarning { name: WarningName::NotPosted, message });
        }
        _ => return None,
    };
    Some(SessionWarning { name, message: format!("The last turn {}", summary.description) })
}

impl PromptCacheMonitor {
    /// Compares the cache hits in `usage` with the size of the previous request.
    pub fn record_usage(&mut self, usage: TokenUsage) {
        if usage.prompt == 0 {
            return;
        }
        // The previous request should now be cached, regardless of how much was appended to it.
        let expected_hits = self.last_usage.prompt.min(usage.prompt);
        let was_caching = self.has_collapsed || self.last_usage.get_cache_hit_rate() >= Some(0.5);
        self.has_collapsed = was_caching
            && expected_hits >= MIN_CACHEABLE_TOKENS
            && usage.cached < expected_hits / 4;
        self.last_usage = usage;
    }

    /// Returns the `cache-collapse` warning while it is active.
    pub fn get_warning(&self) -> Option<SessionWarning> {
        if !self.has_collapsed {
            return None;
        }
        let TokenUsage { cached, prompt, .. } = self.last_usage;
        let message = format!(
            "Only {cached} of {prompt} input tokens hit the cache, after most did before; \
             the tools or the system prompt may be changing"
        );
        Some(SessionWarning { name: WarningName::CacheCollapse, message })
    }
}

fn format_duration(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..120 => format!("{seconds} seconds"),
        seconds => format!("{} minutes", seconds / 60),
    }
}
