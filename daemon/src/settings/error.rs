//! Errors in settings that have no safe default.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use baleen_proto::logins::DEEPSEEK_URL;

use super::keyword::SettingKeywordError;

/// An error that prevents the settings of a client from being resolved.
///
/// No message quotes a value from the config file or a URL, since either may contain a secret.
#[derive(Clone, Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("cannot load config file {}: the file does not exist", .path.display())]
    ConfigNotFound { path: PathBuf },
    #[error("{}: {cause}", .path.display())]
    UnreadableConfig { path: PathBuf, cause: Arc<io::Error> },
    #[error("{}:{line_number}: {message}", .path.display())]
    InvalidConfig { path: PathBuf, line_number: usize, message: String },
    #[error(transparent)]
    UnreadableLogins(Arc<io::Error>),
    #[error("--profile is invalid: {0}")]
    InvalidProfile(SettingKeywordError),
    #[error("unknown provider `{name}`; expected one of {}", .known_names.join(", "))]
    UnknownProvider { name: String, known_names: Vec<String> },
    #[error("{table} has no `url`")]
    MissingUrl { table: String },
    #[error("{setting} is not an http or https URL, such as {DEEPSEEK_URL}")]
    InvalidUrl { setting: String },
}
