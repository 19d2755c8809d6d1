//! Paths of the workspace's binaries and of the pinned test programs.

use std::env;
use std::path::{Path, PathBuf};

/// The programs that a release ships.
const PRODUCT_BINARIES: [&str; 3] = ["baleen", "baleen-acp", "baleen-daemon"];

/// Returns the path of the workspace binary `name`.
///
/// `BALEEN_TEST_PRODUCT` names a directory whose product binaries are tested instead of the
/// workspace's, such as those of an earlier release.
pub fn get_binary_path(name: &str) -> PathBuf {
    let directory = match env::var_os("BALEEN_TEST_PRODUCT") {
        Some(directory) if PRODUCT_BINARIES.contains(&name) => PathBuf::from(directory),
        _ => get_binary_directory(),
    };
    let path = directory.join(name);
    assert!(path.is_file(), "{} does not exist: build it with tests/run", path.display());
    path
}

/// Returns the directory that holds the workspace's binaries.
fn get_binary_directory() -> PathBuf {
    // Cargo gives an integration test the paths of its package's binaries. The benchmark and the
    // tour are such binaries themselves.
    let sibling = match env::var_os("CARGO_BIN_EXE_baleen-mcp-fixture") {
        Some(path) => PathBuf::from(path),
        None => env::current_exe().unwrap(),
    };
    sibling.parent().unwrap().to_owned()
}

/// Returns the root directory of the checkout.
pub fn get_repository_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Returns the directory in which `tests/programs/install` installs the pinned programs.
pub fn get_programs_directory() -> PathBuf {
    env::var_os("BALEEN_TEST_PROGRAMS")
        .map_or_else(|| get_repository_root().join("target/programs"), PathBuf::from)
}

/// Returns the path of the system's Node.js, whose version `tests/programs/install` has checked.
pub fn find_node() -> PathBuf {
    find_system_program(&["node"])
}

/// Returns the path of `command` from a pinned npm package, such as `mcp-server-filesystem`.
pub fn get_npm_command(command: &str) -> PathBuf {
    get_installed_path(&format!("node_modules/.bin/{command}"))
}

/// Returns the path of `command` in the pinned Python environment, such as `mcp-server-time`.
pub fn get_venv_command(command: &str) -> PathBuf {
    get_installed_path(&format!("venv/bin/{command}"))
}

/// Returns the path of the system's Chromium, for Playwright's `executablePath`.
pub fn find_chromium() -> PathBuf {
    find_system_program(&["chromium", "chromium-browser", "google-chrome"])
}

/// Searches `PATH` and the `sbin` directories for a program with one of `names`.
pub fn find_system_program(names: &[&str]) -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path)
        .chain(["/usr/sbin", "/sbin"].map(PathBuf::from))
        .flat_map(|directory| names.iter().map(move |name| directory.join(name)))
        .find(|path| path.is_file())
        .unwrap_or_else(|| panic!("none of {names:?} is on PATH: run tests/programs/install"))
}

pub(crate) fn get_installed_path(relative: &str) -> PathBuf {
    let path = get_programs_directory().join(relative);
    assert!(path.exists(), "{} is missing: run tests/programs/install", path.display());
    path
}
