//! Extracts secret values from variables, headers and URLs, and lists their encodings.
//!
//! MCP setup calls these functions on the runtime thread, so none of them does I/O.

use std::path::{Component, Path};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use percent_encoding::percent_decode_str;

use super::variable_names::{is_otlp_header_list, is_secret_name};

/// A shorter value, or a shorter prefix of a value, cannot be distinguished from ordinary text.
pub const MIN_SECRET_BYTES: usize = 8;

/// The longest value that counts as a word. Generated all-letter passwords start at 16 letters.
const MAX_WORD_BYTES: usize = 15;

/// The longest value that counts as an ordinary number.
const MAX_NUMBER_DIGITS: usize = 10;

/// Top-level directories that identify a value as a path, whatever follows them.
const STANDARD_ROOT_DIRECTORIES: [&str; 14] = [
    "Library", "Users", "Volumes", "etc", "home", "media", "mnt", "opt", "private", "root", "run",
    "tmp", "usr", "var",
];

/// A value to mask.
pub struct SecretValue {
    pub value: String,
    /// The text that introduces `value` in its source: a variable's name, or a URL's `//user`.
    pub label: Option<String>,
}

/// Returns the secrets in the variable or HTTP header `name`.
pub fn extract_variable_secrets(name: &str, value: &str) -> Vec<SecretValue> {
    if value.len() < MIN_SECRET_BYTES {
        Vec::new()
    } else if is_otlp_header_list(name.as_bytes()) {
        extract_header_list_secrets(value)
    } else if is_secret_name(name) && !is_path(value) {
        let credential = strip_auth_scheme(value);
        // After an authentication scheme, the credential no longer follows `name`.
        let label = (credential == value.trim()).then(|| name.to_owned());
        vec![SecretValue { value: credential.to_owned(), label }]
    } else {
        extract_url_password(value)
    }
}

/// Returns the password of `url` in its percent-encoded and decoded forms, if `url` has one.
pub fn extract_url_password(url: &str) -> Vec<SecretValue> {
    if url.contains('@')
        && let Ok(url) = reqwest::Url::parse(url)
        && let Some(password) = url.password()
    {
        let label = format!("//{}", url.username());
        let decoded = percent_decode_str(password).decode_utf8_lossy();
        [password, &decoded]
            .map(|value| SecretValue { value: value.to_owned(), label: Some(label.clone()) })
            .into()
    } else {
        Vec::new()
    }
}

/// Returns `header_value`, trimmed and without a leading `Bearer` or `Basic`.
pub fn strip_auth_scheme(header_value: &str) -> &str {
    let header_value = header_value.trim();
    if let Some((scheme, credential)) = header_value.split_once(' ')
        && (scheme.eq_ignore_ascii_case("bearer") || scheme.eq_ignore_ascii_case("basic"))
    {
        return credential;
    }
    header_value
}

/// Returns `secret` verbatim, JSON-escaped, and in base64 at each of the three byte alignments.
pub fn list_encodings(secret: &str) -> Vec<Arc<[u8]>> {
    if secret.len() < MIN_SECRET_BYTES {
        return Vec::new();
    }
    let quoted = serde_json::Value::from(secret).to_string();
    let escaped = &quoted.as_bytes()[1..quoted.len() - 1];
    let mut encodings = vec![secret.as_bytes().into(), escaped.into()];
    for offset in 0..3 {
        let padded = [&[0; 2][..offset], secret.as_bytes()].concat();
        // The characters at both ends also depend on the neighbouring bytes, so they are excluded.
        let invariant_range = (offset * 8).div_ceil(6)..padded.len() * 8 / 6;
        for alphabet in [&STANDARD_NO_PAD, &URL_SAFE_NO_PAD] {
            encodings.push(alphabet.encode(&padded).as_bytes()[invariant_range.clone()].into());
        }
    }
    encodings
}

/// Returns whether `value` is a short word or number, which may also occur in unrelated text.
pub fn is_low_entropy(value: &str) -> bool {
    if value.bytes().all(|byte| byte.is_ascii_digit()) {
        return value.len() <= MAX_NUMBER_DIGITS;
    }
    value.len() <= MAX_WORD_BYTES && value.split(['-', '_']).all(is_word)
}

/// Returns whether `text` consists of letters that are all lowercase, all uppercase or capitalised.
fn is_word(text: &str) -> bool {
    let [first, rest @ ..] = text.as_bytes() else { return false };
    let is_uppercase = first.is_ascii_uppercase() && rest.iter().all(u8::is_ascii_uppercase);
    is_uppercase || (first.is_ascii_alphabetic() && rest.iter().all(u8::is_ascii_lowercase))
}

/// Returns the values of a `header=value,header=value` list, both percent-encoded and decoded.
fn extract_header_list_secrets(list: &str) -> Vec<SecretValue> {
    let mut secrets = Vec::new();
    for (_, value) in list.split(',').filter_map(|header| header.split_once('=')) {
        let encoded = value.replace("%20", " ");
        let decoded = percent_decode_str(value).decode_utf8_lossy();
        for form in [&*encoded, &decoded] {
            secrets.push(SecretValue { value: strip_auth_scheme(form).to_owned(), label: None });
        }
    }
    secrets
}

/// Returns whether `value` is the path of a secret file, judged by its text alone.
///
/// Masking a path would corrupt every path with the same prefix. A base64 key may also start with a
/// slash, but it has mixed case, no file extension and no standard root directory.
fn is_path(value: &str) -> bool {
    let value = value.trim();
    let path = Path::new(value);
    if !path.is_absolute() {
        return false;
    }
    let mut components = path.components();
    if let Some(Component::Prefix(_)) = components.next() {
        return true;
    }
    let Some(Component::Normal(root)) = components.next() else { return false };
    let root = root.to_string_lossy();
    if STANDARD_ROOT_DIRECTORIES.contains(&&*root) {
        return true;
    }
    let is_lowercase_byte = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' | b'/');
    components.next().is_some()
        && root.bytes().all(is_lowercase_byte)
        && (path.extension().is_some() || value.bytes().all(is_lowercase_byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(unix)]
    fn paths_are_recognised_whether_or_not_they_exist() {
        for path in ["/Users/Ann/Token", "/no-such-root/db_password", "/no-such-root/Account.json"]
        {
            assert!(is_path(path), "{path}");
        }
        for key in ["/Zq7/wRk4PvX9mLt", "/ab/Rk4PvX9mLt+Q", "/password", "ab/cd/key.json"] {
            assert!(!is_path(key), "{key}");
        }
    }

    #[test]
    fn only_short_words_and_numbers_have_low_entropy() {
        for value in ["postgres", "Password", "CHANGEME", "not-needed", "12345678"] {
            assert!(is_low_entropy(value), "{value}");
        }
        for value in ["hunter2hunter2", "qWeRtYuIoP", "xkvjqpwmzhrtbnds", "p@ssword", "12345678901"]
        {
            assert!(!is_low_entropy(value), "{value}");
        }
    }
}
