//! Validates and identifies the base64 content of images and embedded files.

use std::io::{self, Read};

use baleen_proto::file::decode_text;
use base64::prelude::{BASE64_STANDARD, Engine};
use base64::read::DecoderReader;

use crate::conversation::message::EncodedImage;

/// Binary content from a client.
pub struct EmbeddedBlob {
    /// In the standard alphabet and padded, which is the only form that every model server accepts.
    pub base64: String,
    /// The first [`EncodedImage::SIGNATURE_LENGTH`] decoded bytes.
    signature: Vec<u8>,
}

impl EmbeddedBlob {
    /// Parses base64 that may be line-wrapped, unpadded, URL-safe or inside a `data:` URL.
    pub fn from_base64(mut base64: String) -> Option<Self> {
        let signature = validate_base64(&base64).or_else(|_| {
            base64 = normalize_base64(&base64);
            validate_base64(&base64)
        });
        Some(Self { signature: signature.ok()?, base64 })
    }

    /// Returns the image type, if it is one that models accept. The signature overrides
    /// `declared_type`, which clients derive from a file name.
    pub fn get_image_type(&self, declared_type: Option<&str>) -> Option<&'static str> {
        if self.base64.is_empty() {
            return None;
        }
        EncodedImage::detect_media_type(&self.signature).or_else(|| {
            EncodedImage::MEDIA_TYPES
                .into_iter()
                .find(|supported| is_media_type(declared_type, supported))
        })
    }

    /// Returns the content as text, or `None` if it is binary.
    pub fn decode_text(&self) -> Option<String> {
        let bytes = BASE64_STANDARD.decode(&self.base64).ok()?;
        let text = decode_text(&bytes)?;
        (!text.contains('\0')).then(|| text.into_owned())
    }
}

/// Checks all of `base64` without storing the decoded bytes, and returns their signature.
fn validate_base64(base64: &str) -> io::Result<Vec<u8>> {
    let mut decoder = DecoderReader::new(base64.as_bytes(), &BASE64_STANDARD);
    let mut signature = Vec::new();
    decoder.by_ref().take(EncodedImage::SIGNATURE_LENGTH as u64).read_to_end(&mut signature)?;
    io::copy(&mut decoder, &mut io::sink())?;
    Ok(signature)
}

/// Rewrites `encoded` in the standard alphabet with padding, without whitespace or a `data:` prefix.
fn normalize_base64(encoded: &str) -> String {
    let payload = encoded.split_once(";base64,").map_or(encoded, |(_, payload)| payload);
    let mut base64: String = payload
        .chars()
        .filter(|character| !character.is_whitespace())
        .map(|character| match character {
            '-' => '+',
            '_' => '/',
            other => other,
        })
        .collect();
    base64.extend(std::iter::repeat_n('=', base64.len().next_multiple_of(4) - base64.len()));
    base64
}

/// Whether `declared_type` equals `expected`, ignoring letter case and parameters such as `charset`.
pub fn is_media_type(declared_type: Option<&str>, expected: &str) -> bool {
    let essence = declared_type.and_then(|declared| declared.split(';').next());
    essence.is_some_and(|essence| essence.trim().eq_ignore_ascii_case(expected))
}
