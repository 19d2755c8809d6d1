//! Tracks which lines of each file a model has read, so that it never overwrites unseen text.

use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Mutex;

use super::document::FileDocument;
use crate::util::sync::lock_mutex;
use crate::workspace::line_endings::TextFingerprint;
use crate::workspace::paths::ResolvedPath;

/// The version of each file that one model last read or wrote. It is empty in a new subagent and
/// in a session that is loaded from the store.
#[derive(Default)]
pub struct FileReadTracker {
    files: Mutex<HashMap<PathBuf, FileReadRecord>>,
}

/// How much of a file a change replaces.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FileEditScope {
    Partial,
    EntireFile,
}

/// The lines that one `read_file` returned.
pub struct PageLineRange {
    /// One-based line numbers.
    pub lines: Range<usize>,
    pub is_last: bool,
    /// Whether the page is a single line whose end is missing.
    pub is_truncated: bool,
}

/// The reason that a change could overwrite unseen text. The message is sent to the model.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnreadTextError {
    #[error("it has changed since you read it. Read it again, and keep those changes")]
    Changed,
    #[error(
        "it exists, and write_file would replace text that you have not read. Read it first, or \
         use edit_file"
    )]
    Unread,
    #[error(
        "write_file would replace line {line}, which you have not read. Read it first, from \
         offset {line}, or use edit_file"
    )]
    PartlyRead { line: usize },
    #[error("line {line} is too long to read, so write_file cannot replace it. Use edit_file")]
    LineTooLong { line: usize },
}

struct FileReadRecord {
    fingerprint: TextFingerprint,
    /// The lines that were in the model's context when it generated its latest response.
    coverage: LineCoverage,
    /// `coverage` plus the lines that calls of the latest response have read, if there are any.
    /// The model receives those lines only with the next request.
    pending_coverage: Option<LineCoverage>,
}

/// A set of lines of one version of a file.
#[derive(Clone, Default)]
struct LineCoverage {
    /// Sorted by start. A range that includes the last line ends at `usize::MAX`.
    ranges: Vec<Range<usize>>,
    truncated_line: Option<usize>,
}

impl FileReadTracker {
    /// Records that the model has received the results of all reads so far.
    pub fn commit_reads(&self) {
        for record in lock_mutex(&self.files).values_mut() {
            if let Some(coverage) = record.pending_coverage.take() {
                record.coverage = coverage;
            }
        }
    }

    /// Records that no file contents remain in the model's context.
    pub fn clear_coverage(&self) {
        for record in lock_mutex(&self.files).values_mut() {
            *record = FileReadRecord::new(record.fingerprint);
        }
    }

    /// Records a read of the version `fingerprint` of `path` that returned `page`. The page counts
    /// as seen after the next [`Self::commit_reads`].
    pub fn record_read(
        &self,
        path: &ResolvedPath,
        fingerprint: TextFingerprint,
        page: Option<PageLineRange>,
    ) {
        let mut files = lock_mutex(&self.files);
        let record =
            files.entry(path.canonical.clone()).or_insert_with(|| FileReadRecord::new(fingerprint));
        if record.fingerprint != fingerprint {
            *record = FileReadRecord::new(fingerprint);
        }
        if let Some(page) = page {
            record.pending_coverage.get_or_insert_with(|| record.coverage.clone()).add_page(page);
        }
    }

    /// Records that the model changed `document` to the version `fingerprint`.
    pub fn record_write(
        &self,
        document: &FileDocument,
        fingerprint: TextFingerprint,
        scope: FileEditScope,
    ) {
        // An edit moves lines, so only complete coverage carries over to the new version.
        let mut record = FileReadRecord::new(fingerprint);
        if scope == FileEditScope::EntireFile
            || self.check_edit(document, FileEditScope::EntireFile).is_ok()
        {
            record.coverage = LineCoverage::from_all_lines();
        } else if self.has_complete_pending_coverage(document) {
            record.pending_coverage = Some(LineCoverage::from_all_lines());
        }
        lock_mutex(&self.files).insert(document.path.canonical.clone(), record);
    }

    /// Fails if a change of `scope` to `document` could overwrite text that the model has not seen.
    pub fn check_edit(
        &self,
        document: &FileDocument,
        scope: FileEditScope,
    ) -> Result<(), UnreadTextError> {
        let replaces_text = scope == FileEditScope::EntireFile
            && document.get_text().is_some_and(|text| !text.is_empty());
        match lock_mutex(&self.files).get(&document.path.canonical) {
            Some(record) if record.fingerprint != document.fingerprint => {
                Err(UnreadTextError::Changed)
            }
            Some(record) if replaces_text => record.coverage.check_full_coverage(),
            None if replaces_text => Err(UnreadTextError::Unread),
            _ => Ok(()),
        }
    }

    fn has_complete_pending_coverage(&self, document: &FileDocument) -> bool {
        let files = lock_mutex(&self.files);
        let Some(record) = files.get(&document.path.canonical) else { return false };
        let Some(coverage) = &record.pending_coverage else { return false };
        record.fingerprint == document.fingerprint && coverage.check_full_coverage().is_ok()
    }
}

impl FileReadRecord {
    fn new(fingerprint: TextFingerprint) -> Self {
        Self { fingerprint, coverage: LineCoverage::default(), pending_coverage: None }
    }
}

impl LineCoverage {
    fn from_all_lines() -> Self {
        let all_lines = 1..usize::MAX;
        Self { ranges: vec![all_lines], truncated_line: None }
    }

    fn add_page(&mut self, PageLineRange { lines, is_last, is_truncated }: PageLineRange) {
        if is_truncated {
            self.truncated_line = Some(lines.start);
            return;
        }
        let range = if is_last { lines.start..usize::MAX } else { lines };
        let index = self.ranges.partition_point(|existing| existing.start < range.start);
        self.ranges.insert(index, range);
    }

    /// Fails unless the set contains every line of the file.
    fn check_full_coverage(&self) -> Result<(), UnreadTextError> {
        let mut first_unread_line = 1;
        for range in &self.ranges {
            if range.start <= first_unread_line {
                first_unread_line = first_unread_line.max(range.end);
            }
        }
        match (first_unread_line, self.truncated_line) {
            (usize::MAX, _) => Ok(()),
            (_, Some(line)) => Err(UnreadTextError::LineTooLong { line }),
            _ if self.ranges.is_empty() => Err(UnreadTextError::Unread),
            (line, None) => Err(UnreadTextError::PartlyRead { line }),
        }
    }
}
