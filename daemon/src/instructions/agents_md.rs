//! `AGENTS.md` files, formatted as sections of the model's context.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::loader::{InstructionLoader, InstructionSource};
use crate::util::sync::lock_mutex;
use crate::workspace::paths::{ResolvedPath, SessionWorkspace};

const AGENTS_FILE_NAME: &str = "AGENTS.md";

/// The directories below the workspace roots whose `AGENTS.md` is in one model's context.
#[derive(Default)]
pub struct VisitedInstructionDirectories(Mutex<HashSet<PathBuf>>);

impl VisitedInstructionDirectories {
    pub fn clear_directories(&self) {
        lock_mutex(&self.0).clear();
    }

    /// Marks the directories between the workspace root and `path` as visited. Returns those that
    /// were not visited before, outermost first.
    pub(super) fn visit_ancestors(
        &self,
        path: &ResolvedPath,
        workspace: &SessionWorkspace,
    ) -> Vec<PathBuf> {
        let mut new_directories = Vec::new();
        if !path.is_in_workspace {
            return new_directories;
        }
        let mut visited = lock_mutex(&self.0);
        for directory in path.client_path.ancestors().skip(1) {
            if workspace.get_roots().iter().any(|root| root == directory) {
                break;
            }
            if visited.insert(directory.to_owned()) {
                new_directories.push(directory.to_owned());
            }
        }
        new_directories.reverse();
        new_directories
    }
}

/// Returns the `AGENTS.md` of `directory` as a tagged section, unless the file is missing, empty
/// or unusable. Blocks on file I/O.
pub fn load_section(
    loader: &InstructionLoader,
    directory: &Path,
    source: InstructionSource,
) -> Option<String> {
    let path = directory.join(AGENTS_FILE_NAME);
    let text = loader.load_file(&path, source)?;
    if text.is_empty() {
        return None;
    }
    Some(format!("\n\n<instructions from={path:?}>\n{text}\n</instructions>"))
}
