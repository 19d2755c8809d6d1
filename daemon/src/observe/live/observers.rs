//! The observers that feed a connection's events to the live state, and forward them to its tracer.

use std::sync::{Arc, Mutex};

use super::events::apply_event;
use super::limits::{MAX_MESSAGE_BYTES, MAX_NAME_BYTES};
use super::session::{LiveConnection, LiveSession, LiveSessionState};
use super::state::LiveDaemonState;
use crate::event::{
    ConnectionId, ConnectionObserver, EventSink, SessionEvent, SessionId, SessionInfo, TurnOutcome,
};
use crate::settings::ClientSettings;
use crate::util::sync::lock_mutex;

/// Observes one connection, which is listed in the live state until this is dropped.
pub struct LiveConnectionObserver {
    live: Arc<LiveDaemonState>,
    connection: Arc<LiveConnection>,
    tracer: Option<Arc<dyn ConnectionObserver>>,
}

/// Receives the events of one session, which is listed in the live state until this is dropped.
struct LiveSessionSink {
    live: Arc<LiveDaemonState>,
    session: Arc<LiveSession>,
    tracer: Option<Arc<dyn EventSink>>,
}

impl LiveConnectionObserver {
    /// Adds the connection `id` to `live`. Every call and event is also forwarded to `tracer`.
    pub fn new(
        live: Arc<LiveDaemonState>,
        id: ConnectionId,
        label: &str,
        settings: &ClientSettings,
        tracer: Option<Arc<dyn ConnectionObserver>>,
    ) -> Self {
        let connection = Arc::new(LiveConnection {
            id,
            label: Mutex::default(),
            profile: settings.profile,
            pid: settings.environment.pid,
            connected_at: live.get_uptime(),
            redactor: settings.redactor.clone(),
        });
        let observer = Self { live, connection, tracer };
        observer.set_label(label);
        lock_mutex(&observer.live.connections).insert(id, observer.connection.clone());
        observer
    }
}

impl ConnectionObserver for LiveConnectionObserver {
    fn register_session(&self, info: SessionInfo<'_>) -> Arc<dyn EventSink> {
        let Self { live, connection, tracer } = self;
        let redactor = &connection.redactor;
        let state = LiveSessionState {
            title: info.title.map(|title| redactor.redact_head(title, MAX_NAME_BYTES)),
            model: redactor.redact_head(info.model, MAX_NAME_BYTES),
            idle_since: live.get_uptime(),
            usage_cost: info.usage_cost,
            ..LiveSessionState::default()
        };
        let session = Arc::new(LiveSession {
            serial: live.allocate_serial(),
            id: info.id.clone(),
            parent: info.parent.and_then(|(id, _)| lock_mutex(&live.sessions).get(id).cloned()),
            connection: connection.clone(),
            cwd: redactor.redact_head(&info.cwd.to_string_lossy(), MAX_MESSAGE_BYTES),
            state: Mutex::new(state),
        });
        lock_mutex(&live.sessions).insert(info.id.clone(), session.clone());
        let tracer = tracer.as_ref().map(|tracer| tracer.register_session(info));
        Arc::new(LiveSessionSink { live: live.clone(), session, tracer })
    }

    fn set_label(&self, label: &str) {
        let redacted_label = self.connection.redactor.redact_head(label, MAX_NAME_BYTES);
        *lock_mutex(&self.connection.label) = redacted_label.into();
        if let Some(tracer) = &self.tracer {
            tracer.set_label(label);
        }
    }

    fn get_traceparent(&self, session_id: &SessionId, call_id: &str) -> Option<String> {
        self.tracer.as_ref()?.get_traceparent(session_id, call_id)
    }
}

impl Drop for LiveConnectionObserver {
    fn drop(&mut self) {
        lock_mutex(&self.live.connections).remove(&self.connection.id);
    }
}

impl EventSink for LiveSessionSink {
    fn handle_event(&self, event: SessionEvent<'_>) {
        apply_event(&self.live, &self.session, event, self.live.get_uptime());
        if let Some(tracer) = &self.tracer {
            tracer.handle_event(event);
        }
    }
}

impl Drop for LiveSessionSink {
    fn drop(&mut self) {
        let Self { live, session, .. } = self;
        // A turn that panicked emitted no `TurnEnded`, and would count as running indefinitely.
        let event =
            SessionEvent::TurnEnded { outcome: &TurnOutcome::Cancelled, rolled_back: false };
        apply_event(live, session, event, live.get_uptime());
        lock_mutex(&live.recent_turns).remove_session(session.serial);
        let mut sessions = lock_mutex(&live.sessions);
        // Another client may already have loaded a session with the same id.
        if sessions.get(&session.id).is_some_and(|listed| Arc::ptr_eq(listed, session)) {
            sessions.remove(&session.id);
        }
    }
}
