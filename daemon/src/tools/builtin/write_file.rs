//! `write_file`: creates a file, or replaces one that the model has read completely.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::conversation::message::ToolArguments;
use crate::event::{DisplayContent, ToolKind, markdown};
use crate::tools::builtin_tool::BuiltinTool;
use crate::tools::context::ToolContext;
use crate::tools::description::{ToolCallDescription, UnvalidatedToolArguments};
use crate::tools::files::change::{PreparedFileChange, ProposedFileText, prepare_change};
use crate::tools::files::document::FileDocument;
use crate::tools::files::read_tracker::FileEditScope;
use crate::tools::invocation::ToolInvocation;
use crate::tools::result::ToolResult;
use crate::tools::tool::{PreparedToolCall, Tool, ToolExecutionOutcome};
use crate::workspace::line_endings::{self, TextFingerprint, TextFormat};

/// The start of the result of a call that created its file. Stored results are compared with it.
const CREATED_REPORT: &str = "Created";

pub struct WriteFileTool;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WriteFileArguments<'a> {
    /// Absolute, or relative to the working directory.
    path: &'a str,
    content: &'a str,
}

/// The reason that a write is inapplicable. The message is sent to the model, after the file's path.
#[derive(Debug, thiserror::Error)]
enum WriteFileError {
    #[error(
        "its line endings and byte order mark cannot be converted while the editor has unsaved \
         changes. Ask the user to save it"
    )]
    ConversionOfUnsavedBuffer,
    #[error(transparent)]
    InvalidArguments(#[from] serde_json::Error),
}

impl BuiltinTool for WriteFileTool {
    const NAME: &str = "write_file";
    const DESCRIPTION: &str = "Create a file and its directories, or replace all of one that you \
        have read in full. To change a part, use edit_file.";

    fn describe_change(
        &self,
        arguments: UnvalidatedToolArguments<'_>,
        result: &str,
    ) -> Option<DisplayContent> {
        let content = arguments.get_string("content")?;
        if !result.starts_with(CREATED_REPORT) {
            // The replaced text is not stored, and a diff without it would show a new file.
            return Some(markdown::format_code_block("", content));
        }
        Some(DisplayContent::Diff { path: arguments.get_path()?, old: None, new: content.into() })
    }
}

#[async_trait]
impl Tool for WriteFileTool {
    type Arguments<'a> = WriteFileArguments<'a>;
    type PreparedState = PreparedFileChange;

    const MAX_ARGUMENT_BYTES: Option<usize> = None;

    fn describe_call(&self, arguments: UnvalidatedToolArguments<'_>) -> ToolCallDescription {
        arguments.build_description(ToolKind::Edit, format!("Write {}", arguments.format_path()))
    }

    async fn prepare(
        &self,
        arguments: Self::Arguments<'_>,
        context: &ToolContext,
        invocation: ToolInvocation<'_>,
    ) -> ToolResult<PreparedToolCall<Self::PreparedState>> {
        prepare_change(
            context,
            invocation,
            arguments.path,
            FileEditScope::EntireFile,
            propose_write,
        )
        .await
    }

    async fn execute(
        &self,
        change: Self::PreparedState,
        context: &ToolContext,
        invocation: ToolInvocation<'_>,
    ) -> ToolResult<ToolExecutionOutcome<Self::PreparedState>> {
        change?.apply_change(context, invocation).await.map(ToolExecutionOutcome::Finished)
    }
}

fn propose_write(
    arguments: &ToolArguments,
    document: &FileDocument,
) -> Result<ProposedFileText, WriteFileError> {
    let WriteFileArguments { content, .. } = WriteFileArguments::deserialize(arguments)?;
    let Some(old_text) = document.get_text() else {
        let report = CREATED_REPORT.into();
        return Ok(ProposedFileText { text: content.into(), report, format_note: None });
    };
    let text = line_endings::resolve_format(old_text, content);
    let old_format = TextFormat::from_text(old_text);
    let new_format = TextFormat::from_text(&text);
    let format_note = if text != content {
        Some(format!("The file has {new_format}, unlike `content`, because its format is kept."))
    } else if new_format.conflicts_with(old_format) {
        Some(format!("The format changes from {old_format} to {new_format}."))
    } else {
        None
    };
    let is_conversion =
        text != old_text && TextFingerprint::from_contents(Some(&text)) == document.fingerprint;
    if is_conversion && document.has_unsaved_changes {
        return Err(WriteFileError::ConversionOfUnsavedBuffer);
    }
    Ok(ProposedFileText { text: text.into(), report: "Wrote".into(), format_note })
}
