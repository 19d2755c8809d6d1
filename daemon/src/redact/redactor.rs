//! The redactor, which replaces a client's secrets and anything that matches a token pattern.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{LazyLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::index::{SecretIndex, SecretMatchScope};
use super::token_patterns;
use super::values::{self, SecretValue};

/// The text that replaces a secret.
pub const MASK: &str = "[redacted]";

/// The number of bytes past a truncation point that identify a secret which crosses that point.
const LOOKAHEAD_BYTES: usize = token_patterns::MAX_RECOGNITION_BYTES;

static GLOBAL_REDACTOR: LazyLock<SecretRedactor> = LazyLock::new(SecretRedactor::default);

/// Masks the secret values of one client, and any text that matches a token pattern.
#[derive(Default)]
pub struct SecretRedactor {
    index: RwLock<SecretIndex>,
}

impl SecretRedactor {
    /// Returns the redactor with the secrets of all connected clients, for text that has no client.
    pub fn get_global_redactor() -> &'static Self {
        &GLOBAL_REDACTOR
    }

    /// Masks `secret` from now on.
    pub fn add_secret(&self, secret: &str) {
        Self::add_encodings(&mut self.write_index(), secret.trim());
    }

    /// Masks the secret parts of `value`, which belongs to the variable or HTTP header `name`.
    pub fn add_variable(&self, name: &str, value: &str) {
        self.add_values(values::extract_variable_secrets(name, value));
    }

    /// Masks `header_value`, without its authentication scheme if it has one.
    pub fn add_credential(&self, header_value: &str) {
        self.add_secret(values::strip_auth_scheme(header_value));
    }

    /// Masks the password of `url`, if it has one.
    pub fn add_url_password(&self, url: &str) {
        self.add_values(values::extract_url_password(url));
    }

    /// Returns the ranges of the secrets in `text`: sorted, disjoint and on character boundaries.
    pub fn find_secrets(&self, text: &str) -> Vec<Range<usize>> {
        self.read_index().find_secrets(text, SecretMatchScope::Display)
    }

    /// Returns `text` with each secret replaced by [`MASK`].
    pub fn redact_text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self.find_secrets(text).as_slice() {
            [] => text.into(),
            secrets => mask_ranges(text, secrets).into(),
        }
    }

    /// Returns the first `max_bytes` of `text`, redacted, and followed by `…` if `text` is longer.
    ///
    /// The running time depends on `max_bytes`, not on the length of `text`.
    pub fn redact_head(&self, text: &str, max_bytes: usize) -> String {
        let search_end = text.floor_char_boundary(max_bytes.saturating_add(LOOKAHEAD_BYTES));
        let secrets = self.find_secrets(&text[..search_end]);
        let head = &text[..text.floor_char_boundary(max_bytes)];
        let mut redacted = mask_ranges(head, &secrets);
        if head.len() < text.len() {
            redacted.push('…');
        }
        redacted
    }

    /// Returns the last `max_bytes` of the redacted `text`, preceded by `…` if it is longer.
    pub fn redact_tail(&self, text: &str, max_bytes: usize) -> String {
        let redacted = self.redact_text(text);
        match redacted.ceil_char_boundary(redacted.len().saturating_sub(max_bytes)) {
            0 => redacted.into_owned(),
            start => format!("…{}", &redacted[start..]),
        }
    }

    /// Drops the start of `text`, which is still being streamed, so that about `max_bytes` remain.
    ///
    /// A secret that crosses the truncation point is either masked or left recognisable.
    pub fn retain_tail(&self, text: &mut String, max_bytes: usize) {
        let max_bytes = max_bytes.max(LOOKAHEAD_BYTES);
        let tail_start = text.ceil_char_boundary(text.len().saturating_sub(max_bytes));
        let is_split = |secret: &Range<usize>| secret.start < tail_start && tail_start < secret.end;
        match self.find_secrets(text).into_iter().find(is_split) {
            None => text.replace_range(..tail_start, ""),
            Some(secret) if secret.end < measure_length_without_trailing_dot(text) => {
                text.replace_range(..secret.end, MASK);
            }
            Some(secret) => {
                text.replace_range(..secret.start, "");
                // Only a token is unbounded, and its start is enough to recognise it. A value may
                // start like a token, and is recognised only if none of its bytes are dropped.
                let bytes = text.as_bytes();
                let value_length =
                    self.read_index().measure_value(bytes, 0, SecretMatchScope::Display);
                let token_length = token_patterns::measure_token(bytes, 0);
                if value_length != text.len() && token_length == text.len() {
                    text.truncate(max_bytes);
                    text.truncate(measure_length_without_trailing_dot(text));
                }
            }
        }
    }

    pub(super) fn read_index(&self) -> RwLockReadGuard<'_, SecretIndex> {
        self.index.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write_index(&self) -> RwLockWriteGuard<'_, SecretIndex> {
        self.index.write().unwrap_or_else(PoisonError::into_inner)
    }

    fn add_values(&self, secrets: Vec<SecretValue>) {
        for SecretValue { value, label } in secrets {
            let value = value.trim();
            let mut index = self.write_index();
            Self::add_encodings(&mut index, value);
            if let Some(label) = label
                && values::is_low_entropy(value)
            {
                index.add_label(value.as_bytes(), label);
            }
        }
    }

    /// Adds the encodings of `secret` to `index` and to the global redactor.
    fn add_encodings(index: &mut SecretIndex, secret: &str) {
        if index.contains_encoding(secret.as_bytes()) {
            return;
        }
        for encoding in values::list_encodings(secret) {
            if !index.contains_encoding(&encoding) {
                index.add_encoding(encoding.clone());
                GLOBAL_REDACTOR.write_index().add_encoding(encoding);
            }
        }
    }
}

impl Drop for SecretRedactor {
    fn drop(&mut self) {
        for encoding in self.read_index().iter_encodings() {
            GLOBAL_REDACTOR.write_index().remove_encoding(encoding);
        }
    }
}

/// Returns the length of `text` without a final dot, after which a JWT may continue.
fn measure_length_without_trailing_dot(text: &str) -> usize {
    text.strip_suffix('.').unwrap_or(text).len()
}

/// Returns `text` with each of `ranges` replaced by [`MASK`]. A range may extend past its end.
fn mask_ranges(text: &str, ranges: &[Range<usize>]) -> String {
    let mut masked = String::with_capacity(text.len());
    let mut index = 0;
    for range in ranges.iter().take_while(|range| range.start < text.len()) {
        masked.push_str(&text[index..range.start]);
        masked.push_str(MASK);
        index = range.end.min(text.len());
    }
    masked + &text[index..]
}
