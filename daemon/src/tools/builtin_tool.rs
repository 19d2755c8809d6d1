//! What a built-in tool declares in addition to [`Tool`], and its type-erased form.

use futures_util::future::BoxFuture;
use schemars::JsonSchema;

use super::context::ToolContext;
use super::description::{ToolCallDescription, UnvalidatedToolArguments};
use super::dispatch::dispatch_call;
use super::invocation::ToolInvocation;
use super::schema::generate_schema;
use super::tool::Tool;
use crate::conversation::message::ToolSpec;
use crate::event::{DisplayContent, ToolOutput};

/// A tool whose name, description and schema are known at compile time.
pub trait BuiltinTool: Tool {
    const NAME: &'static str;

    /// The description that the model receives.
    const DESCRIPTION: &'static str;

    /// Rebuilds the file change of a successful stored call from its `arguments` and `result`.
    fn describe_change(
        &self,
        _arguments: UnvalidatedToolArguments<'_>,
        _result: &str,
    ) -> Option<DisplayContent> {
        None
    }
}

/// The dyn-compatible form of [`BuiltinTool`], which every built-in tool implements automatically.
pub trait DynBuiltinTool: Sync {
    fn get_name(&self) -> &'static str;

    fn build_spec(&self) -> ToolSpec;

    fn describe_call(&self, arguments: UnvalidatedToolArguments<'_>) -> ToolCallDescription;

    fn describe_change(
        &self,
        arguments: UnvalidatedToolArguments<'_>,
        result: &str,
    ) -> Option<DisplayContent>;

    fn dispatch_call<'a>(
        &'a self,
        context: &'a ToolContext,
        invocation: ToolInvocation<'a>,
    ) -> BoxFuture<'a, ToolOutput>;
}

impl<T: BuiltinTool> DynBuiltinTool for T
where
    for<'a> T::Arguments<'a>: JsonSchema,
{
    fn get_name(&self) -> &'static str {
        T::NAME
    }

    fn build_spec(&self) -> ToolSpec {
        ToolSpec {
            name: T::NAME.into(),
            description: T::DESCRIPTION.into(),
            parameters: generate_schema::<T::Arguments<'_>>(),
        }
    }

    fn describe_call(&self, arguments: UnvalidatedToolArguments<'_>) -> ToolCallDescription {
        Tool::describe_call(self, arguments)
    }

    fn describe_change(
        &self,
        arguments: UnvalidatedToolArguments<'_>,
        result: &str,
    ) -> Option<DisplayContent> {
        BuiltinTool::describe_change(self, arguments, result)
    }

    fn dispatch_call<'a>(
        &'a self,
        context: &'a ToolContext,
        invocation: ToolInvocation<'a>,
    ) -> BoxFuture<'a, ToolOutput> {
        Box::pin(dispatch_call(self, context, invocation))
    }
}
