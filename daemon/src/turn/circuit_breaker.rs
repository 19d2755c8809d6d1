//! The circuit breaker, which stops a turn that repeats errors or results.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::loop_detector::LoopDetector;
use crate::conversation::message::ToolArguments;
use crate::event::{ToolStatus, TurnStopCause};
use crate::settings::ClientProfile;

/// The tool name and the arguments of a call. It is independent of the order of the arguments.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct ToolCallSignature {
    name: String,
    arguments_hash: u64,
}

/// Tracks the results of a turn's calls. Once it has tripped, it stays tripped.
pub(super) struct CircuitBreaker {
    profile: &'static ClientProfile,
    /// The consecutive calls that have failed with the error that `error_fingerprint` identifies.
    failed_calls: Vec<ToolCallSignature>,
    error_fingerprint: u64,
    loop_detector: LoopDetector<ToolCallSignature>,
    trip: Option<CircuitBreakerTrip>,
}

/// The reason that a [`CircuitBreaker`] has tripped.
pub(super) struct CircuitBreakerTrip {
    pub cause: TurnStopCause,
    /// The calls that were repeated.
    pub calls: Vec<ToolCallSignature>,
}

/// The attributes of a finished call that the circuit breaker compares.
pub(super) struct FinishedToolCall<'a> {
    pub signature: &'a ToolCallSignature,
    pub status: ToolStatus,
    pub result_hash: u64,
    /// Whether the call polls a background command, so that equal results are expected.
    pub is_poll: bool,
}

impl ToolCallSignature {
    /// `arguments` is `None` if they are not valid JSON. The cost grows with their size.
    pub fn new(name: &str, arguments: Option<&ToolArguments>) -> Self {
        Self { name: name.into(), arguments_hash: compute_hash(arguments) }
    }
}

impl CircuitBreaker {
    pub fn new(profile: &'static ClientProfile) -> Self {
        Self {
            profile,
            failed_calls: Vec::new(),
            error_fingerprint: 0,
            loop_detector: LoopDetector::default(),
            trip: None,
        }
    }

    pub fn record_call(&mut self, call: &FinishedToolCall<'_>) {
        if self.trip.is_none() {
            self.trip = self.check_errors(call).or_else(|| self.check_cycle(call));
        }
    }

    pub fn get_trip(&self) -> Option<&CircuitBreakerTrip> {
        self.trip.as_ref()
    }

    /// Counts consecutive equal errors, and trips if `call` reaches the profile's limit.
    fn check_errors(&mut self, call: &FinishedToolCall<'_>) -> Option<CircuitBreakerTrip> {
        match call.status {
            ToolStatus::Succeeded => self.failed_calls.clear(),
            ToolStatus::Refused | ToolStatus::Cancelled => {}
            ToolStatus::Failed => {
                let fingerprint = if self.profile.breaker_compares_calls {
                    call.compute_fingerprint()
                } else {
                    call.result_hash
                };
                if fingerprint != self.error_fingerprint {
                    self.failed_calls.clear();
                    self.error_fingerprint = fingerprint;
                }
                self.failed_calls.push(call.signature.clone());
            }
        }
        let repeat_count = self.profile.breaker_error_limit;
        if self.failed_calls.len() < repeat_count as usize {
            return None;
        }
        let calls = std::mem::take(&mut self.failed_calls);
        let tool_names = list_tool_names(&calls);
        let cause = TurnStopCause::CircuitBreaker { tool_names, repeat_count, is_error: true };
        Some(CircuitBreakerTrip { cause, calls })
    }

    /// Trips if `call` completes a cycle whose repetitions reach the profile's limit.
    fn check_cycle(&mut self, call: &FinishedToolCall<'_>) -> Option<CircuitBreakerTrip> {
        let repeat_count = self.profile.breaker_repeat_limit?;
        if call.is_poll {
            self.loop_detector = LoopDetector::default();
            return None;
        }
        self.loop_detector.record_call(call.compute_fingerprint(), call.signature.clone());
        let cycle = self.loop_detector.find_cycle(repeat_count as usize)?;
        let calls: Vec<_> = cycle.into_iter().cloned().collect();
        let tool_names = list_tool_names(&calls);
        let cause = TurnStopCause::CircuitBreaker { tool_names, repeat_count, is_error: false };
        Some(CircuitBreakerTrip { cause, calls })
    }
}

impl FinishedToolCall<'_> {
    fn compute_fingerprint(&self) -> u64 {
        compute_hash((self.signature, self.result_hash))
    }
}

pub(super) fn compute_hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn list_tool_names(calls: &[ToolCallSignature]) -> Vec<String> {
    let mut names: Vec<_> = calls.iter().map(|call| call.name.clone()).collect();
    names.sort();
    names.dedup();
    names
}
