//! The arguments of `baleen sessions`, and its `show`, `delete` and `prune` actions.

use anyhow::Result;
use baleen_proto::control::{ControlClient, ControlRequest};
use baleen_proto::home::BaleenHome;
use baleen_proto::stored::{SessionDeletionCounts, SessionTranscript, StoreQuery};
use clap::builder::NonEmptyStringValueParser;
use ratatui::text::Line;

use super::export::{SessionExportFormat, export_session};
use super::list::ListSessionsArgs;
use crate::output::{self, print_line};
use crate::render::format::{abbreviate_home, format_cost, pluralize_count};
use crate::render::layout::build_span;
use crate::render::style::{BOLD, DIM};
use crate::render::transcript::{ToolDetailLevel, render_messages};

/// The maximum line width of `sessions show`, in cells.
const MAX_TRANSCRIPT_WIDTH: usize = 100;

/// List, show, export and delete stored sessions
#[derive(clap::Args)]
pub struct SessionsArgs {
    #[command(subcommand)]
    action: SessionsAction,
}

#[derive(clap::Subcommand)]
enum SessionsAction {
    /// List sessions, the most recently used first
    List(ListSessionsArgs),
    /// Print a session as formatted text
    Show {
        /// The session's id, or a unique prefix of it
        id: String,
        /// Do not truncate tool arguments and results
        #[arg(long)]
        full: bool,
    },
    /// Write a session's full transcript to stdout, with those of its subagents
    Export {
        /// The session's id, or a unique prefix of it
        id: String,
        #[arg(long, ignore_case = true, default_value = "jsonl")]
        format: SessionExportFormat,
    },
    /// Permanently delete sessions and all their text
    Delete {
        /// A session's id, or a unique prefix of it
        #[arg(value_name = "ID", required = true, value_parser = NonEmptyStringValueParser::new())]
        ids: Vec<String>,
    },
    /// Permanently delete the sessions that have not been used recently
    Prune(PruneSessionsArgs),
}

#[derive(clap::Args)]
struct PruneSessionsArgs {
    /// The minimum number of days since a session's last use
    #[arg(long, value_name = "DAYS")]
    older_than: u32,
    /// Only count the sessions
    #[arg(long)]
    dry_run: bool,
}

impl SessionsArgs {
    pub fn run_command(self, home: &BaleenHome) -> Result<()> {
        let control = &mut ControlClient::connect_with_fallback(home)?;
        match self.action {
            SessionsAction::List(args) => args.list_sessions(control),
            SessionsAction::Show { id, full } => {
                let tool_detail =
                    if full { ToolDetailLevel::Full } else { ToolDetailLevel::Excerpt };
                show_session(control, &id, tool_detail)
            }
            SessionsAction::Export { id, format } => export_session(control, id, format),
            SessionsAction::Delete { ids } => delete_sessions(control, &ids),
            SessionsAction::Prune(args) => prune_sessions(control, &args),
        }
    }
}

fn show_session(control: &mut ControlClient, id: &str, tool_detail: ToolDetailLevel) -> Result<()> {
    let SessionTranscript { session, subagents, messages, .. } =
        control.fetch_transcript(id, 0, |_| true)?;
    let directory = abbreviate_home(&session.cwd);
    let turns = pluralize_count(session.turns, "turn");
    let cost = format_cost(session.cost);
    let summary = format!("{} · {} · {directory} · {turns} · {cost}", session.id, session.label);
    let title = session.title.as_deref().unwrap_or("Untitled");

    let mut lines: Vec<Line> =
        vec![build_span(title, BOLD).into(), build_span(summary, DIM).into()];
    lines.extend(subagents.iter().map(|id| build_span(format!("subagent {id}"), DIM).into()));
    lines.push(Line::default());
    let width = output::get_stdout_width().min(MAX_TRANSCRIPT_WIDTH);
    lines.extend(render_messages(&messages, width, tool_detail));
    Ok(output::print_styled_lines(lines)?)
}

fn delete_sessions(control: &mut ControlClient, ids: &[String]) -> Result<()> {
    for id in ids {
        let request = ControlRequest::Stored(StoreQuery::Delete { id: id.clone() });
        control.send_request::<SessionDeletionCounts>(&request)?;
        // A closed stdout must not prevent the deletion of the remaining sessions.
        let _ = print_line(&format!("Deleted {id}."));
    }
    Ok(())
}

fn prune_sessions(control: &mut ControlClient, args: &PruneSessionsArgs) -> Result<()> {
    let query = StoreQuery::Prune { older_than_days: args.older_than, dry_run: args.dry_run };
    let counts: SessionDeletionCounts = control.send_request(&ControlRequest::Stored(query))?;
    let verb = if args.dry_run { "Would delete" } else { "Deleted" };
    print_line(&format!("{verb} {}.", pluralize_count(counts.sessions, "session")))?;
    if counts.still_open > 0 {
        let open_sessions = pluralize_count(counts.still_open, "session");
        print_line(&format!("Kept {open_sessions} still open in a client."))?;
    }
    Ok(())
}
