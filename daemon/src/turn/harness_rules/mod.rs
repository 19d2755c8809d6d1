//! The rules that apply to the turns of a harness, such as buzz-acp.
//!
//! A harness retries a cancelled or failed prompt, shows its users only what a tool *posts*, and
//! sends an agent's instructions only once. Each rule is enabled by a field of the profile.

mod post_detection;
mod rules;
mod standing_instructions;

pub use self::post_detection::find_event_id;
pub use self::rules::HarnessRules;
