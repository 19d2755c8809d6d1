//! Validates and deserialises the arguments of a tool call.

use serde::Deserialize;

use crate::conversation::message::{ToolArguments, estimate_json_size};

/// The size limit on arguments that are processed on the runtime thread, such as paths and patterns.
pub const MAX_INLINE_ARGUMENT_BYTES: usize = 256 << 10;

/// The reason that a call's arguments are invalid. The message is sent to the model.
#[derive(Debug, thiserror::Error)]
pub enum InvalidToolArgumentsError {
    #[error("they exceed the limit of {} KiB", max_bytes >> 10)]
    TooLarge { max_bytes: usize },
    #[error(transparent)]
    SchemaMismatch(#[from] serde_path_to_error::Error<serde_json::Error>),
}

/// Deserialises `arguments` without copying borrowed strings. Fails if their JSON is larger than
/// `max_bytes`.
pub fn parse_arguments<'a, T: Deserialize<'a>>(
    arguments: &'a ToolArguments,
    max_bytes: Option<usize>,
) -> Result<T, InvalidToolArgumentsError> {
    if let Some(max_bytes) = max_bytes
        && estimate_json_size(arguments) > max_bytes
    {
        return Err(InvalidToolArgumentsError::TooLarge { max_bytes });
    }
    Ok(serde_path_to_error::deserialize(arguments)?)
}
