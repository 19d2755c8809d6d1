//! The `baleen` command, with piped output and in a terminal.

mod daemon_commands;
mod login;
mod run;
mod sessions;
mod tmux;
mod top;
