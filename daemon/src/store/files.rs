//! The files of an open database, and whether they are still at their paths.
//!
//! Nothing here opens the database file or its shared-memory file: closing any descriptor of a file
//! releases all of this process's POSIX locks on it, including SQLite's.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

/// The suffix that SQLite appends to a database's path for its write-ahead log.
const WAL_SUFFIX: &str = "-wal";

/// The suffix that SQLite appends to a database's path for the index of its write-ahead log.
const SHM_SUFFIX: &str = "-shm";

/// The three files that a connection in WAL mode keeps open.
pub struct DatabaseFiles {
    pub database: TrackedDatabaseFile,
    pub wal: TrackedDatabaseFile,
    pub shm: TrackedDatabaseFile,
}

/// A path, and the identity of the file that was there when the connection opened it.
pub struct TrackedDatabaseFile {
    path: PathBuf,
    id: Option<FileId>,
}

/// The current state of the path of a [`TrackedDatabaseFile`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DatabaseFileState {
    Unchanged,
    Missing,
    Replaced,
}

/// The identities of a database file and of the write-ahead log that belongs to it.
#[derive(Serialize, Deserialize)]
pub struct WalMatchState {
    database: Option<FileId>,
    wal: Option<FileId>,
}

/// A device and inode number. No other file can get them while the file is open.
type FileId = (u64, u64);

impl DatabaseFiles {
    /// Records the files of the database at `path`, which the caller has open.
    pub fn from_database_path(path: &Path) -> io::Result<Self> {
        Ok(Self {
            database: TrackedDatabaseFile::new(path.into())?,
            wal: TrackedDatabaseFile::new(get_wal_path(path))?,
            shm: TrackedDatabaseFile::new(get_sidecar_path(path, SHM_SUFFIX))?,
        })
    }

    pub fn get_wal_pairing(&self) -> WalMatchState {
        WalMatchState { database: self.database.id, wal: self.wal.id }
    }

    /// Returns whether a new connection would open the same three files.
    pub fn are_unchanged(&self) -> io::Result<bool> {
        for file in [&self.database, &self.wal, &self.shm] {
            if file.get_state()? != DatabaseFileState::Unchanged {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl WalMatchState {
    /// Returns whether this WAL is still the WAL of `path`, although its database was replaced.
    pub fn is_wal_stale(&self, path: &Path) -> io::Result<bool> {
        Ok(get_file_id(&get_wal_path(path))? == self.wal && get_file_id(path)? != self.database)
    }
}

impl TrackedDatabaseFile {
    fn new(path: PathBuf) -> io::Result<Self> {
        Ok(Self { id: get_file_id(&path)?, path })
    }

    pub fn get_state(&self) -> io::Result<DatabaseFileState> {
        Ok(match get_file_id(&self.path)? {
            None => DatabaseFileState::Missing,
            id if id == self.id => DatabaseFileState::Unchanged,
            Some(_) => DatabaseFileState::Replaced,
        })
    }

    /// Removes the file, unless another has replaced it.
    pub fn remove_files_if_unchanged(&self) -> io::Result<()> {
        match self.get_state()? {
            DatabaseFileState::Unchanged => remove_file_if_present(&self.path),
            DatabaseFileState::Missing | DatabaseFileState::Replaced => Ok(()),
        }
    }
}

/// Returns the path of the write-ahead log of the database at `path`.
pub fn get_wal_path(path: &Path) -> PathBuf {
    get_sidecar_path(path, WAL_SUFFIX)
}

/// Removes the write-ahead log and its index that a deleted or replaced database left at `path`.
pub fn remove_sidecars(path: &Path) -> io::Result<()> {
    remove_file_if_present(&get_wal_path(path))?;
    remove_file_if_present(&get_sidecar_path(path, SHM_SUFFIX))
}

/// Returns the size in bytes of the file at `path`, or 0 if it cannot be read.
pub fn get_file_size(path: &Path) -> u64 {
    path.metadata().map_or(0, |metadata| metadata.len())
}

/// SQLite resolves symbolic links in `path` before it appends `suffix`.
fn get_sidecar_path(path: &Path, suffix: &str) -> PathBuf {
    let mut sidecar_path = path.canonicalize().unwrap_or_else(|_| path.into());
    sidecar_path.as_mut_os_string().push(suffix);
    sidecar_path
}

fn remove_file_if_present(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

/// Returns the identity of the file at `path`, or `None` if there is none.
fn get_file_id(path: &Path) -> io::Result<Option<FileId>> {
    match path.metadata() {
        Ok(metadata) => Ok(Some(extract_file_id(&metadata))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

#[cfg(unix)]
fn extract_file_id(metadata: &fs::Metadata) -> FileId {
    use std::os::unix::fs::MetadataExt;
    (metadata.dev(), metadata.ino())
}

/// Windows prevents the deletion or replacement of a file that SQLite has open, so a constant suffices.
#[cfg(windows)]
fn extract_file_id(_metadata: &fs::Metadata) -> FileId {
    FileId::default()
}
