//! The live view's key bindings.

use baleen_proto::snapshot::SortOrder;
use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::messages::{FooterStatusMessage, OperatorSessionCommand};
use super::scroll::{ScrollCommand, TextScrollState};
use super::state::{DetailView, LiveViewState, ModalDialog, ViewTab};
use crate::render::format::shorten_id;
use crate::render::transcript::ToolDetailLevel;

/// The rows of the help screen: keys and their description.
pub const KEY_HELP: [(&str, &str); 15] = [
    ("↑ ↓  j k", "move or scroll"),
    ("PgUp PgDn", "move by a page"),
    ("Home End  g G", "go to the start, or follow the end"),
    ("Tab ← →  1-6", "change tab"),
    ("Enter", "open a session or a past turn"),
    ("Esc", "go back, or clear the filter"),
    ("/", "filter by words, which also unfolds finished subagents"),
    ("o", "change the order of sessions"),
    ("p  Space", "pause updates"),
    ("w", "show every turn's waterfall"),
    ("e", "expand tool arguments and results"),
    ("c", "cancel the session's turn"),
    ("s", "steer the turn with a message"),
    ("x", "close the session"),
    ("q  Ctrl-C", "quit"),
];

/// The effect of a key press outside the view's state.
#[derive(Debug, PartialEq)]
pub enum KeyPressEffect {
    Quit,
    Command(OperatorSessionCommand),
}

/// The command for which a shortcut opens a dialog.
#[derive(Clone, Copy)]
enum OperatorSessionCommandKind {
    Cancel,
    Steer,
    Close,
}

/// Applies `key` to `state`, and returns the effect that the caller must perform, if any.
pub fn handle_key(state: &mut LiveViewState, key: KeyEvent) -> Option<KeyPressEffect> {
    state.message = None;
    // Windows reports AltGr, which types ordinary characters, as Ctrl and Alt together.
    let is_control =
        key.modifiers & (KeyModifiers::CONTROL | KeyModifiers::ALT) == KeyModifiers::CONTROL;
    match key.code {
        KeyCode::Char('c') if is_control => return Some(KeyPressEffect::Quit),
        KeyCode::Char('u') if is_control => edit_input(state, String::clear),
        KeyCode::Char('h') if is_control => edit_input(state, delete_last_char),
        _ if is_control => {}
        code if state.dialog.is_some() => return handle_dialog_key(state, code),
        KeyCode::Char('q') => return Some(KeyPressEffect::Quit),
        code => handle_shortcut(state, code),
    }
    None
}

/// Appends `pasted_text` to the open text input, with its line endings converted to `\n`.
pub fn handle_paste(state: &mut LiveViewState, pasted_text: &str) {
    edit_input(state, |input| *input += &pasted_text.replace("\r\n", "\n").replace('\r', "\n"));
}

fn handle_shortcut(state: &mut LiveViewState, code: KeyCode) {
    let is_tab_visible = state.detail_view.is_none();
    match code {
        KeyCode::Up | KeyCode::Char('k') => state.apply_movement(ScrollCommand::Lines(-1)),
        KeyCode::Down | KeyCode::Char('j') => state.apply_movement(ScrollCommand::Lines(1)),
        KeyCode::PageUp => state.apply_movement(ScrollCommand::Pages(-1)),
        KeyCode::PageDown => state.apply_movement(ScrollCommand::Pages(1)),
        KeyCode::Home | KeyCode::Char('g') => state.apply_movement(ScrollCommand::Start),
        KeyCode::End | KeyCode::Char('G') => state.apply_movement(ScrollCommand::End),
        KeyCode::Tab | KeyCode::Right => state.switch_tab(cycle_value(state.tab, &ViewTab::ALL, 1)),
        KeyCode::BackTab | KeyCode::Left => {
            state.switch_tab(cycle_value(state.tab, &ViewTab::ALL, ViewTab::ALL.len() - 1));
        }
        KeyCode::Char(digit @ '1'..='6') => {
            state.switch_tab(ViewTab::ALL[digit as usize - '1' as usize]);
        }
        KeyCode::Enter if is_tab_visible => state.open_detail_view(),
        KeyCode::Esc if is_tab_visible => state.switch_tab(state.tab),
        KeyCode::Esc => state.detail_view = None,
        KeyCode::Char('/') if is_tab_visible => state.dialog = Some(ModalDialog::Filter),
        KeyCode::Char('o') if is_tab_visible && state.tab == ViewTab::Sessions => {
            state.sort = cycle_value(state.sort, &SortOrder::ALL, 1);
            state.reset_position();
        }
        KeyCode::Char('p' | ' ') => state.is_paused = !state.is_paused,
        KeyCode::Char('e') => {
            state.tool_detail = match state.tool_detail {
                ToolDetailLevel::Excerpt => ToolDetailLevel::Full,
                ToolDetailLevel::Full => ToolDetailLevel::Excerpt,
            };
        }
        KeyCode::Char('w') => {
            if let Some(DetailView::Session { shows_waterfalls, .. }) = &mut state.detail_view {
                *shows_waterfalls = !*shows_waterfalls;
                state.scroll = TextScrollState::new_following();
            }
        }
        KeyCode::Char('?' | 'h') | KeyCode::F(1) => state.dialog = Some(ModalDialog::Help),
        KeyCode::Char('c') => open_command_dialog(state, OperatorSessionCommandKind::Cancel),
        KeyCode::Char('s') => open_command_dialog(state, OperatorSessionCommandKind::Steer),
        KeyCode::Char('x') => open_command_dialog(state, OperatorSessionCommandKind::Close),
        _ => {}
    }
}

/// Opens the dialog for a command of `kind` on the selected session, if there is one.
///
/// The dialog stores the session's id, because the rows can be reordered while it is open.
fn open_command_dialog(state: &mut LiveViewState, kind: OperatorSessionCommandKind) {
    let Some(session) = state.get_selected_session() else { return };
    let session_id = session.id.clone();
    let name = format!("{} ({})", session.label, shorten_id(&session_id));
    let dialog = match kind {
        OperatorSessionCommandKind::Close => ModalDialog::Confirm {
            prompt: format!("Close the session of {name}?"),
            command: OperatorSessionCommand::Close { session_id },
        },
        OperatorSessionCommandKind::Cancel | OperatorSessionCommandKind::Steer
            if session.turn_ms.is_none() =>
        {
            state.message = Some(FooterStatusMessage::Error(format!("{name} has no running turn")));
            return;
        }
        OperatorSessionCommandKind::Cancel => ModalDialog::Confirm {
            prompt: format!("Cancel the turn of {name}?"),
            command: OperatorSessionCommand::Cancel { session_id },
        },
        OperatorSessionCommandKind::Steer => {
            ModalDialog::Steer { session_id, label: session.label.clone(), text: String::new() }
        }
    };
    state.dialog = Some(dialog);
}

fn handle_dialog_key(state: &mut LiveViewState, code: KeyCode) -> Option<KeyPressEffect> {
    let has_input = matches!(state.dialog, Some(ModalDialog::Filter | ModalDialog::Steer { .. }));
    match code {
        KeyCode::Char(character) if has_input => edit_input(state, |input| input.push(character)),
        KeyCode::Backspace if has_input => edit_input(state, delete_last_char),
        KeyCode::Esc => {
            edit_input(state, String::clear);
            state.dialog = None;
        }
        _ if has_input && code != KeyCode::Enter => {}
        _ => return submit_dialog(state.dialog.take()?, code).map(KeyPressEffect::Command),
    }
    None
}

/// Returns the command of `dialog`, if closing it with the key `code` confirms one.
fn submit_dialog(dialog: ModalDialog, code: KeyCode) -> Option<OperatorSessionCommand> {
    match dialog {
        ModalDialog::Confirm { command, .. } if matches!(code, KeyCode::Char('y' | 'Y')) => {
            Some(command)
        }
        ModalDialog::Steer { session_id, text, .. } if !text.trim().is_empty() => {
            Some(OperatorSessionCommand::Steer { session_id, text })
        }
        _ => None,
    }
}

/// Applies `edit` to the text input of the open dialog, if it has one.
fn edit_input(state: &mut LiveViewState, edit: impl FnOnce(&mut String)) {
    match &mut state.dialog {
        Some(ModalDialog::Steer { text, .. }) => edit(text),
        Some(ModalDialog::Filter) => {
            edit(&mut state.filter);
            state.reset_position();
        }
        _ => {}
    }
}

fn delete_last_char(text: &mut String) {
    text.pop();
}

/// Returns the element of `values` that is `offset` positions after `current`, wrapping around.
fn cycle_value<T: Copy + PartialEq>(current: T, values: &[T], offset: usize) -> T {
    let index = values.iter().position(|value| *value == current).unwrap_or(0);
    values[(index + offset) % values.len()]
}
