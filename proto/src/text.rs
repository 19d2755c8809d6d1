//! Trims user input, and sanitises text from models, tools and clients for display on a terminal.
//!
//! Sanitised text contains no control character other than newline and tab, so concatenating it
//! cannot form an escape sequence.

use anstyle_parse::state::{State, state_change};

/// Sanitises text that arrives in chunks.
///
/// CSI sequences, which set colours and move the cursor, are removed even if they span chunks.
/// Other sequences lose only their ESC, so that an unterminated OSC string cannot hide the text
/// after it. Carriage returns are removed, and other control characters become visible symbols.
#[derive(Debug, Default)]
pub struct TerminalSanitizer {
    state: State,
}

impl TerminalSanitizer {
    /// Returns the displayable part of `chunk`.
    pub fn sanitize_chunk(&mut self, chunk: &str) -> String {
        let mut output = String::with_capacity(chunk.len());
        for character in chunk.chars() {
            if let Some(state) = advance_csi_parser(self.state, character) {
                self.state = state;
                continue;
            }
            self.state = State::Ground;
            if character != '\r' {
                output.push(to_visible_char(character));
            }
        }
        output
    }
}

/// Returns the state after `character`, or `None` if it neither is ESC nor continues a CSI sequence.
fn advance_csi_parser(state: State, character: char) -> Option<State> {
    match (state, character) {
        (_, '\x1b') => Some(State::Escape),
        (State::Ground, _) => None,
        (_, ' '..='~') => match state_change(state, character as u8).0 {
            // `Anywhere` means that the state does not change.
            State::Anywhere => Some(state),
            next_state if state == State::Escape && next_state != State::CsiEntry => None,
            next_state => Some(next_state),
        },
        _ => None,
    }
}

/// Sanitises a complete `text` with a [`TerminalSanitizer`].
pub fn sanitize_text(text: &str) -> String {
    TerminalSanitizer::default().sanitize_chunk(text)
}

/// Sanitises `text` like [`sanitize_text`], and collapses each run of whitespace to one space.
pub fn sanitize_line(text: &str) -> String {
    sanitize_text(text).split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Replaces each control character in `text` with a visible symbol. Nothing is removed, so a user
/// who approves the text sees all of it.
pub fn escape_control_characters(text: &str) -> String {
    text.chars().map(to_visible_char).collect()
}

/// Escapes the control characters that JSON allows unescaped. The result is equivalent to the JSON
/// text `encoded`.
pub fn sanitize_json(encoded: &str) -> String {
    let mut output = String::with_capacity(encoded.len());
    for character in encoded.chars() {
        if to_visible_char(character) == character {
            output.push(character);
        } else {
            output += &format!("\\u{:04x}", u32::from(character));
        }
    }
    output
}

/// Trims whitespace, byte order marks and the zero-width characters that come with pasted text.
pub fn trim_invisible_characters(value: &str) -> &str {
    value.trim_matches(|character: char| {
        character.is_whitespace()
            || matches!(character, '\u{feff}' | '\u{200b}'..='\u{200f}' | '\u{2060}')
    })
}

/// Returns `value` after [`trim_invisible_characters`], or `None` if nothing remains.
pub fn get_non_blank_text(value: &str) -> Option<&str> {
    Some(trim_invisible_characters(value)).filter(|value| !value.is_empty())
}

fn to_visible_char(character: char) -> char {
    match character {
        '\n' | '\t' => character,
        '\0'..='\x1f' => char::from_u32(0x2400 + u32::from(character)).unwrap_or('\u{fffd}'),
        // The second and third ranges are bidirectional controls, which reorder the text around
        // them.
        '\x7f'..='\u{9f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => '\u{fffd}',
        _ => character,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn color_sequences_are_removed_and_other_text_is_preserved() {
        assert_eq!(sanitize_text("\x1b[1;31mred\x1b[0m\r\n\t鯨"), "red\n\t鯨");
        assert_eq!(sanitize_text("\x1b]0;title\x07 \u{9b}2J"), "]0;title␇ \u{fffd}2J");
        assert_eq!(sanitize_text("\x1b[?25la\x1b[1 ?qb\x1b[38:5:1mc\x1b[1\nd"), "abc\nd");
        assert_eq!(sanitize_line(" two\n\tlines "), "two lines");
    }

    #[test]
    fn text_for_approval_shows_every_control_character() {
        assert_eq!(escape_control_characters("rm x\r\x1b[Kls"), "rm x␍␛[Kls");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_output_is_independent_of_chunking_and_has_no_control_characters(
            chunks in prop::collection::vec("[\x1b\u{9b}\x07\r\n\\[\\]0;mé]{0,5}", 0..8),
        ) {
            let mut sanitizer = TerminalSanitizer::default();
            let full_text = chunks.concat();
            let sanitized: String = chunks.iter().map(|chunk| sanitizer.sanitize_chunk(chunk)).collect();
            prop_assert_eq!(&sanitized, &sanitize_text(&full_text));

            let encoded = sanitize_json(&serde_json::to_string(&full_text).unwrap());
            prop_assert_eq!(&serde_json::from_str::<String>(&encoded).unwrap(), &full_text);
            for output in [sanitized, escape_control_characters(&full_text), encoded] {
                prop_assert!(output.chars().all(|character| character == '\n' || !character.is_control()));
            }
        }
    }
}
