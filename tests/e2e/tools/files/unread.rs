//! `write_file` replaces only text that the model has read.

use baleen_testkit::{TestEnv, json, reply_text, reply_tool_call};

use crate::tools::ToolDriver;
use crate::tools::editor::create_editor_driver;

#[test]
fn write_file_refuses_an_unread_file_in_every_mode() {
    let env = TestEnv::new();
    for mode in ["ask", "accept-edits", "full-access"] {
        env.write_file("a.txt", "one\ntwo\n");
        let agent = ToolDriver::new(&env).with_mode(mode);
        agent
            .write_file("a.txt", "new\n")
            .assert_contains("Read it first")
            .assert_permission_count(0);
        assert_eq!(env.read_file("a.txt"), "one\ntwo\n");

        agent.edit_file("a.txt", "one", "1").assert_contains("Edited");
        agent.write_file("a.txt", "new\n").assert_contains("Read it first");

        agent.read_file("a.txt");
        agent.edit_file("a.txt", "two", "2").assert_contains("Edited");
        agent.write_file("a.txt", "new\n").assert_contains("Wrote");
        agent.write_file("a.txt", "newer\n").assert_contains("Wrote");
    }
    env.write_file("empty.txt", "");
    ToolDriver::new(&env).write_file("empty.txt", "new").assert_contains("Wrote");
}

#[test]
fn write_file_refuses_a_partly_read_file_and_names_the_first_unread_line() {
    let env = TestEnv::new();
    env.write_file("a.txt", "1\n2\n3\n4\n5\n");
    let agent = ToolDriver::new(&env).with_mode("accept-edits");
    let read_page = |offset| {
        agent.call_tool("read_file", json!({"path": "a.txt", "offset": offset, "limit": 2}))
    };
    read_page(4);
    agent.write_file("a.txt", "new").assert_contains("from offset 1");
    read_page(1);
    agent.write_file("a.txt", "new").assert_contains("from offset 3");
    read_page(2);
    agent.write_file("a.txt", "new").assert_contains("Wrote");

    env.write_file("minified.js", "x".repeat(50 << 10));
    agent.read_file("minified.js");
    agent.write_file("minified.js", "new").assert_contains("line 1 is too long to read");
}

#[test]
fn read_tracking_is_reset_by_clear_and_not_inherited_by_subagents() {
    let env = TestEnv::new();
    env.write_file("a.txt", "old");
    let agent = ToolDriver::new(&env).with_mode("accept-edits");
    agent.read_file("a.txt");
    env.model.queue_replies([
        reply_tool_call("subagent", json!({"prompt": "Write it."})),
        reply_tool_call("write_file", json!({"path": "a.txt", "content": "new"})),
        reply_text("Refused."),
    ]);
    agent.session.run_prompt("Delegate.");
    assert_eq!(env.read_file("a.txt"), "old");

    agent.session.run_prompt("/clear");
    agent.write_file("a.txt", "new").assert_contains("Read it first");
}

#[test]
fn write_file_refuses_an_unread_buffer_that_is_not_on_disk() {
    let env = TestEnv::new();
    let (client, buffer) = create_editor_driver(&env, "unsaved\n", false);
    let agent = ToolDriver::from_builder(&env, client).with_mode("accept-edits");
    agent.write_file("draft.txt", "new").assert_contains("Read it first");
    assert_eq!(*buffer.lock().unwrap(), "unsaved\n");
    agent.read_file("draft.txt");
    agent.write_file("draft.txt", "new").assert_contains("Wrote");
}

#[test]
fn write_file_refuses_a_file_first_read_in_the_same_response() {
    let env = TestEnv::new();
    env.write_file("a.txt", "one\ntwo\n");
    let agent = ToolDriver::new(&env).with_mode("accept-edits");
    let read = json!({"path": "a.txt"});
    let edit = json!({"path": "a.txt", "old_text": "one", "new_text": "1"});
    let write = json!({"path": "a.txt", "content": "new\n"});

    let response = reply_tool_call("read_file", read)
        .add_tool_call("write_file", write.clone())
        .add_tool_call("edit_file", edit)
        .add_tool_call("write_file", write);
    env.model.queue_replies([response]);
    agent
        .collect_result(agent.session.run_prompt("Replace the file."))
        .assert_contains("Read it first");
    assert_eq!(env.read_file("a.txt"), "1\ntwo\n");

    // The next response is generated with the result of the read in the context.
    agent.write_file("a.txt", "new\n").assert_contains("Wrote");
}
