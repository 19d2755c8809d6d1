//! The event loop of the live view.

use std::io::{self, IsTerminal};
use std::pin::pin;

use anyhow::{Result, ensure};
use baleen_proto::home::BaleenHome;
use crossterm::event::{Event, EventStream};
use futures_util::StreamExt;
use ratatui::DefaultTerminal;

use super::keys::{self, KeyPressEffect};
use super::messages::FooterStatusMessage;
use super::poller::DaemonPollerHandle;
use super::state::LiveViewState;
use super::terminal_guard::TerminalGuard;
use super::view::draw_view;
use crate::platform;
use crate::render::style::is_colour_disabled;

/// Show a live view of every session. This is the default subcommand
#[derive(clap::Args)]
pub struct TopArgs {}

impl TopArgs {
    pub fn run_command(self, home: &BaleenHome) -> Result<()> {
        ensure!(
            io::stdin().is_terminal() && io::stdout().is_terminal(),
            "the live view requires a terminal; try `baleen status`, or `baleen --help`"
        );
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let mut guard = TerminalGuard::enter_alternate_screen()?;
        runtime.block_on(run_event_loop(&mut guard.terminal, home))
    }
}

/// Redraws `terminal` after each update or input event, until the user quits or a signal arrives.
async fn run_event_loop(terminal: &mut DefaultTerminal, home: &BaleenHome) -> Result<()> {
    let mut state =
        LiveViewState { is_colour_disabled: is_colour_disabled(), ..LiveViewState::default() };
    let mut poller = DaemonPollerHandle::spawn_poller(home.clone(), state.get_subscription())?;
    let mut events = EventStream::new();
    let mut termination = pin!(platform::listen_for_termination()?);
    loop {
        terminal.draw(|frame| draw_view(frame, &mut state))?;
        poller.set_subscription(state.get_subscription());
        let event = tokio::select! {
            update = poller.receive_update() => {
                state.apply_update(update?);
                continue;
            }
            event = events.next() => event.transpose()?,
            () = &mut termination => return Ok(()),
        };
        match event {
            Some(Event::Key(key)) if key.is_press() => match keys::handle_key(&mut state, key) {
                Some(KeyPressEffect::Quit) => return Ok(()),
                Some(KeyPressEffect::Command(command)) => {
                    if let Err(error) = poller.send_command(command) {
                        state.message = Some(FooterStatusMessage::Error(error.to_string()));
                    }
                }
                None => {}
            },
            Some(Event::Paste(text)) => keys::handle_paste(&mut state, &text),
            Some(_) => {}
            None => return Ok(()),
        }
    }
}
