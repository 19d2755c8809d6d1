//! Serialises operating system strings and paths, which need not be Unicode.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// An operating system string. It is serialised as a JSON string whenever it is valid Unicode.
#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum OsText {
    Unicode(String),
    Other(OsString),
}

impl Default for OsText {
    fn default() -> Self {
        Self::Unicode(String::new())
    }
}

impl From<OsString> for OsText {
    fn from(text: OsString) -> Self {
        text.into_string().map_or_else(Self::Other, Self::Unicode)
    }
}

impl From<OsText> for OsString {
    fn from(text: OsText) -> Self {
        match text {
            OsText::Unicode(text) => text.into(),
            OsText::Other(text) => text,
        }
    }
}

/// Serialises a path as [`OsText`], since serde's own implementation rejects non-Unicode paths.
pub mod path {
    use std::path::Path;

    use super::*;

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        OsText::from(path.as_os_str().to_owned()).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        OsText::deserialize(deserializer).map(|text| OsString::from(text).into())
    }
}

/// Serialises an optional path as an optional [`OsText`].
pub mod optional_path {
    use super::*;

    #[derive(Serialize, Deserialize)]
    struct EncodedPath(#[serde(with = "path")] PathBuf);

    pub fn serialize<S: Serializer>(
        path: &Option<PathBuf>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        path.clone().map(EncodedPath).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<PathBuf>, D::Error> {
        Ok(Option::deserialize(deserializer)?.map(|EncodedPath(path)| path))
    }
}
