//! Filters the tools of several servers, and gives each a name that is valid and unique.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use globset::{GlobBuilder, GlobMatcher};

use super::config::McpToolFilter;
use super::tool_list::{McpServerTool, McpServerToolList};
use super::tool_set::{McpTool, RawToolSpec};

/// The length of the longest tool name that providers accept.
const MAX_NAME_BYTES: usize = 64;

/// The tools of one server.
pub struct McpToolSource<'a> {
    pub server_name: &'a str,
    pub filter: &'a McpToolFilter,
    pub list: &'a McpServerToolList,
}

/// Whether a tool's name for the model starts with the name of its server.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ToolNamingPolicy {
    /// Always `server__tool`.
    Prefixed,
    /// `server__tool` only if several servers have a tool of that name.
    BareUnlessAmbiguous,
}

/// Returns the tools of `sources` that their filters allow, sorted by their names for the model.
pub fn assign_tool_names(sources: &[McpToolSource], naming: ToolNamingPolicy) -> Vec<McpTool> {
    let allowed_tools: Vec<_> =
        sources.iter().flat_map(McpToolSource::list_allowed_tools).collect();
    let mut name_counts = HashMap::<_, usize>::new();
    for (_, tool) in &allowed_tools {
        *name_counts.entry(&tool.name).or_default() += 1;
    }
    let mut candidates = Vec::new();
    for &(server_name, tool) in &allowed_tools {
        let preferred_name = match (naming, name_counts[&tool.name]) {
            (ToolNamingPolicy::BareUnlessAmbiguous, 1) => tool.name.clone(),
            _ => format!("{server_name}__{}", tool.name),
        };
        candidates.push((preferred_name, server_name, tool));
    }
    // A name that is already valid takes precedence over one that is sanitised to the same text.
    candidates.sort_by_cached_key(|(name, ..)| sanitize_name(name) != *name);

    let mut assigned_names = HashSet::new();
    let mut tools = Vec::with_capacity(candidates.len());
    for (preferred_name, server_name, tool) in candidates {
        let mut name = sanitize_name(&preferred_name);
        while name.len() > MAX_NAME_BYTES || !assigned_names.insert(name.clone()) {
            name = append_hash_suffix(&name, server_name, &tool.name);
        }
        tools.push(McpTool {
            spec: RawToolSpec {
                name,
                description: tool.description.clone(),
                parameters: tool.schema.clone(),
            },
            server: server_name.into(),
            name: tool.name.clone(),
            read_only: tool.read_only,
        });
    }
    tools.sort_by(|left, right| left.spec.name.cmp(&right.spec.name));
    tools
}

impl<'a> McpToolSource<'a> {
    /// Returns each tool that the filter allows, with the server's name.
    fn list_allowed_tools(&self) -> impl Iterator<Item = (&'a str, &'a McpServerTool)> + use<'a> {
        let allow_globs = self.filter.allow.as_deref().map(compile_globs);
        let deny_globs = compile_globs(&self.filter.deny);
        let is_allowed = move |tool: &&McpServerTool| {
            let is_match =
                |globs: &[GlobMatcher]| globs.iter().any(|glob| glob.is_match(&tool.name));
            allow_globs.as_deref().is_none_or(is_match) && !is_match(&deny_globs)
        };
        let server_name = self.server_name;
        self.list.tools.iter().filter(is_allowed).map(move |tool| (server_name, tool))
    }
}

/// Compiles case-insensitive `patterns`. A pattern that is not a valid glob is matched literally.
fn compile_globs(patterns: &[String]) -> Vec<GlobMatcher> {
    let build_glob =
        |pattern: &str| GlobBuilder::new(pattern.trim()).case_insensitive(true).build();
    patterns
        .iter()
        .flat_map(|pattern| build_glob(pattern).or_else(|_| build_glob(&globset::escape(pattern))))
        .map(|glob| glob.compile_matcher())
        .collect()
}

/// Replaces each character of `name` other than an ASCII letter, a digit or `-` with `_`. Prepends
/// `_` to a name that starts with a digit or `-`, which Gemini rejects.
fn sanitize_name(name: &str) -> String {
    let is_invalid = |character: char| !character.is_ascii_alphanumeric() && character != '-';
    let name = name.replace(is_invalid, "_");
    let has_valid_start =
        name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_');
    if has_valid_start { name } else { format!("_{name}") }
}

/// Appends a hash that is the same in every session to `name`, truncating `name` to make it fit.
fn append_hash_suffix(name: &str, server_name: &str, tool_name: &str) -> String {
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one((name, server_name, tool_name));
    let suffix = format!("_{:06x}", hash & 0xff_ffff);
    format!("{}{suffix}", &name[..name.len().min(MAX_NAME_BYTES - suffix.len())])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;
    use serde_json::value::to_raw_value;

    use super::*;
    use crate::mcp::payload::McpResponsePayload;
    use crate::mcp::tool_list::ToolListPage;

    fn build_list(names: &[String]) -> McpServerToolList {
        let tools: Vec<_> = names.iter().map(|name| json!({"name": name})).collect();
        let result = to_raw_value(&json!({"tools": tools})).unwrap();
        McpServerToolList::new(ToolListPage::parse_result(&result).unwrap().tools, None)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn every_tool_gets_a_valid_unique_name(
            names in prop::collection::vec("(x{70})?[a1_.é]{1,3}", 0..24),
            is_bare: bool,
        ) {
            let (first_names, second_names) = names.split_at(names.len() / 2);
            let first_list = build_list(first_names);
            let second_list = build_list(second_names);
            let filter = &McpToolFilter::default();
            let sources = [("a.", &first_list), ("a_", &second_list)]
                .map(|(server_name, list)| McpToolSource { server_name, filter, list });
            let naming = if is_bare { ToolNamingPolicy::BareUnlessAmbiguous } else { ToolNamingPolicy::Prefixed };

            let tools = assign_tool_names(&sources, naming);

            prop_assert_eq!(tools.len(), first_list.tools.len() + second_list.tools.len());
            prop_assert!(tools.is_sorted_by(|left, right| left.spec.name < right.spec.name));
            for McpTool { spec: RawToolSpec { name, .. }, .. } in &tools {
                prop_assert!(name.len() <= 64 && !name.starts_with('1'), "{name}");
                prop_assert!(name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'));
            }
        }
    }
}
