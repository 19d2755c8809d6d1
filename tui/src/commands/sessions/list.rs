//! `baleen sessions list`: pages through the stored sessions.

use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result};
use baleen_proto::control::{ControlClient, ControlRequest};
use baleen_proto::stored::{MAX_ROWS, SessionListPage, StoreQuery, StoredSessionSummary};
use ratatui::text::Span;

use crate::output::{self, print_diagnostic, print_line};
use crate::render::format::{
    MISSING_VALUE, abbreviate_home, format_cost, format_datetime, shorten_id,
};
use crate::render::layout::build_span;
use crate::render::style::{BOLD, DIM, PLAIN};
use crate::render::table::{TableColumn, TextTable};

const COLUMNS: [TableColumn; 7] = [
    TableColumn::new_text("ID", 8),
    TableColumn::new_text("LAST USED", 16),
    TableColumn::new_text("CLIENT", 10),
    TableColumn::new_number("TURNS", 0),
    TableColumn::new_number("COST", 0),
    TableColumn::new_text("TITLE", 22),
    TableColumn::new_text("DIRECTORY", 20).with_drop_order(1),
];

#[derive(clap::Args)]
pub struct ListSessionsArgs {
    /// List only the sessions of this directory
    #[arg(long)]
    dir: Option<PathBuf>,
    /// List only the sessions of this profile
    #[arg(long)]
    profile: Option<String>,
    /// The maximum number of sessions; 0 lists all
    #[arg(short = 'n', long, default_value_t = 50)]
    limit: usize,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

impl ListSessionsArgs {
    pub fn list_sessions(self, control: &mut ControlClient) -> Result<()> {
        let cwd = self.dir.as_deref().map(resolve_directory).transpose()?;
        let max_count = if self.limit == 0 { usize::MAX } else { self.limit };
        let mut sessions = Vec::new();
        let mut cursor = None;
        loop {
            let limit = u32::try_from(max_count - sessions.len()).unwrap_or(MAX_ROWS).min(MAX_ROWS);
            let query =
                StoreQuery::List { profile: self.profile.clone(), cwd: cwd.clone(), cursor, limit };
            let page: SessionListPage = control.send_request(&ControlRequest::Stored(query))?;
            sessions.extend(page.sessions);
            cursor = page.next;
            if cursor.is_none() || sessions.len() >= max_count {
                break;
            }
        }
        if self.json {
            output::print_json(&sessions)?;
        } else if sessions.is_empty() {
            let is_filtered = self.profile.is_some() || cwd.is_some();
            print_line(if is_filtered { "No session matches." } else { "No session is stored." })?;
        } else {
            output::print_table(TextTable::new(&COLUMNS, sessions.iter().map(build_row)))?;
        }
        if cursor.is_some() {
            print_diagnostic("more sessions are stored; `--limit 0` lists all");
        }
        Ok(())
    }
}

/// Returns the canonical path of `directory`, or its absolute path if it has been deleted.
fn resolve_directory(directory: &Path) -> Result<String> {
    let path = directory.canonicalize().or_else(|_| path::absolute(directory));
    let path = path.with_context(|| format!("cannot resolve --dir {}", directory.display()))?;
    Ok(path.display().to_string())
}

fn build_row(session: &StoredSessionSummary) -> [Span<'static>; COLUMNS.len()] {
    let last_used =
        if session.open { "open now".into() } else { format_datetime(session.updated_ms) };
    [
        build_span(shorten_id(&session.id), BOLD),
        build_span(last_used, PLAIN),
        build_span(&session.label, PLAIN),
        build_span(session.turns.to_string(), PLAIN),
        build_span(format_cost(session.cost), PLAIN),
        build_span(session.title.as_deref().unwrap_or(MISSING_VALUE), PLAIN),
        build_span(abbreviate_home(&session.cwd), DIM),
    ]
}
