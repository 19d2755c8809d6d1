//! Extracts a range of lines from a text file, and formats it for the model.

use std::fmt::Write;
use std::io::{self, BufRead, Read};

use super::read_tracker::PageLineRange;

/// The maximum size of a page. It is below the limit on a result, which also holds notes.
const MAX_PAGE_BYTES: usize = 48 << 10;

const NOT_UTF8_NOTE: &str = "[This file is not UTF-8, so it cannot be edited. \
                             \u{fffd} stands for bytes that could not be decoded.]";

/// The lines that a `read_file` call requests.
#[derive(Clone, Copy)]
pub struct FilePageRequest {
    /// One-based.
    pub first_line: usize,
    pub max_lines: usize,
}

/// Consecutive lines of a file.
#[derive(Default)]
pub struct FilePage {
    pub text: String,
    /// Whether invalid UTF-8 was replaced with U+FFFD.
    pub is_lossy: bool,
    first_line: usize,
    line_count: usize,
    /// Whether the page is a single line that exceeds [`MAX_PAGE_BYTES`].
    is_truncated: bool,
    is_last: bool,
}

impl FilePage {
    /// Reads the lines of `request` from `source`, as many as fit in [`MAX_PAGE_BYTES`].
    pub fn from_reader(mut source: impl BufRead, request: FilePageRequest) -> io::Result<Self> {
        let FilePageRequest { first_line, max_lines } = request;
        let mut skipped_count = 0;
        while skipped_count + 1 < first_line && source.skip_until(b'\n')? > 0 {
            skipped_count += 1;
        }
        let mut page = Self { first_line, ..Self::default() };
        let mut bytes = Vec::new();
        loop {
            page.is_last = source.fill_buf()?.is_empty();
            if page.is_last || page.line_count == max_lines {
                break;
            }
            let line_start = bytes.len();
            let max_line_bytes = (MAX_PAGE_BYTES + 1 - line_start) as u64;
            source.by_ref().take(max_line_bytes).read_until(b'\n', &mut bytes)?;
            if bytes.len() <= MAX_PAGE_BYTES {
                page.line_count += 1;
                continue;
            }
            if line_start == 0 {
                page.is_truncated = true;
                page.line_count = 1;
                let incomplete_count =
                    bytes.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
                bytes.truncate(bytes.len() - incomplete_count);
            } else {
                bytes.truncate(line_start);
            }
            break;
        }
        if page.line_count == 0 && first_line > 1 {
            let cause = format!("it has {skipped_count} lines, so no line {first_line}");
            return Err(io::Error::other(cause));
        }
        page.is_lossy = str::from_utf8(&bytes).is_err();
        page.text = String::from_utf8_lossy(&bytes).into_owned();
        Ok(page)
    }

    pub fn get_range(&self) -> PageLineRange {
        let lines = self.first_line..self.first_line + self.line_count;
        PageLineRange { lines, is_last: self.is_last, is_truncated: self.is_truncated }
    }

    /// Returns a sentence that names the page's line numbers.
    pub fn format_summary(&self) -> String {
        match self.line_count {
            0 => "The file is empty.".into(),
            1 => format!("Line {}.", self.first_line),
            count => format!("Lines {} to {}.", self.first_line, self.first_line + count - 1),
        }
    }

    /// Returns the unmodified lines, followed by notes on truncation, the next page and encoding.
    pub fn into_result_text(self) -> String {
        let summary = self.format_summary();
        if self.line_count == 0 {
            return format!("[{summary}]");
        }
        let next_line = self.first_line + self.line_count;
        let mut text = self.text;
        if self.is_truncated {
            let _ = write!(
                text,
                "\n[{summary} It is cut at {} KiB. Any further lines begin at offset {next_line}.]",
                MAX_PAGE_BYTES >> 10
            );
        } else if !self.is_last {
            let _ = write!(text, "\n[{summary} Go on with offset {next_line}.]");
        }
        if self.is_lossy {
            text.extend(["\n", NOT_UTF8_NOTE]);
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render_page(text: &str, first_line: usize, max_lines: usize) -> String {
        FilePage::from_reader(text.as_bytes(), FilePageRequest { first_line, max_lines })
            .map_or_else(|error| error.to_string(), FilePage::into_result_text)
    }

    #[test]
    fn every_page_but_the_last_names_the_next_offset() {
        assert_eq!(render_page("a\nb\nc", 1, 2), "a\nb\n\n[Lines 1 to 2. Go on with offset 3.]");
        assert_eq!(render_page("a\nb\nc", 2, 2), "b\nc");
        assert_eq!(render_page("a\nb\n", 3, 2), "it has 2 lines, so no line 3");
        assert_eq!(render_page("", 1, 2), "[The file is empty.]");
    }

    #[test]
    fn an_oversized_line_is_returned_on_a_separate_page() {
        let text = format!("a\n{}\nb\n", "é".repeat(MAX_PAGE_BYTES));
        assert_eq!(render_page(&text, 1, 9), "a\n\n[Line 1. Go on with offset 2.]");
        let suffix = "éé\n[Line 2. It is cut at 48 KiB. Any further lines begin at offset 3.]";
        assert!(render_page(&text, 2, 9).ends_with(suffix));
        assert_eq!(render_page(&text, 3, 9), "b\n");
    }
}
