//! The last line of the screen: a dialog, a status message, or key hints.

use ratatui::Frame;
use ratatui::layout::{Margin, Rect};
use ratatui::text::{Line, Span};

use crate::commands::top::messages::FooterStatusMessage;
use crate::commands::top::state::{DetailView, LiveViewState, ModalDialog, ViewTab};
use crate::render::layout::{build_span, truncate_span};
use crate::render::style::{ACCENT, DIM, ERROR, PLAIN, SUCCESS, WARNING};
use crate::render::transcript::ToolDetailLevel;

/// A key and its description.
type KeyHint = (&'static str, &'static str);

const COMMAND_HINTS: [KeyHint; 3] = [("c", "cancel"), ("s", "steer"), ("x", "close")];

/// The hints that are shown at any width.
const FIXED_HINTS: [KeyHint; 2] = [("?", "help"), ("q", "quit")];

/// The spaces after each hint.
const HINT_GAP: &str = "  ";

pub fn draw_footer(frame: &mut Frame, area: Rect, state: &LiveViewState) {
    let area = area.inner(Margin::new(1, 0));
    let width = usize::from(area.width);
    let line = match &state.dialog {
        Some(ModalDialog::Filter) => return draw_input(frame, area, "Filter", &state.filter),
        Some(ModalDialog::Steer { label, text, .. }) => {
            return draw_input(frame, area, &format!("Steer {label}"), text);
        }
        Some(ModalDialog::Help) => render_hints(&[("any key", "back")]),
        Some(ModalDialog::Confirm { prompt, .. }) => render_confirmation(prompt, width),
        None => match &state.message {
            Some(message) => truncate_span(render_message(message), width).into(),
            None => render_fitting_hints(list_hints(state), width),
        },
    };
    frame.render_widget(line, area);
}

fn render_confirmation(prompt: &str, width: usize) -> Line<'static> {
    let mut line = render_hints(&[("y", "yes"), ("n", "no")]);
    let prompt = build_span(format!("{prompt}{HINT_GAP}"), WARNING.bold());
    let prompt = truncate_span(prompt, width.saturating_sub(line.width()));
    line.spans.insert(0, prompt);
    line
}

fn render_message(message: &FooterStatusMessage) -> Span<'static> {
    match message {
        FooterStatusMessage::Success(text) => build_span(text, SUCCESS),
        FooterStatusMessage::Error(text) => build_span(text, ERROR),
    }
}

/// Returns the key hints of the current screen, in descending priority.
fn list_hints(state: &LiveViewState) -> Vec<KeyHint> {
    let filter = if state.filter.is_empty() { ("/", "filter") } else { ("esc", "unfilter") };
    let expand = match state.tool_detail {
        ToolDetailLevel::Excerpt => ("e", "expand"),
        ToolDetailLevel::Full => ("e", "shorten"),
    };
    let mut hints = match (&state.detail_view, state.tab) {
        (Some(DetailView::Session { shows_waterfalls: true, .. }), _) => {
            vec![("esc", "back"), ("w", "conversation")]
        }
        (Some(DetailView::Session { .. }), _) => vec![("esc", "back"), ("w", "waterfalls"), expand],
        (Some(DetailView::PastTurn { .. }), _) => vec![("esc", "back"), expand],
        (None, ViewTab::Sessions) => vec![("enter", "open"), filter, ("o", "sort")],
        (None, ViewTab::Turns) => vec![("enter", "open"), filter],
        (None, _) => vec![filter],
    };
    if state.get_selected_session().is_some() {
        hints.extend(COMMAND_HINTS);
    }
    if state.is_paused {
        hints.insert(0, ("p", "resume"));
    } else {
        hints.push(("p", "pause"));
    }
    hints
}

/// Renders the longest prefix of `hints` that fits `width` cells together with [`FIXED_HINTS`].
fn render_fitting_hints(mut hints: Vec<KeyHint>, width: usize) -> Line<'static> {
    loop {
        let line = render_hints(&[&hints[..], &FIXED_HINTS].concat());
        if line.width() <= width + HINT_GAP.len() || hints.pop().is_none() {
            return line;
        }
    }
}

fn render_hints(hints: &[KeyHint]) -> Line<'static> {
    let mut line = Line::default();
    for (key, description) in hints {
        line.push_span(Span::styled(*key, ACCENT.bold()));
        line.push_span(build_span(format!(" {description}{HINT_GAP}"), DIM));
    }
    line
}

/// Draws a one-line text input with `label`, and puts the terminal's cursor after `text`.
fn draw_input(frame: &mut Frame, area: Rect, label: &str, text: &str) {
    let label = build_span(format!("{label}: "), ACCENT.bold());
    let label = truncate_span(label, usize::from(area.width / 2));
    let label_width = (label.width() as u16).min(area.width);
    frame.render_widget(label, area);

    let text = Line::from(build_span(text, PLAIN));
    let max_width = (area.width - label_width).saturating_sub(1);
    let width = max_width.min(text.width().try_into().unwrap_or(u16::MAX));
    let text_area = Rect { x: area.x + label_width, width, ..area };
    // A right-aligned line is truncated at its start, so the end of a long input stays visible.
    frame.render_widget(text.right_aligned(), text_area);
    frame.set_cursor_position((text_area.right(), text_area.y));
}
