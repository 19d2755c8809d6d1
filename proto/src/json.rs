//! Repair of JSON text that other programs emit and `serde_json` rejects.

use std::ops::RangeInclusive;

use serde::de::DeserializeOwned;

const HIGH_SURROGATES: RangeInclusive<u16> = 0xd800..=0xdbff;
const LOW_SURROGATES: RangeInclusive<u16> = 0xdc00..=0xdfff;
const REPLACEMENT_ESCAPE: &[u8] = br"\ufffd";
const ESCAPE_LENGTH: usize = REPLACEMENT_ESCAPE.len();

/// Parses `json`, reading each escape of an unpaired surrogate as U+FFFD.
///
/// `json` is copied and repaired only if the first parse fails.
pub fn parse_json_lossy<T: DeserializeOwned>(json: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(json).or_else(|error| {
        let mut repaired = json.to_vec();
        if replace_lone_surrogates(&mut repaired) {
            serde_json::from_slice(&repaired)
        } else {
            Err(error)
        }
    })
}

/// Rewrites each `\uXXXX` escape of an unpaired surrogate in `json` to that of U+FFFD, and returns
/// whether there was one.
///
/// JavaScript and Python emit such escapes when they truncate a string inside a character.
pub fn replace_lone_surrogates(json: &mut [u8]) -> bool {
    let mut is_changed = false;
    let mut index = 0;
    while let Some(offset) = json.get(index..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        index += offset;
        let Some(unit) = parse_escape(&json[index..]) else {
            // Skips the escaped character too, since it may be a backslash.
            index += 2;
            continue;
        };
        let end = index + ESCAPE_LENGTH;
        let is_pair = HIGH_SURROGATES.contains(&unit)
            && parse_escape(&json[end..]).is_some_and(|next| LOW_SURROGATES.contains(&next));
        if is_pair {
            index = end + ESCAPE_LENGTH;
            continue;
        }
        if HIGH_SURROGATES.contains(&unit) || LOW_SURROGATES.contains(&unit) {
            json[index..end].copy_from_slice(REPLACEMENT_ESCAPE);
            is_changed = true;
        }
        index = end;
    }
    is_changed
}

/// Returns the UTF-16 code unit of the `\uXXXX` escape at the start of `json`.
fn parse_escape(json: &[u8]) -> Option<u16> {
    let digits = json.strip_prefix(br"\u")?.get(..4)?;
    u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unpaired_surrogates_are_replaced() {
        for (json, expected) in [
            (r#""text \ud83d""#, "text \u{fffd}"),
            (r#""\uDC33 \ud83d\ud83d\udc33""#, "\u{fffd} \u{fffd}🐳"),
            (r#""\ud83d\n\udc33""#, "\u{fffd}\n\u{fffd}"),
            (r#""\\ud83d \\\ud83d""#, "\\ud83d \\\u{fffd}"),
            (r#""\u00e9\ud83d\udc33""#, "é🐳"),
        ] {
            let mut bytes = json.as_bytes().to_vec();
            assert_eq!(replace_lone_surrogates(&mut bytes), expected.contains('\u{fffd}'));
            assert_eq!(serde_json::from_slice::<String>(&bytes).unwrap(), expected);
        }
    }

    #[test]
    fn a_truncated_escape_is_left_unchanged() {
        for json in [r"\", r"\u", r"\ud83"] {
            assert!(!replace_lone_surrogates(&mut json.as_bytes().to_vec()));
        }
    }
}
