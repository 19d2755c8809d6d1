//! The selection of the servers in `config.toml` by profile.

use baleen_testkit::{MockModel, MockReply, TestClientBuilder, json, wait_until};

use super::{assert_contains_all, call_tool, create_env, get_notices_and_tools};

const PROFILES: [&str; 4] = ["editor", "automation", "harness", "deepseek-agent-acp"];

fn is_server_available(launch: TestClientBuilder) -> bool {
    get_notices_and_tools(&launch.start_client().create_session())
        .1
        .iter()
        .any(|tool| tool.ends_with("counter"))
}

#[test]
fn a_harness_gets_no_configured_server_by_default_and_the_reason_is_reported() {
    let env = create_env();
    let server = env.create_fixture("github");
    env.write_config(server.to_toml());
    let reason = "not enabled for profile harness; to enable it, add \"harness\" to its `profiles`";

    let client = env.build_client().with_name("buzz-acp").start_client();
    assert!(get_notices_and_tools(&client.create_session()).1.is_empty());
    assert!(!is_server_available(env.build_client().with_profile("deepseek-agent-acp")));
    assert!(server.list_started_pids().is_empty());
    client.wait_for_stderr(&format!("[mcp.github] is {reason}"));
    wait_until("the log entry", || env.read_log().contains("[mcp.github] is not enabled"));
    let harness_report = env.run_baleen(&["doctor", "--profile", "harness"]).stdout;
    assert_contains_all(&harness_report, &["mcp github", "not enabled for profile harness"]);
    assert_contains_all(
        &env.run_baleen(&["doctor"]).stdout,
        &["only for `profiles` editor, automation"],
    );
    assert!(is_server_available(env.build_client()));
    assert!(is_server_available(env.build_client().with_profile("automation")));
}

#[test]
fn the_profiles_list_names_every_profile_that_gets_the_server() {
    let env = create_env();
    for (list, expected) in [
        ("[' Harness ', 'EDITOR']", [true, false, true, false]),
        ("['DeepSeek_Agent_ACP']", [false, false, false, true]),
        ("[]", [false; 4]),
    ] {
        env.write_config(format!("{}Profiles = {list}", env.create_fixture("fx").to_toml()));
        let actual =
            PROFILES.map(|profile| is_server_available(env.build_client().with_profile(profile)));
        assert_eq!(actual, expected, "{list}");
    }
}

#[test]
fn the_config_flag_enables_servers_for_a_harness_and_an_inherited_variable_does_not() {
    let env = create_env();
    let table = env.create_fixture("fx").to_toml();
    let path = env.write_file("agent.toml", &table);
    let launch_harness = || env.build_client().with_profile("harness");

    assert!(is_server_available(launch_harness().with_args(["--config", "agent.toml"])));
    assert!(!is_server_available(launch_harness().with_env("BALEEN_CONFIG", path)));
    env.write_file("agent.toml", table + "profiles = ['editor']");
    assert!(!is_server_available(launch_harness().with_args(["--config", "agent.toml"])));
}

#[test]
fn a_harness_that_lists_the_server_itself_gets_the_restrictions_but_no_credentials() {
    let env = create_env().with_env("TOKEN", "hunter2hunter2");
    let remote = MockModel::start_server();
    remote.add_route("/mcp", MockReply::from_bytes(401, ""));
    let url = format!("{}/mcp", remote.get_url());
    let server = env.create_fixture("fx");
    let table = server.clone().with_env("IDENTITY", "user").to_toml();
    env.write_config(format!(
        "{table}deny = ['counter']\n[mcp.a]\nurl = '{url}'\ntoken_env = 'TOKEN'"
    ));
    let remote_entry = json!({"type": "http", "name": "a", "url": url, "headers": []});
    let client = env.build_client().with_profile("harness").start_client();
    let session = client.create_session_with_servers([server.to_acp_entry(), remote_entry]);

    assert!(!get_notices_and_tools(&session).1.contains(&"counter".into()));
    assert_eq!(call_tool(&session, "env", json!({"name": "IDENTITY"})), "<unset>");
    assert_eq!(remote.list_non_completion_requests()[0].get_bearer_token(), None);
}

#[test]
fn an_invalid_profiles_list_is_reported_with_its_line() {
    let env = create_env();
    for (value, expected) in [
        ("'harness'", "3: `mcp.x.profiles` must be a list in square brackets"),
        (
            "['editor', 'harnes']",
            "3: `mcp.x.profiles[1]` is invalid: expected one of editor, harness",
        ),
        ("[true]", "3: `mcp.x.profiles[0]` must be text in quotes"),
    ] {
        env.write_config(format!("[mcp.x]\ncommand = 'x'\nprofiles = {value}"));
        assert_contains_all(&env.run_baleen(&["doctor"]).stdout, &[expected]);
    }
}
