//! The asynchronous interface to a session's instructions. File I/O runs on blocking threads.

use std::sync::{Arc, OnceLock};

use super::agents_md::{VisitedInstructionDirectories, load_section};
use super::loader::{InstructionLoader, InstructionSource};
use super::skills::{SkillDefinition, discover_skills};
use super::system_prompt;
use crate::event::EventEmitter;
use crate::settings::ClientSettings;
use crate::util::sync::run_blocking_task;
use crate::workspace::paths::{ResolvedPath, SessionWorkspace};

/// The system prompt, `AGENTS.md` files and skills of a session and its subagents.
pub struct SessionInstructions {
    loader: InstructionLoader,
    /// Discovered on first use.
    skills: OnceLock<Vec<SkillDefinition>>,
}

impl SessionInstructions {
    /// Creates the instructions of `workspace` without any I/O.
    pub fn new(settings: Arc<ClientSettings>, workspace: Arc<SessionWorkspace>) -> Self {
        Self { loader: InstructionLoader::new(settings, workspace), skills: OnceLock::new() }
    }

    /// Returns the system prompt, which includes the `AGENTS.md` files and the list of skills.
    pub async fn build_system_prompt(self: &Arc<Self>) -> String {
        let instructions = self.clone();
        run_blocking_task(move || {
            system_prompt::build_system_prompt(&instructions.loader, || instructions.load_skills())
        })
        .await
    }

    /// Returns the `AGENTS.md` sections of the directories between the workspace root and `path`
    /// that are not in `visited`, and adds those directories to `visited`.
    pub async fn load_nested_sections(
        self: &Arc<Self>,
        path: &ResolvedPath,
        visited: &VisitedInstructionDirectories,
    ) -> String {
        let directories = visited.visit_ancestors(path, &self.loader.workspace);
        if directories.is_empty() {
            return String::new();
        }
        let instructions = self.clone();
        run_blocking_task(move || {
            let sections = directories.iter().filter_map(|directory| {
                load_section(&instructions.loader, directory, InstructionSource::Project)
            });
            sections.collect()
        })
        .await
    }

    /// Returns the skills, sorted by name.
    pub async fn get_skills(self: &Arc<Self>) -> &[SkillDefinition] {
        if self.skills.get().is_none() {
            let instructions = self.clone();
            run_blocking_task(move || _ = instructions.load_skills()).await;
        }
        self.load_skills()
    }

    /// Returns the prompt that `/name input` expands to, or `None` if no skill has that `name`.
    pub async fn build_skill_prompt(self: &Arc<Self>, name: &str, input: &str) -> Option<String> {
        let skills = self.get_skills().await;
        let skill = skills.iter().find(|skill| skill.name.eq_ignore_ascii_case(name))?.clone();
        let instructions = self.clone();
        let section = run_blocking_task(move || skill.load_section(&instructions.loader)).await?;
        Some(format!("Follow this skill.\n\n{section}\n\n{input}").trim_end().into())
    }

    /// Emits a notice for each unusable or truncated file that has not been reported yet.
    pub fn emit_warnings(&self, events: &EventEmitter) {
        self.loader.emit_warnings(events);
    }

    /// Returns the skills. The first call blocks on file I/O.
    fn load_skills(&self) -> &[SkillDefinition] {
        self.skills.get_or_init(|| discover_skills(&self.loader))
    }
}
