//! Sets up the terminal for the live view, and restores it afterwards.

use std::io;

use crossterm::event::{DisableBracketedPaste, EnableBracketedPaste};
use ratatui::DefaultTerminal;

/// A terminal in raw mode on the alternate screen. Dropping it restores the previous state.
pub struct TerminalGuard {
    pub terminal: DefaultTerminal,
}

impl TerminalGuard {
    pub fn enter_alternate_screen() -> io::Result<Self> {
        let guard = Self { terminal: ratatui::try_init()? };
        // Bracketed paste keeps pasted text from acting as shortcuts. Old consoles do not support
        // it, so an error is ignored.
        let _ = crossterm::execute!(io::stdout(), EnableBracketedPaste);
        Ok(guard)
    }
}

impl Drop for TerminalGuard {
    fn drop(&mut self) {
        let _ = crossterm::execute!(io::stdout(), DisableBracketedPaste);
        // ratatui's panic hook has already restored the terminal. Restoring it again would hide
        // the panic message.
        if !std::thread::panicking() {
            let _ = ratatui::try_restore();
        }
    }
}
