//! `grep`: searches file contents with ripgrep's engine.

use std::io;
use std::path::Path;

use async_trait::async_trait;
use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, sinks};
use ignore::DirEntry;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::event::{ToolKind, ToolOutput};
use crate::tools::builtin_tool::BuiltinTool;
use crate::tools::context::ToolContext;
use crate::tools::description::{ToolCallDescription, UnvalidatedToolArguments};
use crate::tools::invocation::ToolInvocation;
use crate::tools::result::ToolResult;
use crate::tools::search::scope::SearchScope;
use crate::tools::search::walk::{SearchReportFormat, SearchWalker};
use crate::tools::tool::{PreparedToolCall, Tool, ToolExecutionOutcome};
use crate::util::cpu_task::{CancelFlag, run_cpu_task};
use crate::workspace::fs;

const REPORT_FORMAT: SearchReportFormat =
    SearchReportFormat { max_lines: 200, empty_message: "No line matches." };

/// The maximum size of the excerpt of a matching line.
const MAX_EXCERPT_BYTES: usize = 240;

/// The maximum size of a line that can be searched.
const MAX_LINE_BYTES: usize = 64 << 20;

pub struct GrepTool;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GrepArguments<'a> {
    /// A ripgrep regular expression for one line. Begin with (?i) to ignore case.
    pattern: &'a str,
    /// A file or directory. Default: the whole workspace.
    path: Option<&'a str>,
    /// Only files that match, such as *.rs or !*.md.
    glob: Option<&'a str>,
}

pub struct PreparedGrep {
    pattern: String,
    scope: SearchScope,
}

impl BuiltinTool for GrepTool {
    const NAME: &str = "grep";
    const DESCRIPTION: &str =
        "Search file contents, and list path:line:text. Skips ignored, binary and secret files.";
}

#[async_trait]
impl Tool for GrepTool {
    type Arguments<'a> = GrepArguments<'a>;
    type PreparedState = PreparedGrep;

    fn describe_call(&self, arguments: UnvalidatedToolArguments<'_>) -> ToolCallDescription {
        let mut title = format!("Search for {}", arguments.format_string("pattern"));
        if arguments.get_path().is_some() {
            title.extend([" in ", &arguments.format_path()]);
        }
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
        let path = arguments.path.filter(|path| !path.is_empty());
        let glob = arguments.glob.filter(|glob| !glob.is_empty()).map(String::from);
        let (scope, action) = SearchScope::resolve_roots(context, path, glob).await?;
        Ok(PreparedToolCall::new(action, PreparedGrep { pattern: arguments.pattern.into(), scope }))
    }

    async fn execute(
        &self,
        state: Self::PreparedState,
        context: &ToolContext,
        _: ToolInvocation<'_>,
    ) -> ToolResult<ToolExecutionOutcome<Self::PreparedState>> {
        let PreparedGrep { pattern, scope } = state;
        let walker = SearchWalker::new(context, scope).await;
        let task = run_cpu_task(move |cancel_flag| search_files(&walker, &pattern, cancel_flag));
        task.await?.map(ToolExecutionOutcome::Finished)
    }
}

fn search_files(
    walker: &SearchWalker,
    pattern: &str,
    cancel_flag: &CancelFlag,
) -> ToolResult<ToolOutput> {
    let matcher = RegexMatcherBuilder::new()
        .multi_line(true)
        // `$` matches before CRLF, and a lone LF still ends a line.
        .crlf(true)
        .line_terminator(Some(b'\n'))
        .build(pattern)
        .map_err(|error| {
            ToolOutput::from_error(format!(
                "The pattern is not a valid regular expression for one line: {error}"
            ))
        })?;
    walker.run_search(cancel_flag, REPORT_FORMAT, || {
        let mut searcher = SearcherBuilder::new()
            .binary_detection(BinaryDetection::quit(0))
            .heap_limit(Some(MAX_LINE_BYTES))
            .build();
        let matcher = matcher.clone();
        move |entry: &DirEntry| {
            if !entry.file_type().is_some_and(|file_type| file_type.is_file()) {
                return Vec::new();
            }
            find_matching_lines(&mut searcher, &matcher, entry.path(), cancel_flag)
                .unwrap_or_else(|error| vec![format!(": could not be searched: {error}")])
        }
    })
}

/// Returns `:NUMBER:EXCERPT` for each matching line of `path`, up to one more than are reported.
fn find_matching_lines(
    searcher: &mut Searcher,
    matcher: &RegexMatcher,
    path: &Path,
    cancel_flag: &CancelFlag,
) -> io::Result<Vec<String>> {
    let mut lines = Vec::new();
    let sink = sinks::Bytes(|line_number, line| {
        lines.push(format!(":{line_number}:{}", extract_excerpt(line.trim_ascii_end(), matcher)));
        Ok(lines.len() <= REPORT_FORMAT.max_lines)
    });
    searcher.search_reader(matcher, cancel_flag.wrap_reader(fs::open_readable(path)?), sink)?;
    Ok(lines)
}

/// Returns at most [`MAX_EXCERPT_BYTES`] of `line` that include the start of its first match.
fn extract_excerpt(line: &[u8], matcher: &RegexMatcher) -> String {
    let mut start = 0;
    if line.len() > MAX_EXCERPT_BYTES
        && let Ok(Some(first_match)) = matcher.find(line)
        && first_match.end() > MAX_EXCERPT_BYTES
    {
        start = first_match.start().saturating_sub(MAX_EXCERPT_BYTES / 4);
    }
    let end = line.len().min(start + MAX_EXCERPT_BYTES);
    let mut excerpt = String::from_utf8_lossy(&line[start..end]).into_owned();
    // Either boundary can split a UTF-8 sequence.
    if start > 0 {
        excerpt = format!("…{}", excerpt.trim_start_matches(char::REPLACEMENT_CHARACTER));
    }
    if end < line.len() {
        excerpt = format!("{}…", excerpt.trim_end_matches(char::REPLACEMENT_CHARACTER));
    }
    excerpt
}
