//! Reads the one confinement attribute on Windows: the integrity level, which also reflects elevation.

use super::attribute::ConfinementAttribute;
use crate::connect::windows::AccessToken;

const ATTRIBUTE_NAME: &str = "integrity level";

/// The SIDs of the levels untrusted and low. Every AppContainer runs at the latter.
const LEVELS_BELOW_MEDIUM: [&str; 2] = ["S-1-16-0", "S-1-16-4096"];

/// Reads the attributes of process `pid`, or of this process if `pid` is `None`.
pub fn read_attributes(pid: Option<u32>) -> Vec<ConfinementAttribute> {
    let state = read_integrity_level(pid.unwrap_or_else(std::process::id));
    vec![ConfinementAttribute { name: ATTRIBUTE_NAME, state }]
}

/// Returns the attribute's name if the level of this process is unreadable or below medium.
pub fn detect_sandbox() -> Option<&'static str> {
    let level = read_integrity_level(std::process::id());
    level.is_none_or(|level| LEVELS_BELOW_MEDIUM.contains(&&*level)).then_some(ATTRIBUTE_NAME)
}

fn read_integrity_level(pid: u32) -> Option<String> {
    AccessToken::from_pid(pid).and_then(|token| token.read_integrity_level()).ok()
}
