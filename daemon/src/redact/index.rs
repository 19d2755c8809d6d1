//! The index of a redactor's secret values, and the search over it.
//!
//! An index is built at every client launch and retained for every client, which rules out compiling
//! a regex or an automaton. A search makes one pass over the text with a small bitmap of three-byte
//! prefixes, and compares whole values only where the bitmap has a bit set.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};
use std::sync::Arc;

use super::token_patterns;
use super::values::MIN_SECRET_BYTES;

/// A prefix of a value is masked from this length on, because other programs also truncate text.
const MIN_PREFIX_MATCH_BYTES: usize = 20;

/// The bytes that may separate a label from its value, as in `NAME=value` or `"NAME": "value"`.
const SEPARATOR_BYTES: &[u8] = b" \t=:>\"'\\";
const MAX_SEPARATOR_LENGTH: usize = 8;

/// The consumer of the searched text, which determines what counts as a secret.
#[derive(Clone, Copy, PartialEq)]
pub enum SecretMatchScope {
    /// The model, which acts on the text. Token patterns do not match, and a low-entropy value
    /// matches only after one of its labels.
    Model,
    /// Views, logs, exports and spans. Every value and every token pattern matches.
    Display,
}

/// The encodings of a set of secret values.
pub struct SecretIndex {
    encodings: BTreeMap<Arc<[u8]>, SecretEncodingEntry>,
    /// Has a bit set for the first three bytes of each encoding and each token pattern.
    prefix_bitmap: [u64; 64],
    max_label_bytes: usize,
}

#[derive(Default)]
struct SecretEncodingEntry {
    reference_count: usize,
    /// For a low-entropy value, the texts that may introduce it. Empty for any other encoding.
    labels: Vec<String>,
}

impl SecretIndex {
    pub fn contains_encoding(&self, encoding: &[u8]) -> bool {
        self.encodings.contains_key(encoding)
    }

    pub fn iter_encodings(&self) -> impl Iterator<Item = &[u8]> {
        self.encodings.keys().map(AsRef::as_ref)
    }

    /// Adds one reference to `encoding`.
    pub fn add_encoding(&mut self, encoding: Arc<[u8]>) {
        self.set_prefix_bit(&encoding);
        self.encodings.entry(encoding).or_default().reference_count += 1;
    }

    /// Removes one reference to `encoding`, and the encoding itself with its last reference.
    pub fn remove_encoding(&mut self, encoding: &[u8]) {
        match self.encodings.get_mut(encoding) {
            Some(entry) if entry.reference_count > 1 => entry.reference_count -= 1,
            _ => drop(self.encodings.remove(encoding)),
        }
    }

    /// Restricts `encoding` in [`SecretMatchScope::Model`] to occurrences after `label` or its other labels.
    pub fn add_label(&mut self, encoding: &[u8], label: String) {
        if let Some(entry) = self.encodings.get_mut(encoding)
            && !entry.labels.contains(&label)
        {
            self.max_label_bytes = self.max_label_bytes.max(label.len());
            entry.labels.push(label);
        }
    }

    /// Returns the number of bytes before a value that a search may read to find its label.
    pub fn get_lookbehind_bytes(&self) -> usize {
        match self.max_label_bytes {
            0 => 0,
            label_bytes => label_bytes + MAX_SEPARATOR_LENGTH,
        }
    }

    /// Returns the ranges of the secrets in `text`: sorted, disjoint and on character boundaries.
    pub fn find_secrets(&self, text: &str, scope: SecretMatchScope) -> Vec<Range<usize>> {
        let bytes = text.as_bytes();
        let mut ranges: Vec<Range<usize>> = Vec::new();
        let mut token_end = 0;
        for (start, prefix) in bytes.array_windows().enumerate() {
            let (word_index, bit) = hash_prefix(*prefix);
            if self.prefix_bitmap[word_index] & bit == 0 {
                continue;
            }
            let mut length = self.measure_value(bytes, start, scope);
            // Matching a token pattern again from inside a token would take quadratic time.
            if scope == SecretMatchScope::Display && start >= token_end {
                token_end = start + token_patterns::measure_token(bytes, start);
                length = length.max(token_end - start);
            }
            if length > 0 {
                let end = text.ceil_char_boundary(start + length);
                match ranges.last_mut() {
                    Some(last) if start <= last.end => last.end = last.end.max(end),
                    _ => ranges.push(start..end),
                }
            }
        }
        ranges
    }

    /// Returns the number of bytes of `text` from `start` on that belong to a value, or 0.
    pub fn measure_value(&self, text: &[u8], start: usize, scope: SecretMatchScope) -> usize {
        let (before, rest) = text.split_at(start);
        let Some(prefix) = rest.get(..MIN_SECRET_BYTES) else { return 0 };
        let mut max_length = 0;
        for (encoding, entry) in self.iter_encodings_with_prefix(prefix) {
            let length = encoding.iter().zip(rest).take_while(|(a, b)| a == b).count();
            let min_length = encoding.len().min(rest.len()).min(MIN_PREFIX_MATCH_BYTES);
            if length >= min_length && entry.matches_after_prefix(before, scope) {
                max_length = max_length.max(length);
            }
        }
        max_length
    }

    /// Returns the start of the longest suffix of `text` that is a proper prefix of a value in
    /// [`SecretMatchScope::Model`], or the length of `text` if there is none.
    pub fn find_trailing_value_prefix(&self, text: &str) -> usize {
        let max_bytes = self.iter_encodings().map(<[u8]>::len).max().unwrap_or(0);
        let is_value_prefix = |start: &usize| {
            let (before, suffix) = text.as_bytes().split_at(*start);
            self.iter_encodings_with_prefix(suffix).any(|(encoding, entry)| {
                encoding.len() > suffix.len()
                    && entry.matches_after_prefix(before, SecretMatchScope::Model)
            })
        };
        let mut starts = text.len().saturating_sub(max_bytes)..text.len();
        starts.find(is_value_prefix).unwrap_or(text.len())
    }

    /// Returns the length of the longest prefix of `text` that is a suffix of an unlabelled value.
    pub fn measure_leading_value_suffix(&self, text: &str) -> usize {
        self.encodings
            .iter()
            .filter(|(_, entry)| entry.labels.is_empty())
            .flat_map(|(encoding, _)| (0..encoding.len()).map(|start| &encoding[start..]))
            .filter(|suffix| text.as_bytes().starts_with(suffix))
            .map(<[u8]>::len)
            .max()
            .unwrap_or(0)
    }

    /// Iterates over the encodings that start with `prefix`.
    fn iter_encodings_with_prefix(
        &self,
        prefix: &[u8],
    ) -> impl Iterator<Item = (&Arc<[u8]>, &SecretEncodingEntry)> {
        self.encodings
            .range::<[u8], _>((Bound::Included(prefix), Bound::Unbounded))
            .take_while(move |(encoding, _)| encoding.starts_with(prefix))
    }

    fn set_prefix_bit(&mut self, secret: &[u8]) {
        if let Some(prefix) = secret.first_chunk() {
            let (word_index, bit) = hash_prefix(*prefix);
            self.prefix_bitmap[word_index] |= bit;
        }
    }
}

impl Default for SecretIndex {
    fn default() -> Self {
        let mut index =
            Self { encodings: BTreeMap::new(), prefix_bitmap: [0; 64], max_label_bytes: 0 };
        for prefix in token_patterns::iter_prefixes() {
            index.set_prefix_bit(prefix);
        }
        index
    }
}

impl SecretEncodingEntry {
    /// Returns whether an occurrence that follows the text `before` is a secret in `scope`.
    fn matches_after_prefix(&self, before: &[u8], scope: SecretMatchScope) -> bool {
        scope == SecretMatchScope::Display
            || self.labels.is_empty()
            || self.labels.iter().any(|label| ends_with_label(before, label.as_bytes()))
    }
}

/// Returns whether `text` ends with `label`, in any ASCII case, and then a separator.
fn ends_with_label(text: &[u8], label: &[u8]) -> bool {
    let last_bytes = text.iter().rev().take(MAX_SEPARATOR_LENGTH);
    let separator_length = last_bytes.take_while(|byte| SEPARATOR_BYTES.contains(byte)).count();
    let label_end = text.len() - separator_length;
    separator_length > 0
        && text[label_end.saturating_sub(label.len())..label_end].eq_ignore_ascii_case(label)
}

/// Hashes a prefix to one of the bitmap's 4,096 bits, and returns its word index and bit mask.
fn hash_prefix([a, b, c]: [u8; 3]) -> (usize, u64) {
    let hash = u32::from_le_bytes([a, b, c, 0]).wrapping_mul(0x9E37_79B1) >> 20;
    (hash as usize / 64, 1 << (hash % 64))
}
