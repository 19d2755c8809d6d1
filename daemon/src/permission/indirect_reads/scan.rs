//! Searches directory trees and lists of paths for secret and denied files.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ignore::WalkBuilder;
use ignore::overrides::OverrideBuilder;

use super::read_set::{DirectoryTreeRead, SymlinkHandling};
use crate::event::markdown;
use crate::permission::rules::PermissionRuleSet;
use crate::permission::shell_parser::ParsedCommandLine;
use crate::util::cpu_task::{CancelFlag, run_cpu_task};
use crate::workspace::paths::{ResolvedPath, SessionWorkspace};

/// The reason that a line requires approval although allow rules cover it.
#[derive(Debug, thiserror::Error)]
pub enum SecretReadRisk {
    #[error("The command may read {}, which may hold secrets.", markdown::format_inline_code(.0))]
    SecretFile(String),
    #[error("The command may read {}, which a deny rule covers.", markdown::format_inline_code(.0))]
    DeniedFile(String),
    #[error(
        "The command may read files that it does not name, and they could not be checked for secrets."
    )]
    Unchecked,
}

/// Checks the files that one command line can read, on a low-priority thread.
#[derive(Clone)]
pub struct SecretFileScanner {
    pub command_line: Arc<ParsedCommandLine>,
    pub workspace: Arc<SessionWorkspace>,
    pub rules: Arc<PermissionRuleSet>,
}

impl SecretFileScanner {
    /// Checks the files of `tree`, relative to each possible working directory of the line.
    pub async fn check_tree(&self, tree: DirectoryTreeRead) -> Result<(), SecretReadRisk> {
        self.run_check(move |scanner, cancel_flag| {
            let Self { command_line, workspace, .. } = scanner;
            let roots = command_line.directories.iter().flat_map(|directory| {
                tree.roots
                    .iter()
                    .map(|root| workspace.make_path_absolute_from_base(directory, root))
            });
            let roots: BTreeSet<_> = roots.filter(|root| root.is_dir()).collect();
            roots.iter().try_for_each(|root| scanner.walk_directory(root, &tree, cancel_flag))
        })
        .await
    }

    /// Checks the paths that `list_paths` returns. That function may block.
    pub async fn check_paths(
        &self,
        list_paths: impl FnOnce() -> BTreeSet<PathBuf> + Send + 'static,
    ) -> Result<(), SecretReadRisk> {
        self.run_check(|scanner, cancel_flag| {
            list_paths().iter().try_for_each(|path| scanner.check_file(path, cancel_flag))
        })
        .await
    }

    /// Checks the words inside quoted code, such as the path in `sh -c 'cat ~/.netrc'`.
    pub async fn check_inline_code(&self) -> Result<(), SecretReadRisk> {
        if self.command_line.fallback_paths.is_empty() {
            return Ok(());
        }
        self.run_check(|scanner, _| {
            for argument in &scanner.command_line.fallback_paths {
                if argument.path.canonical.exists() {
                    scanner.check_resolved_path(&argument.path)?;
                }
            }
            Ok(())
        })
        .await
    }

    async fn run_check(
        &self,
        check: impl FnOnce(&Self, &CancelFlag) -> Result<(), SecretReadRisk> + Send + 'static,
    ) -> Result<(), SecretReadRisk> {
        let scanner = self.clone();
        let result = run_cpu_task(move |cancel_flag| check(&scanner, cancel_flag)).await;
        result.unwrap_or(Err(SecretReadRisk::Unchecked))
    }

    fn walk_directory(
        &self,
        root: &Path,
        tree: &DirectoryTreeRead,
        cancel_flag: &CancelFlag,
    ) -> Result<(), SecretReadRisk> {
        let mut globs = OverrideBuilder::new(root);
        for glob in &tree.globs {
            globs.add(glob).map_err(|_| SecretReadRisk::Unchecked)?;
        }
        let mut walk = WalkBuilder::new(root);
        walk.standard_filters(false).follow_links(tree.symlinks == SymlinkHandling::Followed);
        walk.overrides(globs.build().map_err(|_| SecretReadRisk::Unchecked)?);
        // An entry that fails here is unreadable for the command too.
        for entry in walk.build().flatten() {
            if cancel_flag.is_set() {
                return Err(SecretReadRisk::Unchecked);
            }
            if entry.file_type().is_some_and(|file_type| file_type.is_file()) {
                self.check_file(entry.path(), cancel_flag)?;
            }
        }
        Ok(())
    }

    fn check_file(&self, path: &Path, cancel_flag: &CancelFlag) -> Result<(), SecretReadRisk> {
        match self.workspace.resolve_path(path) {
            Ok(path) if !cancel_flag.is_set() => self.check_resolved_path(&path),
            _ => Err(SecretReadRisk::Unchecked),
        }
    }

    fn check_resolved_path(&self, path: &ResolvedPath) -> Result<(), SecretReadRisk> {
        if path.is_secret {
            Err(SecretReadRisk::SecretFile(self.workspace.format_path(&path.client_path)))
        } else if self.rules.is_read_denied(&path.canonical) {
            Err(SecretReadRisk::DeniedFile(self.workspace.format_path(&path.client_path)))
        } else {
            Ok(())
        }
    }
}
