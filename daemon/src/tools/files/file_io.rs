//! The services with which file tools resolve, read and write paths.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use crate::event::ToolOutput;
use crate::interaction::SessionClient;
use crate::tools::arguments::MAX_INLINE_ARGUMENT_BYTES;
use crate::tools::result::ToolResult;
use crate::util::sync::run_blocking_task;
use crate::workspace::paths::{ResolvedPath, SessionWorkspace};

/// The workspace and the client through which an agent accesses files.
#[derive(Clone, Copy)]
pub struct FileIo<'a> {
    pub workspace: &'a Arc<SessionWorkspace>,
    pub client: &'a dyn SessionClient,
    /// The client's umask, for new files and directories.
    pub umask: Option<u32>,
}

impl FileIo<'_> {
    /// Resolves `path` on a blocking thread.
    pub async fn resolve_path(self, path: impl AsRef<Path>) -> ToolResult<ResolvedPath> {
        let path = path.as_ref();
        if path.as_os_str().len() > MAX_INLINE_ARGUMENT_BYTES {
            let limit_kib = MAX_INLINE_ARGUMENT_BYTES >> 10;
            let message = format!("Cannot use a path of over {limit_kib} KiB.");
            return Err(ToolOutput::from_error(message));
        }
        let workspace = self.workspace.clone();
        let path = path.to_owned();
        run_blocking_task(move || {
            workspace.resolve_path(&path).map_err(|error| {
                ToolOutput::from_error(format!("Cannot use {}: {error}.", path.display()))
            })
        })
        .await
    }

    /// Returns the failed output "Cannot `operation` `path`: `cause`."
    pub fn report_error(
        self,
        operation: &str,
        path: &ResolvedPath,
        cause: impl Display,
    ) -> ToolOutput {
        let name = self.workspace.format_path(&path.requested);
        ToolOutput::from_error(format!("Cannot {operation} {name}: {cause}."))
    }
}
