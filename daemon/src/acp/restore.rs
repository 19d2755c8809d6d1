//! The state that the shim retains for the next daemon, so that a client's sessions survive a crash
//! or an upgrade.
//!
//! The daemon sends each entry in a `ticket` envelope message, and the shim returns all of them in
//! its next `hello`. Later versions read these entries, so their keys and formats are stable.

use std::collections::BTreeMap;
use std::sync::Mutex;

use baleen_proto::envelope::{self, DaemonEnvelope, HelloMessage};
use serde_json::value::RawValue;

use super::transport::RpcPeer;
use crate::event::SessionId;
use crate::session::registry::SessionRestoreState;
use crate::settings::ClientProfile;
use crate::util::sync::{lock_mutex, offload_task_if_large};

/// The key of the params of `initialize`.
const INITIALIZE_KEY: &str = "";

/// The key of the client's profile. Every key other than these two is a session's id.
const PROFILE_KEY: &str = "profile";

/// The entries that an earlier daemon saved, and that have not been restored yet.
pub struct PendingSessionRestore(Mutex<BTreeMap<String, String>>);

impl PendingSessionRestore {
    /// Takes the saved entries out of `hello`, and makes the saved profile override its flags.
    ///
    /// The profile must not follow a change of the config file: its capabilities were advertised to
    /// the client, and the client's sessions are stored under its name.
    pub fn take_tickets_from_hello(hello: &mut HelloMessage) -> Self {
        let mut entries = std::mem::take(&mut hello.tickets);
        if let Some(profile_name) = entries.remove(PROFILE_KEY) {
            hello.flags.profile = Some(profile_name);
        }
        Self(Mutex::new(entries))
    }

    /// Returns the saved params of `initialize`, as JSON text.
    pub fn get_initialize_params(&self) -> Option<String> {
        lock_mutex(&self.0).get(INITIALIZE_KEY).cloned()
    }

    /// Removes all entries, and returns the restore states of sessions. Invalid ones are skipped.
    pub async fn take_session_states(&self) -> Vec<(SessionId, SessionRestoreState)> {
        let mut entries = std::mem::take(&mut *lock_mutex(&self.0));
        entries.remove(INITIALIZE_KEY);
        let mut states = Vec::new();
        for (key, json) in entries {
            let result =
                offload_task_if_large(json.len(), move || serde_json::from_str(&json)).await;
            if let Ok(state) = result {
                states.push((SessionId(key.into()), state));
            }
        }
        states
    }
}

/// Sends the shim the client's `profile` and the params of its `initialize` request.
pub fn save_client_state(peer: &RpcPeer, initialize_params: &RawValue, profile: &ClientProfile) {
    for (key, value) in [(PROFILE_KEY, profile.name), (INITIALIZE_KEY, initialize_params.get())] {
        peer.send_envelope(&DaemonEnvelope::Ticket { key: key.into(), value: Some(value.into()) });
    }
}

/// Sends the shim the `state` of the session `session_id`. With `None`, the shim deletes its entry.
pub fn save_session_state(
    peer: &RpcPeer,
    session_id: &SessionId,
    state: Option<&SessionRestoreState>,
) {
    let key = session_id.to_string();
    let state = state.cloned();
    let estimated_size = state.as_ref().map_or(0, |state| state.params.get().len());
    peer.queue_sized_frame(estimated_size, move |out| {
        let value = state.and_then(|state| serde_json::to_string(&state).ok());
        envelope::write_envelope(out, &DaemonEnvelope::Ticket { key, value });
    });
}
