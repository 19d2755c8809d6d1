//! Liveness of the daemons that share the store.
//!
//! Each daemon locks one file with a random name, and writes that name into the sessions that it
//! owns. The OS releases the lock however the daemon exits, and unlike a PID the name is never
//! reused. The file contains the [`WalMatchState`] of the daemon's open database, as JSON.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use baleen_proto::home::open_private_file;

use super::files::WalMatchState;

/// The directory of the daemons' lock files.
pub struct SessionOwnerLocks {
    directory: PathBuf,
    /// The name and the locked handle of this daemon's file, if this value registered one.
    own_lock: Option<(String, File)>,
}

impl SessionOwnerLocks {
    /// Creates this daemon's lock file in `directory`, and removes those of killed daemons.
    ///
    /// The caller must hold the store's open lock, since a new file is briefly unlocked.
    pub fn register_daemon(directory: PathBuf, pairing: &WalMatchState) -> io::Result<Self> {
        for entry in fs::read_dir(&directory)? {
            let path = entry?.path();
            if !is_locked(&path) {
                // An unlocked file that cannot be removed has no effect.
                let _ = fs::remove_file(path);
            }
        }
        let name = uuid::Uuid::new_v4().simple().to_string();
        let file = open_private_file(&directory.join(&name))?;
        file.lock()?;
        // A full disk must not prevent opening the store.
        let _ = (&file).write_all(&serde_json::to_vec(pairing)?);
        Ok(Self { directory, own_lock: Some((name, file)) })
    }

    /// Returns a view of the locks in `directory`, without registering this daemon.
    pub fn from_directory(directory: PathBuf) -> Self {
        Self { directory, own_lock: None }
    }

    /// Returns the pairings of the running daemons, whose open files keep those identities valid.
    pub fn list_wal_pairings(&self) -> io::Result<Vec<WalMatchState>> {
        let paths = fs::read_dir(&self.directory)?.flatten().map(|entry| entry.path());
        let contents = paths.filter(|path| is_locked(path)).flat_map(fs::read);
        Ok(contents.flat_map(|json| serde_json::from_slice(&json)).collect())
    }

    /// Returns the name of this daemon's lock file.
    pub fn get_own_name(&self) -> Option<&str> {
        self.own_lock.as_ref().map(|(name, _)| name.as_str())
    }

    /// Returns whether the daemon whose lock file is `name` is running.
    pub fn is_alive(&self, name: &str) -> bool {
        self.get_own_name() == Some(name) || is_locked(&self.directory.join(name))
    }
}

impl Drop for SessionOwnerLocks {
    fn drop(&mut self) {
        if let Some(name) = self.get_own_name() {
            // If this fails, the next daemon removes the file.
            let _ = fs::remove_file(self.directory.join(name));
        }
    }
}

/// Returns whether a process has locked the file at `path`. A file that exists but cannot be opened
/// counts as locked, since a session must never get two owners.
fn is_locked(path: &Path) -> bool {
    match File::open(path) {
        Ok(file) => matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)),
        Err(error) => error.kind() != io::ErrorKind::NotFound,
    }
}
