//! The command line. Each subcommand is a module whose arguments type has a `run_command` method.

mod cancel;
mod cli;
mod completions;
mod doctor;
mod login;
mod logout;
mod logs;
mod manpages;
mod restart;
mod run;
mod service;
mod sessions;
mod status;
mod stop;
mod top;
mod usage;
mod web;

pub use self::cli::BaleenCli;
