//! The identifiers of sessions and connections.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The id of a session, in ACP and in the store.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SessionId(pub Arc<str>);

/// The sequence number of a connection within one daemon process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub u64);

impl SessionId {
    pub fn generate_random() -> Self {
        Self(uuid::Uuid::new_v4().to_string().into())
    }
}

impl fmt::Display for SessionId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
