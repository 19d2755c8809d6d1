//! Adds allow rules to the user's config file, and preserves its formatting and comments.

use std::io;
use std::sync::Mutex;

use toml_edit::{Array, DocumentMut, Item, Table, TableLike};

use crate::settings::ClientSettings;
use crate::settings::rule::PermissionRule;
use crate::util::sync::lock_mutex;
use crate::workspace::fs::{self, FileReadOutcome};
use crate::workspace::line_endings;
use crate::workspace::paths::{SessionWorkspace, canonicalize_path};

/// The umask for a new config file, to which the user may later add API keys.
const OWNER_ONLY_UMASK: u32 = 0o077;

/// The reason that allow rules could not be written to the config file.
#[derive(Debug, thiserror::Error)]
pub enum PermissionRuleSaveError {
    #[error("the file is inside the workspace")]
    InsideWorkspace,
    #[error("the file is not UTF-8")]
    NotUtf8,
    #[error("the file is larger than {} MiB", fs::MAX_FILE_BYTES >> 20)]
    TooLarge,
    #[error("the project's path is not UTF-8")]
    ProjectPathNotUtf8,
    #[error("the file is not valid TOML, or a key under `permissions` has the wrong type")]
    InvalidConfig,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Adds `rules` to the allow rules of the project in `workspace`. Blocks on file I/O.
pub fn persist_allow_rules(
    settings: &ClientSettings,
    workspace: &SessionWorkspace,
    rules: &[PermissionRule],
) -> Result<(), PermissionRuleSaveError> {
    static SAVE_LOCK: Mutex<()> = Mutex::new(());
    let _guard = lock_mutex(&SAVE_LOCK);
    let path = canonicalize_path(&settings.config_path)?;
    let roots = workspace.get_canonical_roots();
    if settings.config_path != settings.home.get_config_path()
        && roots.iter().any(|root| path.starts_with(root))
    {
        return Err(PermissionRuleSaveError::InsideWorkspace);
    }
    let old_contents = match fs::read_file(&path)? {
        FileReadOutcome::Missing => None,
        FileReadOutcome::Bytes(bytes) => {
            Some(String::from_utf8(bytes).map_err(|_| PermissionRuleSaveError::NotUtf8)?)
        }
        FileReadOutcome::TooLarge(_) => return Err(PermissionRuleSaveError::TooLarge),
    };
    let project = roots[0].to_str().ok_or(PermissionRuleSaveError::ProjectPathNotUtf8)?;
    let old_text = old_contents.as_deref().unwrap_or_default();
    let new_text = insert_allow_rules(&line_endings::normalize_text(old_text), project, rules)
        .ok_or(PermissionRuleSaveError::InvalidConfig)?;
    let new_text = line_endings::restore_format(old_text, &new_text);
    fs::replace_file(&path, old_contents.as_deref(), Some(&new_text), Some(OWNER_ONLY_UMASK))?;
    Ok(())
}

/// Returns `config` with `rules` in the `allow` array of `project`, or `None` if it is invalid.
fn insert_allow_rules(config: &str, project: &str, rules: &[PermissionRule]) -> Option<String> {
    let mut document: DocumentMut = config.parse().ok()?;
    let mut table: &mut dyn TableLike = document.as_table_mut();
    for key in ["permissions", "projects", project] {
        let key = if key == project { key.into() } else { find_key_spelling(table, key) };
        if !table.contains_key(&key) {
            let mut new_table = Table::new();
            new_table.set_implicit(true);
            table.insert(&key, Item::Table(new_table));
        }
        table = table.get_mut(&key)?.as_table_like_mut()?;
    }
    let key = find_key_spelling(table, "allow");
    let allow_list = table.entry(&key).or_insert(toml_edit::value(Array::new())).as_array_mut()?;
    for rule in rules.iter().map(PermissionRule::to_string) {
        if !allow_list.iter().any(|existing| existing.as_str() == Some(&rule)) {
            allow_list.push(rule);
        }
    }
    Some(document.to_string())
}

/// Returns the spelling of the case-insensitive `key` in `table`, or `key` if it is absent.
fn find_key_spelling(table: &dyn TableLike, key: &str) -> String {
    let mut spellings = table.iter().map(|(spelling, _)| spelling);
    spellings.find(|spelling| spelling.trim().eq_ignore_ascii_case(key)).unwrap_or(key).into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::config::ConfigFile;

    #[test]
    fn a_rule_is_inserted_once_for_every_table_syntax() {
        let rules = [PermissionRule::try_from("shell(cargo test)".to_owned()).unwrap()];
        for config in [
            "",
            "# comment\nmodel = 'm'",
            "[permissions]\nmode = 'ask' # comment\n[limits]\n",
            "permissions = { mode = 'ask' }",
            "permissions.mode = 'ask'",
            "[Permissions.Projects.'/p.q']\nAllow = []",
            "[permissions.projects.'/p.q']\ndeny = ['fetch']",
        ] {
            let updated = insert_allow_rules(config, "/p.q", &rules).unwrap();
            assert_eq!(insert_allow_rules(&updated, "/p.q", &rules).unwrap(), updated);
            assert_eq!(updated.contains("# comment"), config.contains("# comment"));
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, &updated).unwrap();
            let projects =
                ConfigFile::load_file(file.path()).unwrap().unwrap().permissions.projects;
            assert_eq!(projects[std::path::Path::new("/p.q")].allow, rules, "{updated}");
        }
    }
}
