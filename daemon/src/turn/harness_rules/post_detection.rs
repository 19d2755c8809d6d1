//! Detects a post: a tool result that contains the id of a published event.

use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};

/// The number of characters at the start of a result that are searched for an event id.
const SEARCHED_CHARS: usize = 8192;

/// Returns the 64 hex digits that follow the key `event_id` in the first [`SEARCHED_CHARS`] of `text`.
pub fn find_event_id(text: &str) -> Option<&str> {
    const KEY: &[u8] = b"event_id";
    static EVENT_ID: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r#"(?i)\bevent_id(?:\\*["']|[\s:=])+([0-9a-f]{64})(?:[^0-9a-f]|$)"#;
        RegexBuilder::new(pattern).unicode(false).build().expect("the pattern is valid")
    });
    let end = text.char_indices().nth(SEARCHED_CHARS).map_or(text.len(), |(end, _)| end);
    // One more byte shows whether the digits continue past `end`.
    let searched = &text.as_bytes()[..text.len().min(end + 1)];
    // A daemon whose tools never post does not compile the regex.
    if !searched.windows(KEY.len()).any(|window| window.eq_ignore_ascii_case(KEY)) {
        return None;
    }
    let id = EVENT_ID.captures(searched)?.get(1)?;
    text[..end].get(id.range())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_id_must_end_within_the_searched_characters() {
        let id = "aB".repeat(32);
        let build_text = |padding| format!("{}event_id={id}", "é".repeat(padding));
        assert_eq!(find_event_id(&build_text(SEARCHED_CHARS - 73)), Some(&*id));
        assert_eq!(find_event_id(&build_text(SEARCHED_CHARS - 72)), None);
        assert_eq!(find_event_id(&(build_text(SEARCHED_CHARS - 73) + "0")), None);
    }
}
