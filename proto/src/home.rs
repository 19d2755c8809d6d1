//! The locations of Baleen's files, and helpers that create them with owner-only permissions.

use std::ffi::OsString;
use std::fs::{self, DirBuilder};
use std::io;
use std::path::{self, Path, PathBuf};

use crate::file::open_regular_file;
use crate::text::trim_invisible_characters;

/// The directories of one Baleen installation for one user.
///
/// They depend only on `BALEEN_HOME` or the user's home directory. `XDG_*` variables are ignored,
/// because some clients remove them, and all of a user's clients must find the same daemon.
#[derive(Clone, Debug)]
pub struct BaleenHome {
    config: PathBuf,
    data: PathBuf,
    state: PathBuf,
    /// The name and value of the variable from which another process derives the same directories.
    variable: (&'static str, PathBuf),
}

impl BaleenHome {
    /// Returns the home that the environment of this process selects.
    pub fn from_environment() -> io::Result<Self> {
        let find_base_directories = || {
            directories::BaseDirs::new()
                .ok_or_else(|| io::Error::other("there is no home directory; set BALEEN_HOME"))
        };
        let configured_root = std::env::var_os("BALEEN_HOME").unwrap_or_default();
        let configured_root = configured_root
            .to_str()
            .map_or(Path::new(&configured_root), |text| Path::new(trim_invisible_characters(text)));
        // No shell expands an editor's settings, so a literal `~` would create a directory in each
        // workspace.
        if let Ok(relative_path) = configured_root.strip_prefix("~") {
            return Ok(Self::from_root(path::absolute(
                find_base_directories()?.home_dir().join(relative_path),
            )?));
        }
        if !configured_root.as_os_str().is_empty() {
            return Ok(Self::from_root(path::absolute(configured_root)?));
        }
        let base_directories = find_base_directories()?;
        let user_home = path::absolute(base_directories.home_dir())?;
        let home = if cfg!(any(target_os = "macos", windows)) {
            Self::from_root(base_directories.data_local_dir().join("baleen"))
        } else {
            Self {
                config: user_home.join(".config/baleen"),
                data: user_home.join(".local/share/baleen"),
                ..Self::from_root(user_home.join(".local/state/baleen"))
            }
        };
        Ok(Self { variable: ("HOME", user_home), ..home })
    }

    /// Returns a home whose files are all under `root`.
    pub fn from_root(root: PathBuf) -> Self {
        Self {
            config: root.clone(),
            data: root.clone(),
            state: root.clone(),
            variable: ("BALEEN_HOME", root),
        }
    }

    /// Returns the directory of `config.toml`, the stored logins and the personal `AGENTS.md`.
    pub fn get_config_dir(&self) -> &Path {
        &self.config
    }

    /// Returns the directory of the store.
    pub fn get_data_dir(&self) -> &Path {
        &self.data
    }

    /// Returns the directory of disposable files: logs, caches and the socket.
    pub fn get_state_dir(&self) -> &Path {
        &self.state
    }

    pub fn get_config_path(&self) -> PathBuf {
        self.config.join("config.toml")
    }

    pub fn get_logins_path(&self) -> PathBuf {
        self.config.join("logins.json")
    }

    pub fn get_log_path(&self) -> PathBuf {
        self.state.join("logs").join("daemon.log")
    }

    /// Returns the directory with one subdirectory for each session that has saved a long tool
    /// result.
    pub fn get_outputs_dir(&self) -> PathBuf {
        self.state.join("outputs")
    }

    /// Returns the owner-only directory of the socket and the lock files.
    pub fn get_run_dir(&self) -> PathBuf {
        self.state.join("run")
    }

    /// Returns the path of the file that the running daemon locks, and that contains its pid.
    pub fn get_lock_path(&self) -> PathBuf {
        self.get_run_dir().join("daemon.lock")
    }

    /// Returns the path of the file that a client locks while it starts the daemon.
    pub fn get_start_lock_path(&self) -> PathBuf {
        self.get_run_dir().join("start.lock")
    }

    /// Returns the name and value of the only variable that another process needs to locate this
    /// home.
    pub fn get_env_variable(&self) -> (&'static str, OsString) {
        (self.variable.0, self.variable.1.clone().into())
    }
}

/// Creates `directory` and its missing parents, with owner-only permissions.
pub fn create_private_dir(directory: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(directory).map_err(|error| add_path_context(directory, error))
}

/// Returns options that open a file for reading and writing, and create it with owner-only
/// permissions.
pub fn build_private_open_options() -> fs::OpenOptions {
    let mut options = fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.read(true).write(true).create(true);
    options
}

/// Opens `path` with [`build_private_open_options`], and fails unless it is a regular file.
pub fn open_private_file(path: &Path) -> io::Result<fs::File> {
    open_regular_file(path, &mut build_private_open_options())
        .map_err(|error| add_path_context(path, error))
}

/// Prefixes the message of `error` with `path`, which the standard library omits.
pub fn add_path_context(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
