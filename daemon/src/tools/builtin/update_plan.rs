//! `update_plan`: displays the model's list of steps to the user.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::event::{PlanStatus, PlanStep, SessionEvent, ToolKind, ToolOutput};
use crate::tools::builtin_tool::BuiltinTool;
use crate::tools::context::ToolContext;
use crate::tools::description::{ToolCallDescription, UnvalidatedToolArguments};
use crate::tools::invocation::ToolInvocation;
use crate::tools::result::ToolResult;
use crate::tools::tool::{PreparedToolCall, Tool, ToolExecutionOutcome};

pub struct UpdatePlanTool;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UpdatePlanArguments {
    plan: Vec<PlanStepArguments>,
}

// The schema forbids extra fields, but a call that has them in a step is accepted.
#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "struct Step")]
#[schemars(deny_unknown_fields)]
struct PlanStepArguments {
    step: String,
    #[schemars(with = "String", extend("enum" = ["pending", "in_progress", "completed"]))]
    status: PlanStatus,
}

impl BuiltinTool for UpdatePlanTool {
    const NAME: &str = "update_plan";
    const DESCRIPTION: &str = "Show the user your plan. Send all of its steps each time.";
}

#[async_trait]
impl Tool for UpdatePlanTool {
    type Arguments<'a> = UpdatePlanArguments;
    type PreparedState = Vec<PlanStep>;

    fn describe_call(&self, arguments: UnvalidatedToolArguments<'_>) -> ToolCallDescription {
        arguments.build_description(ToolKind::Think, "Update the plan".into())
    }

    async fn prepare(
        &self,
        arguments: Self::Arguments<'_>,
        _: &ToolContext,
        _: ToolInvocation<'_>,
    ) -> ToolResult<PreparedToolCall<Self::PreparedState>> {
        let steps = arguments.plan.into_iter();
        let steps = steps.map(|PlanStepArguments { step, status }| PlanStep { text: step, status });
        Ok(PreparedToolCall::from_state(steps.collect()))
    }

    async fn execute(
        &self,
        steps: Self::PreparedState,
        _: &ToolContext,
        invocation: ToolInvocation<'_>,
    ) -> ToolResult<ToolExecutionOutcome<Self::PreparedState>> {
        invocation.events.emit_event(SessionEvent::PlanUpdated(&steps));
        let completed_count =
            steps.iter().filter(|step| step.status == PlanStatus::Completed).count();
        let text = format!("{completed_count} of {} steps are completed.", steps.len());
        Ok(ToolExecutionOutcome::Finished(ToolOutput::from_success(text)))
    }
}
