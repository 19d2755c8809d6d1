//! Masks a client's secret values in command output, which arrives in chunks.
//!
//! The output goes to the model, which acts on it, so false positives do harm. Token patterns are not
//! masked, because the model must be able to read a test fixture that resembles a key. A low-entropy
//! value such as `postgres` is masked only after its variable's name or as the password of a URL.

use std::sync::Arc;

use super::index::SecretMatchScope;
use super::redactor::{MASK, SecretRedactor};

/// A shorter overlap with a value is usually a coincidence, and reveals almost nothing.
const MIN_OVERLAP_BYTES: usize = 3;

/// Masks one stream. A suffix of a chunk that may start a value is withheld until the next chunk.
pub struct SecretValueMasker {
    redactor: Arc<SecretRedactor>,
    /// The suffix of the stream that may contain the start of a value, or its label.
    pending: String,
    /// The number of bytes of `pending` that were already returned, as text or as a mask.
    returned_bytes: usize,
}

impl SecretValueMasker {
    pub fn new(redactor: Arc<SecretRedactor>) -> Self {
        Self { redactor, pending: String::new(), returned_bytes: 0 }
    }

    /// Appends `chunk`, and returns the masked text that no later chunk can change.
    pub fn push_chunk(&mut self, chunk: &str) -> String {
        self.pending.push_str(chunk);
        let index = self.redactor.read_index();
        let prefix_start = index.find_trailing_value_prefix(&self.pending);
        let label_start = prefix_start.saturating_sub(index.get_lookbehind_bytes());
        drop(index);
        let withheld_bytes = self.pending.len() - prefix_start;
        let end =
            if withheld_bytes < MIN_OVERLAP_BYTES { self.pending.len() } else { prefix_start };
        self.drain_pending_text(end, self.pending.floor_char_boundary(label_start))
    }

    /// Appends `chunk` after dropped text, so that it may start inside a value. Returns the same as
    /// [`push_chunk`](Self::push_chunk).
    pub fn push_chunk_after_gap(&mut self, chunk: &str) -> String {
        self.pending.clear();
        self.returned_bytes = 0;
        let suffix_bytes = self.redactor.read_index().measure_leading_value_suffix(chunk);
        if suffix_bytes < MIN_OVERLAP_BYTES {
            return self.push_chunk(chunk);
        }
        MASK.to_owned() + &self.push_chunk(&chunk[chunk.ceil_char_boundary(suffix_bytes)..])
    }

    /// Ends the stream, and returns the masked text that was withheld.
    pub fn finish_stream(&mut self) -> String {
        self.drain_pending_text(self.pending.len(), self.pending.len())
    }

    /// Returns `pending` up to `end`, masked, and retains it from `retained_start`. Both indexes
    /// move outwards so that neither splits a value.
    fn drain_pending_text(&mut self, mut end: usize, mut retained_start: usize) -> String {
        let mut output = String::with_capacity(end);
        let mut index = self.returned_bytes;
        for value in self.redactor.read_index().find_secrets(&self.pending, SecretMatchScope::Model)
        {
            if value.start >= end {
                break;
            }
            if value.contains(&retained_start) {
                retained_start = value.start;
            }
            if value.end > index {
                output.push_str(&self.pending[index..value.start.max(index)]);
                output.push_str(MASK);
                index = value.end;
            }
        }
        end = end.max(index);
        output.push_str(&self.pending[index..end]);
        self.pending = self.pending[retained_start..].to_owned();
        self.returned_bytes = end - retained_start;
        output
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A value whose suffix equals its prefix, so that its end may also start another occurrence.
    const VALUE: &str = "Zq7~wéRk>4PvX9mLt2Hc8NbYZq7~";

    fn create_masker() -> SecretValueMasker {
        let redactor = SecretRedactor::default();
        redactor.add_secret(VALUE);
        SecretValueMasker::new(Arc::new(redactor))
    }

    #[test]
    fn a_value_is_masked_wherever_chunks_split_it() {
        let text = format!("é {VALUE} Zq7~ sk-0123456789ab Zq7~w");
        let boundaries = || text.char_indices().map(|(index, _)| index);
        for first in boundaries() {
            for second in boundaries().filter(|&second| second >= first) {
                let mut masker = create_masker();
                let chunks = [&text[..first], &text[first..second], &text[second..]];
                let output = chunks.map(|chunk| masker.push_chunk(chunk)).concat();
                let output = output + &masker.finish_stream();
                let (start, rest) = output.split_once(MASK).unwrap();
                assert!("é Zq".starts_with(start), "{output}");
                assert_eq!(rest, " Zq7~ sk-0123456789ab Zq7~w");
            }
        }
    }

    #[test]
    fn a_low_entropy_value_is_masked_only_after_its_label_at_any_chunk_size() {
        let redactor = Arc::new(SecretRedactor::default());
        redactor.add_variable("POSTGRES_PASSWORD", "postgres");
        redactor.add_variable("DATABASE_URL", "postgres://app:postgres@db/postgres");
        redactor.add_secret("postgres");
        let text = r#"postgres.conf é image: postgres POSTGRES_USER=postgres
            POSTGRES_PASSWORD=<> "POSTGRES_PASSWORD": "<>" postgres://app:<>@db/postgres"#;
        let characters: Vec<_> = text.replace("<>", "postgres").chars().collect();
        for chunk_size in 1..=characters.len() {
            let mut masker = SecretValueMasker::new(redactor.clone());
            let mut output = String::new();
            for chunk in characters.chunks(chunk_size) {
                output += &masker.push_chunk(&String::from_iter(chunk));
            }
            output += &masker.finish_stream();
            // An overlap below `MIN_OVERLAP_BYTES` at the end of a chunk is not withheld.
            let output = output.replace("po[", "[").replace("p[", "[");
            assert_eq!(output, text.replace("<>", MASK), "{chunk_size}");
        }
        assert_eq!(redactor.redact_text("image: postgres"), "image: [redacted]");
    }

    #[test]
    fn a_value_is_masked_on_both_sides_of_a_gap() {
        let mut masker = create_masker();
        assert_eq!(masker.push_chunk(&format!("a {}", &VALUE[..10])), "a ");
        assert_eq!(masker.push_chunk_after_gap(&format!("{} b\n", &VALUE[12..])), "[redacted] b\n");
    }
}
