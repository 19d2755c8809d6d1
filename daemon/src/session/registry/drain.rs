//! The state of open prompts while the daemon drains and stops.
//!
//! Harnesses treat a cancellation that they did not request as a delivered prompt, so a shutdown
//! never reports one. A prompt that arrives during the drain is *deferred*: it occupies its
//! session's slot but neither runs nor completes, and the shim resends it to the next daemon. A
//! turn that is still running at the shutdown is *interrupted*, and fails with an error.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio_util::sync::CancellationToken;

use super::error::{SessionRegistryError, check_pending_count};
use crate::util::sync::lock_mutex;

/// The progress of the daemon's shutdown, as it affects one connection.
pub struct ShutdownDrainState {
    drain: CancellationToken,
    is_interrupted: AtomicBool,
}

/// Whether an accepted prompt runs in this daemon.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PromptAdmission {
    Immediate,
    Deferred,
}

/// A prompt that occupies its session's slot.
pub struct InFlightPrompt<RequestId> {
    cancel: CancellationToken,
    schedule: PromptAdmission,
    /// The steering requests that are deferred with this prompt.
    pub deferred_steering: Vec<RequestId>,
    /// Whether the shutdown cancelled the prompt before a client or an operator did.
    pub is_interrupted: bool,
}

/// Holds a session's [`InFlightPrompt`], if it has one.
pub struct PromptTracker<RequestId>(Mutex<Option<InFlightPrompt<RequestId>>>);

impl ShutdownDrainState {
    /// Creates the state for a daemon that cancels `drain` when it begins to drain.
    pub fn new(drain: CancellationToken) -> Self {
        Self { drain, is_interrupted: AtomicBool::new(false) }
    }

    /// Records that the shutdown, not the end of the client's input, is closing the connection.
    pub fn mark_interrupted(&self) {
        self.is_interrupted.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_interrupted(&self) -> bool {
        self.is_interrupted.load(Ordering::Relaxed)
    }

    /// Returns the schedule of a prompt that arrives now.
    pub(super) fn get_prompt_schedule(&self) -> PromptAdmission {
        if self.drain.is_cancelled() {
            PromptAdmission::Deferred
        } else {
            PromptAdmission::Immediate
        }
    }
}

impl<RequestId> PromptTracker<RequestId> {
    pub fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// Tracks the prompt that `cancel` cancels, until [`finish_prompt`](Self::finish_prompt).
    pub fn start_prompt(&self, cancel: CancellationToken, schedule: PromptAdmission) {
        let prompt = InFlightPrompt {
            cancel,
            schedule,
            deferred_steering: Vec::new(),
            is_interrupted: false,
        };
        *lock_mutex(&self.0) = Some(prompt);
    }

    /// Stops tracking the open prompt, and returns its final state.
    pub fn finish_prompt(&self) -> InFlightPrompt<RequestId> {
        lock_mutex(&self.0).take().expect("only the task of a started prompt finishes it")
    }

    pub fn is_deferred(&self) -> bool {
        let prompt = lock_mutex(&self.0);
        prompt.as_ref().is_some_and(|prompt| prompt.schedule == PromptAdmission::Deferred)
    }

    /// Defers the steering request `request_id` together with the open prompt.
    pub fn defer_steering(&self, request_id: RequestId) -> Result<(), SessionRegistryError> {
        if let Some(prompt) = &mut *lock_mutex(&self.0) {
            check_pending_count(prompt.deferred_steering.len())?;
            prompt.deferred_steering.push(request_id);
        }
        Ok(())
    }

    /// Marks the open prompt as interrupted, unless it is already cancelled.
    pub fn mark_interrupted(&self) {
        if let Some(prompt) = &mut *lock_mutex(&self.0) {
            prompt.is_interrupted = !prompt.cancel.is_cancelled();
        }
    }
}
