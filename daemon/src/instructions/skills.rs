//! Skills: directories under `.agents/skills` with a `SKILL.md` that the model reads on demand.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use baleen_proto::text;

use super::loader::{InstructionLoader, InstructionSource};
use crate::workspace::paths::{ResolvedPath, canonicalize_path};

const SKILL_FILE_NAME: &str = "SKILL.md";

/// The limit on a description in the Agent Skills specification.
const MAX_DESCRIPTION_CHARS: usize = 1024;

/// A skill, which is also available as a slash command.
#[derive(Clone)]
pub struct SkillDefinition {
    pub name: String,
    pub description: String,
    /// The canonical path of the directory that contains `SKILL.md`.
    directory: PathBuf,
    source: InstructionSource,
}

/// The two parts of a `SKILL.md`.
struct SkillFile<'a> {
    front_matter: &'a str,
    body: &'a str,
}

/// Returns the user's and the project's skills, sorted by name. Blocks on file I/O.
///
/// Of two skills with the same name, the one nearer to the working directory takes precedence.
pub fn discover_skills(loader: &InstructionLoader) -> Vec<SkillDefinition> {
    let home = loader.settings.environment.get_user_home();
    let mut bases = Vec::from_iter(home.map(|home| (home, InstructionSource::User)));
    for directory in loader.list_project_directories() {
        if Some(directory) != home {
            bases.push((directory, InstructionSource::Project));
        }
    }
    let mut skills = BTreeMap::new();
    for (base, source) in bases {
        let Ok(entries) = base.join(".agents/skills").read_dir() else { continue };
        let mut directories: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
        directories.sort();
        for directory in directories {
            if let Some(skill) = load_skill(loader, &directory, source) {
                skills.insert(skill.name.clone(), skill);
            }
        }
    }
    skills.into_values().collect()
}

/// Returns the section of the system prompt that lists `skills`. It is empty if there are none.
pub fn format_skill_list(skills: &[SkillDefinition]) -> String {
    if skills.is_empty() {
        return String::new();
    }
    let mut section =
        String::from("\n\nSkills. When a task fits one, read its file first, and follow it:");
    for SkillDefinition { name, description, directory, .. } in skills {
        let path = directory.join(SKILL_FILE_NAME);
        let _ = write!(section, "\n- {name} ({}): {description}", path.display());
    }
    section
}

impl SkillDefinition {
    /// Returns whether `path` is in this skill's directory.
    pub fn contains_path(&self, path: &ResolvedPath) -> bool {
        path.canonical.starts_with(&self.directory)
    }

    /// Returns the current body of `SKILL.md` as a tagged section. Blocks on file I/O.
    pub(super) fn load_section(&self, loader: &InstructionLoader) -> Option<String> {
        let Self { name, directory, source, .. } = self;
        let text = loader.load_file(&directory.join(SKILL_FILE_NAME), *source)?;
        let body = SkillFile::from_text(&text).body;
        Some(format!("<skill name={name:?} folder={directory:?}>\n{body}\n</skill>"))
    }
}

fn load_skill(
    loader: &InstructionLoader,
    directory: &Path,
    source: InstructionSource,
) -> Option<SkillDefinition> {
    let path = directory.join(SKILL_FILE_NAME);
    let contents = loader.load_file(&path, source)?;
    let file = SkillFile::from_text(&contents);
    let Some(mut description) = file.parse_field("description") else {
        let predicate =
            "is ignored: the file must begin with `description: …` between two `---` lines";
        loader.record_warning(&path, predicate);
        return None;
    };
    if let Some((offset, _)) = description.char_indices().nth(MAX_DESCRIPTION_CHARS) {
        description.truncate(offset);
    }
    let name = match file.parse_field("name") {
        Some(name) => name,
        None => text::sanitize_line(directory.file_name()?.to_str()?),
    };
    let name = name.to_lowercase().replace(' ', "-");
    let directory = canonicalize_path(directory).ok()?;
    // A project's directory can be a symlink to an outside one whose `SKILL.md` links back in.
    let is_trusted = source == InstructionSource::User
        || canonicalize_path(loader.find_project_root())
            .is_ok_and(|project_root| directory.starts_with(project_root));
    is_trusted.then_some(SkillDefinition { name, description, directory, source })
}

impl<'a> SkillFile<'a> {
    fn from_text(text: &'a str) -> Self {
        match text.strip_prefix("---").and_then(|rest| rest.split_once("\n---")) {
            Some((front_matter, body)) => Self { front_matter, body: body.trim_start() },
            None => Self { front_matter: "", body: text },
        }
    }

    /// Returns the top-level string `key` of the front matter, joined into one line.
    ///
    /// A YAML parser is not used, because widely used skills have an unquoted `: ` in their
    /// descriptions, which YAML forbids.
    fn parse_field(&self, key: &str) -> Option<String> {
        let mut lines = self.front_matter.lines();
        let first_line = lines.find_map(|line| {
            let (name, value) = line.split_once(':')?;
            name.trim_end().eq_ignore_ascii_case(key).then_some(value.trim())
        })?;
        let is_block_scalar = matches!(first_line.trim_end_matches(['-', '+']), ">" | "|");
        let mut value_lines = if is_block_scalar { Vec::new() } else { vec![first_line] };
        value_lines
            .extend(lines.take_while(|line| line.is_empty() || line.starts_with([' ', '\t'])));
        let mut value = text::sanitize_line(&value_lines.join(" "));
        if !is_block_scalar {
            value = unquote_scalar(&value);
        }
        let value = text::sanitize_line(&value);
        (!value.is_empty()).then_some(value)
    }
}

/// Returns the value of a single-quoted, double-quoted or plain YAML `scalar`.
fn unquote_scalar(scalar: &str) -> String {
    let strip_quotes = |quote| scalar.strip_prefix(quote)?.strip_suffix(quote);
    if let Some(inner) = strip_quotes('"') {
        serde_json::from_str(scalar).unwrap_or_else(|_| inner.to_owned())
    } else if let Some(inner) = strip_quotes('\'') {
        inner.replace("''", "'")
    } else {
        scalar.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_description_is_parsed_in_every_common_scalar_style() {
        for front_matter in [
            "description: It's for: tests",
            "Description :  It's for:\n  tests\nlicense: MIT",
            "description: \"It's for:\\ntests\"",
            "description: 'It''s for: tests'",
            "metadata:\n  description: no\ndescription: >-\n  It's for:\n\n  tests\nname: x",
        ] {
            let text = format!("---\n{front_matter}\n---\n\nBody\n---\nMore");
            let file = SkillFile::from_text(&text);
            assert_eq!(file.parse_field("description").unwrap(), "It's for: tests");
            assert_eq!(file.body, "Body\n---\nMore");
        }
    }
}
