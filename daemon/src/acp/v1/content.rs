//! Converts a client's content blocks into a prompt for the model.

use std::fmt::{self, Write};

use serde::Deserialize;
use serde::de::{self, Deserializer};

use super::blob::{EmbeddedBlob, is_media_type};
use super::dialect::AcpDialectRules;
use crate::conversation::message::EncodedImage;
use crate::settings::ClientProfile;
use crate::turn::UserPrompt;

/// Replaces the content of a binary file. ACP lets a client embed any file, so one that a model
/// cannot read must not fail the prompt.
const BINARY_PLACEHOLDER: &str = "[This is neither text nor an image in JPEG, PNG, GIF or WebP \
    format, so its content is left out.]";

/// Models read an image of this type as text.
const SVG_MEDIA_TYPE: &str = "image/svg+xml";

/// The reason that content blocks are not a valid prompt.
#[derive(Debug, thiserror::Error)]
pub enum PromptContentError {
    #[error("the prompt must be a list of content blocks")]
    NotAList,
    #[error("only text and resource_link prompt content is supported")]
    RichContentUnsupported,
    #[error("a prompt may contain only text, images and resources")]
    UnknownBlockType,
    #[error("the prompt is empty")]
    Empty,
    #[error("a resource block needs a resource")]
    MissingResource,
    #[error("an image's data must be base64")]
    InvalidBase64,
    #[error("an image must be JPEG, PNG, GIF, WebP or SVG")]
    UnsupportedImageType,
}

/// A list of content blocks, or the plain string that some clients send instead.
pub enum ContentBlocks {
    List(Vec<PromptContentBlock>),
    Text(String),
}

/// A content block from a client.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum PromptContentBlock {
    Text {
        text: String,
    },
    ResourceLink {
        name: Option<String>,
        uri: String,
    },
    Image {
        data: Option<String>,
        mime_type: Option<String>,
    },
    Resource {
        resource: Option<EmbeddedResource>,
    },
    #[serde(other)]
    Unknown,
}

/// A file whose content is in the prompt, as `text` or as a base64 `blob`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EmbeddedResource {
    uri: String,
    text: Option<String>,
    blob: Option<String>,
    mime_type: Option<String>,
}

/// Accumulates content blocks into a [`UserPrompt`].
#[derive(Default)]
struct UserPromptBuilder {
    /// Whether a newline separates text blocks. An editor splits a sentence into blocks around
    /// its mentions, whereas a harness sends one block for each section.
    separates_text_blocks: bool,
    text: String,
    /// The embedded files, which follow `text` so that they do not split its sentences.
    attachments: String,
    images: Vec<EncodedImage>,
}

impl ContentBlocks {
    /// Converts the blocks into a prompt. Fails if `profile` does not accept them.
    pub fn into_prompt(self, profile: &ClientProfile) -> Result<UserPrompt, PromptContentError> {
        let dialect = AcpDialectRules::from_profile(profile);
        let blocks = match self {
            Self::List(blocks) => blocks,
            Self::Text(text) if dialect.accepts_string_prompt => {
                vec![PromptContentBlock::Text { text }]
            }
            Self::Text(_) => return Err(PromptContentError::NotAList),
        };
        if !dialect.accepts_rich_content && blocks.iter().any(PromptContentBlock::is_rich_content) {
            return Err(PromptContentError::RichContentUnsupported);
        }
        let mut builder = UserPromptBuilder {
            separates_text_blocks: profile.separates_text_blocks,
            ..UserPromptBuilder::default()
        };
        for block in blocks {
            builder.add_block(block)?;
        }
        builder.into_prompt()
    }

    /// Joins the blocks as paragraphs. Returns `None` if any of them is not text.
    pub fn into_text(self) -> Option<String> {
        let blocks = match self {
            Self::Text(text) => return Some(text),
            Self::List(blocks) => blocks,
        };
        let mut paragraphs = Vec::with_capacity(blocks.len());
        for block in blocks {
            let PromptContentBlock::Text { text } = block else { return None };
            paragraphs.push(text);
        }
        Some(paragraphs.join("\n\n"))
    }
}

impl PromptContentBlock {
    fn is_rich_content(&self) -> bool {
        !matches!(self, Self::Text { .. } | Self::ResourceLink { .. })
    }
}

impl UserPromptBuilder {
    fn add_block(&mut self, block: PromptContentBlock) -> Result<(), PromptContentError> {
        match block {
            // Moving the first text avoids a copy of a large prompt.
            PromptContentBlock::Text { text } if self.text.is_empty() => self.text = text,
            PromptContentBlock::Text { text } => {
                if self.separates_text_blocks {
                    self.text.push('\n');
                }
                self.text += &text;
            }
            PromptContentBlock::ResourceLink { name, uri } => self.add_link(name.as_deref(), &uri),
            PromptContentBlock::Image { data, mime_type } => {
                self.add_image(mime_type.as_deref(), data)?
            }
            PromptContentBlock::Resource { resource } => {
                self.add_resource(resource.ok_or(PromptContentError::MissingResource)?);
            }
            PromptContentBlock::Unknown => return Err(PromptContentError::UnknownBlockType),
        }
        Ok(())
    }

    fn add_link(&mut self, name: Option<&str>, uri: &str) {
        let _ = match name {
            Some(name) => write!(self.text, "[resource_link name={name:?} uri={uri:?}]"),
            None => write!(self.text, "[resource_link uri={uri:?}]"),
        };
    }

    fn add_image(
        &mut self,
        mime_type: Option<&str>,
        data: Option<String>,
    ) -> Result<(), PromptContentError> {
        let blob = match data.and_then(EmbeddedBlob::from_base64) {
            Some(blob) if !blob.base64.is_empty() => blob,
            _ => return Err(PromptContentError::InvalidBase64),
        };
        if let Some(image_type) = blob.get_image_type(mime_type) {
            self.images.extend(EncodedImage::new(image_type, blob.base64));
        } else if is_media_type(mime_type, SVG_MEDIA_TYPE)
            && let Some(text) = blob.decode_text()
        {
            self.attach_text("type", SVG_MEDIA_TYPE, &text);
        } else {
            return Err(PromptContentError::UnsupportedImageType);
        }
        Ok(())
    }

    fn add_resource(&mut self, resource: EmbeddedResource) {
        let EmbeddedResource { uri, mut text, blob, mime_type } = resource;
        self.add_link(None, &uri);
        if text.is_none()
            && let Some(blob) = blob.and_then(EmbeddedBlob::from_base64)
        {
            if let Some(image_type) = blob.get_image_type(mime_type.as_deref()) {
                self.images.extend(EncodedImage::new(image_type, blob.base64));
                return;
            }
            text = blob.decode_text();
        }
        self.attach_text("uri", &uri, text.as_deref().unwrap_or(BINARY_PLACEHOLDER));
    }

    /// Appends `text` to the attachments, in an element whose `attribute` is `value`.
    fn attach_text(&mut self, attribute: &str, value: &str, text: &str) {
        let _ =
            write!(self.attachments, "\n\n<resource {attribute}={value:?}>\n{text}\n</resource>");
    }

    fn into_prompt(self) -> Result<UserPrompt, PromptContentError> {
        if self.text.trim().is_empty() && self.attachments.is_empty() && self.images.is_empty() {
            return Err(PromptContentError::Empty);
        }
        Ok(UserPrompt::new(self.text + &self.attachments, self.images))
    }
}

// `#[serde(untagged)]` would copy every block, and lose the path of an invalid field.
impl<'de> Deserialize<'de> for ContentBlocks {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct ContentBlocksVisitor;

        impl<'de> de::Visitor<'de> for ContentBlocksVisitor {
            type Value = ContentBlocks;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("content blocks")
            }

            fn visit_str<E>(self, text: &str) -> Result<ContentBlocks, E> {
                Ok(ContentBlocks::Text(text.into()))
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, blocks: A) -> Result<Self::Value, A::Error> {
                let deserializer = de::value::SeqAccessDeserializer::new(blocks);
                Vec::deserialize(deserializer).map(ContentBlocks::List)
            }
        }

        deserializer.deserialize_any(ContentBlocksVisitor)
    }
}
