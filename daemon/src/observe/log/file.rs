//! The log file, which the shared daemon and private daemons write and rotate concurrently.
//!
//! Rotation is implemented here because the log rotation crates assume a single writer.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use baleen_proto::file::open_regular_file;
use baleen_proto::home::{add_path_context, build_private_open_options, create_private_dir};
use same_file::Handle;

const ROTATED_FILE_COUNT: usize = 3;

/// An append-only file that is rotated by size.
pub struct LogFile {
    path: PathBuf,
    /// Stays open, so that a daemon that has run out of file descriptors can still log that.
    handle: Handle,
    max_bytes: u64,
}

impl LogFile {
    /// Opens or creates the file at `path`, which is rotated when it reaches `max_bytes`.
    pub fn open_path(path: PathBuf, max_bytes: u64) -> io::Result<Self> {
        Ok(Self { handle: open_file_for_append(&path)?, path, max_bytes })
    }

    /// Appends `line`, which includes its newline, to the file that the path currently refers to.
    pub fn append_line(&mut self, line: &str) -> io::Result<()> {
        // If rotating or reopening fails, `line` goes to the file that is already open.
        let _ = self.rotate_file_if_full();
        if let Ok(current) = open_file_for_append(&self.path) {
            self.handle = current;
        }
        self.handle.as_file().write_all(line.as_bytes())
    }

    fn rotate_file_if_full(&self) -> io::Result<()> {
        let file = self.handle.as_file();
        if file.metadata()?.len() < self.max_bytes {
            return Ok(());
        }
        // A writer that had to wait for the lock finds a new file at the path, and does not rotate.
        file.lock()?;
        if Handle::from_path(&self.path).is_ok_and(|current| current == self.handle) {
            let get_rotated_path =
                |number: usize| self.path.with_added_extension(number.to_string());
            for number in (1..ROTATED_FILE_COUNT).rev() {
                let _ = fs::rename(get_rotated_path(number), get_rotated_path(number + 1));
            }
            let _ = fs::rename(&self.path, get_rotated_path(1));
        }
        file.unlock()
    }
}

fn open_file_for_append(path: &Path) -> io::Result<Handle> {
    if let Some(directory) = path.parent() {
        create_private_dir(directory)?;
    }
    let file = open_regular_file(path, build_private_open_options().append(true));
    file.and_then(Handle::from_file).map_err(|error| add_path_context(path, error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_writers_rotate_private_files_without_losing_recent_lines() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("logs/daemon.log");
        let mut writers = [(); 2].map(|()| LogFile::open_path(path.clone(), 40).unwrap());
        fs::remove_dir_all(path.parent().unwrap()).unwrap();
        let format_line = |number| format!("line {number:04}\n");
        for number in 0..102 {
            writers[usize::from(number % 3 == 0)].append_line(&format_line(number)).unwrap();
        }

        assert_eq!(path.parent().unwrap().read_dir().unwrap().count(), 1 + ROTATED_FILE_COUNT);
        let files = ["3", "2", "1", ""].map(|number| path.with_added_extension(number));
        let text: String = files.iter().map(|file| fs::read_to_string(file).unwrap()).collect();
        assert!((0..102).map(format_line).collect::<String>().ends_with(&text), "{text}");
        assert!((130..200).contains(&text.len()), "{text}");
        #[cfg(unix)]
        for file in files {
            assert_eq!(std::os::unix::fs::MetadataExt::mode(&file.metadata().unwrap()) & 0o77, 0);
        }
    }
}
