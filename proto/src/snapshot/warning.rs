//! Warnings and log lines, with their severity.

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

/// An active warning about a session, an MCP server, an account or the store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct StatusWarning {
    pub name: WarningName,
    pub severity: Severity,
    /// The client label, server name or provider that the warning refers to.
    pub subject: String,
    /// The id of the affected session, if the warning refers to one.
    pub session: Option<String>,
    /// A description of the problem and, if there is one, its fix.
    pub message: String,
}

/// The kinds of warning, from most to least severe.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    IntoStaticStr,
    VariantArray,
)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum WarningName {
    StalledClient,
    Stuck,
    Looping,
    TurnFailed,
    CrashLoop,
    StoreTrouble,
    TurnStopped,
    NotPosted,
    CacheCollapse,
    LowBalance,
    SharableServer,
    LargeStore,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Info,
    Warning,
    Error,
}

/// One line of the daemon's log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct LogLine {
    pub severity: Severity,
    /// The whole line, including its timestamp and level.
    pub text: String,
}

impl StatusWarning {
    /// Creates a warning that refers to no session, with the severity of `name`.
    pub fn new(name: WarningName, subject: &str, message: String) -> Self {
        let severity = name.get_severity();
        Self { name, severity, subject: subject.into(), session: None, message }
    }
}

impl WarningName {
    /// Returns the serialised name, which views also display.
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    pub fn get_severity(self) -> Severity {
        match self {
            Self::StalledClient
            | Self::Stuck
            | Self::Looping
            | Self::TurnFailed
            | Self::CrashLoop
            | Self::StoreTrouble => Severity::Error,
            Self::TurnStopped | Self::NotPosted | Self::CacheCollapse | Self::LowBalance => {
                Severity::Warning
            }
            Self::SharableServer | Self::LargeStore => Severity::Info,
        }
    }
}
