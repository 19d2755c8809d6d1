//! Streamed JSON strings, in which a UTF-16 surrogate pair may be split across two events.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, Deserialize, Deserializer, Visitor};

const REPLACEMENT: &str = "\u{fffd}";

/// The length of a surrogate in WTF-8, which equals that of [`REPLACEMENT`] in UTF-8.
const SURROGATE_LENGTH: usize = REPLACEMENT.len();

/// A JSON string with U+FFFD instead of each unpaired surrogate. It is borrowed if it has no escapes.
#[derive(Default)]
pub struct StreamedText<'a> {
    pub string: Cow<'a, str>,
    /// The low surrogate that the first character replaces.
    leading_low: Option<u16>,
    /// The high surrogate that the last character replaces.
    trailing_high: Option<u16>,
}

/// Concatenates [`StreamedText`]s. It withholds a trailing high surrogate until the next text is known.
#[derive(Default)]
pub struct SurrogatePairJoiner {
    pending_high: Option<u16>,
}

impl<'a> From<&'a str> for StreamedText<'a> {
    fn from(string: &'a str) -> Self {
        Self { string: string.into(), ..Self::default() }
    }
}

impl StreamedText<'_> {
    /// Decodes WTF-8, in which `serde_json` returns a string that has unpaired surrogates.
    fn from_wtf8(wtf8: &[u8]) -> Result<Self, std::string::FromUtf8Error> {
        let mut bytes = wtf8.to_vec();
        for index in memchr::memchr_iter(0xed, wtf8) {
            if decode_surrogate(&wtf8[index..]).is_some() {
                bytes[index..index + SURROGATE_LENGTH].copy_from_slice(REPLACEMENT.as_bytes());
            }
        }
        let is_low = |unit: &u16| *unit >= 0xdc00;
        let end = &wtf8[wtf8.len().saturating_sub(SURROGATE_LENGTH)..];
        Ok(Self {
            string: String::from_utf8(bytes)?.into(),
            leading_low: decode_surrogate(wtf8).filter(is_low),
            trailing_high: decode_surrogate(end).filter(|unit| !is_low(unit)),
        })
    }
}

impl SurrogatePairJoiner {
    /// Appends `text` to `output`, and joins a surrogate pair that began in the previous text.
    pub fn append_text(&mut self, output: &mut String, text: &StreamedText) {
        let mut rest = &*text.string;
        if rest.is_empty() {
            return;
        }
        if let Some((high, low)) = self.pending_high.zip(text.leading_low) {
            self.pending_high = None;
            output.extend(char::decode_utf16([high, low]).flatten());
            rest = &rest[SURROGATE_LENGTH..];
        }
        self.flush_surrogate(output);
        if text.trailing_high.is_some() {
            self.pending_high = text.trailing_high;
            rest = &rest[..rest.len() - SURROGATE_LENGTH];
        }
        output.push_str(rest);
    }

    /// Appends U+FFFD to `output` if a high surrogate was withheld.
    pub fn flush_surrogate(&mut self, output: &mut String) {
        if self.pending_high.take().is_some() {
            output.push_str(REPLACEMENT);
        }
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for StreamedText<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // `serde_json` accepts unpaired surrogates only in a string that is requested as bytes.
        deserializer.deserialize_bytes(StreamedTextVisitor)
    }
}

struct StreamedTextVisitor;

impl<'de> Visitor<'de> for StreamedTextVisitor {
    type Value = StreamedText<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_borrowed_bytes<E: de::Error>(self, bytes: &'de [u8]) -> Result<Self::Value, E> {
        str::from_utf8(bytes).map(StreamedText::from).map_err(E::custom)
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Self::Value, E> {
        StreamedText::from_wtf8(bytes).map_err(E::custom)
    }
}

/// Returns the surrogate at the start of `wtf8`, if there is one.
fn decode_surrogate(wtf8: &[u8]) -> Option<u16> {
    let &[0xed, second @ 0xa0..=0xbf, third, ..] = wtf8 else { return None };
    Some(0xd000 | (u16::from(second & 0x3f) << 6) | u16::from(third & 0x3f))
}
