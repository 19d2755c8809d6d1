//! Prints a running turn: assistant text on stdout and, on a terminal, progress on stderr.

use std::collections::HashSet;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use agent_client_protocol_schema::v1::{self as acp, ToolCallContent, ToolCallStatus};
use baleen_proto::text::{self, TerminalSanitizer};
use crossterm::style::{StyledContent, Stylize};
use crossterm::terminal::{Clear, ClearType};
use similar::TextDiff;

use super::record::ToolCallRecord;
use crate::output::{self, print_diagnostic};
use crate::render::layout::{build_span, truncate_span};
use crate::render::style::PLAIN;

/// The number of lines printed from the end of a tool's output.
const MAX_OUTPUT_LINES: usize = 6;

/// The time after which the diff algorithm returns a diff that may not be minimal.
const DIFF_TIMEOUT: Duration = Duration::from_secs(1);

/// Selects what is printed while the turn runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TurnOutputMode {
    /// Assistant text on stdout; reasoning, tool calls and notices on stderr.
    Terminal,
    /// Assistant text on stdout, and notices on stderr.
    Pipe,
    /// Only notices, on stderr. The caller prints a JSON object afterwards.
    Json,
}

/// Prints the updates of one turn, without terminal control sequences from their text.
pub struct TurnPrinter {
    mode: TurnOutputMode,
    sanitizer: TerminalSanitizer,
    /// The kind of the line that has no newline yet.
    open_line: Option<OutputLineKind>,
    /// The tool call whose title was printed last, unless model output has followed it.
    last_titled_call: Option<acp::ToolCallId>,
    /// The tool calls whose diffs were printed with a permission request.
    calls_with_printed_diff: HashSet<acp::ToolCallId>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum OutputLineKind {
    Assistant,
    Reasoning,
    /// The last output line of a running tool, which is erased before anything else is printed.
    ToolPreview,
}

impl TurnPrinter {
    pub fn new(mode: TurnOutputMode) -> Self {
        Self {
            mode,
            sanitizer: TerminalSanitizer::default(),
            open_line: None,
            last_titled_call: None,
            calls_with_printed_diff: HashSet::new(),
        }
    }

    /// Returns whether a user can see and respond to a permission request.
    pub fn is_interactive(&self) -> bool {
        self.mode == TurnOutputMode::Terminal && io::stdin().is_terminal()
    }

    pub fn print_assistant_text(&mut self, chunk: &str) -> io::Result<()> {
        if self.mode == TurnOutputMode::Json {
            return Ok(());
        }
        self.print_chunk(OutputLineKind::Assistant, chunk)
    }

    pub fn print_reasoning(&mut self, chunk: &str) -> io::Result<()> {
        if self.mode != TurnOutputMode::Terminal {
            return Ok(());
        }
        self.print_chunk(OutputLineKind::Reasoning, chunk)
    }

    pub fn print_notice(&mut self, notice: &str) -> io::Result<()> {
        if self.mode != TurnOutputMode::Terminal {
            print_diagnostic(notice);
        }
        self.print_progress(format!("! {}", text::sanitize_text(notice)).yellow())
    }

    /// Terminates the open line, or erases it if it is a tool preview.
    pub fn end_line(&mut self) -> io::Result<()> {
        self.sanitizer = TerminalSanitizer::default();
        match self.open_line.take() {
            Some(OutputLineKind::Assistant) => writeln!(io::stdout()),
            Some(OutputLineKind::Reasoning) => writeln!(io::stderr()),
            Some(OutputLineKind::ToolPreview) => {
                write!(io::stderr(), "\r{}", Clear(ClearType::CurrentLine))
            }
            None => Ok(()),
        }
    }

    /// Prints the blank line that separates two assistant messages.
    pub fn end_message(&mut self) -> io::Result<()> {
        self.end_line()?;
        self.print_assistant_text("\n")
    }

    /// Prints the title of `call`, then a preview of `content` or, once it has ended, the result.
    pub fn print_tool_call(
        &mut self,
        call: &ToolCallRecord,
        content: &[ToolCallContent],
    ) -> io::Result<()> {
        let has_ended = matches!(call.status, ToolCallStatus::Completed | ToolCallStatus::Failed);
        if self.mode != TurnOutputMode::Terminal || call.status == ToolCallStatus::Pending {
            return Ok(());
        }
        if self.last_titled_call.as_ref() != Some(&call.id) && (has_ended || content.is_empty()) {
            self.last_titled_call = Some(call.id.clone());
            self.print_progress(format!("● {}", text::sanitize_line(&call.title)).cyan())?;
        }
        if !has_ended {
            return match content.iter().rev().find_map(get_content_text) {
                Some(output) => self.print_output_preview(output),
                None => Ok(()),
            };
        }
        let is_diff_printed = self.calls_with_printed_diff.remove(&call.id);
        for item in content {
            match (item, get_content_text(item)) {
                (ToolCallContent::Diff(diff), _) if !is_diff_printed => self.print_diff(diff)?,
                (_, Some(output)) => self.print_output_tail(output)?,
                _ => {}
            }
        }
        if call.status == ToolCallStatus::Failed {
            self.print_progress("  ✗ failed".to_owned().red())?;
        }
        Ok(())
    }

    pub fn print_plan(&mut self, plan: &acp::Plan) -> io::Result<()> {
        for entry in &plan.entries {
            let step = text::sanitize_line(&entry.content);
            self.print_progress(match entry.status {
                acp::PlanEntryStatus::Completed => format!("  ✓ {step}").dim(),
                acp::PlanEntryStatus::InProgress => format!("  ▸ {step}").bold(),
                _ => format!("  ○ {step}").stylize(),
            })?;
        }
        Ok(())
    }

    /// Prints the title, diffs and input of `call` untruncated, with control characters visible.
    pub fn print_permission_request(
        &mut self,
        call: &ToolCallRecord,
        fields: &acp::ToolCallUpdateFields,
    ) -> io::Result<()> {
        self.last_titled_call = Some(call.id.clone());
        self.print_progress(
            format!("? {}", text::escape_control_characters(&call.title)).yellow().bold(),
        )?;
        let content = fields.content.as_deref().unwrap_or_default();
        for item in content {
            match (item, get_content_text(item).map(strip_code_fences)) {
                (ToolCallContent::Diff(diff), _) => {
                    self.calls_with_printed_diff.insert(call.id.clone());
                    self.print_diff(diff)?;
                }
                (_, Some(lines)) if lines != [&call.title] => {
                    self.print_detail(&lines.join("\n"))?
                }
                _ => {}
            }
        }
        match &fields.raw_input {
            Some(input) if content.is_empty() => self.print_detail(&format!("{input:#}")),
            _ => Ok(()),
        }
    }

    pub fn print_options(&mut self, options: &[acp::PermissionOption]) -> io::Result<()> {
        let mut stderr = io::stderr();
        for (number, option) in (1..=9).zip(options) {
            let name = text::escape_control_characters(&option.name);
            writeln!(stderr, "  {} {name}", number.to_string().bold())?;
        }
        write!(stderr, "{}", "  Press a number, y or n: ".yellow())
    }

    pub fn print_choice(&mut self, choice: Option<&acp::PermissionOption>) -> io::Result<()> {
        let name = choice.map_or("cancelled", |option| &option.name);
        writeln!(io::stderr(), "{}", text::sanitize_line(name))
    }

    fn print_chunk(&mut self, kind: OutputLineKind, chunk: &str) -> io::Result<()> {
        if self.open_line.is_some_and(|open_kind| open_kind != kind) {
            self.end_line()?;
        }
        let text = self.sanitizer.sanitize_chunk(chunk);
        if text.is_empty() {
            return Ok(());
        }
        self.last_titled_call = None;
        self.open_line = (!text.ends_with('\n')).then_some(kind);
        match kind {
            OutputLineKind::Assistant => {
                write!(io::stdout(), "{text}")?;
                io::stdout().flush()
            }
            OutputLineKind::Reasoning | OutputLineKind::ToolPreview => {
                write!(io::stderr(), "{}", text.dim())
            }
        }
    }

    /// Prints `line`, which must be sanitised, on stderr in terminal mode.
    fn print_progress(&mut self, line: StyledContent<String>) -> io::Result<()> {
        if self.mode != TurnOutputMode::Terminal {
            return Ok(());
        }
        self.end_line()?;
        writeln!(io::stderr(), "{line}")
    }

    fn print_detail(&mut self, detail: &str) -> io::Result<()> {
        for line in text::escape_control_characters(detail).lines() {
            self.print_progress(format!("  {line}").stylize())?;
        }
        Ok(())
    }

    fn print_output_preview(&mut self, output: &str) -> io::Result<()> {
        let Some(last_line) = strip_code_fences(output).pop() else { return Ok(()) };
        // The preview must not wrap, because `end_line` erases only one row.
        let max_width = output::get_stdout_width().saturating_sub(1);
        let line = truncate_span(build_span(format!("  {last_line}"), PLAIN), max_width);
        self.end_line()?;
        self.open_line = Some(OutputLineKind::ToolPreview);
        write!(io::stderr(), "{}", line.content.dim())
    }

    fn print_output_tail(&mut self, output: &str) -> io::Result<()> {
        let output = text::sanitize_text(output);
        let lines = strip_code_fences(&output);
        let (skipped, tail) = lines.split_at(lines.len().saturating_sub(MAX_OUTPUT_LINES));
        if !skipped.is_empty() {
            self.print_progress(format!("  … {} more above", skipped.len()).dim())?;
        }
        for line in tail {
            self.print_progress(format!("  {line:.200}").dim())?;
        }
        Ok(())
    }

    fn print_diff(&mut self, diff: &acp::Diff) -> io::Result<()> {
        let old_text = diff.old_text.as_deref().unwrap_or_default();
        let changes =
            TextDiff::configure().timeout(DIFF_TIMEOUT).diff_lines(old_text, &diff.new_text);
        let path = diff.path.to_string_lossy();
        self.print_progress(format!("  {}", text::escape_control_characters(&path)).bold())?;
        for line in changes.unified_diff().to_string().lines() {
            let indented_line = format!("  {}", text::escape_control_characters(line));
            self.print_progress(match line.chars().next() {
                Some('+') => indented_line.green(),
                Some('-') => indented_line.red(),
                Some(' ') => indented_line.stylize(),
                _ => indented_line.dim(),
            })?;
        }
        Ok(())
    }
}

fn get_content_text(content: &ToolCallContent) -> Option<&str> {
    match content {
        ToolCallContent::Content(acp::Content {
            content: acp::ContentBlock::Text(block), ..
        }) => Some(&block.text),
        _ => None,
    }
}

/// Returns the lines of `markdown` without its code fences. Fences inside a code block are kept.
fn strip_code_fences(markdown: &str) -> Vec<&str> {
    let mut open_fence_length = None;
    let is_content = |line: &&str| {
        let language = line.trim_start_matches('`');
        let backtick_count = line.len() - language.len();
        match open_fence_length {
            None if backtick_count >= 3 && matches!(language, "" | "sh" | "json") => {
                open_fence_length = Some(backtick_count)
            }
            Some(length) if backtick_count == length && language.is_empty() => {
                open_fence_length = None
            }
            _ => return true,
        }
        false
    };
    markdown.split_terminator('\n').filter(is_content).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_outer_code_fence_is_stripped() {
        assert_eq!(
            strip_code_fences("Why\n````sh\n```\nrm x\r\n````\n```rm y"),
            ["Why", "```", "rm x\r", "```rm y"]
        );
    }
}
