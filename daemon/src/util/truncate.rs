//! Truncates text for the model, retaining its head and tail.

/// The maximum size of a tool result that is sent to the model.
pub const MAX_RESULT_BYTES: usize = 64 << 10;

/// Returns `text` in at most `max_bytes`: its head, a marker line that ends in `note`, and its tail.
pub fn truncate_middle(text: &str, max_bytes: usize, note: &str) -> String {
    /// The space reserved for the marker line, without `note`.
    const MARKER_BYTES: usize = 80;
    /// The maximum number of bytes dropped from each part to align it to a line boundary.
    const MAX_ALIGNMENT_BYTES: usize = 512;
    if text.len() <= max_bytes {
        return text.into();
    }
    let part_bytes = max_bytes.saturating_sub(MARKER_BYTES + note.len()) / 2;
    let mut head = &text[..text.floor_char_boundary(part_bytes)];
    if let Some(newline_offset) = head.rfind('\n')
        && head.len() - newline_offset < MAX_ALIGNMENT_BYTES
    {
        head = &head[..newline_offset];
    }
    let mut tail = &text[text.ceil_char_boundary(text.len() - part_bytes)..];
    if let Some(newline_offset) = tail.find('\n')
        && newline_offset < MAX_ALIGNMENT_BYTES
    {
        tail = &tail[newline_offset + 1..];
    }
    let omitted_bytes = text.len() - head.len() - tail.len();
    format!("{head}\n[… {omitted_bytes} of {} bytes were cut here.{note} …]\n{tail}", text.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn truncation_retains_head_and_tail_within_the_limit_for_any_character_width() {
        for filler in ["x", "é", "🐋", "line\n"] {
            let text = format!("first{}last", filler.repeat(5000));
            for max_bytes in 1000..1008 {
                let truncated = truncate_middle(&text, max_bytes, " See elsewhere.");
                let byte_count = truncated.len();
                assert!(byte_count <= max_bytes && byte_count > max_bytes - 100, "{byte_count}");
                assert!(truncated.starts_with("first") && truncated.ends_with("last"));
                assert!(truncated.contains("bytes were cut here. See elsewhere."));
            }
        }
    }
}
