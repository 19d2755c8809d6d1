//! Splits a byte stream into lines of bounded length, independently of how reads divide it.

use std::io::{self, BufRead};

/// The maximum length of one frame.
pub const MAX_FRAME_BYTES: usize = 32 << 20;

/// The length of the prefix that is retained of an oversized line. It suffices to find a request's
/// id.
const RETAINED_HEAD_BYTES: usize = 4096;

/// One line, without its `\n`.
#[derive(Debug, PartialEq, Eq)]
pub enum BoundedLine {
    Complete(Vec<u8>),
    /// The line exceeded the limit, and everything after `head` was discarded.
    TooLong {
        head: Vec<u8>,
    },
    /// The stream ended without a final newline.
    Unterminated(Vec<u8>),
}

/// The incomplete line of one stream, and the limit on its length.
pub struct LineSplitter {
    max_line_bytes: usize,
    line: Vec<u8>,
    has_overflowed: bool,
}

impl LineSplitter {
    pub fn new(max_line_bytes: usize) -> Self {
        Self { max_line_bytes, line: Vec::new(), has_overflowed: false }
    }

    /// Reads the next line from `reader`, or returns `None` at the end of the stream.
    pub fn read_line(&mut self, reader: &mut impl BufRead) -> io::Result<Option<BoundedLine>> {
        loop {
            let bytes = match reader.fill_buf() {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                result => result?,
            };
            let (consumed_count, line) = self.consume_bytes(bytes);
            reader.consume(consumed_count);
            if consumed_count == 0 || line.is_some() {
                return Ok(line);
            }
        }
    }

    /// Reads the next line from `reader`, or returns `None` at the end of the stream. It is cancel
    /// safe.
    #[cfg(feature = "async")]
    pub async fn read_line_async(
        &mut self,
        reader: &mut (impl tokio::io::AsyncBufRead + Unpin),
    ) -> io::Result<Option<BoundedLine>> {
        use tokio::io::AsyncBufReadExt;
        loop {
            let (consumed_count, line) = self.consume_bytes(reader.fill_buf().await?);
            reader.consume(consumed_count);
            if consumed_count == 0 || line.is_some() {
                return Ok(line);
            }
        }
    }

    /// Consumes `bytes` up to and including the first newline, and returns the number consumed and
    /// the line, if it is complete. Empty `bytes` represent the end of the stream.
    fn consume_bytes(&mut self, bytes: &[u8]) -> (usize, Option<BoundedLine>) {
        if bytes.is_empty() {
            return (0, (!self.line.is_empty()).then(|| self.take_line(BoundedLine::Unterminated)));
        }
        match memchr::memchr(b'\n', bytes) {
            Some(end) => {
                self.append_bytes(&bytes[..end]);
                (end + 1, Some(self.take_line(BoundedLine::Complete)))
            }
            None => {
                self.append_bytes(bytes);
                (bytes.len(), None)
            }
        }
    }

    fn append_bytes(&mut self, bytes: &[u8]) {
        if self.has_overflowed {
            return;
        }
        let remaining_capacity = self.max_line_bytes - self.line.len();
        self.line.extend_from_slice(&bytes[..bytes.len().min(remaining_capacity)]);
        if bytes.len() > remaining_capacity {
            self.has_overflowed = true;
            self.line.truncate(RETAINED_HEAD_BYTES);
            self.line.shrink_to_fit();
        }
    }

    fn take_line(&mut self, wrap_line: fn(Vec<u8>) -> BoundedLine) -> BoundedLine {
        let line = std::mem::take(&mut self.line);
        if std::mem::take(&mut self.has_overflowed) {
            BoundedLine::TooLong { head: line }
        } else {
            wrap_line(line)
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn split_lines(input: &[u8], read_size: usize) -> Vec<BoundedLine> {
        let mut reader = io::BufReader::with_capacity(read_size, input);
        let mut splitter = LineSplitter::new(4);
        std::iter::from_fn(|| splitter.read_line(&mut reader).unwrap()).collect()
    }

    #[test]
    fn an_oversized_line_does_not_affect_later_lines() {
        assert_eq!(
            split_lines(b"1234\n12345\n\nend", 64),
            [
                BoundedLine::Complete(b"1234".into()),
                BoundedLine::TooLong { head: b"1234".into() },
                BoundedLine::Complete(Vec::new()),
                BoundedLine::Unterminated(b"end".into()),
            ]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_lines_are_independent_of_the_read_size(input in "[ab\n]{0,40}", size in 1..8usize) {
            prop_assert_eq!(split_lines(input.as_bytes(), size), split_lines(input.as_bytes(), 64));
        }
    }
}
