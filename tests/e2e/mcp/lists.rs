//! Tool lists: protocol versions, pages, changes, names, filters, and slow or failing servers.

use baleen_testkit::{Value, json, wait_for_value, wait_until};

use super::{
    assert_contains_all, call_tool, call_tool_without_arguments, create_env, get_notices_and_tools,
    list_mcp_tools,
};

#[test]
fn every_protocol_version_is_negotiated_and_the_lifecycle_mode_is_cached() {
    let env = create_env();
    let client = env.build_client().start_client();
    let flags = ["probe=ignore", "probe=exit", "revision=2024-11-05", "revision=2025-03-26"];
    for (index, flag) in flags.into_iter().enumerate() {
        let server = env.create_fixture(&format!("old{index}")).with_arg(format!("--{flag}"));
        for _ in 0..2 {
            let tool = format!("old{index}__counter");
            assert_eq!(
                call_tool_without_arguments(&client.create_session_with_servers([&server]), &tool),
                "1",
                "{flag}"
            );
        }
        assert_eq!(server.list_received("server/discover").len(), 1, "{flag}");
        let capabilities = &server.list_received("initialize")[0]["params"]["capabilities"];
        assert_eq!(capabilities, &json!({}));
    }
}

#[test]
fn a_stateless_server_gets_its_context_with_each_request_even_if_it_is_slow_to_start() {
    let env = create_env();
    let server =
        env.create_fixture("fx").with_arg("--probe=stateless").with_arg("--start-delay-ms=200");
    let client = env.build_client().start_client();
    for _ in 0..2 {
        assert_eq!(
            call_tool_without_arguments(
                &client.create_session_with_servers([&server]),
                "fx__counter"
            ),
            "1"
        );
    }
    for call in server.list_calls() {
        assert_eq!(call["_meta"]["io.modelcontextprotocol/protocolVersion"], "2026-07-28");
    }
    let [first, _] = server.list_started_pids()[..] else { panic!("expected exactly two starts") };
    assert!(server.list_received("initialize").iter().all(|request| request["pid"] == first));
}

#[test]
fn a_stateless_server_may_reject_initialize_before_it_responds_to_the_probe() {
    let env = create_env();
    let server =
        env.create_fixture("fx").with_arg("--probe=stateless").with_arg("--probe-delay-ms=300");
    assert_eq!(
        call_tool_without_arguments(
            &env.build_client().start_client().create_session_with_servers([&server]),
            "fx__counter"
        ),
        "1"
    );
}

#[test]
fn pages_are_joined_and_a_list_change_affects_only_the_session_of_that_process() {
    let env = create_env();
    let server =
        env.create_fixture("fx").with_arg("--only=echo,add_tool,env").with_arg("--page-size=2");
    let client = env.build_client().start_client();
    let session = client.create_session_with_servers([&server]);
    let initial_tools = ["fx__add_tool", "fx__echo", "fx__env"];
    assert_eq!(list_mcp_tools(&session), initial_tools);

    call_tool(&session, "fx__add_tool", json!({"name": "born"}));
    assert_eq!(list_mcp_tools(&session), ["fx__add_tool", "fx__born", "fx__echo", "fx__env"]);
    assert_eq!(call_tool_without_arguments(&session, "fx__born"), "born");
    assert_eq!(list_mcp_tools(&client.create_session_with_servers([&server])), initial_tools);
}

#[test]
fn invalid_names_and_schemas_are_sanitised_and_calls_use_the_original_names() {
    let env = create_env();
    let server = env.create_fixture("my server").with_arg("--only=echo").with_arg("--odd-tools");
    let session = env.build_client().start_client().create_session_with_servers([&server]);
    let tools = list_mcp_tools(&session);
    assert!(tools.contains(&"my_server__dotted_name".into()), "{tools:?}");
    for tool in env.model.get_last_request().body["tools"].as_array().unwrap() {
        assert_eq!(tool["function"]["parameters"]["type"], "object");
    }

    let mut results: Vec<_> =
        tools.iter().map(|tool| call_tool_without_arguments(&session, tool)).collect();
    results.sort();
    let long = "long".repeat(40);
    let names = ["dotted.name", "dotted_name", "empty_schema", &long, "naïve", "union_schema"];
    assert_eq!(results, [&names[..], &["with space/slash", "{}"]].concat());
}

#[test]
fn a_harness_gets_unprefixed_names_unless_two_collide() {
    let env = create_env();
    let one = env.create_fixture("one").with_arg("--only=echo,env");
    let other = env.create_fixture("other").with_arg("--only=echo,info");
    let session = env
        .build_client()
        .with_profile("harness")
        .start_client()
        .create_session_with_servers([&one, &other]);
    assert_eq!(get_notices_and_tools(&session).1, ["env", "info", "one__echo", "other__echo"]);

    assert_eq!(call_tool(&session, "other__echo", json!({"text": "hi"})), "hi");
    assert_eq!((one.list_calls().len(), other.list_calls().len()), (0, 1));
}

#[test]
fn allow_and_deny_lists_choose_the_tools_of_configured_and_listed_servers() {
    let env = create_env();
    let configured = env.create_fixture("a");
    let listed = env.create_fixture("b").with_arg("--only=echo,crash");
    let filters = "allow = ['e*', ' Counter ']\ndeny = ['env']\n[mcp.b]\ndeny = ['cra?h']";
    env.write_config(configured.to_toml() + filters);
    let session = env.build_client().start_client().create_session_with_servers([&listed]);
    assert_eq!(list_mcp_tools(&session), ["a__counter", "a__echo", "b__echo"]);

    assert_contains_all(&call_tool_without_arguments(&session, "b__crash"), &["Unknown tool"]);
    assert_eq!(listed.list_calls(), [] as [Value; 0]);
}

#[test]
fn a_failing_server_is_reported_once_and_does_not_block_turns() {
    let env = create_env();
    env.write_config("[mcp.both]\ncommand = 'x'\nurl = 'y'");
    let servers = [
        env.create_fixture("broken").with_arg("--fail-start=no licence").to_acp_entry(),
        json!({"name": "missing", "command": "no-such-server", "args": [], "env": []}),
        env.create_fixture("future").with_arg("--revision=2099-01-01").to_acp_entry(),
        env.create_fixture("fine").with_arg("--only=echo").to_acp_entry(),
    ];
    let session = env.build_client().start_client().create_session_with_servers(servers);

    assert_contains_all(
        &get_notices_and_tools(&session).0,
        &[
            "`broken` exited (exit status: 1). Its stderr ended with:\nno licence",
            "`missing` could not be started: `no-such-server` is not an executable file",
            "`future` uses an unknown revision of MCP, 2099-01-01",
            "`both` has both a command and a url",
        ],
    );
    assert_eq!(list_mcp_tools(&session), ["fine__echo"]);
}

#[test]
fn a_failed_server_is_available_in_a_later_turn_once_it_is_fixed() {
    let env = create_env();
    let fixture = env.create_fixture("fx").with_arg("--only=echo");
    let entry = json!({"name": "fx", "command": "sh", "args": ["server.sh"], "env": []});
    let session = env.build_client().start_client().create_session_with_servers([entry]);
    assert_contains_all(&get_notices_and_tools(&session).0, &["`fx` exited", "server.sh"]);

    env.write_file("server.sh", format!("exec {}", fixture.to_command_line()));
    wait_until("the server's tools", || list_mcp_tools(&session) == ["fx__echo"]);
}

#[test]
fn a_stale_tool_list_is_refreshed_by_a_single_process_and_reused_on_timeout() {
    let env = create_env();
    let gate = env.write_file("gate", "");
    let server = env
        .create_fixture("fx")
        .with_arg("--only=echo")
        .with_arg("--probe=stateless")
        .with_arg("--ttl-ms=0");
    let server = server.with_arg(format!("--start-after={}", gate.display()));
    let client = env.build_client().start_client();
    let first = client.create_session_with_servers([&server]);
    assert_eq!(list_mcp_tools(&first), ["fx__echo"]);
    first.call_method("session/close", json!({}));

    std::fs::remove_file(&gate).unwrap();
    let sessions = [(); 2].map(|()| client.create_session_with_servers([&server]));
    for session in &sessions {
        assert_contains_all(
            &get_notices_and_tools(session).0,
            &["`fx` did not list its tools in time"],
        );
        assert_eq!(list_mcp_tools(session), ["fx__echo"]);
    }
    env.write_file("gate", "");
    assert_eq!(call_tool(&sessions[1], "fx__echo", json!({"text": "hi"})), "hi");
    assert_eq!(server.list_started_pids().len(), 2);
}

#[test]
fn a_session_receives_the_tool_list_even_if_the_fetching_session_closes() {
    let env = create_env();
    let gate = format!("--start-after={}", env.get_workspace().join("gate").display());
    let server = env.create_fixture("fx").with_arg("--only=echo").with_arg(gate);
    let [closing, waiting] =
        [(); 2].map(|()| env.build_client().start_client().create_session_with_servers([&server]));
    let turn = waiting.start_prompt("tools?");
    closing.client.close_stdin_and_wait();
    env.write_file("gate", "");

    assert_contains_all(&turn.wait_for_completion().get_text(), &["fx__echo"]);
}

#[test]
fn an_empty_cursor_is_followed_whether_it_continues_or_restarts_the_list() {
    let env = create_env();
    let client = env.build_client().start_client();
    for page_index in [0, 1] {
        let server =
            env.create_fixture("fx").with_arg("--only=echo,env,info").with_arg("--page-size=1");
        let session = client.create_session_with_servers([
            &server.with_arg(format!("--empty-cursor={page_index}"))
        ]);
        assert_eq!(list_mcp_tools(&session), ["fx__echo", "fx__env", "fx__info"]);
    }
}

#[test]
fn list_changes_of_a_stateless_server_arrive_by_subscription() {
    let env = create_env();
    let server = env.create_fixture("fx").with_arg("--only=add_tool").with_arg("--probe=stateless");
    let session = env.build_client().start_client().create_session_with_servers([&server]);
    let listen =
        wait_for_value("the subscription", || server.list_received("subscriptions/listen").pop());
    assert_eq!(listen["params"]["notifications"], json!({"toolsListChanged": true}));

    call_tool(&session, "fx__add_tool", json!({"name": "born"}));
    wait_until("the new tool", || list_mcp_tools(&session) == ["fx__add_tool", "fx__born"]);
}

#[test]
fn a_slow_starting_server_blocks_no_other_session_and_no_cancel() {
    let env = create_env();
    let gate = format!("--start-after={}", env.get_workspace().join("gate").display());
    let slow = env.create_fixture("slow").with_arg("--only=echo").with_arg(gate);
    let client = env.build_client().start_client();
    let waiting = client.create_session_with_servers([&slow]);
    let turn = waiting.start_prompt("tools?");

    assert_eq!(
        call_tool_without_arguments(
            &client.create_session_with_servers([&env.create_fixture("fx")]),
            "fx__counter"
        ),
        "1"
    );
    waiting.cancel_turn();
    assert_eq!(turn.wait_for_completion().get_stop_reason(), "cancelled");
    env.write_file("gate", "");
    assert_eq!(list_mcp_tools(&waiting), ["slow__echo"]);
}
