//! `baleen logs`: prints the daemon's log. It reads the file, so it needs no running daemon.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use baleen_proto::home::{BaleenHome, add_path_context};
use same_file::Handle;

use crate::output::{print_diagnostic, print_line};

/// The delay between reads with `--follow`.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Print the end of the daemon's log
#[derive(clap::Args)]
pub struct LogsArgs {
    /// Keep printing lines as they are written
    #[arg(short, long)]
    follow: bool,
    /// The number of lines to print
    #[arg(short = 'n', long, default_value_t = 100)]
    lines: usize,
}

impl LogsArgs {
    pub fn run_command(self, home: &BaleenHome) -> Result<()> {
        let path = home.get_log_path();
        let mut current_log = LogReader::open_file(&path)?;
        let mut rotated_log = LogReader::open_file(&path.with_added_extension("1"))?;
        let mut last_lines = VecDeque::new();
        for reader in rotated_log.iter_mut().chain(&mut current_log) {
            while let Some(line) = reader.read_line()? {
                last_lines.push_back(line);
                last_lines.drain(..last_lines.len().saturating_sub(self.lines));
            }
        }
        drop(rotated_log);
        if current_log.is_none() {
            print_diagnostic(&format!("the log {} does not exist yet", path.display()));
        }
        for line in last_lines {
            print_line(&line)?;
        }
        if self.follow { follow_log(&path, current_log) } else { Ok(()) }
    }
}

/// Prints the lines that are appended to the log at `path`, and reopens it after a rotation.
fn follow_log(path: &Path, mut reader: Option<LogReader>) -> Result<()> {
    loop {
        // The check precedes the read, so that lines written just before a rotation are not lost.
        let should_reopen = reader.as_ref().is_none_or(|reader| reader.was_replaced(path));
        while let Some(reader) = &mut reader
            && let Some(line) = reader.read_line()?
        {
            print_line(&line)?;
        }
        if should_reopen {
            reader = LogReader::open_file(path)?;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Reads complete lines from a file that another process appends to.
struct LogReader {
    file: BufReader<File>,
    /// The bytes read so far of a line that has no newline yet.
    partial_line: Vec<u8>,
}

impl LogReader {
    /// Opens `path`, or returns `None` if it does not exist.
    fn open_file(path: &Path) -> io::Result<Option<Self>> {
        match File::open(path) {
            Ok(file) => Ok(Some(Self { file: BufReader::new(file), partial_line: Vec::new() })),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(add_path_context(path, error)),
        }
    }

    /// Returns the next complete line, or `None` at the current end of the file.
    fn read_line(&mut self) -> io::Result<Option<String>> {
        self.file.read_until(b'\n', &mut self.partial_line)?;
        if self.partial_line.pop_if(|byte| *byte == b'\n').is_none() {
            return Ok(None);
        }
        let line = String::from_utf8_lossy(&self.partial_line).into_owned();
        self.partial_line.clear();
        Ok(Some(line))
    }

    /// Returns whether `path` no longer refers to the open file.
    fn was_replaced(&self, path: &Path) -> bool {
        let open_file = self.file.get_ref().try_clone().and_then(Handle::from_file);
        open_file.ok() != Handle::from_path(path).ok()
    }
}
