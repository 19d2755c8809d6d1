//! Internal and external subagents.

mod external;
mod internal;

use baleen_testkit::{MockReply, TestEnv, Value, json, reply_text, reply_tool_call};

/// Returns an environment whose model makes the calls that its prompt lists, then echoes the results.
fn create_command_model_env() -> TestEnv {
    let env = TestEnv::new();
    env.model.set_responder(|request| {
        let result_count =
            request.list_roles().iter().rev().take_while(|role| **role == "tool").count();
        if result_count > 0 {
            let results = request.list_tool_results();
            return reply_text(results[results.len() - result_count..].join("\n"));
        }
        let prompt =
            request.list_texts("user").into_iter().rfind(|text| !text.starts_with("[baleen:"));
        let prompt = prompt.unwrap_or_default();
        match serde_json::from_str::<Vec<(String, Value)>>(&prompt) {
            Ok(calls) => {
                calls.into_iter().fold(MockReply::new_completion(), |reply, (tool, arguments)| {
                    reply.add_tool_call(&tool, arguments)
                })
            }
            Err(_) if prompt == "hang" => reply_text("Working").wait_for_disconnect(),
            Err(_) => reply_text(format!("I was told: {}.", request.list_texts("user").join(", "))),
        }
    });
    env
}

/// Returns a prompt that makes the model of [`create_command_model_env`] call `tool`.
fn build_call_prompt(tool: &str, arguments: Value) -> String {
    json!([[tool, arguments]]).to_string()
}

/// Returns a prompt that makes the model of [`create_command_model_env`] delegate `prompt`.
fn build_delegation_prompt(prompt: &str) -> String {
    build_call_prompt("subagent", json!({"prompt": prompt}))
}

fn build_subagent_call_reply(prompt: &str) -> MockReply {
    reply_tool_call("subagent", json!({"prompt": prompt}))
}

/// Returns the depth of each live session in the status snapshot.
fn list_session_depths(env: &TestEnv) -> Vec<u64> {
    let status = env.get_status();
    status["sessions"]
        .as_array()
        .unwrap()
        .iter()
        .map(|session| session["depth"].as_u64().unwrap())
        .collect()
}
