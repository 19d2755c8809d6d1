//! The platform's shell, and the platform-specific parts of a command's pipes and exit status.

use std::io::PipeReader;
use std::process::{ChildStdout, ExitStatus};

/// The shells that may run a command, in order of preference.
pub const SHELLS: [&str; 2] = if cfg!(windows) { ["pwsh", "powershell"] } else { ["bash", "sh"] };

/// The arguments between the shell's name and the command line.
pub const SHELL_FLAGS: &[&str] =
    if cfg!(windows) { &["-NoProfile", "-NonInteractive", "-Command"] } else { &["-c"] };

/// Whether the shell splits `line` into the same words as bash would.
pub fn is_bash_compatible(line: &str) -> bool {
    // PowerShell escapes differently, splats with `@`, builds lists with `,`, and also accepts
    // typographic quotes.
    cfg!(unix) || (line.is_ascii() && !line.contains(['\\', '@', ',', '%']))
}

/// Converts `pipe` to the type that tokio can read asynchronously.
pub fn into_child_stdout(pipe: PipeReader) -> ChildStdout {
    cfg_select! {
        unix => std::os::fd::OwnedFd::from(pipe).into(),
        windows => std::os::windows::io::OwnedHandle::from(pipe).into(),
    }
}

/// Returns the number of the signal that terminated the process, if one did.
#[cfg(unix)]
pub fn get_terminating_signal(status: ExitStatus) -> Option<i32> {
    std::os::unix::process::ExitStatusExt::signal(&status)
}

/// Returns `None`, since Windows has no signals.
#[cfg(windows)]
pub fn get_terminating_signal(_status: ExitStatus) -> Option<i32> {
    None
}
