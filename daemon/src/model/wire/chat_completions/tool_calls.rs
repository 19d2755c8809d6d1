//! Assigns each tool call delta to its call, although servers omit and reuse `index` and `id`.

use std::collections::HashMap;

use baleen_proto::json::parse_json_lossy;

use super::chunk::{ToolCallDelta, get_non_empty_text};
use crate::conversation::message::ToolCall;
use crate::model::error::ModelRequestError;
use crate::model::response::MAX_TOOL_CALLS;
use crate::model::wire::streamed_text::SurrogatePairJoiner;

/// The decoding state of a response's tool calls. A position is an index into the message's calls.
#[derive(Default)]
pub struct ToolCallAccumulator {
    /// The position of the latest call with each `index`.
    positions_by_index: HashMap<i64, usize>,
    /// The position of the latest call with each `id`.
    positions_by_id: HashMap<String, usize>,
    /// The state of the call at each position.
    states: Vec<StreamedToolCallState>,
}

#[derive(Default)]
struct StreamedToolCallState {
    scan_state: JsonScanState,
    joiner: SurrogatePairJoiner,
    /// Whether the call's first delta had nothing that distinguishes it from an earlier call.
    may_be_duplicate: bool,
}

/// Tracks the nesting of a call's arguments, so that each byte is scanned at most once.
#[derive(Default)]
struct JsonScanState {
    scanned_bytes: usize,
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
    is_complete: bool,
}

/// The non-empty fields of a delta that identify its call.
#[derive(Clone, Copy)]
struct ToolCallIdentifiers<'a> {
    index: Option<i64>,
    id: Option<&'a str>,
    name: Option<&'a str>,
}

impl ToolCallAccumulator {
    /// Applies `delta` to its call in `calls`, and returns the number of bytes that it added.
    pub fn apply_delta(
        &mut self,
        calls: &mut Vec<ToolCall>,
        delta: ToolCallDelta,
    ) -> Result<usize, ModelRequestError> {
        let function = delta.function.unwrap_or_default();
        let arguments = function.parse_arguments()?;
        let identifiers = ToolCallIdentifiers {
            index: delta.index,
            id: get_non_empty_text(&delta.id),
            name: get_non_empty_text(&function.name),
        };
        let has_content = !arguments.string.is_empty() || delta.extra_content.is_some();
        if !identifiers.has_id_or_name() && !has_content {
            return Ok(0);
        }
        let position = self.find_or_add_call(calls, identifiers)?;

        // A server may use `index` to count deltas, so the size of the map is capped.
        if let Some(index) = identifiers.index
            && identifiers.has_id_or_name()
            && self.positions_by_index.len() < 2 * MAX_TOOL_CALLS
        {
            self.positions_by_index.insert(index, position);
        }
        let call = &mut calls[position];
        let mut added_bytes = arguments.string.len();
        if let Some(id) = identifiers.id
            && call.id.is_empty()
        {
            self.positions_by_id.insert(id.into(), position);
            call.id = id.into();
            added_bytes += id.len();
        }
        if let Some(name) = identifiers.name
            && call.name.is_empty()
        {
            call.name = name.into();
            added_bytes += name.len();
        }
        if let Some(extra_content) = delta.extra_content
            && call.provider_state.is_none()
        {
            call.provider_state = Some(parse_json_lossy(extra_content.get().as_bytes())?);
            added_bytes += extra_content.get().len();
        }
        self.states[position].joiner.append_text(&mut call.arguments, &arguments);
        Ok(added_bytes)
    }

    /// Removes each call without arguments that has no name, or only repeats an earlier call's.
    pub fn remove_spurious_calls(&mut self, calls: &mut Vec<ToolCall>) {
        let mut states = std::mem::take(self).states.into_iter();
        calls.retain(|call| {
            let may_be_duplicate = states.next().is_some_and(|state| state.may_be_duplicate);
            !(call.arguments.is_empty() && (may_be_duplicate || call.name.is_empty()))
        });
    }

    /// Returns the position of the call that a delta with `identifiers` continues or starts.
    fn find_or_add_call(
        &mut self,
        calls: &mut Vec<ToolCall>,
        identifiers: ToolCallIdentifiers<'_>,
    ) -> Result<usize, ModelRequestError> {
        let mut may_be_duplicate = false;
        if let Some(position) = self.find_candidate(calls, identifiers) {
            let candidate = &calls[position];
            if self.states[position].is_continued_by(candidate, identifiers) {
                return Ok(position);
            }
            may_be_duplicate = identifiers.name == Some(&candidate.name)
                && identifiers.id.is_none_or(|id| id == candidate.id);
        }
        if calls.len() == MAX_TOOL_CALLS {
            return Err(ModelRequestError::TooManyToolCalls);
        }
        self.states
            .push(StreamedToolCallState { may_be_duplicate, ..StreamedToolCallState::default() });
        calls.push(ToolCall::default());
        Ok(calls.len() - 1)
    }

    /// Returns the position of the only call that a delta with `identifiers` could continue.
    fn find_candidate(
        &self,
        calls: &[ToolCall],
        identifiers: ToolCallIdentifiers<'_>,
    ) -> Option<usize> {
        let ToolCallIdentifiers { index, id, name } = identifiers;
        let by_id = id.and_then(|id| self.positions_by_id.get(id)).copied();
        let by_index = index.and_then(|index| self.positions_by_index.get(&index)).copied();
        match by_index {
            Some(position) if name.is_some() || id == Some(&calls[position].id) => Some(position),
            Some(position) => by_id.or(Some(position)),
            None if index.is_some() && identifiers.has_id_or_name() => None,
            None => by_id.or(calls.len().checked_sub(1)),
        }
    }
}

impl ToolCallIdentifiers<'_> {
    fn has_id_or_name(self) -> bool {
        self.id.is_some() || self.name.is_some()
    }
}

impl StreamedToolCallState {
    /// Returns whether a delta with `identifiers` continues `call`, which this state belongs to.
    fn is_continued_by(&mut self, call: &ToolCall, identifiers: ToolCallIdentifiers<'_>) -> bool {
        let has_other_id = identifiers.id.is_some_and(|id| !call.id.is_empty() && id != call.id);
        let mut is_incomplete = || !self.scan_state.has_complete_object(&call.arguments);
        match identifiers.name {
            Some(name) if !call.name.is_empty() => {
                name == call.name && !has_other_id && is_incomplete()
            }
            _ => !has_other_id || is_incomplete(),
        }
    }
}

impl JsonScanState {
    /// Returns whether `arguments`, which are only ever appended to, contain a complete object.
    fn has_complete_object(&mut self, arguments: &str) -> bool {
        for byte in &arguments.as_bytes()[self.scanned_bytes..] {
            match (self.is_in_string, byte) {
                _ if self.is_escaped => self.is_escaped = false,
                (true, b'\\') => self.is_escaped = true,
                (_, b'"') => self.is_in_string = !self.is_in_string,
                (false, b'{') => self.depth += 1,
                (false, b'}') => {
                    self.depth = self.depth.saturating_sub(1);
                    self.is_complete |= self.depth == 0;
                }
                _ => {}
            }
        }
        self.scanned_bytes = arguments.len();
        self.is_complete
    }
}
