//! The result type of tool code, and the errors that convert into a call's output.

use crate::event::{ToolOutput, ToolStatus};
use crate::permission::PermissionDenyReason;
use crate::util::cpu_task::CpuTaskError;

/// The result of one stage of a tool call. An error ends the call and is sent to the model as the
/// call's output, so its text states how to correct the call.
pub type ToolResult<T> = Result<T, ToolOutput>;

impl From<PermissionDenyReason> for ToolOutput {
    fn from(reason: PermissionDenyReason) -> Self {
        Self::new(ToolStatus::Refused, reason.to_string())
    }
}

impl From<CpuTaskError> for ToolOutput {
    fn from(error: CpuTaskError) -> Self {
        match error {
            CpuTaskError::Spawn(cause) => {
                Self::from_error(format!("Cannot start a thread: {cause}."))
            }
            CpuTaskError::Panicked => {
                Self::from_error("The tool crashed; the daemon's log says where.")
            }
        }
    }
}
