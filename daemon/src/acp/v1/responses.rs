//! The results that the schema crate lacks, or defines too strictly for the dialects.

use serde::Serialize;

use super::dialect::AcpDialectRules;
use crate::event::{SessionId, TurnOutcome, TurnStopCause};

/// The result of a request that returns no data.
#[derive(Serialize)]
pub struct EmptyRpcResult {}

/// The result of `session/prompt`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PromptResult {
    pub stop_reason: StopReason,
}

/// deepseek-agent-acp's result of `session/prompt`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LegacyPromptResult<'a> {
    pub stop_reason: StopReason,
    pub session_id: &'a SessionId,
    pub message: LegacyResponseMessage<'a>,
}

/// The assistant message in a [`LegacyPromptResult`].
#[derive(Serialize)]
#[serde(tag = "role", rename = "assistant")]
pub struct LegacyResponseMessage<'a> {
    pub content: &'a str,
}

/// The params of deepseek-agent-acp's `session/turnComplete` notification.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TurnCompleteParams<'a> {
    pub session_id: &'a SessionId,
}

/// The reason that a turn ended.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    EndTurn,
    MaxTokens,
    MaxTurnRequests,
    Refusal,
    Cancelled,
    /// Not part of ACP. It appears only in a [`LegacyPromptResult`].
    Error,
}

/// The result of `_session/steering`.
#[derive(Serialize)]
#[serde(tag = "outcome", rename_all = "camelCase")]
pub enum SteeringResult {
    Injected,
    PromptRequired { reason: &'static str },
}

/// The result of `session/cancel`, when it is sent as a request.
#[derive(Serialize)]
pub struct CancelRpcResult {
    /// Whether a turn was running.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cancelled: Option<bool>,
}

impl StopReason {
    pub fn from_outcome(outcome: &TurnOutcome, dialect: &AcpDialectRules) -> Self {
        match outcome {
            TurnOutcome::Cancelled => Self::Cancelled,
            TurnOutcome::Failed(_) => Self::Error,
            _ if !dialect.reports_stop_reason => Self::EndTurn,
            TurnOutcome::Finished | TurnOutcome::Stopped(TurnStopCause::CircuitBreaker { .. }) => {
                Self::EndTurn
            }
            TurnOutcome::MaxTokens => Self::MaxTokens,
            TurnOutcome::Refusal => Self::Refusal,
            TurnOutcome::Stopped(TurnStopCause::IterationLimit(_)) => Self::MaxTurnRequests,
        }
    }
}

impl SteeringResult {
    pub const NO_RUNNING_TURN: Self = Self::PromptRequired { reason: "noRunningTurn" };
}
