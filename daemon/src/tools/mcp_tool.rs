//! Adapts a tool of an MCP server to the [`Tool`] trait.

use async_trait::async_trait;
use serde::de::IgnoredAny;

use super::context::ToolContext;
use super::description::{ToolCallDescription, UnvalidatedToolArguments};
use super::invocation::ToolInvocation;
use super::result::ToolResult;
use super::tool::{PreparedToolCall, Tool, ToolCallPreview, ToolExecutionOutcome};
use crate::mcp::{McpCallContext, McpTool};
use crate::permission::ToolAction;

#[async_trait]
impl Tool for McpTool {
    /// The server validates the arguments.
    type Arguments<'a> = IgnoredAny;
    type PreparedState = ();

    const MAX_ARGUMENT_BYTES: Option<usize> = None;

    fn describe_call(&self, _: UnvalidatedToolArguments<'_>) -> ToolCallDescription {
        ToolCallDescription {
            is_parallel: self.read_only,
            ..ToolCallDescription::from_title(&self.spec.name)
        }
    }

    async fn prepare(
        &self,
        _: Self::Arguments<'_>,
        _: &ToolContext,
        _: ToolInvocation<'_>,
    ) -> ToolResult<PreparedToolCall<()>> {
        let action =
            ToolAction::McpTool { name: self.spec.name.clone(), is_read_only: self.read_only };
        Ok(PreparedToolCall::new(action, ()).with_preview(ToolCallPreview::Arguments))
    }

    async fn execute(
        &self,
        _: (),
        context: &ToolContext,
        invocation: ToolInvocation<'_>,
    ) -> ToolResult<ToolExecutionOutcome<()>> {
        let ToolInvocation { id, arguments, events, traceparent, .. } = invocation;
        let call_context =
            McpCallContext { id, events, traceparent: traceparent.map(String::from) };
        let output = context.shared.servers.call_tool(self, arguments, call_context).await;
        Ok(ToolExecutionOutcome::Finished(output))
    }
}
