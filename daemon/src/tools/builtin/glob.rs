//! `glob`: lists the paths that match a pattern.

use async_trait::async_trait;
use ignore::DirEntry;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::event::ToolKind;
use crate::permission::split_literal_prefix;
use crate::tools::builtin_tool::BuiltinTool;
use crate::tools::context::ToolContext;
use crate::tools::description::{ToolCallDescription, UnvalidatedToolArguments};
use crate::tools::invocation::ToolInvocation;
use crate::tools::result::ToolResult;
use crate::tools::search::scope::SearchScope;
use crate::tools::search::walk::{SearchReportFormat, SearchWalker, is_directory};
use crate::tools::tool::{PreparedToolCall, Tool, ToolExecutionOutcome};
use crate::util::cpu_task::run_cpu_task;

const REPORT_FORMAT: SearchReportFormat =
    SearchReportFormat { max_lines: 500, empty_message: "No file matches." };

pub struct GlobTool;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GlobArguments<'a> {
    /// Such as src/**/*.{ts,tsx}. One without a slash matches at any depth; ./* lists only the top.
    pattern: &'a str,
}

impl BuiltinTool for GlobTool {
    const NAME: &str = "glob";
    const DESCRIPTION: &str = "List files by name. Skips ignored and secret files.";
}

#[async_trait]
impl Tool for GlobTool {
    type Arguments<'a> = GlobArguments<'a>;
    type PreparedState = SearchScope;

    fn describe_call(&self, arguments: UnvalidatedToolArguments<'_>) -> ToolCallDescription {
        let title = format!("Find {}", arguments.format_string("pattern"));
        ToolCallDescription {
            is_parallel: true,
            ..arguments.build_description(ToolKind::Search, title)
        }
    }

    async fn prepare(
        &self,
        arguments: Self::Arguments<'_>,
        context: &ToolContext,
        _: ToolInvocation<'_>,
    ) -> ToolResult<PreparedToolCall<Self::PreparedState>> {
        let mut max_depth = None;
        let (root, glob) = match split_literal_prefix(arguments.pattern) {
            None => (None, Some(arguments.pattern.to_owned())),
            Some((root, "")) => (Some(root), None),
            Some((root, suffix)) => {
                if !suffix.contains("**") {
                    max_depth = Some(suffix.trim_end_matches('/').split('/').count());
                }
                // The leading slash anchors the glob at `root`.
                (Some(root), Some(format!("/{suffix}")))
            }
        };
        let (scope, action) = SearchScope::resolve_roots(context, root, glob).await?;
        Ok(PreparedToolCall::new(action, SearchScope { max_depth, ..scope }))
    }

    async fn execute(
        &self,
        scope: Self::PreparedState,
        context: &ToolContext,
        _: ToolInvocation<'_>,
    ) -> ToolResult<ToolExecutionOutcome<Self::PreparedState>> {
        let walker = SearchWalker::new(context, scope).await;
        let task = run_cpu_task(move |cancel_flag| {
            walker.run_search(cancel_flag, REPORT_FORMAT, || format_path_suffix)
        });
        task.await?.map(ToolExecutionOutcome::Finished)
    }
}

/// Returns the single output line of `entry`, in which a slash follows a directory's path.
fn format_path_suffix(entry: &DirEntry) -> Vec<String> {
    vec![if is_directory(entry) { "/" } else { "" }.into()]
}
