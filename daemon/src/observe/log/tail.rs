//! Reads the end of the log for the views.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use baleen_proto::file::open_regular_file;
use baleen_proto::home::add_path_context;
use baleen_proto::snapshot::{LogLine, Severity};

const MAX_TAIL_BYTES: u64 = 256 << 10;

/// Returns up to `line_count` lines from the last [`MAX_TAIL_BYTES`] of `path`, oldest first.
pub fn read_tail(path: &Path, line_count: usize) -> io::Result<Vec<LogLine>> {
    let mut file = open_regular_file(path, File::options().read(true))
        .map_err(|error| add_path_context(path, error))?;
    let offset = file.metadata()?.len().saturating_sub(MAX_TAIL_BYTES);
    file.seek(SeekFrom::Start(offset))?;
    let mut bytes = Vec::new();
    file.take(MAX_TAIL_BYTES).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    // Unless the whole file was read, the first line may be incomplete.
    let lines: Vec<_> = text.lines().skip(usize::from(offset > 0)).collect();
    Ok(lines[lines.len().saturating_sub(line_count)..].iter().copied().map(parse_line).collect())
}

/// Reads the severity of `line` from its level, which follows its timestamp.
fn parse_line(line: &str) -> LogLine {
    let severity = match line.split_whitespace().nth(1) {
        Some("ERROR") => Severity::Error,
        Some("WARN") => Severity::Warning,
        _ => Severity::Info,
    };
    LogLine { severity, text: line.into() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observe::log::file::LogFile;

    #[test]
    fn the_tail_is_the_last_line_after_concurrent_rotation() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("daemon.log");
        let write_lines = |numbers: std::ops::Range<u32>| {
            let mut file = LogFile::open_path(path.clone(), 100).unwrap();
            for number in numbers {
                file.append_line(&format!("noon ERROR line {number}\n")).unwrap();
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(|| write_lines(0..99));
            write_lines(0..99);
        });
        write_lines(99..100);

        assert_eq!(directory.path().read_dir().unwrap().count(), 4, "the log and 3 rotated files");
        let expected = LogLine { severity: Severity::Error, text: "noon ERROR line 99".into() };
        assert_eq!(read_tail(&path, 1).unwrap(), [expected]);
    }
}
