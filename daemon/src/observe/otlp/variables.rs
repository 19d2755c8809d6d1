//! Parsers for the values of the OpenTelemetry environment variables.

use baleen_proto::flags;
use http::header::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;

/// The reason why a tracing variable is ignored. It never quotes the value, which may be secret.
#[derive(Debug, thiserror::Error)]
pub enum OtelVariableError {
    #[error("expected true or false")]
    NotBoolean,
    #[error("expected true, false or patterns such as a_*,b")]
    NotToolFilter,
    #[error("expected name=value,name=value")]
    NotPairList,
    #[error("the value contains a character that is invalid in an HTTP header")]
    InvalidHeader,
    #[error("spans are always sent as http/protobuf")]
    UnsupportedProtocol,
    #[error("partial sampling is not supported, so every span is exported")]
    UnsupportedSampler,
}

pub fn parse_boolean(value: &str) -> Result<bool, OtelVariableError> {
    flags::parse_boolean(value).ok_or(OtelVariableError::NotBoolean)
}

/// Parses OpenTelemetry's percent-encoded `name=value,name=value` list.
pub fn parse_pairs(list: &str) -> Result<Vec<(String, String)>, OtelVariableError> {
    let decode_text = |text| percent_decode_str(text).decode_utf8_lossy().trim().to_owned();
    let mut pairs = Vec::new();
    for item in list.split(',').filter(|item| !item.trim().is_empty()) {
        let (name, value) = item.split_once('=').ok_or(OtelVariableError::NotPairList)?;
        pairs.push((decode_text(name), decode_text(value)));
    }
    Ok(pairs)
}

/// Builds headers from `pairs` of a name and a value. Every value is marked as sensitive.
pub fn build_header_map(
    pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
) -> Result<HeaderMap, OtelVariableError> {
    let mut headers = HeaderMap::new();
    for (name, value) in pairs {
        let name = HeaderName::try_from(name.as_ref().trim())
            .map_err(|_| OtelVariableError::InvalidHeader)?;
        let mut value = HeaderValue::try_from(value.as_ref().trim())
            .map_err(|_| OtelVariableError::InvalidHeader)?;
        value.set_sensitive(true);
        headers.append(name, value);
    }
    Ok(headers)
}
