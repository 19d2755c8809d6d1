//! The command-line flag of the watcher process, which `main` recognises on every platform.

/// The argument that runs `baleen-daemon` as the watcher of another daemon's children.
pub const WATCHER_FLAG: &str = "--watch-children";
