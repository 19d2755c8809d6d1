//! `baleen status`: prints one snapshot of the daemon's state.

use std::process::ExitCode;

use anyhow::Result;
use baleen_proto::control::ControlRequest;
use baleen_proto::home::BaleenHome;
use baleen_proto::snapshot::{
    AccountSnapshot, ConnectionSnapshot, LiveQuery, SnapshotSelection, StatusSnapshot,
};
use ratatui::text::Line;
use serde::Serialize;

use crate::daemon::connect_to_running_daemon;
use crate::output;
use crate::render::format::{
    format_age, format_bytes, format_cost, format_count, format_optional_value, format_percent,
    pluralize_count,
};
use crate::render::layout::build_span;
use crate::render::snapshot::{build_server_table, build_session_table, render_warning};
use crate::render::style::{BOLD, DIM, PLAIN};
use crate::render::table::{TableColumn, TextTable};

/// The maximum number of rows in each table. `--json` has no limit.
const MAX_ROWS: usize = 40;

/// Show the daemon, its clients and their sessions, without starting a daemon
#[derive(clap::Args)]
pub struct StatusArgs {
    /// Print the complete snapshot as JSON
    #[arg(long)]
    json: bool,
}

/// The JSON output when no daemon is running.
#[derive(Default, Serialize)]
struct StoppedDaemonSnapshot {
    daemon: (),
    connections: [(); 0],
    sessions: [(); 0],
    mcp_servers: [(); 0],
}

impl StatusArgs {
    pub fn run_command(self, home: &BaleenHome) -> Result<ExitCode> {
        let Some(mut control) = connect_to_running_daemon(home)? else {
            if self.json {
                output::print_json(&StoppedDaemonSnapshot::default())?;
            }
            output::print_diagnostic("the daemon is not running; the first client starts it");
            return Ok(ExitCode::FAILURE);
        };
        let selection = if self.json {
            SnapshotSelection::default()
        } else {
            SnapshotSelection { limit: Some(MAX_ROWS), fold: true, ..SnapshotSelection::default() }
        };
        let snapshot: StatusSnapshot =
            control.send_request(&ControlRequest::Live(LiveQuery::Status(selection)))?;
        if self.json {
            output::print_json(&snapshot)?;
        } else {
            output::print_styled_lines(render_snapshot(&snapshot, output::get_stdout_width()))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Renders the summary, the warnings and each non-empty table, separated by blank lines.
fn render_snapshot(snapshot: &StatusSnapshot, width: usize) -> Vec<Line<'static>> {
    let StatusSnapshot { warnings, sessions, connections, mcp_servers, accounts, .. } = snapshot;
    let mut sections = vec![
        render_summary(snapshot),
        warnings.iter().flat_map(|warning| render_warning(warning, width)).collect(),
        render_table(build_session_table(sessions, 0..sessions.len()), snapshot.matched, width),
        render_table(build_client_table(connections), snapshot.totals.connections, width),
        render_table(build_server_table(mcp_servers), mcp_servers.len(), width),
        render_table(build_account_table(accounts), accounts.len(), width),
    ];
    sections.retain(|section| !section.is_empty());
    sections.join(&Line::default())
}

/// Renders `table` unless it is empty, and reports how many of `total_row_count` rows it omits.
fn render_table(table: TextTable, total_row_count: usize, width: usize) -> Vec<Line<'static>> {
    let row_count = table.count_rows();
    let mut lines = if row_count == 0 { Vec::new() } else { table.render_compact_table(width) };
    if total_row_count > row_count {
        let note = format!("… and {} more; see `baleen top`", total_row_count - row_count);
        lines.push(build_span(note, DIM).into());
    }
    lines
}

fn render_summary(snapshot: &StatusSnapshot) -> Vec<Line<'static>> {
    let StatusSnapshot { daemon, totals, .. } = snapshot;
    let name = build_span(format!("Baleen {}", daemon.version), BOLD);
    let mut process =
        format!(" is running: pid {}, up {}", daemon.pid, format_age(daemon.uptime_ms));
    if let Some(bytes) = daemon.memory_bytes {
        process += &format!(", {} of memory", format_bytes(bytes));
    }

    let clients = pluralize_count(totals.connections, "client");
    let mut counts = format!("{clients}, {}", pluralize_count(totals.sessions, "session"));
    if totals.sessions > 0 {
        counts +=
            &format!(" ({} busy, {} in need of attention)", totals.busy, totals.need_attention);
    }

    let mut usage = format!("{} since it started", pluralize_count(totals.turns, "turn"));
    if let Some(hit_rate) = totals.usage.get_cache_hit_rate() {
        let tokens = format_count(totals.usage.get_total());
        usage += &format!(", {tokens} tokens, {} cache hits", format_percent(Some(hit_rate)));
    }
    if totals.cost_today.is_some() {
        usage += &format!("; {} spent today", format_cost(totals.cost_today));
    }
    vec![Line::from_iter([name, build_span(process, PLAIN)]), counts.into(), usage.into()]
}

fn build_account_table(accounts: &[AccountSnapshot]) -> TextTable {
    const COLUMNS: [TableColumn; 5] = [
        TableColumn::new_text("PROVIDER", 14),
        TableColumn::new_number("RUNNING", 0),
        TableColumn::new_number("QUEUED", 0),
        TableColumn::new_number("LIMIT", 0),
        TableColumn::new_number("BALANCE", 0),
    ];
    let build_row = |account: &AccountSnapshot| {
        [
            build_span(&account.provider, PLAIN),
            build_span(account.running.to_string(), PLAIN),
            build_span(account.queued.to_string(), PLAIN),
            build_span(format_optional_value(account.limit, |limit| limit.to_string()), PLAIN),
            build_span(format_optional_value(account.balance.as_ref(), String::clone), PLAIN),
        ]
    };
    TextTable::new(&COLUMNS, accounts.iter().map(build_row))
}

fn build_client_table(connections: &[ConnectionSnapshot]) -> TextTable {
    const COLUMNS: [TableColumn; 5] = [
        TableColumn::new_text("CLIENT", 14),
        TableColumn::new_text("PROFILE", 10),
        TableColumn::new_number("PID", 0),
        TableColumn::new_number("CONNECTED", 0),
        TableColumn::new_number("SESSIONS", 0),
    ];
    let build_row = |connection: &ConnectionSnapshot| {
        [
            build_span(&connection.label, PLAIN),
            build_span(&connection.profile, PLAIN),
            build_span(connection.pid.to_string(), PLAIN),
            build_span(format_age(connection.connected_ms), PLAIN),
            build_span(connection.sessions.to_string(), PLAIN),
        ]
    };
    TextTable::new(&COLUMNS, connections.iter().map(build_row))
}
