//! Writes to the shim's stderr without blocking the relay, even if the client never reads it.

use std::io::{self, Write};
use std::sync::mpsc::{self, SyncSender};
use std::thread;

/// The minimum capacity of a pipe. Most shims write less than this, and so need no writer thread.
const MAX_DIRECT_WRITE_BYTES: usize = 4096;

const MAX_QUEUED_LINES: usize = 1024;
const MAX_LINE_BYTES: usize = 8192;

/// Writes lines directly until the pipe could be full, and then through a thread.
#[derive(Default)]
pub struct StderrWriter {
    written_bytes: usize,
    queue: Option<SyncSender<String>>,
}

impl StderrWriter {
    /// Writes `line` with its control characters replaced. Drops it if the queue is full.
    pub fn write_line(&mut self, line: &str) {
        let line = &line[..line.floor_char_boundary(MAX_LINE_BYTES)];
        let is_control = |character: char| character.is_control() && character != '\t';
        let line = line.replace(is_control, " ") + "\n";
        self.written_bytes = self.written_bytes.saturating_add(line.len());
        if self.written_bytes <= MAX_DIRECT_WRITE_BYTES {
            write_line_blocking(&line);
        } else {
            let _ = self.queue.get_or_insert_with(spawn_writer_thread).try_send(line);
        }
    }
}

fn spawn_writer_thread() -> SyncSender<String> {
    let (sender, receiver) = mpsc::sync_channel::<String>(MAX_QUEUED_LINES);
    thread::spawn(move || receiver.iter().for_each(|line| write_line_blocking(&line)));
    sender
}

fn write_line_blocking(line: &str) {
    let _ = io::stderr().write_all(line.as_bytes());
}
