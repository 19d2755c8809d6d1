//! Converts between a file's saved format and the normalised text that the model reads, which has
//! LF line endings and no byte order mark.

use std::borrow::Cow;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag};

const BOM: char = '\u{feff}';

/// A hash of a text that ignores its line endings and byte order mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TextFingerprint(u64);

/// The byte order mark and line endings of a text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TextFormat {
    has_bom: bool,
    /// `None` if the text has no line break.
    line_ending: Option<LineEnding>,
}

/// The line ending that a text uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum LineEnding {
    Lf,
    CrLf,
    Cr,
    Mixed,
}

impl TextFormat {
    pub fn from_text(text: &str) -> Self {
        let line_ending = match (text.matches('\n').count(), text.matches("\r\n").count()) {
            (0, _) => text.contains('\r').then_some(LineEnding::Cr),
            (_, 0) => Some(LineEnding::Lf),
            (lf_count, crlf_count) if lf_count == crlf_count => Some(LineEnding::CrLf),
            _ => Some(LineEnding::Mixed),
        };
        Self { has_bom: text.starts_with(BOM), line_ending }
    }

    /// Whether a text in this format has another byte order mark or line ending than one in `other`.
    pub fn conflicts_with(self, other: Self) -> bool {
        self.has_bom != other.has_bom
            || self.line_ending.zip(other.line_ending).is_some_and(|(own, other)| own != other)
    }
}

impl fmt::Display for TextFormat {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let line_ending = match self.line_ending {
            None => "no",
            Some(LineEnding::Lf) => "LF",
            Some(LineEnding::CrLf) => "CRLF",
            Some(LineEnding::Cr) => "CR",
            Some(LineEnding::Mixed) => "mixed",
        };
        let article = if self.has_bom { "a" } else { "no" };
        write!(f, "{line_ending} line endings and {article} byte order mark")
    }
}

impl TextFingerprint {
    /// Hashes `saved`, where `None` represents a missing file.
    pub fn from_contents(saved: Option<&str>) -> Self {
        let mut hasher = DefaultHasher::new();
        saved.map(|saved| convert_all_endings_to_lf(strip_bom(saved))).hash(&mut hasher);
        Self(hasher.finish())
    }
}

/// Returns `saved` in the normalised form that the model reads.
pub fn normalize_text(saved: &str) -> Cow<'_, str> {
    let text = strip_bom(saved);
    if has_cr_line_endings(text) {
        convert_all_endings_to_lf(text)
    } else {
        convert_crlf_to_lf(text)
    }
}

/// Replaces each CRLF in `text` with LF. A lone CR is preserved.
pub fn convert_crlf_to_lf(text: &str) -> Cow<'_, str> {
    if text.contains('\r') { text.replace("\r\n", "\n").into() } else { text.into() }
}

/// Applies the byte order mark and line endings of `saved` to the normalised text `new`.
pub fn restore_format(saved: &str, new: &str) -> String {
    let old = strip_bom(saved);
    let bom = &saved[..saved.len() - old.len()];
    let lf_count = old.matches('\n').count();
    let body = match old.matches("\r\n").count() {
        0 if has_cr_line_endings(old) => new.replace('\n', "\r"),
        0 => new.into(),
        crlf_count if crlf_count == lf_count => new.replace('\n', "\r\n"),
        crlf_count => {
            restore_mixed_endings(old, new, if crlf_count * 2 > lf_count { "\r\n" } else { "\n" })
        }
    };
    bom.to_owned() + &body
}

/// Returns the text that replaces `saved` when `write_file` is given `content`.
///
/// The model reads normalised text, so normalised `content` gets the format of `saved`. `content`
/// is written literally if it contains CR or a byte order mark, or if it differs from `saved` only
/// in its format.
pub fn resolve_format(saved: &str, content: &str) -> String {
    let body = strip_bom(content);
    let normalized_body = normalize_text(content);
    if saved.is_empty() || normalized_body == normalize_text(saved) {
        return content.into();
    }
    let mut text =
        if normalized_body == body { restore_format(strip_bom(saved), body) } else { body.into() };
    if saved.starts_with(BOM) || content.starts_with(BOM) {
        text.insert(0, BOM);
    }
    text
}

/// Returns the editor's `buffer` in the format of `on_disk`, since an editor may hide the byte
/// order mark, the line endings and the final newline.
pub fn convert_buffer_to_disk_format(buffer: &str, on_disk: &str) -> String {
    let buffer_body = strip_bom(buffer);
    let saved = strip_bom(on_disk);
    let normalized = convert_all_endings_to_lf(saved);
    if [Some(&*normalized), normalized.strip_suffix('\n')]
        .contains(&Some(&*convert_all_endings_to_lf(buffer_body)))
    {
        return on_disk.into();
    }
    let bom = [buffer, on_disk].iter().any(|text| text.starts_with(BOM)).then_some(BOM);
    let body = if buffer_body.contains('\r') {
        buffer_body.into()
    } else {
        restore_format(saved, buffer_body)
    };
    String::from_iter(bom) + &body
}

/// Converts `saved` to the format in which the editor presents `on_disk` as `buffer`.
pub fn convert_to_buffer_format<'a>(saved: &'a str, on_disk: &str, buffer: &str) -> Cow<'a, str> {
    let text = if buffer.starts_with(BOM) { saved } else { strip_bom(saved) };
    if on_disk.contains('\r') && !buffer.contains('\r') {
        convert_all_endings_to_lf(text)
    } else {
        text.into()
    }
}

/// Whether `bytes`, the start of a file, are not text in any supported encoding.
pub fn is_binary(bytes: &[u8]) -> bool {
    const SAMPLE_LENGTH: usize = 8 << 10;
    match encoding_rs::Encoding::for_bom(bytes) {
        // UTF-32 begins like UTF-16, but every other unit is zero.
        Some((_, 2)) => bytes.chunks(2).take(SAMPLE_LENGTH).any(|unit| unit == [0, 0]),
        _ => bytes[..bytes.len().min(SAMPLE_LENGTH)].contains(&0),
    }
}

fn strip_bom(text: &str) -> &str {
    text.strip_prefix(BOM).unwrap_or(text)
}

fn convert_all_endings_to_lf(text: &str) -> Cow<'_, str> {
    if text.contains('\r') {
        convert_crlf_to_lf(text).replace('\r', "\n").into()
    } else {
        text.into()
    }
}

fn has_cr_line_endings(text: &str) -> bool {
    !text.contains('\n') && text.contains('\r')
}

/// Gives each line of `new` the ending of the line of `old` that it replaces. Inserted lines get
/// `default_ending`.
fn restore_mixed_endings(old: &str, new: &str, default_ending: &str) -> String {
    fn split_lines(text: &str) -> Vec<&str> {
        text.split_inclusive('\n').collect()
    }
    let normalized_old = convert_crlf_to_lf(old);
    let saved = split_lines(old);
    let old = split_lines(&normalized_old);
    let new = split_lines(new);
    let deadline = Some(Instant::now() + Duration::from_secs(1));
    let mut text = String::new();
    for operation in similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, deadline) {
        let (DiffTag::Equal | DiffTag::Replace | DiffTag::Insert, old_range, new_range) =
            operation.as_tag_tuple()
        else {
            continue;
        };
        let mut replaced = saved[old_range].iter();
        for line in &new[new_range] {
            let ending = match replaced.next() {
                Some(line) if line.ends_with("\r\n") => "\r\n",
                Some(line) if line.ends_with('\n') => "\n",
                _ => default_ending,
            };
            text.extend(line.strip_suffix('\n').map_or([line, ""], |line| [line, ending]));
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn new_text_gets_the_format_of_the_saved_text() {
        let check = |saved, new, expected| assert_eq!(restore_format(saved, new), expected);
        check("\u{feff}a\r\nb", "a\nx\nb", "\u{feff}a\r\nx\r\nb");
        check("a\rb\r", "a\nx\n", "a\rx\r");
        check("a\r\nb\nc\r\nd\r\n", "a\nB\nc\nnew\nd\n", "a\r\nB\nc\r\nnew\r\nd\r\n");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..ProptestConfig::default() })]

        #[test]
        fn text_that_is_not_edited_keeps_its_bytes(saved in "\u{feff}?[aé \r\n]{0,24}") {
            prop_assert_eq!(restore_format(&saved, &normalize_text(&saved)), saved);
        }
    }
}
