//! The scripts of the turns in progress, and their lookup by a marker in the prompt.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use memchr::memmem;

use super::http::HttpConnection;
use super::step::{ModelCallMeasurement, ScriptStep};

/// The text before a script's id in a marker. A `]` follows the id.
const MARKER_PREFIX: &str = "[benchmark script ";

/// The scripts whose handles exist, by id.
#[derive(Default)]
pub struct ScriptRegistry {
    scripts: Mutex<BTreeMap<usize, Arc<TurnScript>>>,
    next_id: AtomicUsize,
}

/// A scenario's handle to the script of one turn. Dropping it unregisters the script.
pub struct ScriptHandle {
    id: usize,
    script: Arc<TurnScript>,
    registry: Arc<ScriptRegistry>,
}

/// The responses to the model calls of one turn.
pub struct TurnScript {
    /// Locked during a response, so a client that sees the turn end also sees its last call.
    progress: Mutex<ScriptProgress>,
    should_stop: AtomicBool,
}

#[derive(Default)]
struct ScriptProgress {
    remaining_steps: VecDeque<ScriptStep>,
    calls: Vec<ModelCallMeasurement>,
    first_error: Option<anyhow::Error>,
}

impl ScriptRegistry {
    pub fn add_script(self: &Arc<Self>, steps: VecDeque<ScriptStep>) -> ScriptHandle {
        let progress = ScriptProgress { remaining_steps: steps, ..ScriptProgress::default() };
        let script = Arc::new(TurnScript { progress: progress.into(), should_stop: false.into() });
        let id = self.next_id.fetch_add(1, Relaxed);
        lock_mutex(&self.scripts).insert(id, script.clone());
        ScriptHandle { id, script, registry: self.clone() }
    }

    /// Returns the script of the last marker in `request_body`, or else the newest script.
    ///
    /// The requests that an agent composes for a summary or a subagent have no current marker.
    pub fn find_script(&self, request_body: &[u8]) -> Option<Arc<TurnScript>> {
        let id = parse_last_marker(request_body);
        let scripts = lock_mutex(&self.scripts);
        id.and_then(|id| scripts.get(&id)).or(scripts.values().next_back()).cloned()
    }
}

impl ScriptHandle {
    /// Returns the text that a prompt must contain to select this script.
    pub fn get_marker(&self) -> String {
        format!("{MARKER_PREFIX}{}]", self.id)
    }

    /// Ends a paced response after its next token.
    pub fn stop_stream(&self) {
        self.script.should_stop.store(true, Relaxed);
    }

    /// Returns the model calls. Fails if the agent's requests did not match the script.
    pub fn take_call_measurements(&self) -> Result<Vec<ModelCallMeasurement>> {
        let mut progress = lock_mutex(&self.script.progress);
        if let Some(error) = progress.first_error.take() {
            return Err(error);
        }
        let missing_count = progress.remaining_steps.len();
        ensure!(missing_count == 0, "{missing_count} scripted model calls were not made");
        Ok(std::mem::take(&mut progress.calls))
    }
}

impl Drop for ScriptHandle {
    fn drop(&mut self) {
        lock_mutex(&self.registry.scripts).remove(&self.id);
    }
}

impl TurnScript {
    /// Responds with the next step to the request on `connection`, and records the call or error.
    pub fn run_next_step(
        &self,
        connection: &mut HttpConnection,
        arrived_at: Instant,
    ) -> Result<()> {
        let mut progress = lock_mutex(&self.progress);
        let step = progress.remaining_steps.pop_front().context("the script has no more steps");
        match step.and_then(|step| step.write_response(connection, arrived_at, &self.should_stop)) {
            Ok(call) => progress.calls.push(call),
            Err(error) => {
                let _ = connection.write_bad_request(&error.to_string());
                progress.first_error.get_or_insert(error);
                bail!("the script failed");
            }
        }
        Ok(())
    }
}

fn parse_last_marker(request_body: &[u8]) -> Option<usize> {
    // memchr vectorises a forward search, but not a reverse search.
    let marker_offset = memmem::find_iter(request_body, MARKER_PREFIX).last()?;
    let remainder = &request_body[marker_offset + MARKER_PREFIX.len()..];
    str::from_utf8(&remainder[..memchr::memchr(b']', remainder)?]).ok()?.parse().ok()
}

/// Locks `mutex`, ignoring poisoning.
fn lock_mutex<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
