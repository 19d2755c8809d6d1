//! The ways in which a turn can end.

use std::fmt;

/// The result of a turn.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TurnOutcome {
    /// The model responded without tool calls.
    Finished,
    /// The last response was truncated at the output token limit.
    MaxTokens,
    /// The provider's content filter ended the last response.
    Refusal,
    Stopped(TurnStopCause),
    Cancelled,
    Failed(TurnError),
}

/// The reason that Baleen stopped a turn which the model would have continued.
///
/// Its `Display` output is part of the wrap-up message and of a subagent's result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TurnStopCause {
    /// The calls of `tool_names` returned the same error or result `repeat_count` times.
    CircuitBreaker { tool_names: Vec<String>, repeat_count: u32, is_error: bool },
    /// The turn has made this number of model calls.
    IterationLimit(u32),
}

/// The error of a failed turn, as it is reported to the client.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TurnError {
    /// The cause and a hint for the fix, with secrets redacted.
    pub message: String,
    /// Whether the cause is a missing or rejected key.
    pub requires_login: bool,
}

impl TurnError {
    pub fn new(message: impl fmt::Display) -> Self {
        Self { message: message.to_string(), requires_login: false }
    }

    /// Returns the error of a turn that has panicked.
    pub fn from_panic() -> Self {
        Self::new(
            "internal error: the turn panicked; please report this bug with the output of `baleen logs`",
        )
    }
}

impl fmt::Display for TurnStopCause {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::CircuitBreaker { tool_names, repeat_count, is_error } => {
                let tools = tool_names.join(", ");
                let symptom =
                    if *is_error { "failed with the same error" } else { "gave the same result" };
                write!(
                    formatter,
                    "the circuit breaker tripped: {tools} {symptom} {repeat_count} times in a row"
                )
            }
            Self::IterationLimit(limit) => {
                write!(formatter, "it reached its limit of {limit} model calls")
            }
        }
    }
}
