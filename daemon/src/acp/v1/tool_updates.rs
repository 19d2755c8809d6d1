//! Encodes tool events as session updates, in the detail that the profile specifies.

use std::path::Path;
use std::sync::Arc;

use agent_client_protocol_schema::v1::{self as wire, ToolCallStatus, ToolCallUpdateFields};
use serde::Serialize;

use crate::acp::transport::LARGE_FRAME_BYTES;
use crate::conversation::message::{ToolArguments, estimate_json_size};
use crate::event::{DisplayContent, SessionEvent, ToolCallView, ToolKind, ToolOutput, ToolStatus};
use crate::settings::profile::ToolUpdateDetail;

/// The update for a tool event.
///
/// The schema crate's `ToolCall` omits the kind `other`, which harnesses require.
#[derive(Serialize)]
#[serde(tag = "sessionUpdate", rename_all = "snake_case")]
pub enum AcpToolCallUpdate<'a> {
    ToolCall(ToolCallPatch<'a>),
    ToolCallUpdate(ToolCallPatch<'a>),
}

/// The fields of a tool call that are new or have changed.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolCallPatch<'a> {
    tool_call_id: &'a str,
    #[serde(flatten)]
    fields: ToolCallUpdateFields,
    #[serde(skip_serializing_if = "Option::is_none")]
    content: Option<Vec<ToolCallContent<'a>>>,
    /// Replaces `fields.raw_input`, which would need a copy of the arguments.
    #[serde(skip_serializing_if = "Option::is_none")]
    raw_input: Option<&'a ToolArguments>,
}

/// One item of a tool call's content.
///
/// The schema crate's type omits the `oldText` of a new file, and Toad then displays no diff.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
enum ToolCallContent<'a> {
    #[serde(rename = "content")]
    Block {
        content: Box<wire::ContentBlock>,
    },
    Diff {
        path: &'a Path,
        old_text: Option<&'a str>,
        new_text: &'a str,
    },
    Terminal {
        terminal_id: &'a str,
    },
}

/// A tool event whose update is too large to serialise on the runtime thread.
pub struct LargeToolEvent {
    /// The approximate size of the update in bytes.
    pub estimated_size: usize,
    event: OwnedToolEvent,
}

/// An owned tool event, which shares the arguments, diffs and images of the borrowed one.
enum OwnedToolEvent {
    Called { id: String, name: String, arguments: Arc<ToolArguments>, view: ToolCallView },
    Progress { id: String, display: Vec<DisplayContent> },
    Ended { id: String, output: ToolOutput },
}

/// Returns the update for `event`, or `None` if it is not a tool event that `detail` includes.
pub fn encode_tool_event(
    event: SessionEvent<'_>,
    detail: ToolUpdateDetail,
) -> Option<AcpToolCallUpdate<'_>> {
    match detail {
        ToolUpdateDetail::Full => encode_full_update(event),
        ToolUpdateDetail::Brief => encode_brief_update(event),
        ToolUpdateDetail::None => None,
    }
}

fn encode_full_update(event: SessionEvent<'_>) -> Option<AcpToolCallUpdate<'_>> {
    let patch = match event {
        SessionEvent::ToolCalled { id, name, arguments, view } => {
            let fields = encode_view(view).name(name).status(ToolCallStatus::Pending);
            let raw_input = arguments.map(Arc::as_ref);
            let patch = ToolCallPatch { raw_input, ..ToolCallPatch::new(id, fields) };
            return Some(AcpToolCallUpdate::ToolCall(patch));
        }
        SessionEvent::ToolRunning { id } => {
            ToolCallPatch::new(id, ToolCallUpdateFields::new().status(ToolCallStatus::InProgress))
        }
        SessionEvent::ToolProgress { id, display } => {
            ToolCallPatch::new(id, ToolCallUpdateFields::new()).with_content(display)
        }
        SessionEvent::ToolEnded { id, output, .. } => encode_output(id, output),
        _ => return None,
    };
    Some(AcpToolCallUpdate::ToolCallUpdate(patch))
}

fn encode_brief_update(event: SessionEvent<'_>) -> Option<AcpToolCallUpdate<'_>> {
    match event {
        SessionEvent::ToolCalled { id, name, .. } => {
            let fields = ToolCallUpdateFields::new()
                .title(name)
                .kind(wire::ToolKind::Other)
                .status(ToolCallStatus::InProgress);
            Some(AcpToolCallUpdate::ToolCall(ToolCallPatch::new(id, fields)))
        }
        SessionEvent::ToolEnded { id, output, .. } => Some(AcpToolCallUpdate::ToolCallUpdate(
            ToolCallPatch::new(id, encode_final_status(output)),
        )),
        _ => None,
    }
}

/// Returns the title, kind and locations of `view`.
pub fn encode_view(view: &ToolCallView) -> ToolCallUpdateFields {
    let kind = match view.kind {
        ToolKind::Read => wire::ToolKind::Read,
        ToolKind::Edit => wire::ToolKind::Edit,
        ToolKind::Search => wire::ToolKind::Search,
        ToolKind::Execute => wire::ToolKind::Execute,
        ToolKind::Think => wire::ToolKind::Think,
        ToolKind::Fetch => wire::ToolKind::Fetch,
        ToolKind::Other => wire::ToolKind::Other,
    };
    let locations: Vec<_> = view
        .locations
        .iter()
        .map(|(path, line)| wire::ToolCallLocation::new(path).line(*line))
        .collect();
    ToolCallUpdateFields::new().title(view.title.clone()).kind(kind).locations(locations)
}

fn encode_final_status(output: &ToolOutput) -> ToolCallUpdateFields {
    let status = match output.status {
        ToolStatus::Succeeded => ToolCallStatus::Completed,
        _ => ToolCallStatus::Failed,
    };
    ToolCallUpdateFields::new().status(status)
}

/// Returns the final patch of the call `id`. The text for the model is its content, or its
/// `rawOutput` if `output` has display content.
fn encode_output<'a>(id: &'a str, output: &'a ToolOutput) -> ToolCallPatch<'a> {
    let fields = encode_final_status(output);
    if output.display.is_empty() {
        let mut content = Vec::new();
        if !output.text.is_empty() {
            content.push(ToolCallContent::from_block(output.text.as_str().into()));
        }
        for image in &output.images {
            let (media_type, data) = image.split_data_url();
            let block = wire::ContentBlock::Image(wire::ImageContent::new(data, media_type));
            content.push(ToolCallContent::from_block(block));
        }
        return ToolCallPatch { content: Some(content), ..ToolCallPatch::new(id, fields) };
    }
    let raw_output = serde_json::Value::from(output.text.as_str());
    let patch = ToolCallPatch::new(id, fields.raw_output(raw_output));
    match &output.display[..] {
        // The call already displays its terminal, whose id is invalid once it is released.
        [DisplayContent::Terminal(_)] => patch,
        display => patch.with_content(display),
    }
}

/// Returns the total length in bytes of the text in `display`.
pub fn count_display_bytes(display: &[DisplayContent]) -> usize {
    let sizes = display.iter().map(|content| match content {
        DisplayContent::Text(text) | DisplayContent::Terminal(text) => text.len(),
        DisplayContent::Diff { old, new, .. } => old.as_deref().map_or(0, str::len) + new.len(),
    });
    sizes.sum()
}

/// Returns the approximate size in bytes of the full update for `event`.
fn estimate_update_size(event: SessionEvent<'_>) -> usize {
    match event {
        SessionEvent::ToolCalled { arguments: Some(arguments), .. } => {
            estimate_json_size(arguments)
        }
        SessionEvent::ToolProgress { display, .. } => count_display_bytes(display),
        SessionEvent::ToolEnded { output, .. } => {
            let image_bytes: usize =
                output.images.iter().map(|image| image.split_data_url().1.len()).sum();
            output.text.len() + image_bytes + count_display_bytes(&output.display)
        }
        _ => 0,
    }
}

impl LargeToolEvent {
    /// Returns an owned form of `event`, if it is a tool event above [`LARGE_FRAME_BYTES`].
    pub fn from_event(event: SessionEvent<'_>) -> Option<Self> {
        let estimated_size = estimate_update_size(event);
        if estimated_size <= LARGE_FRAME_BYTES {
            return None;
        }
        let event = match event {
            SessionEvent::ToolCalled { id, name, arguments, view } => OwnedToolEvent::Called {
                id: id.into(),
                name: name.into(),
                arguments: arguments?.clone(),
                view: view.clone(),
            },
            SessionEvent::ToolProgress { id, display } => {
                OwnedToolEvent::Progress { id: id.into(), display: display.into() }
            }
            SessionEvent::ToolEnded { id, output, .. } => {
                OwnedToolEvent::Ended { id: id.into(), output: output.clone() }
            }
            _ => return None,
        };
        Some(Self { estimated_size, event })
    }

    pub fn as_event(&self) -> SessionEvent<'_> {
        match &self.event {
            OwnedToolEvent::Called { id, name, arguments, view } => {
                SessionEvent::ToolCalled { id, name, arguments: Some(arguments), view }
            }
            OwnedToolEvent::Progress { id, display } => SessionEvent::ToolProgress { id, display },
            OwnedToolEvent::Ended { id, output } => {
                SessionEvent::ToolEnded { id, output, posted_event_id: None }
            }
        }
    }
}

impl<'a> ToolCallPatch<'a> {
    pub fn new(tool_call_id: &'a str, fields: ToolCallUpdateFields) -> Self {
        Self { tool_call_id, fields, content: None, raw_input: None }
    }

    pub fn with_input(self, arguments: &'a ToolArguments) -> Self {
        Self { raw_input: Some(arguments), ..self }
    }

    pub fn with_content(self, display: &'a [DisplayContent]) -> Self {
        let content = display.iter().map(|content| match content {
            DisplayContent::Text(text) => ToolCallContent::from_block(text.as_str().into()),
            DisplayContent::Diff { path, old, new } => {
                ToolCallContent::Diff { path, old_text: old.as_deref(), new_text: new }
            }
            DisplayContent::Terminal(terminal_id) => ToolCallContent::Terminal { terminal_id },
        });
        Self { content: Some(content.collect()), ..self }
    }
}

impl ToolCallContent<'_> {
    fn from_block(block: wire::ContentBlock) -> Self {
        Self::Block { content: block.into() }
    }
}
