//! Sanitised output to stdout and stderr.
//!
//! Unlike `println!`, these functions do not panic when the reader of a pipe has exited.

use std::io::{self, IsTerminal, Write};

use baleen_proto::text;
use ratatui::backend::IntoCrossterm;
use ratatui::text::Line;
use serde::Serialize;

use crate::render::style;
use crate::render::table::TextTable;

/// The line width when stdout is not a terminal, large enough to avoid truncation and wrapping.
const PIPE_WIDTH: usize = 10_000;

/// Prints `line` on stdout, without terminal control sequences.
pub fn print_line(line: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{}", text::sanitize_text(line))
}

/// Prints `value` on stdout as indented JSON.
pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", text::sanitize_json(&serde_json::to_string_pretty(value)?))
}

/// Prints `value` on stdout as one line of JSON.
pub fn print_json_line(value: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", text::sanitize_json(&serde_json::to_string(value)?))
}

/// Prints `table` on stdout, fitted to the terminal's width.
pub fn print_table(table: TextTable) -> io::Result<()> {
    print_styled_lines(table.render_compact_table(get_stdout_width()))
}

/// Prints `lines` on stdout, with their styles if stdout is a terminal and colour is enabled.
///
/// The lines must already be sanitised, as those from [`crate::render`] are.
pub fn print_styled_lines(lines: impl IntoIterator<Item = Line<'static>>) -> io::Result<()> {
    let is_styled = io::stdout().is_terminal() && !style::is_colour_disabled();
    let mut stdout = io::BufWriter::new(io::stdout().lock());
    for line in lines {
        for span in line {
            if is_styled {
                write!(stdout, "{}", span.style.into_crossterm().apply(span.content))?;
            } else {
                write!(stdout, "{}", span.content)?;
            }
        }
        writeln!(stdout)?;
    }
    stdout.flush()
}

/// Returns the terminal's width in cells, or [`PIPE_WIDTH`] if stdout is not a terminal.
pub fn get_stdout_width() -> usize {
    if io::stdout().is_terminal()
        && let Ok((column_count @ 1.., _)) = crossterm::terminal::size()
    {
        column_count.into()
    } else {
        PIPE_WIDTH
    }
}

/// Prints `message` on stderr after the program's name. A write error is ignored.
pub fn print_diagnostic(message: &str) {
    print_stderr_line(&format!("baleen: {message}"));
}

/// Prints `line` on stderr, without terminal control sequences. A write error is ignored.
pub fn print_stderr_line(line: &str) {
    let _ = writeln!(io::stderr(), "{}", text::sanitize_text(line));
}
