//! Builds the diff that the user reviews for a file change.

use super::document::FileDocument;
use crate::event::DisplayContent;
use crate::workspace::line_endings::normalize_text;

/// The diff of a larger file contains only the changed lines and [`CONTEXT_LINES`] around them.
const MAX_FULL_DIFF_BYTES: usize = 256 << 10;

const CONTEXT_LINES: usize = 3;

/// Returns the diff from `document` to `new_text`, with LF line endings and no byte order mark.
pub fn build_diff(document: &FileDocument, new_text: &str) -> DisplayContent {
    let old_text = document.get_text().map(normalize_text);
    let new_text = normalize_text(new_text);
    let path = document.path.client_path.clone();
    match old_text.as_deref() {
        Some(old_text) if old_text.len() > MAX_FULL_DIFF_BYTES => {
            let (old_hunk, new_hunk) = trim_common_lines(old_text, &new_text);
            DisplayContent::Diff { path, old: Some(old_hunk.into()), new: new_hunk.into() }
        }
        old_text => {
            DisplayContent::Diff { path, old: old_text.map(Into::into), new: new_text.into() }
        }
    }
}

/// Removes the common leading and trailing lines of both texts, except for [`CONTEXT_LINES`].
fn trim_common_lines<'a>(old_text: &'a str, new_text: &'a str) -> (&'a str, &'a str) {
    let split_lines = |text: &'a str| text.split_inclusive('\n');
    let head_bytes = count_trimmable_bytes(split_lines(old_text).zip(split_lines(new_text)));
    let old_text = &old_text[head_bytes..];
    let new_text = &new_text[head_bytes..];
    let tail_bytes =
        count_trimmable_bytes(split_lines(old_text).rev().zip(split_lines(new_text).rev()));
    (&old_text[..old_text.len() - tail_bytes], &new_text[..new_text.len() - tail_bytes])
}

/// Returns the size of the leading equal `line_pairs`, without the last [`CONTEXT_LINES`] of them.
fn count_trimmable_bytes<'a>(line_pairs: impl Iterator<Item = (&'a str, &'a str)>) -> usize {
    let equal_pairs = line_pairs.take_while(|(old_line, new_line)| old_line == new_line);
    let lengths: Vec<_> = equal_pairs.map(|(line, _)| line.len()).collect();
    lengths.iter().rev().skip(CONTEXT_LINES).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trimming_retains_three_context_lines_around_the_change() {
        let old_text = "1\n2\n3\n4\n5\n6\n7\n8\n9\n";
        let new_text = old_text.replace('5', "five");
        let expected = ("2\n3\n4\n5\n6\n7\n8\n", "2\n3\n4\nfive\n6\n7\n8\n");
        assert_eq!(trim_common_lines(old_text, &new_text), expected);
    }
}
