//! Formats `tracing` events as lines, and queues them for the thread that writes the log.

use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use baleen_proto::home::BaleenHome;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::file::LogFile;
use crate::redact::SecretRedactor;

const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_LINE_BYTES: usize = 4 << 10;
const FLUSH_TIMEOUT: Duration = Duration::from_millis(250);

/// While this many lines are queued, new lines are counted and dropped.
const MAX_QUEUED_LINES: usize = 1024;

static QUEUE: OnceLock<SyncSender<LogWriterCommand>> = OnceLock::new();
static DROPPED_LINE_COUNT: AtomicU64 = AtomicU64::new(0);

/// A request to the writer thread.
enum LogWriterCommand {
    Line(String),
    /// The writer drops the sender after it has written all earlier lines.
    Flush(SyncSender<()>),
}

/// Queues each `write` as one line. The `tracing` formatter writes one complete event at a time.
struct LogQueueWriter;

/// Sends `tracing` events and panics to the rotating, redacted log of `home`.
pub fn start_log(home: &BaleenHome) -> io::Result<()> {
    let file = LogFile::open_path(home.get_log_path(), MAX_FILE_BYTES)?;
    let (sender, receiver) = mpsc::sync_channel(MAX_QUEUED_LINES);
    QUEUE.set(sender).map_err(|_| io::Error::other("the log is already started"))?;
    std::thread::Builder::new().name("log".into()).spawn(move || run_writer(file, &receiver))?;

    // Below `WARN`, libraries log whole protocol messages.
    let levels = Targets::new().with_default(Level::WARN).with_target("baleen", Level::INFO);
    let format = tracing_subscriber::fmt::layer().with_target(false).with_writer(|| LogQueueWriter);
    tracing_subscriber::registry()
        .with(format)
        .with(levels)
        .try_init()
        .map_err(io::Error::other)?;
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!("{panic}");
        flush_log();
    }));
    Ok(())
}

/// Blocks until all queued lines are written, or for at most 250 ms. Call it before exiting.
pub fn flush_log() {
    let (sender, receiver) = mpsc::sync_channel(1);
    if let Some(queue) = QUEUE.get()
        && queue.try_send(LogWriterCommand::Flush(sender)).is_ok()
    {
        let _ = receiver.recv_timeout(FLUSH_TIMEOUT);
    }
}

impl Write for LogQueueWriter {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        // Redaction precedes queueing, because a client's secrets are removed when it disconnects.
        let line = format_line(String::from_utf8_lossy(event).trim_end());
        if let Some(queue) = QUEUE.get()
            && queue.try_send(LogWriterCommand::Line(line)).is_err()
        {
            DROPPED_LINE_COUNT.fetch_add(1, Ordering::Relaxed);
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Formats `event` as one redacted line.
///
/// Control characters are escaped, so that logged text cannot forge a line or control a terminal.
fn format_line(event: &str) -> String {
    let mut line = String::new();
    for character in
        SecretRedactor::get_global_redactor().redact_head(event, MAX_LINE_BYTES).chars()
    {
        if character.is_control() {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    line + "\n"
}

/// Executes `commands` on `file`. Write errors are ignored, since there is nowhere to report them.
fn run_writer(mut file: LogFile, commands: &Receiver<LogWriterCommand>) {
    for command in commands {
        match command {
            LogWriterCommand::Line(line) => drop(file.append_line(&line)),
            LogWriterCommand::Flush(sender) => drop(sender),
        }
        if let dropped_count @ 1.. = DROPPED_LINE_COUNT.swap(0, Ordering::Relaxed) {
            let now = jiff::Timestamp::now();
            let _ = file.append_line(&format!(
                "{now:.6}  WARN {dropped_count} lines were dropped, because the log queue was full\n"
            ));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_becomes_one_redacted_line_without_escapes() {
        assert_eq!(format_line("a\nb\x1b[2J sk-0123456789"), "a\\nb\\u{1b}[2J [redacted]\n");
    }
}
