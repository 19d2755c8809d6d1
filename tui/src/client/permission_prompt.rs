//! Reads the key press that selects a permission request's option.

use std::io;
use std::time::Duration;

use agent_client_protocol_schema::v1::{PermissionOption, PermissionOptionKind};
use baleen_proto::rpc::RpcId;
use crossterm::event::{self, EventStream, KeyCode, KeyModifiers};
use crossterm::terminal;
use futures_util::StreamExt;

/// A permission request that awaits the user's choice. The terminal is in raw mode until it is dropped.
pub struct PermissionPrompt {
    pub request_id: RpcId,
    options: Vec<PermissionOption>,
    events: EventStream,
}

impl PermissionPrompt {
    /// Enables raw mode, and discards pending input.
    pub fn new(request_id: RpcId, options: Vec<PermissionOption>) -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        // A key that was pressed before the request was displayed must not approve it.
        while event::poll(Duration::ZERO).unwrap_or(false) && event::read().is_ok() {}
        Ok(Self { request_id, options, events: EventStream::new() })
    }

    /// Waits until the user selects an option. Returns `None` on Ctrl-C, Ctrl-D or a read error.
    pub async fn read_choice(&mut self) -> Option<PermissionOption> {
        loop {
            let Some(key) = self.events.next().await?.ok()?.as_key_press_event() else { continue };
            let option = match key.code {
                KeyCode::Char('c' | 'd') if key.modifiers == KeyModifiers::CONTROL => return None,
                KeyCode::Char('y') => find_option(&self.options, PermissionOptionKind::AllowOnce),
                KeyCode::Char('n') | KeyCode::Esc => {
                    find_option(&self.options, PermissionOptionKind::RejectOnce)
                }
                KeyCode::Char(digit @ '1'..='9') => self.options.get(digit as usize - '1' as usize),
                _ => None,
            };
            if option.is_some() {
                return option.cloned();
            }
        }
    }
}

impl Drop for PermissionPrompt {
    fn drop(&mut self) {
        let _ = terminal::disable_raw_mode();
    }
}

/// Returns the first of `options` that has `kind`.
pub fn find_option(
    options: &[PermissionOption],
    kind: PermissionOptionKind,
) -> Option<&PermissionOption> {
    options.iter().find(|option| option.kind == kind)
}
