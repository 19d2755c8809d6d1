//! `edit_file`: replaces exact text in a file, and preserves the file's line endings.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::conversation::message::ToolArguments;
use crate::event::{DisplayContent, ToolKind};
use crate::tools::builtin_tool::BuiltinTool;
use crate::tools::context::ToolContext;
use crate::tools::description::{ToolCallDescription, UnvalidatedToolArguments};
use crate::tools::files::change::{
    FileTooLargeError, PreparedFileChange, ProposedFileText, check_file_size, prepare_change,
};
use crate::tools::files::document::FileDocument;
use crate::tools::files::read_tracker::FileEditScope;
use crate::tools::invocation::ToolInvocation;
use crate::tools::result::ToolResult;
use crate::tools::tool::{PreparedToolCall, Tool, ToolExecutionOutcome};
use crate::workspace::line_endings;

pub struct EditFileTool;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EditFileArguments<'a> {
    /// Absolute, or relative to the working directory.
    path: &'a str,
    /// Copied exactly, with enough around it to occur only once.
    old_text: &'a str,
    new_text: &'a str,
    /// Replace every occurrence.
    replace_all: Option<bool>,
}

/// The occurrences of `old_text` that an edit replaces.
#[derive(Clone, Copy, PartialEq, Eq)]
enum TextReplaceMode {
    /// The only one. Several occurrences are an error.
    Unique,
    All,
}

#[derive(Debug)]
struct ReplacedText {
    text: String,
    replacement_count: usize,
}

/// The reason that an edit is inapplicable. The message is sent to the model, after the file's path.
#[derive(Debug, thiserror::Error)]
enum EditFileError {
    #[error("there is no such file; create it with write_file")]
    FileNotFound,
    #[error("old_text is empty. To replace the whole file, use write_file")]
    EmptyOldText,
    #[error("old_text and new_text are the same")]
    IdenticalTexts,
    #[error(
        "old_text and new_text differ only in line endings, which edit_file preserves. Convert \
         them with write_file"
    )]
    OnlyLineEndingsDiffer,
    #[error("old_text is not in it. Read the file, and copy the text exactly")]
    NoMatch,
    #[error(
        "old_text is not in it, but the text at line {line} differs only in spaces, tabs or line \
         breaks. Read it, and copy it exactly"
    )]
    WhitespaceMismatch { line: usize },
    #[error(
        "old_text occurs {match_count} times, first at line {first_line} and last at line \
         {last_line}. Add lines around it to make it unique, or set replace_all"
    )]
    AmbiguousMatch { match_count: usize, first_line: usize, last_line: usize },
    #[error(transparent)]
    TooLarge(#[from] FileTooLargeError),
    #[error(transparent)]
    InvalidArguments(#[from] serde_json::Error),
}

impl BuiltinTool for EditFileTool {
    const NAME: &str = "edit_file";
    const DESCRIPTION: &str = "Replace exact text in a file. Line endings are taken care of.";

    fn describe_change(
        &self,
        arguments: UnvalidatedToolArguments<'_>,
        _: &str,
    ) -> Option<DisplayContent> {
        Some(DisplayContent::Diff {
            path: arguments.get_path()?,
            old: arguments.get_string("old_text").map(Into::into),
            new: arguments.get_string("new_text")?.into(),
        })
    }
}

#[async_trait]
impl Tool for EditFileTool {
    type Arguments<'a> = EditFileArguments<'a>;
    type PreparedState = PreparedFileChange;

    const MAX_ARGUMENT_BYTES: Option<usize> = None;

    fn describe_call(&self, arguments: UnvalidatedToolArguments<'_>) -> ToolCallDescription {
        arguments.build_description(ToolKind::Edit, format!("Edit {}", arguments.format_path()))
    }

    async fn prepare(
        &self,
        arguments: Self::Arguments<'_>,
        context: &ToolContext,
        invocation: ToolInvocation<'_>,
    ) -> ToolResult<PreparedToolCall<Self::PreparedState>> {
        prepare_change(context, invocation, arguments.path, FileEditScope::Partial, propose_edit)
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

fn propose_edit(
    arguments: &ToolArguments,
    document: &FileDocument,
) -> Result<ProposedFileText, EditFileError> {
    let arguments = EditFileArguments::deserialize(arguments)?;
    let file_text = document.get_text().ok_or(EditFileError::FileNotFound)?;
    let old_text = line_endings::convert_crlf_to_lf(arguments.old_text);
    let new_text = line_endings::convert_crlf_to_lf(arguments.new_text);
    if old_text == new_text && arguments.old_text != arguments.new_text {
        return Err(EditFileError::OnlyLineEndingsDiffer);
    }
    let mode = if arguments.replace_all == Some(true) {
        TextReplaceMode::All
    } else {
        TextReplaceMode::Unique
    };
    let replaced =
        replace_text(&line_endings::normalize_text(file_text), &old_text, &new_text, mode)?;
    let report = match replaced.replacement_count {
        1 => "Edited".into(),
        count => format!("Made {count} replacements in"),
    };
    let text = line_endings::restore_format(file_text, &replaced.text).into();
    Ok(ProposedFileText { text, report, format_note: None })
}

/// Replaces `old_text` with `new_text` in `text`.
fn replace_text(
    text: &str,
    old_text: &str,
    new_text: &str,
    mode: TextReplaceMode,
) -> Result<ReplacedText, EditFileError> {
    if old_text.is_empty() {
        return Err(EditFileError::EmptyOldText);
    }
    if old_text == new_text {
        return Err(EditFileError::IdenticalTexts);
    }
    let Some(first_offset) = text.find(old_text) else {
        return Err(diagnose_mismatch(text, old_text));
    };
    let last_offset = text.rfind(old_text).unwrap_or(first_offset);
    let replacement_count = text.matches(old_text).count();
    if mode == TextReplaceMode::Unique && first_offset != last_offset {
        return Err(EditFileError::AmbiguousMatch {
            // `matches` counts overlapping occurrences as one.
            match_count: replacement_count.max(2),
            first_line: get_line_number(text, first_offset),
            last_line: get_line_number(text, last_offset),
        });
    }
    // The size is checked first, because the result can be far larger than the arguments.
    let unchanged_bytes = text.len() - replacement_count * old_text.len();
    let inserted_bytes = replacement_count.saturating_mul(new_text.len());
    check_file_size(unchanged_bytes.saturating_add(inserted_bytes))?;
    Ok(ReplacedText { text: text.replace(old_text, new_text), replacement_count })
}

/// Returns the error for an `old_text` that does not occur in `text`.
fn diagnose_mismatch(text: &str, old_text: &str) -> EditFileError {
    let remove_whitespace = |text: &str| text.split_whitespace().collect::<String>();
    let needle = remove_whitespace(old_text);
    if needle.is_empty() {
        return EditFileError::NoMatch;
    }
    let Some(match_offset) = remove_whitespace(text).find(&needle) else {
        return EditFileError::NoMatch;
    };
    let mut line_end_offset = 0;
    let preceding_lines = text.lines().take_while(|line| {
        line_end_offset += remove_whitespace(line).len();
        line_end_offset <= match_offset
    });
    EditFileError::WhitespaceMismatch { line: preceding_lines.count() + 1 }
}

/// Returns the one-based number of the line of `text` that contains byte `offset`.
fn get_line_number(text: &str, offset: usize) -> usize {
    text[..offset].matches('\n').count() + 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_error_of_an_inapplicable_edit_contains_a_hint() {
        for (text, old_text, expected) in [
            ("a\nb\na\n", "a", "occurs 2 times, first at line 1 and last at line 3"),
            ("aaa", "aa", "occurs 2 times"),
            ("x\n\n\tif a {\n\t\tb\n", "  if a {\n    b", "at line 3 differs only in spaces"),
            ("a", "b", "copy the text exactly"),
            ("a", "", "use write_file"),
        ] {
            let error = replace_text(text, old_text, "new", TextReplaceMode::Unique).unwrap_err();
            assert!(error.to_string().contains(expected), "{error}");
        }
    }

    #[test]
    fn replace_all_is_rejected_if_the_result_would_exceed_the_size_limit() {
        let text = "a".repeat(100_000);
        let new_text = "b".repeat(100_000);
        let error = replace_text(&text, "a", &new_text, TextReplaceMode::All).unwrap_err();
        assert!(error.to_string().contains("limit of 8 MiB"));
    }
}
