//! The messages between the live view's event loop and its poller thread.

use baleen_proto::snapshot::{LogLine, SessionDetail, SnapshotSelection, StatusSnapshot};
use baleen_proto::stored::{StoredTurn, TranscriptMessage};

/// The data that the current screen needs from the daemon.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ViewSubscription {
    pub selection: SnapshotSelection,
    pub topic: Option<SubscriptionTopic>,
    /// Whether data is fetched only when `selection` or `topic` changes.
    pub is_paused: bool,
}

/// The data that a screen needs besides the status snapshot.
#[derive(Clone, Debug, PartialEq)]
pub enum SubscriptionTopic {
    Session(String),
    PastTurn { session_id: String, first_message: u64 },
    Turns,
    Log,
}

/// An operator's command for a live session.
#[derive(Debug, PartialEq)]
pub enum OperatorSessionCommand {
    Cancel { session_id: String },
    Steer { session_id: String, text: String },
    Close { session_id: String },
}

/// A response or an error from the poller.
pub enum DaemonPollUpdate {
    /// A status snapshot, with the selection that was requested.
    Snapshot(SnapshotSelection, Box<StatusSnapshot>),
    /// A session's id and its detail, which is `None` once the session has ended.
    Session(String, Option<Box<SessionDetail>>),
    PastTurn(SubscriptionTopic, Vec<TranscriptMessage>),
    Turns(Vec<StoredTurn>),
    Log(Vec<LogLine>),
    Message(FooterStatusMessage),
    /// The reason why the displayed data is stale.
    ConnectionError(String),
}

/// Text for the footer: the result of a command, or the reason why a request failed.
pub enum FooterStatusMessage {
    Success(String),
    Error(String),
}
