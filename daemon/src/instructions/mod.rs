//! The instructions that the model receives about a workspace: the system prompt, `AGENTS.md`
//! files and skills.

mod agents_md;
mod loader;
mod session_instructions;
mod skills;
mod system_prompt;

pub use self::agents_md::VisitedInstructionDirectories;
pub use self::session_instructions::SessionInstructions;
pub use self::skills::SkillDefinition;
