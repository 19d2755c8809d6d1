//! Renders the sessions, MCP servers and warnings of a status snapshot.

use std::ops::Range;
use std::path::Path;

use baleen_proto::snapshot::{ActivityState, McpServerSnapshot, SessionSnapshot, StatusWarning};
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::format::{
    MISSING_VALUE, format_age, format_bytes, format_cost, format_count, format_optional_value,
    format_percent, format_rate, shorten_id,
};
use super::layout::{build_span, wrap_text};
use super::style::{BOLD, DIM, ERROR, PLAIN, SUCCESS, StatusIndicator, WARNING};
use super::table::{TableColumn, TextTable};

/// The fraction of the context window above which its usage is highlighted.
const CONTEXT_WARNING_RATIO: f64 = 0.8;

const SESSION_COLUMNS: [TableColumn; 12] = [
    TableColumn::new_text("  CLIENT", 14),
    TableColumn::new_flexible("TITLE", 14),
    TableColumn::new_flexible("DOING", 20),
    TableColumn::new_number("FOR", 6),
    TableColumn::new_number("TOK/S", 5).with_drop_order(1),
    TableColumn::new_number("CTX", 4).with_drop_order(2),
    TableColumn::new_number("CACHE", 5).with_drop_order(3),
    TableColumn::new_number("COST", 7),
    TableColumn::new_text("MODEL", 16).with_early_drop_order(4),
    TableColumn::new_text("DIR", 12).with_early_drop_order(5),
    TableColumn::new_text("PROFILE", 10).with_early_drop_order(6),
    TableColumn::new_text("ID", 8).with_early_drop_order(7),
];

const SERVER_COLUMNS: [TableColumn; 8] = [
    TableColumn::new_text("SERVER", 12),
    TableColumn::new_text("STATE", 10),
    TableColumn::new_number("PID", 7),
    TableColumn::new_number("MEMORY", 8),
    TableColumn::new_number("USERS", 5),
    TableColumn::new_number("RESTARTS", 8),
    TableColumn::new_text("SCOPE", 10).with_drop_order(1),
    TableColumn::new_flexible("COMMAND", 12).with_drop_order(2),
];

/// Builds a table of the `sessions` in `visible_rows`.
///
/// The sessions after that range determine where the lines of the subagent tree end.
pub fn build_session_table(sessions: &[SessionSnapshot], visible_rows: Range<usize>) -> TextTable {
    let rows =
        visible_rows.map(|index| build_session_row(&sessions[index], &sessions[index + 1..]));
    TextTable::new(&SESSION_COLUMNS, rows)
}

pub fn build_server_table(servers: &[McpServerSnapshot]) -> TextTable {
    TextTable::new(&SERVER_COLUMNS, servers.iter().map(build_server_row))
}

/// Renders the complete `warning`, wrapped to `width` cells.
pub fn render_warning(warning: &StatusWarning, width: usize) -> Vec<Line<'static>> {
    wrap_text(render_warning_name(warning), &render_warning_text(warning).content, PLAIN, width)
}

/// Renders the severity symbol and the name of `warning`, followed by a space.
pub fn render_warning_name(warning: &StatusWarning) -> Span<'static> {
    let StatusIndicator { symbol, style } = StatusIndicator::from_severity(warning.severity);
    build_span(format!("{symbol} {} ", warning.name.as_str()), style.bold())
}

/// Renders the subject and the message of `warning`.
pub fn render_warning_text(warning: &StatusWarning) -> Span<'static> {
    build_span(format!("{}: {}", warning.subject, warning.message), PLAIN)
}

fn build_server_row(server: &McpServerSnapshot) -> [Span<'static>; SERVER_COLUMNS.len()] {
    let state_style = match server.state.as_str() {
        "running" => SUCCESS,
        "failed" => ERROR,
        _ => DIM,
    };
    [
        build_span(&server.name, BOLD),
        build_span(&server.state, state_style),
        build_span(format_optional_value(server.pid, |pid| pid.to_string()), PLAIN),
        build_span(format_optional_value(server.memory_bytes, format_bytes), PLAIN),
        build_span(server.users.to_string(), PLAIN),
        build_span(server.restarts.to_string(), if server.restarts > 0 { WARNING } else { PLAIN }),
        build_span(&server.scope, DIM),
        build_span(&server.command, DIM),
    ]
}

fn build_session_row(
    session: &SessionSnapshot,
    following_sessions: &[SessionSnapshot],
) -> [Span<'static>; SESSION_COLUMNS.len()] {
    let row_style = if session.state == ActivityState::Idle { DIM } else { PLAIN };
    let warning = session.warnings.first();
    let indicator = match warning {
        Some(warning) => StatusIndicator::from_severity(warning.severity),
        None => StatusIndicator::from_activity(session.state),
    };
    let client_style = match (warning, session.state) {
        (Some(_), _) => indicator.style.bold(),
        (None, ActivityState::Permission | ActivityState::Idle) => indicator.style,
        (None, _) => BOLD,
    };
    let client = match session.depth {
        0 => session.label.clone(),
        depth => format!("{} subagent", format_tree_prefix(depth, following_sessions)),
    };
    let activity = match (warning, session.state) {
        (Some(warning), ActivityState::Idle) => warning.name.as_str().into(),
        (Some(warning), _) => format!("{} · {}", warning.name.as_str(), session.activity),
        (None, _) => session.activity.clone(),
    };
    let directory_name = Path::new(&session.cwd).file_name().and_then(|name| name.to_str());
    [
        build_span(format!("{} {client}", indicator.symbol), client_style),
        build_span(session.title.as_deref().unwrap_or(MISSING_VALUE), row_style),
        build_span(activity, indicator.style),
        build_span(format_age(session.state_ms), indicator.style),
        build_span(format_rate(session.tokens_per_second), row_style),
        render_context_usage(session, row_style),
        build_span(format_percent(session.usage.get_cache_hit_rate()), row_style),
        build_span(format_cost(session.cost), row_style),
        build_span(&session.model, DIM),
        build_span(directory_name.unwrap_or(&session.cwd), DIM),
        build_span(&session.profile, DIM),
        build_span(shorten_id(&session.id), DIM),
    ]
}

/// Renders the used percentage of the context window, or the token count if its size is unknown.
fn render_context_usage(session: &SessionSnapshot, row_style: Style) -> Span<'static> {
    match session.get_context_ratio() {
        Some(ratio) => {
            let style = if ratio > CONTEXT_WARNING_RATIO { WARNING } else { row_style };
            build_span(format_percent(Some(ratio)), style)
        }
        None if session.context_used == 0 => build_span(MISSING_VALUE, row_style),
        None => build_span(format_count(session.context_used), row_style),
    }
}

/// Returns the box-drawing characters, one for each level, in front of a subagent at `depth`.
fn format_tree_prefix(depth: usize, following_sessions: &[SessionSnapshot]) -> String {
    let select_character = |level| {
        let next_session = following_sessions.iter().find(|session| session.depth <= level);
        let has_next_sibling = next_session.is_some_and(|session| session.depth == level);
        match (level == depth, has_next_sibling) {
            (true, true) => '├',
            (true, false) => '└',
            (false, true) => '│',
            (false, false) => ' ',
        }
    };
    (1..=depth).map(select_character).collect()
}
