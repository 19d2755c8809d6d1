//! Converts the result of a tool call into text and images for the model.

use std::collections::HashSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rmcp::model::InputRequiredResult;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::json::{MAX_TREE_BYTES, list_members, minify_json, parse_bounded_json, visit_elements};
use super::payload::McpResponsePayload;
use crate::conversation::message::EncodedImage;
use crate::event::{ToolOutput, ToolStatus};

/// The result of `tools/call`.
pub enum McpCallResult {
    Complete(ToolOutput),
    InputRequired(InputRequiredResult),
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct RawMcpCallResult<'a> {
    result_type: Option<String>,
    request_state: Option<String>,
    is_error: Option<bool>,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    #[serde(borrow)]
    structured_content: Option<&'a RawValue>,
}

/// The members that Baleen reads of any content block or embedded resource. A tagged enum would
/// buffer the other members too.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct RawMcpContentBlock {
    r#type: Option<String>,
    text: Option<String>,
    data: Option<String>,
    blob: Option<String>,
    mime_type: Option<String>,
    uri: Option<String>,
    name: Option<String>,
    description: Option<String>,
    resource: Option<Box<RawMcpContentBlock>>,
}

/// Accumulates the output of one call.
#[derive(Default)]
struct McpToolOutputBuilder {
    /// The text parts, separated by newlines.
    text: Option<String>,
    images: Vec<EncodedImage>,
    /// The structured content, for as long as no text part has repeated it.
    structured: Option<McpStructuredContent>,
}

struct McpStructuredContent {
    minified: String,
    /// The parsed form, unless it exceeds [`MAX_TREE_BYTES`].
    tree: Option<Value>,
    /// The value of its only member, if that is a string.
    wrapped_text: Option<String>,
}

impl McpResponsePayload for McpCallResult {
    fn parse_result(result: &RawValue) -> serde_json::Result<Self> {
        let fields: RawMcpCallResult = parse_object(result);
        if fields.result_type.as_deref() == Some("input_required") {
            let mut required: InputRequiredResult =
                serde_json::from_value(parse_bounded_json(result)?)?;
            required.request_state = fields.request_state;
            return Ok(Self::InputRequired(required));
        }
        let mut builder = McpToolOutputBuilder::default();
        match (fields.content, fields.structured_content) {
            (None, None) if has_no_output(result) => {}
            // The model may be able to use a result of an unknown shape.
            (None, None) => builder.add_text(minify_json(result)),
            (content, structured) => builder.add_content(content, structured)?,
        }
        let status = match fields.is_error {
            Some(true) => ToolStatus::Failed,
            _ => ToolStatus::Succeeded,
        };
        let McpToolOutputBuilder { text, images, .. } = builder;
        let text = text.or_else(|| images.is_empty().then(|| "(no output)".into()));
        let output = ToolOutput::new(status, text.unwrap_or_default());
        Ok(Self::Complete(ToolOutput { images, ..output }))
    }
}

impl McpToolOutputBuilder {
    /// Adds the blocks of `content`, and then `structured` unless it only repeats them.
    fn add_content(
        &mut self,
        content: Option<&RawValue>,
        structured: Option<&RawValue>,
    ) -> serde_json::Result<()> {
        let only_member = structured.and_then(get_only_member);
        self.structured = structured.map(|json| McpStructuredContent::new(json, only_member));
        match content {
            Some(blocks) if blocks.get().starts_with('[') => visit_elements(blocks, |block| {
                self.add_block(block);
                Ok(())
            })?,
            Some(block) => self.add_block(block),
            None => {}
        }
        if let Some(structured) = self.structured.take()
            && !only_member.is_some_and(|blocks| self.has_all_images(blocks))
        {
            self.add_text(structured.minified);
        }
        Ok(())
    }

    fn add_block(&mut self, json: &RawValue) {
        let mut block: RawMcpContentBlock = parse_object(json);
        match (block.r#type.take().unwrap_or_default().as_str(), block) {
            ("text", RawMcpContentBlock { text: Some(text), .. }) => self.add_text(text),
            ("image", RawMcpContentBlock { data: Some(data), mime_type: Some(media_type), .. }) => {
                self.add_binary_content("an image", &media_type, &data);
            }
            ("audio", RawMcpContentBlock { data: Some(data), mime_type: Some(media_type), .. }) => {
                self.add_binary_content("audio", &media_type, &data);
            }
            ("resource", RawMcpContentBlock { resource: Some(resource), .. }) => {
                self.add_resource(*resource)
            }
            (
                "resource_link",
                RawMcpContentBlock { name: Some(name), uri: Some(uri), description, .. },
            ) => {
                let suffix = description.map(|text| format!(" {text}")).unwrap_or_default();
                self.add_text(format!("[link to {name}: {uri}]{suffix}"));
            }
            _ => self.add_text(minify_json(json)),
        }
    }

    fn add_resource(&mut self, resource: RawMcpContentBlock) {
        self.add_text(format!("[resource {}]", resource.uri.unwrap_or_default()));
        if let Some(text) = resource.text {
            self.add_text(text);
        } else if let Some(blob) = resource.blob {
            let media_type = resource.mime_type.as_deref().unwrap_or("application/octet-stream");
            self.add_binary_content("data", media_type, &blob);
        }
    }

    fn add_text(&mut self, part: String) {
        self.structured.take_if(|structured| structured.is_repeated_by(&part));
        match &mut self.text {
            Some(text) => text.extend(["\n", &part]),
            None => self.text = Some(part),
        }
    }

    /// Adds binary content as an image, as text, or as a placeholder that starts with `description`.
    ///
    /// An image that is not valid base64 is omitted, since it would fail every later model request.
    fn add_binary_content(&mut self, description: &str, media_type: &str, base64: &str) {
        let base64: String = base64.split_ascii_whitespace().collect();
        let bytes = STANDARD.decode(&base64).unwrap_or_default();
        if bytes.is_empty() {
            self.add_text(format!(
                "[{description} ({media_type}) that is empty or not valid base64]"
            ));
        } else if let Some(image) = EncodedImage::new(media_type, base64) {
            self.images.push(image);
        } else if media_type.starts_with("text/") {
            self.add_text(String::from_utf8_lossy(&bytes).into_owned());
        } else {
            let size = bytes.len();
            self.add_text(format!(
                "[{description} ({media_type}, {size} bytes) that cannot be shown]"
            ));
        }
    }

    /// Returns whether `blocks` is a non-empty array of images that have all been added.
    fn has_all_images(&self, blocks: &RawValue) -> bool {
        if self.images.is_empty() {
            return false;
        }
        let added: HashSet<_> = self.images.iter().map(|image| image.split_data_url().1).collect();
        let mut are_all_added = None;
        let visited = visit_elements(blocks, |block: RawMcpContentBlock| {
            let is_added = block.data.is_some_and(|data| added.contains(&*data));
            *are_all_added.get_or_insert(true) &= is_added;
            Ok(())
        });
        visited.is_ok() && are_all_added == Some(true)
    }
}

impl McpStructuredContent {
    fn new(json: &RawValue, only_member: Option<&RawValue>) -> Self {
        Self {
            minified: minify_json(json),
            tree: parse_small_value(json),
            wrapped_text: only_member.and_then(|value| serde_json::from_str(value.get()).ok()),
        }
    }

    /// Returns whether `text` contains the same data. Servers send structured content as JSON text too, or
    /// wrap their text in an object with one member.
    fn is_repeated_by(&self, text: &str) -> bool {
        if self.wrapped_text.as_deref() == Some(text) || self.minified == text {
            return true;
        }
        let Ok(json) = serde_json::from_str(text) else { return false };
        match (&self.tree, parse_small_value(json)) {
            (Some(tree), Some(other_tree)) => *tree == other_tree,
            _ => self.minified == minify_json(json),
        }
    }
}

/// Parses `json` if it is an object of the expected shape, and returns the default otherwise.
fn parse_object<'a, T: Deserialize<'a> + Default>(json: &'a RawValue) -> T {
    match json.get() {
        text if text.starts_with('{') => serde_json::from_str(text).unwrap_or_default(),
        _ => T::default(),
    }
}

/// Parses `json` unless it exceeds [`MAX_TREE_BYTES`].
fn parse_small_value(json: &RawValue) -> Option<Value> {
    let text = json.get();
    if text.len() > MAX_TREE_BYTES { None } else { serde_json::from_str(text).ok() }
}

fn get_only_member(object: &RawValue) -> Option<&RawValue> {
    match list_members(object, 2).ok()?[..] {
        [(_, value)] => Some(value),
        _ => None,
    }
}

/// Returns whether `result` has only members that carry no output.
fn has_no_output(result: &RawValue) -> bool {
    const METADATA: [&str; 3] = ["_meta", "isError", "resultType"];
    list_members(result, METADATA.len() + 1)
        .is_ok_and(|members| members.iter().all(|(name, _)| METADATA.contains(&name.as_str())))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_content_type_is_converted_to_text_or_images() {
        let text = |text: &str| json!({"type": "text", "text": text});
        let media =
            |kind, media_type, data| json!({"type": kind, "mimeType": media_type, "data": data});
        let blob = |media_type| {
            let resource = json!({"uri": "x:a", "mimeType": media_type, "blob": "aGk="});
            json!({"content": [{"type": "resource", "resource": resource}]})
        };
        let png = media("image", "image/png", "aGk=");
        for (result, expected_text, images) in [
            (json!({}), "(no output)", 0),
            (json!({"content": [text("a"), png, text("b")]}), "a\nb", 1),
            (json!({"content": [png], "structuredContent": {"content": [png]}}), "", 1),
            (
                json!({"content": [text("{ \"a\": 1 }")], "structuredContent": {"a": 1}}),
                "{ \"a\": 1 }",
                0,
            ),
            (json!({"content": [text("hi")], "structuredContent": {"content": "hi"}}), "hi", 0),
            (json!({"content": [text("hi")], "structuredContent": {"a": 1}}), "hi\n{\"a\":1}", 0),
            (blob("text/plain"), "[resource x:a]\nhi", 0),
            (blob("image/png"), "[resource x:a]", 1),
            (
                json!({"content": [media("audio", "audio/wav", "aGk=")]}),
                "[audio (audio/wav, 2 bytes) that cannot be shown]",
                0,
            ),
            (
                json!({"content": [media("image", "image/png", "?")]}),
                "[an image (image/png) that is empty or not valid base64]",
                0,
            ),
            (
                json!({"content": [{"type": "resource_link", "uri": "x:a", "name": "A"}]}),
                "[link to A: x:a]",
                0,
            ),
            (json!({"content": [{"type": "smell"}]}), r#"{"type":"smell"}"#, 0),
        ] {
            let result =
                McpCallResult::parse_result(&serde_json::value::to_raw_value(&result).unwrap());
            let Ok(McpCallResult::Complete(output)) = result else {
                panic!("no output for {expected_text}")
            };
            assert_eq!((output.text.as_str(), output.images.len()), (expected_text, images));
        }
    }
}
