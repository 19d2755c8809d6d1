//! The timestamps of a turn whose output matched its script.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::client::{BenchmarkClient, PendingBenchmarkRequest};
use crate::mock::{ModelCallMeasurement, ScriptHandle, format_token};

/// A turn that made all scripted model calls, and whose tokens all reached the client in order.
pub struct VerifiedTurn {
    pub calls: Vec<ModelCallMeasurement>,
    /// The time from writing the prompt to reading its response.
    pub duration: Duration,
    /// The time at which the client read each token.
    pub read_times: Vec<Instant>,
}

impl VerifiedTurn {
    /// Reads the remaining frames of the prompt `request`, and verifies them against `script`.
    pub fn read_to_end(
        client: &mut BenchmarkClient,
        script: &ScriptHandle,
        mut request: PendingBenchmarkRequest,
    ) -> Result<Self> {
        let response = client.wait_for_response(&mut request)?;
        let calls = script.take_call_measurements()?;
        let result = response.result;
        ensure!(result["stopReason"] == "end_turn", "expected end_turn, but got {result}");

        let mut expected_text = String::new();
        let mut read_times = Vec::new();
        let mut chunks = request.chunks.iter().peekable();
        for index in calls.iter().flat_map(|call| 0..call.token_count) {
            expected_text += &format_token(index);
            // An agent may merge or split tokens, so they are matched to chunks by byte offset.
            while chunks.next_if(|chunk| chunk.end_offset < expected_text.len()).is_some() {}
            read_times.extend(chunks.peek().map(|chunk| chunk.read_at));
        }
        ensure!(
            request.text == expected_text,
            "the agent's text differs from the model's: {:.200}",
            request.text
        );
        Ok(Self { calls, duration: response.latency, read_times })
    }

    /// Returns the turn's duration, minus the time that the mock spent on responses.
    pub fn get_agent_overhead(&self) -> Duration {
        self.duration - self.calls.iter().map(|call| call.ended_at - call.arrived_at).sum()
    }

    /// Returns the time from the end of each model call to the arrival of the next one.
    pub fn list_tool_step_durations(&self) -> impl Iterator<Item = Duration> {
        self.calls.array_windows().map(|[call, next_call]| next_call.arrived_at - call.ended_at)
    }

    /// Returns the time from the model's write of each paced token to the client's read.
    pub fn list_token_delays(&self) -> impl Iterator<Item = Duration> {
        let write_times = self.calls.iter().flat_map(|call| &call.write_times);
        write_times.zip(&self.read_times).map(|(written_at, read_at)| *read_at - *written_at)
    }
}
