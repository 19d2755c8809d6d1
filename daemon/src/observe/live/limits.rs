//! The limits on the text that the live state retains.

/// The retained prefix of a label, a title or another name.
pub const MAX_NAME_BYTES: usize = 160;

/// The retained prefix of an error message or a path.
pub const MAX_MESSAGE_BYTES: usize = 512;

/// The retained prefix of a prompt, and the minimum retained suffix of streamed text.
pub const MAX_TEXT_BYTES: usize = 8 << 10;

/// The retained prefix of a tool call's arguments, and of its result.
pub const MAX_TOOL_BYTES: usize = 2 << 10;

/// A tool call is not tracked while this many calls of its turn are open.
pub const MAX_OPEN_CALLS: usize = 256;
