//! Config options, slash commands, plans, and prompt content types.

use baleen_testkit::{TestEnv, Value, json};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::ToolDriver;

const PIXEL: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";

#[test]
fn mode_model_and_effort_are_options_that_a_resumed_session_keeps() {
    let env = TestEnv::new();
    let agent = ToolDriver::new(&env);
    let current = |answer: &Value| -> Vec<Value> {
        let options = answer["configOptions"].as_array().unwrap();
        options.iter().map(|option| option["currentValue"].clone()).collect()
    };
    let set = |id, value| {
        agent
            .session
            .send_request("session/set_config_option", json!({"configId": id, "value": value}))
    };
    assert_eq!(current(&agent.session.open_result), ["ask", "deepseek-flash", "default"]);
    set("mode", "accept-edits").unwrap();
    agent
        .session
        .wait_for_update("the new mode", |update| update["currentModeId"] == "accept-edits");
    set("model", "deepseek-v4-pro").unwrap();
    let picked = ["accept-edits", "deepseek-v4-pro", "max"];
    assert_eq!(current(&set("effort", "max").unwrap()), picked);
    for (id, value) in [("mode", "yolo"), ("model", "none"), ("effort", "all"), ("colour", "red")] {
        assert_eq!(set(id, value).unwrap_err().code, -32602);
    }

    agent.write_file("a.txt", "a").assert_permission_count(0);
    let body = &env.model.get_last_request().body;
    assert_eq!([&body["model"], &body["reasoning_effort"]], ["deepseek-v4-pro", "max"]);

    agent.session.client.close_stdin_and_wait();
    let resumed = env
        .build_client()
        .start_client()
        .open_session("session/resume", json!({"sessionId": agent.session.id}));
    assert_eq!(current(&resumed.open_result), picked);
    resumed
        .call_method("session/set_config_option", json!({"configId": "effort", "value": "none"}));
    resumed.run_prompt("Quick.");
    assert_eq!(env.model.get_last_request().body["thinking"], json!({"type": "disabled"}));
}

#[test]
fn status_and_clear_need_no_model_and_a_path_is_not_a_command() {
    let env = TestEnv::new();
    let session = env.build_client().start_client().create_session();
    session.run_prompt("/etc is a directory.");
    assert_eq!(env.model.get_last_request().get_last_prompt(), "/etc is a directory.");

    let status = session.run_prompt(" /Status\n").get_text();
    for line in ["- Model: deepseek-flash at deepseek\n", "- Mode: ask\n", "- Cost: about $"] {
        assert!(status.contains(line), "{status}");
    }
    assert!(session.run_prompt("/clear").get_text().contains("cleared"));
    session.run_prompt("Afresh.");
    assert_eq!(env.model.wait_for_request(1).list_texts("user"), ["Afresh."]);
}

#[test]
fn a_loaded_session_shows_a_file_that_was_read_as_code() {
    let env = TestEnv::new();
    env.write_file("a.py", "# one\n__two__\n");
    let agent = ToolDriver::new(&env);
    agent.read_file("a.py");
    agent.session.client.close_stdin_and_wait();
    let loaded = env
        .build_client()
        .start_client()
        .open_session("session/load", json!({"sessionId": agent.session.id}));
    loaded.wait_for_update("the call", |update| update["title"] == "Read a.py");
    let ended = loaded.wait_for_update("its result", |update| update["status"] == "completed");
    assert_eq!(ended["content"][0]["content"]["text"], "```\n# one\n__two__\n```");
}

#[test]
fn a_loaded_session_shows_the_edits_that_were_made_as_diffs() {
    let env = TestEnv::new();
    let agent = ToolDriver::new(&env);
    agent.write_file("a.txt", "one\ntwo\n");
    agent.edit_file("a.txt", "two", "2");
    agent.edit_file("a.txt", "three", "3");
    agent.session.client.close_stdin_and_wait();
    let loaded = env
        .build_client()
        .start_client()
        .open_session("session/load", json!({"sessionId": agent.session.id}));
    let path = env.get_workspace().join("a.txt");
    for (old, new) in [(None, "one\ntwo\n"), (Some("two"), "2")] {
        let diff = json!([{"type": "diff", "path": path, "oldText": old, "newText": new}]);
        loaded.wait_for_update("the diff", |update| update["content"] == diff);
    }
    let failed = loaded.wait_for_update("the failure", |update| update["status"] == "failed");
    assert_eq!(failed["content"][0]["type"], "content");
}

#[test]
fn a_plan_reaches_the_client() {
    let env = TestEnv::new();
    let plan =
        json!([{"step": "Look", "status": "completed"}, {"step": "Fix", "status": "in_progress"}]);
    let called = ToolDriver::new(&env)
        .call_tool("update_plan", json!({"plan": plan}))
        .assert_permission_count(0);
    let entries = json!([
        {"content": "Look", "status": "completed", "priority": "medium"},
        {"content": "Fix", "status": "in_progress", "priority": "medium"},
    ]);
    assert_eq!(called.turn.list_updates_of_kind("plan")[0]["entries"], entries);
}

#[test]
fn images_reach_a_model_with_image_input_and_are_an_error_for_a_text_only_model() {
    let env = TestEnv::new();
    let prompt = json!([{"type": "text", "text": "See?"}, {"type": "image", "mimeType": "image/png", "data": PIXEL}]);
    env.write_file("shot.png", BASE64_STANDARD.decode(PIXEL).unwrap());
    let last_image =
        || env.model.get_last_request().get_messages().last().unwrap()["content"][1].clone();
    let image = json!({"type": "image_url", "image_url": {"url": format!("data:image/png;base64,{PIXEL}")}});

    let session = env.build_client().start_client().create_session();
    session.run_prompt(prompt.clone());
    assert_eq!(last_image(), image);
    env.model
        .queue_replies([baleen_testkit::reply_tool_call("read_file", json!({"path": "shot.png"}))]);
    session.run_prompt("Open it.");
    assert_eq!(last_image(), image);

    let blind = ToolDriver::from_builder(
        &env,
        env.build_client().with_args(["--model", "deepseek-v4-pro"]),
    );
    assert!(
        blind
            .session
            .run_prompt(prompt)
            .get_error()
            .message
            .contains("deepseek-v4-pro cannot see images")
    );
    blind.read_file("shot.png").assert_contains("cannot see images");
}

#[test]
fn an_embedded_resource_follows_the_sentence_that_mentions_it() {
    let env = TestEnv::new();
    env.build_client().start_client().create_session().run_prompt(json!([
        {"type": "text", "text": "Fix "},
        {"type": "resource", "resource": {"uri": "file:///a.py", "text": "unsaved"}},
        {"type": "text", "text": " now."},
    ]));
    assert_eq!(
        env.model.get_last_request().get_last_prompt(),
        "Fix [resource_link uri=\"file:///a.py\"] now.\n\n<resource uri=\"file:///a.py\">\nunsaved\n</resource>"
    );
}

#[test]
fn an_additional_directory_is_part_of_the_workspace() {
    let env = TestEnv::new();
    let file = env.write_file(env.get_root().join("library/l.txt"), "needle");
    env.write_file(file.with_file_name("AGENTS.md"), "Library rules.");
    let session = env
        .build_client()
        .start_client()
        .create_session_with_params(json!({"additionalDirectories": [file.parent()]}));
    let (agent, name) =
        (ToolDriver::from_session(&env, session).with_mode("accept-edits"), file.to_str().unwrap());
    agent
        .call_tool("grep", json!({"pattern": "needle"}))
        .assert_permission_count(0)
        .assert_contains(&format!("{name}:1:needle"));
    agent.edit_file(name, "needle", "pin").assert_permission_count(0).assert_contains("Edited");
    assert!(env.model.get_last_request().get_system_prompt().contains("Library rules."));
}
