//! Reads the one confinement attribute on macOS: whether a process has a sandbox profile.

use std::ffi::{c_char, c_int};

use super::attribute::ConfinementAttribute;

const ATTRIBUTE_NAME: &str = "sandbox profile";

unsafe extern "C" {
    /// Exported by libSystem. With a null `operation`, it returns whether the process is sandboxed.
    fn sandbox_check(pid: libc::pid_t, operation: *const c_char, filter: c_int, ...) -> c_int;
}

/// Reads the attributes of process `pid`, or of this process if `pid` is `None`.
pub fn read_attributes(pid: Option<u32>) -> Vec<ConfinementAttribute> {
    let state = is_sandboxed(pid.unwrap_or_else(std::process::id)).to_string();
    vec![ConfinementAttribute { name: ATTRIBUTE_NAME, state: Some(state) }]
}

/// Returns the attribute's name if this process has a sandbox profile.
pub fn detect_sandbox() -> Option<&'static str> {
    is_sandboxed(std::process::id()).then_some(ATTRIBUTE_NAME)
}

fn is_sandboxed(pid: u32) -> bool {
    // SAFETY: a null operation is allowed, and filter 0 takes no further argument.
    unsafe { sandbox_check(pid.cast_signed(), std::ptr::null(), 0) != 0 }
}
