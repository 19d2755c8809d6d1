//! The tour's scripted model, with realistic latency and throughput.

use std::time::Duration;

use baleen_testkit::{MockReply, MockUsage, RecordedModelRequest, reply_text};

use crate::agents::{
    AGENT_SCRIPTS, ASSISTANT_TEXT, AgentBehavior, REASONING_TEXT, SUBAGENT_SCRIPT,
};

/// Builds the next response of the script whose prompt is the last one in `request`.
pub fn build_reply(request: &RecordedModelRequest) -> MockReply {
    let prompt = request.get_last_prompt();
    let mut scripts = AGENT_SCRIPTS.iter().chain([&SUBAGENT_SCRIPT]);
    let Some(script) = scripts.find(|script| prompt.contains(script.prompt)) else {
        return reply_text(
            "Understood. A real model would change course here; this one is scripted.",
        );
    };
    if script.behavior == AgentBehavior::FailingModel {
        return MockReply::from_error(503, "the service is overloaded");
    }
    let roles = request.list_roles();
    let turn_roles = roles.iter().rev().take_while(|role| **role != "user");
    let step_index = turn_roles.filter(|role| **role == "tool").count();

    let reply =
        MockReply::new_completion().add_delay(Duration::from_millis(fastrand::u64(400..1800)));
    let reply = REASONING_TEXT.split_inclusive(' ').fold(reply, MockReply::add_reasoning);
    let reply = match script.tool_calls.get(step_index) {
        Some((tool, arguments)) => reply.add_raw_tool_call(None, tool, arguments),
        None => reply.add_words(ASSISTANT_TEXT),
    };
    let prompt = 2000 * script.prompt.len() as u64 + 900 * roles.len() as u64;
    let cached = prompt - fastrand::u64(1000..6000);
    let usage = MockUsage { prompt, cached, completion: 120, reasoning: 30 };
    reply.with_usage(usage).with_write_interval(Duration::from_millis(fastrand::u64(40..110)))
}
