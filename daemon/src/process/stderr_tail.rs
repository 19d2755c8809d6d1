//! Drains a child's stderr and retains its last lines, which explain a failure.

use std::collections::VecDeque;
use std::sync::Mutex;

use baleen_proto::lines::{BoundedLine, LineSplitter};
use tokio::io::{AsyncRead, BufReader};

use crate::util::sync::lock_mutex;

/// Longer lines are truncated to this length.
const MAX_LINE_BYTES: usize = 4096;

/// The most recent lines of a child's stderr.
///
/// Lines are evicted completely, because the redactor would not recognise the rest of a secret.
pub struct StderrTail {
    limit: StderrTailLimit,
    buffer: Mutex<StderrTailBuffer>,
}

/// The capacity of a [`StderrTail`].
#[derive(Clone, Copy)]
pub enum StderrTailLimit {
    Lines(usize),
    /// The total length, counting one newline for each line.
    Bytes(usize),
}

#[derive(Default)]
struct StderrTailBuffer {
    lines: VecDeque<String>,
    byte_count: usize,
}

impl StderrTail {
    pub fn new(limit: StderrTailLimit) -> Self {
        Self { limit, buffer: Mutex::default() }
    }

    /// Reads `pipe` to its end, so that the child never blocks on a write.
    ///
    /// `map_line` receives each line without its newline, and returns the text to retain, if any.
    pub async fn drain_pipe(
        &self,
        pipe: impl AsyncRead + Unpin,
        mut map_line: impl FnMut(&str) -> Option<String>,
    ) {
        let mut reader = BufReader::new(pipe);
        let mut splitter = LineSplitter::new(MAX_LINE_BYTES);
        while let Ok(Some(line)) = splitter.read_line_async(&mut reader).await {
            let (BoundedLine::Complete(bytes)
            | BoundedLine::Unterminated(bytes)
            | BoundedLine::TooLong { head: bytes }) = line;
            if let Some(line) = map_line(&String::from_utf8_lossy(&bytes)) {
                self.push_line(line);
            }
            // One read can contain thousands of lines, which must not starve other tasks.
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Returns the retained lines, oldest first.
    pub fn get_lines(&self) -> Vec<String> {
        lock_mutex(&self.buffer).lines.iter().cloned().collect()
    }

    pub fn clear_lines(&self) {
        *lock_mutex(&self.buffer) = StderrTailBuffer::default();
    }

    fn push_line(&self, line: String) {
        let mut buffer = lock_mutex(&self.buffer);
        buffer.byte_count += line.len() + 1;
        buffer.lines.push_back(line);
        while buffer.exceeds_limit(self.limit)
            && let Some(evicted) = buffer.lines.pop_front()
        {
            buffer.byte_count -= evicted.len() + 1;
        }
    }
}

impl StderrTailBuffer {
    fn exceeds_limit(&self, limit: StderrTailLimit) -> bool {
        match limit {
            StderrTailLimit::Lines(max_line_count) => self.lines.len() > max_line_count,
            StderrTailLimit::Bytes(max_byte_count) => self.byte_count > max_byte_count,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn read_tail(limit: StderrTailLimit, stderr: &str) -> Vec<String> {
        let tail = StderrTail::new(limit);
        tail.drain_pipe(stderr.as_bytes(), |line| Some(line.into())).await;
        tail.get_lines()
    }

    #[tokio::test]
    async fn the_oldest_lines_are_evicted_completely() {
        assert_eq!(read_tail(StderrTailLimit::Lines(2), "one\ntwo\nthree").await, ["two", "three"]);
        assert_eq!(
            read_tail(StderrTailLimit::Bytes(12), "one\ntwo\nthree\n").await,
            ["two", "three"]
        );
        assert!(read_tail(StderrTailLimit::Bytes(4), "one\nthree\n").await.is_empty());
    }
}
