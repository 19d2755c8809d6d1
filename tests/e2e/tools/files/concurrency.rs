//! Edits of one file by several daemon processes.

use std::fs::{self, File};
use std::thread;

use baleen_testkit::{TestClientBuilder, TestEnv, json, reply_text, reply_tool_call};

use crate::tools::ToolDriver;

const CLIENT_COUNT: usize = 4;
const EDITS_PER_CLIENT: usize = 25;

/// Has standalone clients append lines to one file, and checks that it holds exactly the
/// acknowledged ones.
fn check_concurrent_edits(configure_client: impl Fn(TestClientBuilder) -> TestClientBuilder) {
    let env = TestEnv::new();
    env.write_file("log.txt", "END\n");
    env.model.set_responder(|request| {
        if request.list_roles().last() == Some(&"tool") {
            return reply_text(request.get_last_tool_result().unwrap());
        }
        let new_text = format!("{}\nEND", request.get_last_prompt());
        reply_tool_call("read_file", json!({"path": "log.txt", "limit": 1})).add_tool_call(
            "edit_file",
            json!({"path": "log.txt", "old_text": "END", "new_text": new_text}),
        )
    });
    let sessions: Vec<_> = (0..CLIENT_COUNT)
        .map(|_| {
            configure_client(env.build_client().with_args(["--standalone"]))
                .start_client()
                .create_session()
        })
        .collect();

    let mut acknowledged = Vec::new();
    thread::scope(|scope| {
        let threads: Vec<_> = (sessions.iter())
            .map(|session| {
                session.call_method("session/set_mode", json!({"modeId": "accept-edits"}));
                scope.spawn(move || {
                    (0..EDITS_PER_CLIENT)
                        .map(|index| format!("{} {index}", session.id))
                        .filter(|line| {
                            session.run_prompt(line.as_str()).get_text().starts_with("Edited")
                        })
                        .collect::<Vec<_>>()
                })
            })
            .collect();
        acknowledged.extend(threads.into_iter().flat_map(|thread| thread.join().unwrap()));
    });

    let text = env.read_file("log.txt");
    let mut written: Vec<_> = text.lines().filter(|line| *line != "END").collect();
    written.sort_unstable();
    acknowledged.sort_unstable();
    assert!(!acknowledged.is_empty());
    assert_eq!(written.len(), acknowledged.len());
    assert_eq!(written, acknowledged);
}

#[test]
fn standalone_clients_lose_no_acknowledged_edit_on_disk() {
    check_concurrent_edits(|client| client);
}

#[test]
fn standalone_clients_lose_no_acknowledged_edit_through_their_editors() {
    check_concurrent_edits(|client| {
        let client = client.with_capabilities(json!({"fs": {"writeTextFile": true}}));
        client.with_handler("fs/write_text_file", |params| {
            let [path, content] = ["path", "content"].map(|field| params[field].as_str().unwrap());
            fs::write(path, content).unwrap();
            json!({})
        })
    });
}

#[test]
fn an_edit_times_out_on_a_lock_that_is_never_released() {
    let env = TestEnv::new();
    let lock_holder = File::open(env.write_file("a.txt", "old")).unwrap();
    env.write_file("b.txt", "old");
    lock_holder.lock().unwrap();
    let agent = ToolDriver::new(&env);

    agent.edit_file("a.txt", "old", "new").assert_contains("waiting for the file lock");
    assert_eq!(env.read_file("a.txt"), "old");
    agent.edit_file("b.txt", "old", "new").assert_contains("Edited");

    lock_holder.unlock().unwrap();
    agent.edit_file("a.txt", "old", "new").assert_contains("Edited");
}
