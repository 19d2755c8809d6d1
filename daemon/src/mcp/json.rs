//! Operations on JSON text that do not build a `Value`.
//!
//! A `Value` needs up to 40 times the size of its text.

use std::fmt;

use serde::Deserializer as _;
use serde::de::{self, Deserialize, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Deserializer, Map, Value};

/// The size in bytes up to which text is parsed into a `Value` in full.
pub const MAX_TREE_BYTES: usize = 256 << 10;

/// The limits that [`parse_bounded_json`] applies to a value that exceeds its byte budget.
const MAX_DEPTH: usize = 4;
const MAX_MEMBERS: usize = 64;
const MAX_STRING_BYTES: usize = 4096;

/// Parses about [`MAX_TREE_BYTES`] of `json` at most, preferring small members. In a larger value,
/// the large arrays are emptied and the long strings are truncated.
pub fn parse_bounded_json(json: &RawValue) -> serde_json::Result<Value> {
    parse_value_within_budget(json, &mut { MAX_TREE_BYTES }, MAX_DEPTH)
}

/// Calls `visit` with each element of `array`, and stops at the first error.
pub fn visit_elements<'a, T: Deserialize<'a>>(
    array: &'a RawValue,
    visit: impl FnMut(T) -> serde_json::Result<()>,
) -> serde_json::Result<()> {
    struct JsonElementVisitor<'f, T>(&'f mut dyn FnMut(T) -> serde_json::Result<()>);

    impl<'a, T: Deserialize<'a>> Visitor<'a> for JsonElementVisitor<'_, T> {
        type Value = ();

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("an array")
        }

        fn visit_seq<A: SeqAccess<'a>>(self, mut elements: A) -> Result<(), A::Error> {
            while let Some(element) = elements.next_element()? {
                (self.0)(element).map_err(de::Error::custom)?;
            }
            Ok(())
        }
    }

    Deserializer::from_str(array.get()).deserialize_seq(JsonElementVisitor(&mut { visit }))
}

/// Returns the first `max_count` members of `object`.
pub fn list_members(
    object: &RawValue,
    max_count: usize,
) -> serde_json::Result<Vec<(String, &RawValue)>> {
    struct JsonMemberVisitor(usize);

    impl<'a> Visitor<'a> for JsonMemberVisitor {
        type Value = Vec<(String, &'a RawValue)>;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("an object")
        }

        fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let mut members = Vec::new();
            while members.len() < self.0 {
                match map.next_entry()? {
                    Some(member) => members.push(member),
                    None => return Ok(members),
                }
            }
            while map.next_entry::<IgnoredAny, IgnoredAny>()?.is_some() {}
            Ok(members)
        }
    }

    Deserializer::from_str(object.get()).deserialize_map(JsonMemberVisitor(max_count))
}

/// Returns `json` without white space between tokens, and with its `\u` escapes decoded
/// where JSON allows.
pub fn minify_json(json: &RawValue) -> String {
    let mut rest = json.get();
    let mut minified = String::with_capacity(rest.len());
    loop {
        let start = memchr::memchr(b'"', rest.as_bytes()).unwrap_or(rest.len());
        minified.extend(rest[..start].split_ascii_whitespace());
        if start == rest.len() {
            return minified;
        }
        let string;
        (string, rest) = split_string(&rest[start..]);
        if string.contains("\\u")
            && let Ok(decoded) = serde_json::from_str::<Value>(string)
        {
            minified += &decoded.to_string();
        } else {
            minified += string;
        }
    }
}

/// Splits `json` after the string literal that it starts with.
fn split_string(json: &str) -> (&str, &str) {
    let bytes = json.as_bytes();
    let mut index = 1;
    while let Some(offset) = bytes.get(index..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest))
    {
        index += offset;
        if bytes[index] == b'"' {
            return json.split_at(index + 1);
        }
        index += 2;
    }
    (json, "")
}

fn parse_value_within_budget(
    json: &RawValue,
    byte_budget: &mut usize,
    max_depth: usize,
) -> serde_json::Result<Value> {
    let text = json.get();
    if let Some(remainder) = byte_budget.checked_sub(text.len()) {
        *byte_budget = remainder;
        return serde_json::from_str(text);
    }
    Ok(match text.as_bytes().first() {
        Some(b'{') if max_depth > 0 => {
            let mut members = list_members(json, MAX_MEMBERS)?;
            members.sort_by_key(|(_, value)| value.get().len());
            let mut object = Map::new();
            for (name, value) in members {
                object.insert(name, parse_value_within_budget(value, byte_budget, max_depth - 1)?);
            }
            object.into()
        }
        Some(b'{') => Map::new().into(),
        Some(b'[') => Value::Array(Vec::new()),
        Some(b'"') => {
            let string: String = serde_json::from_str(text)?;
            string[..string.floor_char_boundary(MAX_STRING_BYTES)].into()
        }
        _ => serde_json::from_str(text)?,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use serde_json::value::to_raw_value;

    use super::*;

    #[test]
    fn minify_removes_only_white_space_between_tokens() {
        let json = r#"{ "a \" b": [1e999, "\\", "\u00e9 \u0022\\u"],
            "": null }"#;
        let expected = r#"{"a \" b":[1e999,"\\","é \"\\u"],"":null}"#;
        assert_eq!(minify_json(serde_json::from_str(json).unwrap()), expected);
    }

    #[test]
    fn bounded_parsing_retains_the_small_members_of_a_large_value() {
        let rows = vec![0; MAX_TREE_BYTES];
        let text = "x".repeat(MAX_TREE_BYTES);
        let large = json!({"_meta": {"rows": rows, "id": 1}, "text": text, "list": [2]});
        let expected =
            json!({"_meta": {"rows": [], "id": 1}, "text": text[..MAX_STRING_BYTES], "list": [2]});
        assert_eq!(parse_bounded_json(&to_raw_value(&large).unwrap()).unwrap(), expected);
    }
}
