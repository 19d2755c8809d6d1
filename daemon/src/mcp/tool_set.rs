//! The MCP tools of a session, as the model sees them.

use std::borrow::Cow;
use std::sync::{Arc, Mutex};

use serde_json::value::{RawValue, to_raw_value};

use crate::conversation::message::{ToolList, ToolSpec};
use crate::util::sync::{lock_mutex, offload_task_if_large};

/// A tool's specification for the model, with its schema as JSON text.
pub type RawToolSpec = ToolSpec<Arc<RawValue>>;

type BuiltInToolSpecs = Cow<'static, [ToolSpec]>;

/// A tool of an MCP server.
pub struct McpTool {
    /// The specification, whose name is valid for every provider and unique among MCP tools.
    pub spec: RawToolSpec,
    /// The name of the server.
    pub server: String,
    /// The server's own name for the tool.
    pub name: String,
    pub read_only: bool,
}

/// The tools of a list of servers. All sessions with the same servers share one set.
pub struct McpToolSet {
    /// Sorted by `spec.name`.
    pub tools: Vec<McpTool>,
    /// The size of the server lists that `tools` was built from.
    byte_count: usize,
    /// The serialised tool list for each set of built-in tools that it has been merged with.
    merged_lists: Mutex<Vec<(BuiltInToolSpecs, Arc<ToolList>)>>,
}

impl McpToolSet {
    pub(super) fn new(tools: Vec<McpTool>, byte_count: usize) -> Self {
        Self { tools, byte_count, merged_lists: Mutex::default() }
    }

    /// Returns the tool that the model calls `name`.
    pub fn find_tool(&self, name: &str) -> Option<&McpTool> {
        let index = self.tools.binary_search_by(|tool| tool.spec.name.as_str().cmp(name)).ok()?;
        self.tools.get(index)
    }

    /// Returns the list of `built_in` followed by these tools. A built-in tool hides an MCP tool of
    /// the same name. The list is cached, and is built off the runtime if it is large.
    pub async fn build_tool_list(self: &Arc<Self>, built_in: BuiltInToolSpecs) -> Arc<ToolList> {
        let tool_set = self.clone();
        offload_task_if_large(self.byte_count, move || tool_set.merge_with_built_in_tools(built_in))
            .await
    }

    fn merge_with_built_in_tools(&self, built_in: BuiltInToolSpecs) -> Arc<ToolList> {
        let mut merged_lists = lock_mutex(&self.merged_lists);
        if let Some((_, list)) = merged_lists.iter().find(|(specs, _)| *specs == built_in) {
            return list.clone();
        }
        let built_in_specs: Vec<_> = built_in.iter().map(serialize_schema).collect();
        let mcp_specs = self
            .tools
            .iter()
            .map(|tool| &tool.spec)
            .filter(|spec| built_in.iter().all(|other| other.name != spec.name));
        let list = Arc::new(ToolList::new(built_in_specs.iter().chain(mcp_specs)));
        merged_lists.push((built_in, list.clone()));
        list
    }
}

fn serialize_schema(spec: &ToolSpec) -> RawToolSpec {
    ToolSpec {
        name: spec.name.clone(),
        description: spec.description.clone(),
        parameters: to_raw_value(&spec.parameters).expect("a Value is serializable").into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn sessions_with_the_same_built_in_tools_share_one_list() {
        let tool_set = Arc::new(McpToolSet::new(Vec::new(), 0));
        let build_list = |name: &str| {
            let spec =
                ToolSpec { name: name.into(), description: String::new(), parameters: json!({}) };
            tool_set.build_tool_list(vec![spec].into())
        };
        assert!(Arc::ptr_eq(&build_list("read").await, &build_list("read").await));
        assert!(!Arc::ptr_eq(&build_list("read").await, &build_list("write").await));
    }
}
