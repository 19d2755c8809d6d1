//! The envelope: the hello, and the other messages that share a connection with ACP frames.
//!
//! `docs/protocol.md` is the reference. Shims run for weeks, so the format only gains fields and
//! message types, and both ends ignore unknown ones.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use semver::{BuildMetadata, Version};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::environment::{get_daemon_program, get_descriptor_limit, read_umask};
use crate::flags::ClientFlags;
pub use crate::os_text::OsText;
use crate::{os_text, rpc};

/// The version of this format.
pub const PROTOCOL_VERSION: u32 = 1;

/// The first byte of an envelope message. No JSON text begins with it.
pub const ENVELOPE_PREFIX: u8 = b'!';

/// An envelope message from a client to the daemon.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ClientEnvelope {
    Hello(Box<HelloMessage>),
    /// The client's stdin has closed. This is a message because named pipes cannot be half-closed.
    End,
    /// Replaces a frame that exceeded the size limit. `head` is the frame's prefix.
    TooLong {
        head: String,
    },
    #[serde(other)]
    Unknown,
}

/// An envelope message from the daemon to a client.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum DaemonEnvelope {
    /// The hello is accepted.
    Welcome {
        protocol: u32,
        version: String,
        pid: u32,
        /// Whether a control client is in another sandbox than the daemon, which limits its requests.
        #[serde(default)]
        confined: bool,
    },
    /// The hello is rejected, and the daemon closes the connection.
    Refused {
        reason: String,
        /// Whether the client is in another sandbox than the daemon, and needs a standalone one.
        #[serde(default)]
        confined: bool,
    },
    /// A line for the shim's stderr.
    Stderr { line: String },
    /// Restore state for the shim to store under `key` and to send in its next hello. A `value` of
    /// `None` removes `key`.
    Ticket { key: String, value: Option<String> },
    /// The client's sessions are closed, and the shim must exit with `code`.
    Exit { code: u8 },
    /// The daemon is exiting, and has responded to every request that it started. The shim may
    /// resend the other requests.
    Leaving {
        /// Whether to reconnect immediately, instead of at the client's next request.
        #[serde(default)]
        restart: bool,
        /// The daemon program to start, if it is not the one in the shim's directory.
        #[serde(default, with = "os_text::optional_path")]
        program: Option<PathBuf>,
    },
    #[serde(other)]
    Unknown,
}

/// The first message on a connection. It has no `Debug`, since the environment contains keys.
#[derive(Clone, Serialize, Deserialize)]
pub struct HelloMessage {
    pub protocol: u32,
    #[serde(default)]
    pub role: ConnectionRole,
    #[serde(default)]
    pub build: BuildInfo,
    #[serde(default)]
    pub pid: u32,
    #[serde(default)]
    pub world: ProcessEnvironment,
    #[serde(default)]
    pub flags: ClientFlags,
    /// The restore state that the previous daemon sent in [`DaemonEnvelope::Ticket`] messages.
    #[serde(default)]
    pub tickets: BTreeMap<String, String>,
}

/// The protocol that a connection uses after the hello.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConnectionRole {
    #[default]
    Acp,
    Control,
}

/// Identifies a build of the daemon. A client sends the one that it would start.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct BuildInfo {
    pub version: String,
    #[serde(with = "os_text::path")]
    pub program: PathBuf,
    /// The program's modification time, in Unix seconds. It orders builds of one version.
    pub modified: u64,
}

/// The process attributes of a client, which apply to all work that is done for it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessEnvironment {
    pub env: Vec<(OsText, OsText)>,
    pub cwd: OsText,
    pub umask: Option<u32>,
    /// The soft limit on descriptors.
    pub open_files: Option<u64>,
}

impl HelloMessage {
    /// Builds the hello of this process. Only an ACP client sends its environment.
    pub fn new(role: ConnectionRole, flags: ClientFlags) -> Self {
        Self {
            protocol: PROTOCOL_VERSION,
            role,
            build: BuildInfo::from_program(get_daemon_program()),
            pid: std::process::id(),
            world: if role == ConnectionRole::Acp {
                ProcessEnvironment::from_current_process()
            } else {
                ProcessEnvironment::default()
            },
            flags,
            tickets: BTreeMap::new(),
        }
    }
}

impl BuildInfo {
    /// Describes the file at `program`, assuming that it has the version of this process.
    pub fn from_program(program: PathBuf) -> Self {
        let modified = read_modified_seconds(&program).unwrap_or(0);
        Self { version: crate::VERSION.into(), program, modified }
    }

    /// Whether this build exists, and has a higher version or the same version and a later
    /// modification time than `other`. An invalid version is lower than every valid one.
    pub fn is_newer_than(&self, other: &Self) -> bool {
        self.modified > 0
            && (self.parse_version(), self.modified) > (other.parse_version(), other.modified)
    }

    /// Parses `version`, without the build metadata, which has no precedence in Semantic Versioning.
    fn parse_version(&self) -> Option<Version> {
        let version = Version::parse(&self.version).ok()?;
        Some(Version { build: BuildMetadata::EMPTY, ..version })
    }
}

fn read_modified_seconds(path: &Path) -> Option<u64> {
    let modified = path.metadata().ok()?.modified().ok()?;
    Some(modified.duration_since(UNIX_EPOCH).ok()?.as_secs())
}

impl ProcessEnvironment {
    /// Captures the attributes of this process. Call it before starting threads.
    pub fn from_current_process() -> Self {
        Self {
            env: std::env::vars_os().map(|(name, value)| (name.into(), value.into())).collect(),
            cwd: std::env::current_dir().unwrap_or_default().into_os_string().into(),
            umask: read_umask(),
            open_files: get_descriptor_limit(),
        }
    }
}

/// Appends `message` to `output` as one envelope line.
pub fn write_envelope(output: &mut Vec<u8>, message: &impl Serialize) {
    output.push(ENVELOPE_PREFIX);
    rpc::write_line(output, message);
    // Removes the prefix again if `message` could not be serialised.
    output.pop_if(|last| *last == ENVELOPE_PREFIX);
}

/// Parses `line` as an envelope message, or returns `None` if it is an ACP frame.
pub fn parse_envelope<T: DeserializeOwned>(line: &[u8]) -> Option<serde_json::Result<T>> {
    line.strip_prefix(&[ENVELOPE_PREFIX]).map(crate::json::parse_json_lossy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unknown_messages_and_fields_are_ignored() {
        let parse =
            |line: &str| parse_envelope::<DaemonEnvelope>(line.as_bytes()).unwrap().unwrap();
        assert_eq!(parse(r#"!{"type":"future_type","field":"value"}"#), DaemonEnvelope::Unknown);
        assert_eq!(
            parse(r#"!{"type":"exit","code":3,"future_field":1}"#),
            DaemonEnvelope::Exit { code: 3 }
        );
    }

    #[test]
    fn builds_are_ordered_by_version_and_then_by_modification_time() {
        let build = |version: &str, modified| BuildInfo {
            version: version.into(),
            modified,
            ..BuildInfo::default()
        };
        assert!(build("0.10.0", 1).is_newer_than(&build("0.9.0", 2)));
        assert!(build("0.9.0", 2).is_newer_than(&build("0.9.0", 1)));
        assert!(!build("0.9.0", 2).is_newer_than(&build("0.10.0", 1)));
        assert!(!build("0.9.0", 2).is_newer_than(&build("0.9.0", 2)));
        assert!(build("1.0.0", 1).is_newer_than(&build("1.0.0-rc.1", 2)));
        assert!(!build("1.0.0+b", 1).is_newer_than(&build("1.0.0+a", 2)));
        assert!(!build("invalid", 2).is_newer_than(&build("0.0.1", 1)));
    }
}
