//! Describes the set of files that a command can read without naming them.

use std::path::PathBuf;

/// Files that a command can read in addition to those in its arguments.
#[derive(Debug, PartialEq)]
pub enum IndirectFileRead {
    Tree(DirectoryTreeRead),
    Listed(FileListingCommand),
    /// Files that cannot be determined before the command runs.
    Unknown,
}

/// The files below some directories, regardless of ignore files.
#[derive(Debug, PartialEq)]
pub struct DirectoryTreeRead {
    /// Words that can be directories. Those that are not are skipped.
    pub roots: Vec<String>,
    /// Filters for the files, in the syntax of ripgrep's `--glob`.
    pub globs: Vec<String>,
    pub symlinks: SymlinkHandling,
}

/// How a program treats the symbolic links below a directory.
#[derive(Debug, PartialEq)]
pub enum SymlinkHandling {
    Followed,
    Skipped,
}

/// A read-only variant of a command, which prints the NUL-terminated paths of the files that the
/// command reads.
#[derive(Debug, PartialEq)]
pub struct FileListingCommand {
    pub program: String,
    pub arguments: Vec<String>,
    pub base: ListingBaseDirectory,
    /// What to scan instead if `program` is not in the client's `PATH`. The `PATH` of an editor's
    /// terminal can still contain it.
    pub fallback: DirectoryTreeRead,
}

/// The directory that a listing's paths are relative to.
#[derive(Clone, Debug, PartialEq)]
pub enum ListingBaseDirectory {
    WorkingDirectory,
    /// The root of the repository that contains this path, which is relative to the working
    /// directory.
    Repository(PathBuf),
}

impl DirectoryTreeRead {
    /// Returns all files below the directories in `arguments`, including option values such as
    /// `--directory=a` and `-Ca`.
    pub fn from_arguments(arguments: &[String]) -> Self {
        let option_values = arguments.iter().filter_map(|word| {
            let option = word.strip_prefix('-')?;
            option.split_once('=').map(|(_, value)| value).or(option.get(1..))
        });
        let words = arguments.iter().map(String::as_str).chain(option_values);
        let roots = words.filter(|word| !word.is_empty()).map(String::from).collect();
        Self { roots, globs: Vec::new(), symlinks: SymlinkHandling::Followed }
    }

    /// Returns all files below the working directory and the directories in `arguments`.
    pub fn from_working_directory(arguments: &[String]) -> Self {
        let mut tree = Self::from_arguments(arguments);
        tree.roots.push(".".into());
        tree
    }
}
