//! The paths that a search covers.

use crate::permission::ToolAction;
use crate::tools::context::ToolContext;
use crate::tools::result::ToolResult;
use crate::util::sync::run_blocking_task;
use crate::workspace::paths::ResolvedPath;

/// The roots of a search, and the filters that its arguments specify.
pub struct SearchScope {
    pub roots: Vec<ResolvedPath>,
    /// A filter in the syntax of ripgrep's `--glob`.
    pub glob: Option<String>,
    /// The depth at which the walk stops. Matching directories at that depth are listed like files.
    pub max_depth: Option<usize>,
}

impl SearchScope {
    /// Returns the scope of a search in `path`, or in all workspace roots if that is `None`, and
    /// the action to authorise for it.
    pub async fn resolve_roots(
        context: &ToolContext,
        path: Option<&str>,
        glob: Option<String>,
    ) -> ToolResult<(Self, ToolAction)> {
        let roots = match path {
            Some(path) => vec![context.get_file_io().resolve_path(path).await?],
            None => {
                let workspace = context.shared.workspace.clone();
                run_blocking_task(move || workspace.resolve_roots()).await
            }
        };
        let action = context.classify_read(&roots[0]).await;
        Ok((Self { roots, glob, max_depth: None }, action))
    }
}
