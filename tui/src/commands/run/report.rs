//! The result of `baleen run`: the object that `--json` prints, the errors and the exit code.

use std::process::ExitCode;

use agent_client_protocol_schema::v1::{SessionId, StopReason};
use baleen_proto::client::AcpClientError;
use baleen_proto::rpc::RpcError;
use baleen_proto::text;
use serde::Serialize;

use crate::client::{AcpRunError, TurnRecord};
use crate::output::{print_diagnostic, print_stderr_line};

/// The documentation of [`RunReport::get_exit_code`] for `--help`.
pub const EXIT_CODE_HELP: &str = "\
Exit codes:
  0    the turn finished
  1    the turn failed
  2    the command line is invalid
  3    a permission request was rejected because the run is not interactive
  4    the API key is missing or was rejected
  5    a limit truncated the turn, or the model refused to respond
  130  the turn was cancelled";

/// The result of one run. At most one of `stop_reason` and `error` is set.
#[derive(Default, Serialize)]
pub struct RunReport {
    pub session_id: Option<SessionId>,
    #[serde(flatten)]
    pub turn: TurnRecord,
    stop_reason: Option<StopReason>,
    error: Option<RpcError>,
    /// Whether `error` is one that other clients receive as an `[error]` line on the shim's stderr.
    #[serde(skip)]
    is_stderr_error: bool,
}

impl RunReport {
    pub fn set_result(&mut self, result: Result<StopReason, AcpRunError>) {
        self.is_stderr_error =
            matches!(result, Err(AcpRunError::Initialize(_) | AcpRunError::ErrorStopReason { .. }));
        match result {
            Ok(stop_reason) => self.stop_reason = Some(stop_reason),
            Err(AcpRunError::Initialize(error) | AcpRunError::Acp(AcpClientError::Rpc(error))) => {
                self.error = Some(error);
            }
            Err(error) => self.error = Some(RpcError::new_internal(error.to_string())),
        }
    }

    /// Prints on stderr the rejected tool calls and, unless the turn finished, why it stopped.
    pub fn print_errors(&self) {
        for call in self.turn.tool_calls.iter().filter(|call| call.is_rejected) {
            let title = text::sanitize_line(&call.title);
            print_diagnostic(&format!(
                "permission denied in a non-interactive run: {title} (--mode allows more)"
            ));
        }
        let message = match (&self.error, self.stop_reason) {
            (Some(error), _) => &*error.message,
            (_, Some(StopReason::Cancelled)) => "cancelled",
            (_, Some(StopReason::MaxTokens)) => "the response reached the model's token limit",
            (_, Some(StopReason::MaxTurnRequests)) => "the turn was stopped before it finished",
            (_, Some(StopReason::Refusal)) => "the model refused to respond",
            _ => return,
        };
        if self.is_stderr_error {
            print_stderr_line(&format!("[error] {message}"));
        } else {
            print_diagnostic(message);
        }
    }

    /// Returns the exit code that [`EXIT_CODE_HELP`] specifies for this result.
    pub fn get_exit_code(&self) -> ExitCode {
        use StopReason::{Cancelled, MaxTokens, MaxTurnRequests, Refusal};
        ExitCode::from(match (&self.error, self.stop_reason) {
            (Some(error), _) if error.code == RpcError::AUTH_REQUIRED => 4,
            (Some(_), _) => 1,
            (_, Some(Cancelled)) => 130,
            (_, Some(MaxTokens | MaxTurnRequests | Refusal)) => 5,
            _ if self.turn.tool_calls.iter().any(|call| call.is_rejected) => 3,
            _ => 0,
        })
    }
}
