//! Snapshot tests of every screen, and tests of the key bindings.

mod fixtures;

use baleen_proto::snapshot::{SessionSnapshot, SnapshotSelection, StatusSnapshot};
use crossterm::event::KeyCode;
use insta::assert_snapshot;
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::buffer::Buffer;
use ratatui::style::Color;
use unicode_width::UnicodeWidthStr;

use super::keys::{self, KeyPressEffect};
use super::messages::{DaemonPollUpdate, OperatorSessionCommand, SubscriptionTopic};
use super::state::LiveViewState;
use super::view;

/// The snapshot name of each screen, and the keys that open it.
const SCREENS: [(&str, &str); 13] = [
    ("sessions", ""),
    ("servers", "2j"),
    ("models", "3"),
    ("turns", "4"),
    ("past_turn", "4\n"),
    ("log", "5"),
    ("warnings", "6"),
    ("session", "\n"),
    ("waterfalls", "\nw"),
    ("help", "?"),
    ("filter", "4/鯨"),
    ("steer", "sskip the slow test"),
    ("confirm", "pc"),
];

/// Returns the state after pressing `keys`, with the fixtures as the responses to each subscription.
fn build_state_after_keys(keys: &str) -> LiveViewState {
    let mut state = LiveViewState::default();
    state.apply_update(DaemonPollUpdate::Snapshot(
        SnapshotSelection::default(),
        Box::new(fixtures::build_snapshot()),
    ));
    for key in keys.chars() {
        press_key(&mut state, key);
        match state.get_subscription().topic {
            Some(SubscriptionTopic::Session(id)) => state.apply_update(DaemonPollUpdate::Session(
                id,
                Some(Box::new(fixtures::build_detail())),
            )),
            Some(topic @ SubscriptionTopic::PastTurn { .. }) => {
                state.apply_update(DaemonPollUpdate::PastTurn(topic, fixtures::build_messages()))
            }
            Some(SubscriptionTopic::Turns) => {
                state.apply_update(DaemonPollUpdate::Turns(fixtures::build_past_turns()))
            }
            Some(SubscriptionTopic::Log) => {
                state.apply_update(DaemonPollUpdate::Log(fixtures::build_log()))
            }
            None => {}
        }
    }
    state
}

fn press_key(state: &mut LiveViewState, key: char) -> Option<KeyPressEffect> {
    keys::handle_key(state, if key == '\n' { KeyCode::Enter } else { KeyCode::Char(key) }.into())
}

fn draw_buffer(state: &mut LiveViewState, width: u16, height: u16) -> Buffer {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| view::draw_view(frame, state)).unwrap().buffer.clone()
}

fn capture_screen(state: &mut LiveViewState, width: u16, height: u16) -> String {
    let to_line = |cells: &[ratatui::buffer::Cell]| {
        let mut line = String::new();
        for (column, cell) in cells.iter().enumerate() {
            // The cell after a wide character is skipped, because the character covers it.
            if line.width() == column {
                line += cell.symbol();
            }
        }
        line.trim_end().to_owned() + "\n"
    };
    draw_buffer(state, width, height).content.chunks(width.into()).map(to_line).collect()
}

#[test]
fn every_screen_matches_its_snapshot_at_80_by_24() {
    for (name, keys) in SCREENS {
        assert_snapshot!(name, capture_screen(&mut build_state_after_keys(keys), 80, 24));
    }
}

#[test]
fn a_wide_terminal_shows_every_column() {
    for (name, keys) in &SCREENS[..4] {
        assert_snapshot!(
            format!("wide_{name}"),
            capture_screen(&mut build_state_after_keys(keys), 160, 20)
        );
    }
}

#[test]
fn an_empty_session_list_shows_a_hint() {
    let mut state = LiveViewState::default();
    let daemon = fixtures::build_snapshot().daemon;
    state.apply_update(DaemonPollUpdate::Snapshot(
        SnapshotSelection::default(),
        Box::new(StatusSnapshot { daemon, ..StatusSnapshot::default() }),
    ));
    assert_snapshot!("empty", capture_screen(&mut state, 80, 24));
}

#[test]
fn a_connection_error_marks_the_last_snapshot_as_stale() {
    let mut state = build_state_after_keys("");
    state.apply_update(DaemonPollUpdate::ConnectionError("the daemon is not running".into()));
    assert_snapshot!("reconnecting", capture_screen(&mut state, 80, 24));
}

#[test]
fn no_terminal_size_draws_control_characters_or_disabled_colours() {
    for (_, keys) in SCREENS {
        for (width, height) in
            [(0, 0), (1, 1), (3, 4), (7, 30), (24, 6), (41, 9), (200, 5), (200, 60)]
        {
            let mut state =
                LiveViewState { is_colour_disabled: true, ..build_state_after_keys(keys) };
            for cell in draw_buffer(&mut state, width, height).content {
                assert!(!cell.symbol().contains(char::is_control), "{keys:?} drew {cell:?}");
                assert_eq!((cell.fg, cell.bg), (Color::Reset, Color::Reset));
            }
        }
    }
}

#[test]
fn a_command_targets_the_selected_session_after_rows_are_reordered() {
    let target_id = fixtures::build_snapshot().sessions[1].id.clone();
    for (keys, last_key, expected_command) in [
        ("jc", 'y', Some(OperatorSessionCommand::Cancel { session_id: target_id.clone() })),
        ("jx", 'y', Some(OperatorSessionCommand::Close { session_id: target_id.clone() })),
        (
            "jsquit",
            '\n',
            Some(OperatorSessionCommand::Steer {
                session_id: target_id.clone(),
                text: "quit".into(),
            }),
        ),
        ("jx", '\n', None),
    ] {
        let mut state = build_state_after_keys(keys);
        let mut reordered = fixtures::build_snapshot();
        reordered.sessions.reverse();
        state.apply_update(DaemonPollUpdate::Snapshot(
            SnapshotSelection::default(),
            Box::new(reordered),
        ));
        assert_eq!(state.get_selected_session().unwrap().id, target_id);
        assert_eq!(press_key(&mut state, last_key), expected_command.map(KeyPressEffect::Command));
    }
}

#[test]
fn no_command_targets_a_row_from_the_previous_filter() {
    let mut state = build_state_after_keys("/zed\nx");
    assert_eq!(press_key(&mut state, 'y'), None);

    let mut filtered = fixtures::build_snapshot();
    filtered.sessions.retain(|session| session.label == "zed");
    let target_id = filtered.sessions[0].id.clone();
    state.apply_update(DaemonPollUpdate::Snapshot(
        state.get_subscription().selection,
        Box::new(filtered),
    ));
    press_key(&mut state, 'x');
    let expected = KeyPressEffect::Command(OperatorSessionCommand::Close { session_id: target_id });
    assert_eq!(press_key(&mut state, 'y'), Some(expected));
}

#[test]
fn the_session_limit_grows_with_the_cursor_position() {
    let send_snapshot = |state: &mut LiveViewState| {
        let limit = state.get_subscription().selection.limit.unwrap();
        let build_session = |index| SessionSnapshot {
            id: format!("{index}"),
            label: format!("agent-{index}"),
            ..SessionSnapshot::default()
        };
        let sessions = (0..limit.min(10_000)).map(build_session).collect();
        state.apply_update(DaemonPollUpdate::Snapshot(
            SnapshotSelection::default(),
            Box::new(StatusSnapshot { sessions, matched: 10_000, ..StatusSnapshot::default() }),
        ));
        limit
    };
    let mut state = LiveViewState::default();
    assert_eq!(send_snapshot(&mut state), 400);
    press_key(&mut state, 'G');
    assert!(capture_screen(&mut state, 80, 24).contains("agent-399"));
    send_snapshot(&mut state);
    assert!(capture_screen(&mut state, 80, 24).contains("agent-9999"));
}

#[test]
fn an_ended_session_stays_visible_and_accepts_no_commands() {
    let mut state = build_state_after_keys("\n");
    state.apply_update(DaemonPollUpdate::Session(fixtures::build_detail().session.id, None));
    let screen = capture_screen(&mut state, 80, 24);
    assert!(screen.contains("This session has ended") && screen.contains("cargo test"), "{screen}");
    assert_eq!([press_key(&mut state, 'x'), press_key(&mut state, 'y')], [None, None]);
}

/// The test re-executes itself in a pseudo-terminal, which util-linux's `script` creates.
#[cfg(target_os = "linux")]
#[test]
fn a_panic_restores_the_terminal_before_printing_its_message() {
    if std::env::var_os("PANIC_ON_SCREEN").is_some() {
        let mut guard = super::terminal_guard::TerminalGuard::enter_alternate_screen().unwrap();
        guard.terminal.draw(|frame| view::draw_view(frame, &mut LiveViewState::default())).unwrap();
        panic!("intentional panic");
    }
    let script = r#"stty rows 24 cols 80; before=$(stty -g)
        "$PANIC_ON_SCREEN" --nocapture a_panic_restores_the_terminal
        [ "$before" = "$(stty -g)" ] && echo restored"#;
    let mut command = std::process::Command::new("script");
    command.args(["--quiet", "--command", script, "/dev/null"]).env("SHELL", "/bin/sh");
    let output = command.env("PANIC_ON_SCREEN", std::env::current_exe().unwrap()).output().unwrap();

    let screen = String::from_utf8_lossy(&output.stdout);
    let expected_order = [
        "[?1049h", // Enters the alternate screen.
        "Baleen",
        "[?1049l", // Leaves the alternate screen.
        "intentional panic",
        "[?2004l", // Disables bracketed paste.
        "[?25h",   // Shows the cursor.
        "restored",
    ];
    let offsets = expected_order
        .map(|part| screen.rfind(part).unwrap_or_else(|| panic!("{part} in {screen:?}")));
    assert!(offsets.is_sorted(), "{screen:?}");
}
