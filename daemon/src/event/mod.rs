//! The event stream of a session. ACP updates, the live views, metrics and spans all derive from it.

mod ids;
pub mod markdown;
mod model_call;
mod session_event;
mod sink;
mod tool_call;
mod turn_outcome;

pub use self::ids::{ConnectionId, SessionId};
pub use self::model_call::{ModelCall, ModelCallOutcome, ModelCallPurpose, UsageCost};
pub use self::session_event::{PlanStatus, PlanStep, SessionEvent, TurnWaitReason};
pub use self::sink::{ConnectionObserver, EventEmitter, EventSink, SessionInfo};
pub use self::tool_call::{DisplayContent, ToolCallView, ToolKind, ToolOutput, ToolStatus};
pub use self::turn_outcome::{TurnError, TurnOutcome, TurnStopCause};
