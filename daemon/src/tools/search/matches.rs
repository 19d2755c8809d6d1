//! Retains the first results of a search in path order, regardless of their discovery order.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// The first `max_lines` output lines in path order, and enough further lines to show that the
/// limit was exceeded.
pub struct SortedSearchMatches {
    /// For each path, the text that follows it in each of its output lines.
    files: BTreeMap<PathBuf, Vec<String>>,
    line_count: usize,
    max_lines: usize,
}

impl SortedSearchMatches {
    pub fn new(max_lines: usize) -> Self {
        Self { files: BTreeMap::new(), line_count: 0, max_lines }
    }

    pub fn is_empty(&self) -> bool {
        self.line_count == 0
    }

    /// Returns whether more than `max_lines` lines were found.
    pub fn is_truncated(&self) -> bool {
        self.line_count > self.max_lines
    }

    /// Returns whether no result at or below `path` can be among the first lines.
    pub fn is_full_before(&self, path: &Path) -> bool {
        self.is_truncated() && self.files.last_key_value().is_some_and(|(last, _)| last < path)
    }

    /// Sets the `lines` of `path`, and evicts files that are now beyond the limit.
    pub fn insert_lines(&mut self, path: PathBuf, lines: Vec<String>) {
        self.line_count += lines.len();
        // Overlapping search roots yield a path twice.
        if let Some(replaced_lines) = self.files.insert(path, lines) {
            self.line_count -= replaced_lines.len();
        }
        while let Some(last) = self.files.last_entry()
            && self.line_count - last.get().len() > self.max_lines
        {
            self.line_count -= last.remove().len();
        }
    }

    /// Returns the first `max_lines` lines, each with its path.
    pub fn list_lines(&self) -> impl Iterator<Item = (&PathBuf, &String)> {
        let files = self.files.iter();
        files
            .flat_map(|(path, lines)| lines.iter().map(move |line| (path, line)))
            .take(self.max_lines)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retained_matches_are_independent_of_discovery_order() {
        let mut random = fastrand::Rng::with_seed(5);
        let mut paths = ["a/b", "a/c/d", "a.b", "b", "c", "d/e"].map(PathBuf::from);
        for _ in 0..50 {
            random.shuffle(&mut paths);
            let mut matches = SortedSearchMatches::new(4);
            for path in &paths {
                if !path.ancestors().any(|ancestor| matches.is_full_before(ancestor)) {
                    matches.insert_lines(path.clone(), vec![String::new(); 2]);
                }
            }
            assert!(matches.files.keys().eq(["a/b", "a/c/d", "a.b"].map(Path::new)), "{paths:?}");
        }
    }
}
