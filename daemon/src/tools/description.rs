//! Describes a tool call for display and scheduling, without running it.

use std::path::PathBuf;

use baleen_proto::text;

use super::arguments::MAX_INLINE_ARGUMENT_BYTES;
use crate::conversation::message::ToolArguments;
use crate::event::{ToolCallView, ToolKind};
use crate::workspace::paths::SessionWorkspace;

/// The size at which an argument is truncated in a call's title.
const MAX_TITLE_ARGUMENT_BYTES: usize = 120;

/// The properties of a call that are known before it runs.
#[derive(Default)]
pub struct ToolCallDescription {
    pub view: ToolCallView,
    /// Whether the call can run concurrently with adjacent calls.
    pub is_parallel: bool,
    /// Whether the call polls a background command, so that repeated results are not a loop.
    pub is_polling: bool,
}

/// A call's arguments before validation. An invalid call is displayed too, so every accessor
/// tolerates a missing or mistyped argument. None does I/O.
#[derive(Clone, Copy)]
pub struct UnvalidatedToolArguments<'a> {
    pub arguments: &'a ToolArguments,
    pub workspace: &'a SessionWorkspace,
}

impl ToolCallDescription {
    /// Returns the description of a sequential call that has only a `title`.
    pub fn from_title(title: &str) -> Self {
        Self {
            view: ToolCallView { title: title.into(), ..ToolCallView::default() },
            ..Self::default()
        }
    }
}

impl<'a> UnvalidatedToolArguments<'a> {
    pub fn get_string(self, name: &str) -> Option<&'a str> {
        self.arguments.get(name)?.as_str()
    }

    pub fn get_non_empty_string(self, name: &str) -> Option<&'a str> {
        self.get_string(name).filter(|value| !value.is_empty())
    }

    pub fn get_number(self, name: &str) -> Option<u32> {
        self.arguments.get(name)?.as_u64()?.try_into().ok()
    }

    /// Returns the `path` argument as an absolute path.
    pub fn get_path(self) -> Option<PathBuf> {
        let path = self.get_non_empty_string("path")?;
        (path.len() <= MAX_INLINE_ARGUMENT_BYTES).then(|| self.workspace.make_path_absolute(path))
    }

    /// Formats the string argument `name` for a title. A missing argument is empty.
    pub fn format_string(self, name: &str) -> String {
        format_title_argument(self.get_string(name).unwrap_or_default())
    }

    /// Formats the `path` argument for a title. A missing argument is empty.
    pub fn format_path(self) -> String {
        match self.get_path() {
            Some(path) => format_title_argument(&self.workspace.format_path(&path)),
            None => String::new(),
        }
    }

    /// Returns the description of a sequential call, located at the `path` and `offset` arguments.
    pub fn build_description(self, kind: ToolKind, title: String) -> ToolCallDescription {
        let location = self.get_path().map(|path| (path, self.get_number("offset")));
        let view = ToolCallView { title, kind, locations: Vec::from_iter(location) };
        ToolCallDescription { view, is_parallel: false, is_polling: false }
    }
}

/// Returns `value` as one line of at most [`MAX_TITLE_ARGUMENT_BYTES`], plus an ellipsis.
fn format_title_argument(value: &str) -> String {
    let head = &value[..value.floor_char_boundary(MAX_TITLE_ARGUMENT_BYTES)];
    text::sanitize_line(head) + if head.len() < value.len() { "…" } else { "" }
}
