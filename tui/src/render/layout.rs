//! Sanitises text, and fits it to a width in terminal cells.

use std::iter;

use baleen_proto::text;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

/// Builds a single-line span from `content`, without control characters.
pub fn build_span(content: impl AsRef<str>, style: Style) -> Span<'static> {
    Span::styled(text::sanitize_text(content.as_ref()).replace(['\n', '\t'], " "), style)
}

/// Truncates `span` to `width` cells, the last of which is an ellipsis if text was removed.
pub fn truncate_span(span: Span<'static>, width: usize) -> Span<'static> {
    if span.width() <= width {
        return span;
    }
    let ellipsis = if width == 0 { "" } else { "…" };
    let prefix = &span.content[..get_prefix_length(&span.content, width.saturating_sub(1))];
    Span::styled(format!("{prefix}{ellipsis}"), span.style)
}

/// Sanitises `content`, and wraps it into lines of at most `width` cells.
///
/// The first line starts with `prefix`, and the others are indented by its width.
pub fn wrap_text(
    prefix: Span<'static>,
    content: &str,
    style: Style,
    width: usize,
) -> Vec<Line<'static>> {
    let indent = Span::raw(" ".repeat(prefix.width()));
    // No character is wider than two cells, so each line consumes at least one.
    let text_width = width.saturating_sub(prefix.width()).max(2);
    let mut prefixes = iter::once(prefix).chain(iter::repeat(indent));
    let mut lines = Vec::new();
    for mut remainder in text::sanitize_text(content).replace('\t', "    ").lines() {
        loop {
            let (line_text, tail) = remainder.split_at(find_line_break(remainder, text_width));
            let span = Span::styled(line_text.to_owned(), style);
            lines.push(prefixes.next().into_iter().chain([span]).collect());
            remainder = tail;
            if remainder.is_empty() {
                break;
            }
        }
    }
    lines
}

/// Returns the byte offset at which to break `text`: after a space, if the second half of the
/// first `width` cells has one.
fn find_line_break(text: &str, width: usize) -> usize {
    let max_length = get_prefix_length(text, width).max(text.ceil_char_boundary(1));
    match text[..max_length].rfind(' ') {
        Some(offset) if offset > max_length / 2 && max_length < text.len() => offset + 1,
        _ => max_length,
    }
}

/// Returns the byte length of the longest prefix of the sanitised `text` that fits `width` cells.
fn get_prefix_length(text: &str, width: usize) -> usize {
    let mut used_width = 0;
    let mut length = 0;
    for grapheme in Span::raw(text).styled_graphemes(Style::new()) {
        used_width += grapheme.symbol.width();
        if used_width > width {
            break;
        }
        length += grapheme.symbol.len();
    }
    length
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_characters_are_not_split_and_do_not_exceed_the_width() {
        assert_eq!(truncate_span("鯨鯨鯨".into(), 4).content, "鯨…");
        let lines = wrap_text("> ".into(), "three four\n\n鯨鯨鯨鯨", Style::new(), 9);
        let lines: Vec<_> = lines.iter().map(Line::to_string).collect();
        assert_eq!(lines, ["> three ", "  four", "  ", "  鯨鯨鯨", "  鯨"]);
    }
}
