//! Assembles the system prompt of a coding agent.

use std::fmt::Write;
use std::path::PathBuf;

use super::agents_md::load_section;
use super::loader::{InstructionLoader, InstructionSource};
use super::skills::{SkillDefinition, format_skill_list};

/// Returns the system prompt for the workspace of `loader`. Blocks on file I/O.
///
/// Text that all sessions share comes first, so that it hits the provider's prefix cache.
/// `get_skills` is called last, which keeps warnings in the order of the prompt's sections.
pub fn build_system_prompt<'a>(
    loader: &InstructionLoader,
    get_skills: impl FnOnce() -> &'a [SkillDefinition],
) -> String {
    let mut prompt = include_str!("prompt.md").trim_end().to_owned();
    let config_directory = loader.settings.home.get_config_dir();
    prompt.extend(load_section(loader, config_directory, InstructionSource::User));

    let os_name = std::env::consts::OS;
    let date = jiff::Timestamp::now().strftime("%F");
    let cwd = loader.workspace.get_cwd().display();
    let _ = write!(prompt, "\n\nSystem: {os_name}\nDate: {date}\nWorking directory: {cwd}");
    let additional_roots = &loader.workspace.get_roots()[1..];
    for root in additional_roots {
        let _ = write!(prompt, "\nAlso in the workspace: {}", root.display());
    }

    let project_directories = loader.list_project_directories().into_iter();
    for directory in project_directories.chain(additional_roots.iter().map(PathBuf::as_path)) {
        prompt.extend(load_section(loader, directory, InstructionSource::Project));
    }
    prompt + &format_skill_list(get_skills())
}
