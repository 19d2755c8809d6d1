//! Reads the attributes of the current process, and hides its variables from other processes.

use std::env;
use std::path::PathBuf;

/// Copies every environment entry to the heap and zeroes the original.
///
/// `ps e` and `/proc/PID/environ` show the memory that held the environment at `exec`, which
/// unsetting a variable does not change. All entries are moved, because `key_env` can name any
/// variable. [`std::env`] and child processes see the same variables as before.
///
/// It does nothing on Windows, where other processes read the current environment block.
///
/// # Safety
///
/// The process must have one thread, and must hold no pointer that `getenv` returned.
pub unsafe fn hide_initial_environment() {
    #[cfg(unix)]
    {
        use std::ffi::{CStr, c_char};

        unsafe extern "C" {
            static environ: *mut *mut c_char;
        }
        // SAFETY: `environ` is null or a null-terminated, writable array of writable C strings, and
        // the caller guarantees exclusive access. The copies are never freed.
        unsafe {
            let mut slot = environ;
            while !slot.is_null() && !slot.read().is_null() {
                let copy = CStr::from_ptr(slot.read()).to_owned();
                let length = copy.count_bytes();
                slot.replace(copy.into_raw()).write_bytes(0, length);
                slot = slot.add(1);
            }
        }
    }
}

/// Returns the path of the daemon program in the same directory as the current executable.
pub fn get_daemon_program() -> PathBuf {
    let mut executable = env::current_exe().unwrap_or_default();
    // Linux returns the path with its symlinks resolved, and macOS returns it as invoked.
    if cfg!(target_os = "macos") {
        executable = executable.canonicalize().unwrap_or(executable);
    }
    executable.with_file_name(format!("baleen-daemon{}", env::consts::EXE_SUFFIX))
}

/// Returns the soft limit on open file descriptors, if there is one.
pub(crate) fn get_descriptor_limit() -> Option<u64> {
    cfg_select! {
        unix => rustix::process::getrlimit(rustix::process::Resource::Nofile).current,
        _ => None,
    }
}

/// Returns the umask. Reading it changes it temporarily, so call this before starting threads.
#[cfg(unix)]
pub(crate) fn read_umask() -> Option<u32> {
    use rustix::fs::Mode;

    let mask = rustix::process::umask(Mode::RWXG | Mode::RWXO);
    rustix::process::umask(mask);
    #[allow(clippy::useless_conversion, reason = "a mode has 16 bits on macOS")]
    Some(mask.bits().into())
}

/// Returns `None`, since Windows has no umask.
#[cfg(windows)]
pub(crate) fn read_umask() -> Option<u32> {
    None
}
