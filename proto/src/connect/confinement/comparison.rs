//! The platform-independent interface for comparing confinement.

use super::attribute::{ConfinementAttribute, find_differing_attribute};
#[cfg(target_os = "linux")]
use super::linux as platform;
#[cfg(target_os = "macos")]
use super::macos as platform;
#[cfg(windows)]
use super::windows as platform;
use crate::flags::is_variable_enabled;

/// The variable that lets a confined client start the shared daemon, which then serves only that
/// sandbox.
pub const SHARE_SANDBOX: &str = "BALEEN_SHARE_SANDBOX";

/// The confinement attributes of one process.
pub struct ProcessConfinement(Vec<ConfinementAttribute>);

impl ProcessConfinement {
    pub fn from_current_process() -> Self {
        Self(platform::read_attributes(None))
    }

    /// Returns the name of an attribute in which process `pid` differs. `None` represents a process
    /// that has no id in this pid namespace.
    pub fn find_difference(&self, pid: Option<u32>) -> Option<&'static str> {
        if pid.is_none() {
            return Some("pid namespace");
        }
        find_differing_attribute(&self.0, &platform::read_attributes(pid))
    }
}

/// Returns the name of an attribute that confines this process more than its host or container,
/// unless [`SHARE_SANDBOX`] is enabled.
pub fn detect_sandbox() -> Option<&'static str> {
    if is_variable_enabled(SHARE_SANDBOX) { None } else { platform::detect_sandbox() }
}
