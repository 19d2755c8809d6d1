//! Truncates oversized tool results, and saves the full text for the model to read.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use baleen_proto::home::{BaleenHome, create_private_dir};

use crate::event::SessionId;
use crate::util::sync::run_blocking_task;
use crate::util::truncate::{MAX_RESULT_BYTES, truncate_middle};

/// The maximum size of a saved result.
const MAX_SAVED_BYTES: usize = 8 << 20;

/// The size at which a saved line is wrapped, because `read_file` returns complete lines.
const MAX_SAVED_LINE_BYTES: usize = 32 << 10;

/// The number of saved results that are retained per session.
const MAX_SAVED_FILES: u64 = 32;

/// The age after which a session's directory is assumed to belong to a killed daemon.
const STALE_DIRECTORY_AGE: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// The saved results of one session.
pub struct OutputSpillStore {
    directory: PathBuf,
    saved_count: AtomicU64,
}

impl OutputSpillStore {
    pub fn new(home: &BaleenHome, session: &SessionId) -> Self {
        Self { directory: home.get_outputs_dir().join(&*session.0), saved_count: AtomicU64::new(0) }
    }

    /// Returns whether `canonical_path` is in this store's directory.
    pub async fn contains_path(&self, canonical_path: &Path) -> bool {
        let directory = tokio::fs::canonicalize(&self.directory).await;
        directory.is_ok_and(|directory| canonical_path.starts_with(directory))
    }

    /// Truncates `text` like [`truncate_result`], saves the full text, and names its path in the
    /// truncation marker.
    pub async fn truncate_and_save_output(&self, text: String) -> String {
        if text.len() <= MAX_RESULT_BYTES {
            return text;
        }
        let directory = self.directory.clone();
        let file_index = self.saved_count.fetch_add(1, Ordering::Relaxed);
        run_blocking_task(move || {
            let saved_text = wrap_long_lines(&truncate_middle(&text, MAX_SAVED_BYTES, ""));
            let subject = if text.len() > MAX_SAVED_BYTES {
                format!("{} MiB of its head and tail are", MAX_SAVED_BYTES >> 20)
            } else {
                "The whole is".into()
            };
            let note = match write_spill_file(&directory, file_index, &saved_text) {
                Ok(path) => format!(" {subject} in {}: use read_file or grep.", path.display()),
                Err(error) => format!(" They could not be saved: {error}."),
            };
            truncate_middle(&text, MAX_RESULT_BYTES, &note)
        })
        .await
    }

    /// Removes all saved results.
    pub async fn remove_files(&self) {
        if self.saved_count.load(Ordering::Relaxed) > 0 {
            let _ = tokio::fs::remove_dir_all(&self.directory).await;
        }
    }
}

/// Returns `text`, or its head and tail if it is larger than [`MAX_RESULT_BYTES`].
pub fn truncate_result(text: String) -> String {
    if text.len() <= MAX_RESULT_BYTES { text } else { truncate_middle(&text, MAX_RESULT_BYTES, "") }
}

fn wrap_long_lines(text: &str) -> String {
    let mut wrapped = String::with_capacity(text.len());
    for mut line in text.split_inclusive('\n') {
        while line.len() > MAX_SAVED_LINE_BYTES {
            let (head, rest) = line.split_at(line.floor_char_boundary(MAX_SAVED_LINE_BYTES));
            wrapped.extend([head, "\n"]);
            line = rest;
        }
        wrapped += line;
    }
    wrapped
}

/// Writes `text` to a new file in `directory`, evicts old files and returns the new file's path.
/// `file_index` is the number of files that this store has saved before.
fn write_spill_file(directory: &Path, file_index: u64, text: &str) -> io::Result<PathBuf> {
    create_private_dir(directory)?;
    // `file_index` is not the name: it restarts at 0 in a loaded session, whose history names old files.
    let path = directory.join(format!("{}.txt", uuid::Uuid::now_v7().simple()));
    std::fs::write(&path, text)?;
    if file_index == 0 {
        remove_stale_directories(directory.parent().unwrap_or(directory));
    } else if file_index >= MAX_SAVED_FILES
        && let Some(oldest_path) = directory.read_dir()?.flatten().map(|entry| entry.path()).min()
    {
        std::fs::remove_file(oldest_path)?;
    }
    Ok(path)
}

fn remove_stale_directories(outputs_directory: &Path) {
    let Ok(entries) = outputs_directory.read_dir() else { return };
    for entry in entries.flatten() {
        if let Ok(modified_time) = entry.metadata().and_then(|metadata| metadata.modified())
            && modified_time.elapsed().is_ok_and(|age| age > STALE_DIRECTORY_AGE)
        {
            let _ = std::fs::remove_dir_all(entry.path());
        }
    }
}
