//! A bounded buffer that retains the head and the tail of a command's output.

use std::collections::VecDeque;
use std::mem;

use baleen_proto::text;

use crate::redact::SecretValueMasker;

/// The number of bytes that are retained of the head, and of the tail.
pub const RETAINED_BYTES: usize = 2 << 20;

/// The number of trailing bytes that are displayed while a command runs.
const PREVIEW_BYTES: usize = 4 << 10;

/// The first and the last [`RETAINED_BYTES`] of the output that has not been taken.
#[derive(Default)]
pub struct OutputBuffer {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    /// The number of bytes that were dropped between `head` and `tail`.
    dropped_bytes: u64,
}

/// Consecutive output of a command, not yet sanitised or masked.
#[derive(Default)]
pub struct RawCommandOutput {
    pub head: Vec<u8>,
    pub gap: Option<TruncatedOutputGap>,
}

/// Output that was dropped, and the output after it.
pub struct TruncatedOutputGap {
    /// The text that replaces the dropped output.
    pub marker: String,
    pub tail: Vec<u8>,
}

impl OutputBuffer {
    pub fn push_bytes(&mut self, bytes: &[u8]) {
        let (head, tail) = bytes.split_at(bytes.len().min(RETAINED_BYTES - self.head.len()));
        self.head.extend(head);
        let excess =
            (self.tail.len() + tail.len()).saturating_sub(RETAINED_BYTES).min(self.tail.len());
        self.tail.drain(..excess);
        self.tail.extend(tail);
        self.dropped_bytes += excess as u64;
    }

    pub fn count_retained_bytes(&self) -> usize {
        self.head.len() + self.tail.len()
    }

    pub fn count_total_bytes(&self) -> u64 {
        self.count_retained_bytes() as u64 + self.dropped_bytes
    }

    pub fn has_dropped_bytes(&self) -> bool {
        self.dropped_bytes > 0
    }

    /// Returns the complete lines in the last [`PREVIEW_BYTES`], without removing them.
    pub fn get_preview(&self) -> RawCommandOutput {
        let mut bytes: Vec<u8> =
            self.head.iter().chain(&self.tail).rev().take(PREVIEW_BYTES).copied().collect();
        bytes.reverse();
        if self.count_retained_bytes() <= PREVIEW_BYTES {
            return RawCommandOutput { head: bytes, gap: None };
        }
        bytes.drain(..memchr::memchr(b'\n', &bytes).map_or(0, |offset| offset + 1));
        RawCommandOutput {
            head: Vec::new(),
            gap: Some(TruncatedOutputGap { marker: String::new(), tail: bytes }),
        }
    }

    /// Removes and returns all output.
    pub fn take_output(&mut self) -> RawCommandOutput {
        let Self { mut head, tail, dropped_bytes } = mem::take(self);
        if dropped_bytes == 0 {
            head.extend(tail);
            return RawCommandOutput { head, gap: None };
        }
        let marker = format!("\n[… {dropped_bytes} bytes were dropped here …]\n");
        RawCommandOutput { head, gap: Some(TruncatedOutputGap { marker, tail: tail.into() }) }
    }

    /// Removes and returns all output but a trailing UTF-8 sequence that is still incomplete.
    pub fn take_complete_characters(&mut self) -> RawCommandOutput {
        let mut output = self.take_output();
        let bytes = output.gap.as_mut().map_or(&mut output.head, |gap| &mut gap.tail);
        let last_bytes = &bytes[bytes.len().saturating_sub(char::MAX_LEN_UTF8)..];
        let incomplete_count =
            last_bytes.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        self.head = bytes.split_off(bytes.len() - incomplete_count);
        output
    }
}

impl RawCommandOutput {
    pub fn count_bytes(&self) -> usize {
        self.head.len() + self.gap.as_ref().map_or(0, |gap| gap.tail.len())
    }

    /// Returns the text for the model. Colours are removed first, since they can split a secret.
    pub fn render_text(&self, masker: &mut SecretValueMasker) -> String {
        let mut text = masker.push_chunk(&strip_terminal_controls(&self.head));
        if let Some(TruncatedOutputGap { marker, tail }) = &self.gap {
            text += marker;
            text += &masker.push_chunk_after_gap(&strip_terminal_controls(tail));
        }
        text
    }
}

/// Returns `output` without escape sequences, and with only the last state of a redrawn line.
fn strip_terminal_controls(output: &[u8]) -> String {
    let output = String::from_utf8_lossy(output);
    let mut sanitizer = text::TerminalSanitizer::default();
    let lines = output.split_inclusive('\n').map(|line| {
        let redraw_offset = line.trim_end_matches(['\r', '\n']).rfind('\r');
        sanitizer.sanitize_chunk(&line[redraw_offset.unwrap_or(0)..])
    });
    lines.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render_output(output: &RawCommandOutput) -> String {
        output.render_text(&mut SecretValueMasker::new(Default::default()))
    }

    #[test]
    fn a_character_split_between_reads_is_returned_intact() {
        let mut buffer = OutputBuffer::default();
        let (first, second) = "a🐋".as_bytes().split_at(4);
        buffer.push_bytes(first);
        assert_eq!(render_output(&buffer.take_complete_characters()), "a");
        buffer.push_bytes(second);
        assert_eq!(render_output(&buffer.take_complete_characters()), "🐋");
    }

    #[test]
    fn head_and_tail_are_retained_and_dropped_bytes_are_counted() {
        let mut buffer = OutputBuffer::default();
        buffer.push_bytes(b"first\n");
        (0..100).for_each(|_| buffer.push_bytes(&[b'x'; 1 << 16]));
        buffer.push_bytes(b"\n\x1b[32m10%\r100%\x1b[0m\r\n");
        assert_eq!(buffer.count_retained_bytes(), 2 * RETAINED_BYTES);
        assert_eq!(render_output(&buffer.get_preview()), "100%\n");
        let marker = format!(
            "[… {} bytes were dropped here …]",
            buffer.count_total_bytes() - 2 * RETAINED_BYTES as u64
        );
        let text = render_output(&buffer.take_output());
        assert!(
            text.starts_with("first\nx") && text.contains(&marker) && text.ends_with("x\n100%\n")
        );
    }
}
