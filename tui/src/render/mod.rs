//! Renders the daemon's responses as styled lines, for both the live view and the subcommands.
//!
//! All external text goes through [`layout::build_span`] or [`layout::wrap_text`], which remove
//! terminal control sequences.

pub mod format;
pub mod layout;
pub mod snapshot;
pub mod style;
pub mod table;
pub mod transcript;
