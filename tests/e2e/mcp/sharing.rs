//! The sharing of server processes: scopes, keys, and the start at the first call.

use baleen_testkit::process::{is_alive, wait_for_exit};
use baleen_testkit::{Value, json, wait_for_value};

use super::{
    assert_contains_all, call_tool, call_tool_without_arguments, create_env, find_warning,
    list_mcp_tools, list_server_rows,
};

#[test]
fn server_state_is_isolated_per_session_by_default() {
    let env = create_env();
    let server = env.create_fixture("fx");
    let client = env.build_client().start_client();
    let [one, other] = [(); 2].map(|()| client.create_session_with_servers([&server]));

    let counts = [&one, &one, &other, &one]
        .map(|session| call_tool_without_arguments(session, "fx__counter"));
    assert_eq!(counts, ["1", "2", "1", "3"]);

    one.call_method("session/close", json!({}));
    assert_eq!(Vec::from_iter(server.list_started_pids().into_iter().map(is_alive)), [false, true]);
}

#[test]
fn a_harness_has_one_process_for_all_its_sessions_and_shares_it_with_no_other() {
    let env = create_env();
    let server = env.create_fixture("fx");
    let [client, other_client] =
        [(); 2].map(|()| env.build_client().with_profile("harness").start_client());
    let first = client.create_session_with_servers([&server]);
    assert_eq!(call_tool_without_arguments(&first, "counter"), "1");
    first.call_method("session/close", json!({}));

    assert_eq!(
        call_tool_without_arguments(&client.create_session_with_servers([&server]), "counter"),
        "2"
    );
    assert_eq!(
        call_tool_without_arguments(
            &other_client.create_session_with_servers([&server]),
            "counter"
        ),
        "1"
    );

    client.close_stdin_and_wait();
    assert_eq!(Vec::from_iter(server.list_started_pids().into_iter().map(is_alive)), [false, true]);
}

#[test]
fn a_harness_that_changes_an_entry_for_each_session_leaks_no_processes() {
    let env = create_env();
    let client = env.build_client().with_profile("harness").start_client();
    let server = |channel| env.create_fixture("fx").with_env("CHANNEL", channel);
    let first = client.create_session_with_servers([&server("one")]);
    assert_eq!(call_tool_without_arguments(&first, "counter"), "1");
    first.call_method("session/close", json!({}));

    assert_eq!(
        call_tool_without_arguments(
            &client.create_session_with_servers([&server("two")]),
            "counter"
        ),
        "1"
    );
    wait_for_exit(server("one").list_started_pids()[0]);
}

#[test]
fn a_daemon_scoped_server_gets_a_minimal_environment_and_outlives_its_sessions() {
    let env = create_env();
    env.write_config("[mcp.FX]\nscope = ' Daemon'");
    let server = env.create_fixture("fx").with_env("DECLARED", "yes");
    let session = |editor| {
        env.build_client()
            .with_env("EDITOR", editor)
            .start_client()
            .create_session_with_servers([&server])
    };
    let first = session("vi");
    let variables: Value =
        serde_json::from_str(&call_tool_without_arguments(&first, "fx__env")).unwrap();
    assert_eq!(
        Vec::from_iter(variables.as_object().unwrap().keys()),
        ["DECLARED", "HOME", "LANG", "PATH"]
    );
    assert_eq!(call_tool_without_arguments(&first, "fx__counter"), "1");
    first.client.kill_shim();

    assert_eq!(call_tool_without_arguments(&session("emacs"), "fx__counter"), "2");
    env.run_baleen(&["stop"]).expect_success();
    wait_for_exit(server.list_started_pids()[0]);
}

#[test]
fn servers_with_different_environments_or_directories_use_separate_processes() {
    let env = create_env();
    env.write_config("[mcp.fx]\nscope = 'daemon'\npass_env = ['WHO']");
    let session = |inherited: &str, declared, cwd: &std::path::Path| {
        let servers = [env.create_fixture("fx").with_env("TOKEN", declared).to_acp_entry()];
        let client = env.build_client().with_env("WHO", inherited).start_client();
        client.create_session_with_params(json!({"cwd": cwd, "mcpServers": servers}))
    };
    let workspace = env.get_workspace();
    let other_directory = env.get_home();
    let sessions = [
        session("a", "1", &workspace),
        session("b", "1", &workspace),
        session("a", "2", &workspace),
        session("a", "1", &other_directory),
        session("a", "1", &workspace),
    ];
    assert_eq!(
        sessions.each_ref().map(|one| call_tool_without_arguments(one, "fx__counter")),
        ["1", "1", "1", "1", "2"]
    );
}

#[test]
fn the_process_that_listed_the_tools_serves_the_next_first_call() {
    let env = create_env();
    let server = env.create_fixture("fx").with_arg("--only=counter");
    let sessions =
        [(); 3].map(|()| env.build_client().start_client().create_session_with_servers([&server]));
    for session in &sessions {
        assert_eq!(list_mcp_tools(session), ["fx__counter"]);
    }
    let [row] = &list_server_rows(&env)[..] else { panic!("expected exactly one row") };
    assert_eq!((&row["state"], &row["users"]), (&json!("running"), &json!(3)));
    assert_eq!(row["pid"], server.list_started_pids()[0]);

    assert_eq!(call_tool_without_arguments(&sessions[2], "fx__counter"), "1");
    sessions[0].client.close_stdin_and_wait();
    assert_eq!(call_tool_without_arguments(&sessions[2], "fx__counter"), "2");
    assert_eq!(server.list_started_pids().len(), 1);
    assert_eq!(call_tool_without_arguments(&sessions[1], "fx__counter"), "1");
}

#[test]
fn clients_in_different_terminals_share_a_list_but_not_a_process() {
    let env = create_env();
    let server = env.create_fixture("fx");
    let session = |pane| {
        env.build_client()
            .with_env("TMUX_PANE", pane)
            .start_client()
            .create_session_with_servers([&server])
    };
    let [one, other] = ["%1", "%2"].map(session);
    assert_eq!(list_mcp_tools(&one), list_mcp_tools(&other));
    assert_eq!(server.list_started_pids().len(), 1);

    assert_eq!(call_tool(&other, "fx__env", json!({"name": "TMUX_PANE"})), "%2");
}

#[test]
fn the_mcp_command_is_not_started_if_a_client_entry_duplicates_it() {
    let env = create_env();
    let server = env.create_fixture("listed").with_arg("--only=env");
    let client = env
        .build_client()
        .with_profile("harness")
        .with_env("ACP_MCP_COMMAND", server.to_command_line());
    let session = client
        .start_client()
        .create_session_with_servers([&server.clone().with_env("IDENTITY", "ada")]);

    assert_eq!(call_tool(&session, "env", json!({"name": "IDENTITY"})), "ada");
    assert_eq!(server.list_started_pids().len(), 1);
}

#[test]
fn the_mcp_command_is_compared_with_client_entries_by_file() {
    let env = create_env();
    let server = env.create_fixture("listed").with_arg("--only=echo");
    let link = env.get_root().join("link");
    std::os::unix::fs::symlink(
        baleen_testkit::programs::get_binary_path("baleen-mcp-fixture"),
        &link,
    )
    .unwrap();
    let client = env
        .build_client()
        .with_profile("harness")
        .with_env("ACP_MCP_COMMAND", &link)
        .start_client();
    assert_eq!(
        super::get_notices_and_tools(&client.create_session_with_servers([&server])).1,
        ["echo"]
    );

    let script = format!("exec {}", server.to_command_line());
    let other = json!({"name": "other", "command": "sh", "args": ["-c", script], "env": []});
    assert_eq!(
        call_tool_without_arguments(&client.create_session_with_servers([other]), "counter"),
        "1"
    );
}

#[test]
fn a_warning_reports_the_memory_that_sharing_identical_servers_would_save() {
    let env = create_env();
    let server = env.create_fixture("fx");
    let client = env.build_client().start_client();
    call_tool_without_arguments(&client.create_session_with_servers([&server]), "fx__counter");
    call_tool_without_arguments(
        &client.create_session_with_servers([&server.clone().with_env("OTHER", "identity")]),
        "fx__counter",
    );
    assert_eq!(find_warning(&env, "sharable-server"), None);

    call_tool_without_arguments(&client.create_session_with_servers([&server]), "fx__counter");
    let measured = || find_warning(&env, "sharable-server").filter(|text| text.contains("MiB"));
    let message = wait_for_value("the warning", measured);
    assert_contains_all(&message, &["2 identical copies", "scope = \"daemon\" under [mcp.fx]"]);
}
