//! `baleen sessions export`: prints a stored session as JSON Lines or Markdown.

use std::io;

use anyhow::Result;
use baleen_proto::control::ControlClient;
use baleen_proto::stored::{
    SessionTranscript, StoredSessionSummary, TranscriptMessage, TranscriptMessageKind,
};
use baleen_proto::text;
use serde::Serialize;

use crate::output::{print_json_line, print_line};
use crate::render::transcript::{format_turn_title, split_into_turns};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum SessionExportFormat {
    /// One JSON object per line, with all characters preserved
    #[value(alias = "json")]
    Jsonl,
    /// Human-readable text
    #[value(alias = "md")]
    Markdown,
}

/// One line of the JSON export. A message belongs to the last session record before it.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum SessionExportRecord<'a> {
    Session {
        #[serde(flatten)]
        session: &'a StoredSessionSummary,
        system_prompt: Option<&'a str>,
    },
    Message(&'a TranscriptMessage),
}

/// Prints the transcript of the session `id`, then those of its subagents, depth first.
pub fn export_session(
    control: &mut ControlClient,
    id: String,
    format: SessionExportFormat,
) -> Result<()> {
    let mut pending_ids = vec![id];
    while let Some(id) = pending_ids.pop() {
        let transcript = control.fetch_transcript(&id, 0, |_| true)?;
        match format {
            SessionExportFormat::Jsonl => print_json_lines(&transcript)?,
            SessionExportFormat::Markdown => print_markdown(&transcript)?,
        }
        pending_ids.extend(transcript.subagents.into_iter().rev());
    }
    Ok(())
}

fn print_json_lines(transcript: &SessionTranscript) -> io::Result<()> {
    let SessionTranscript { session, system_prompt, messages, .. } = transcript;
    print_json_line(&SessionExportRecord::Session {
        session,
        system_prompt: system_prompt.as_deref(),
    })?;
    messages.iter().try_for_each(|message| print_json_line(&SessionExportRecord::Message(message)))
}

fn print_markdown(transcript: &SessionTranscript) -> io::Result<()> {
    let SessionTranscript { session, system_prompt, messages, .. } = transcript;
    let kind = if session.parent.is_some() { "Subagent" } else { "Session" };
    print_line(&format!("# {kind} {}\n", session.id))?;
    let title = session.title.as_deref().unwrap_or_default();
    print_section("About", &format!("{title}\n{} in {}", session.label, session.cwd))?;
    print_section("System prompt", system_prompt.as_deref().unwrap_or_default())?;
    for turn in split_into_turns(messages) {
        print_line(&format!("## {}\n", format_turn_title(&turn[0])))?;
        turn.iter().try_for_each(print_message)?;
    }
    Ok(())
}

fn print_message(message: &TranscriptMessage) -> io::Result<()> {
    print_section("Reasoning", &message.reasoning)?;
    let heading = match message.kind {
        TranscriptMessageKind::Prompt => "Prompt",
        TranscriptMessageKind::Added => "Added by Baleen",
        TranscriptMessageKind::Answer => "Answer",
        TranscriptMessageKind::ToolResult => "Tool result",
        TranscriptMessageKind::ToolError => "Tool error",
        TranscriptMessageKind::Summary => "Summary",
    };
    print_section(heading, &message.text)?;
    for url in &message.images {
        print_section("Image", url)?;
    }
    for call in &message.calls {
        print_section("Tool call", &format!("{} {}", call.name, call.arguments))?;
    }
    Ok(())
}

/// Prints `body` under `heading`, unless it is blank.
///
/// The code fence is longer than any run of backticks in `body`, so `body` is never parsed as markup.
fn print_section(heading: &str, body: &str) -> io::Result<()> {
    let body = text::sanitize_text(body);
    if body.trim().is_empty() {
        return Ok(());
    }
    let max_backtick_run = body.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(max_backtick_run.max(2) + 1);
    print_line(&format!("**{heading}**\n\n{fence}\n{}\n{fence}\n", body.trim_matches('\n')))
}
