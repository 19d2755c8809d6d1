//! The client scenarios of the official MCP conformance suite. `docs/mcp.md` lists the omitted ones.

use baleen_testkit::{CommandOutput, TestEnv, programs};

/// Runs one scenario against `baleen run`. The suite listens on every interface, so it gets a
/// network with only loopback.
#[track_caller]
fn run_scenario(scenario: &str, revision: &str) {
    let env = TestEnv::new();
    let client = programs::get_repository_root().join("tests/e2e/mcp/conformance-client.mjs");
    let client =
        format!("node '{}' '{}'", client.display(), programs::get_binary_path("baleen").display());
    let mut suite = env.build_command(programs::find_system_program(&["unshare"]));
    suite.args(["--map-root-user", "--net", "sh", "-c", r#""$0" link set lo up && exec "$@""#]);
    suite.args([programs::find_system_program(&["ip"]), programs::get_npm_command("conformance")]);
    suite.args([
        "client",
        "--scenario",
        scenario,
        "--spec-version",
        revision,
        "--command",
        &client,
    ]);

    let CommandOutput { code, stdout, stderr } = CommandOutput::run_command(&mut suite);
    let passed = code == Some(0) && stderr.contains(" 0 failed") && !stderr.contains("Passed: 0/");
    assert!(passed, "{stdout}{stderr}");
}

macro_rules! scenarios {
    ($($test:ident: $scenario:literal at $revision:literal,)+) => {$(
        #[test]
        fn $test() {
            run_scenario($scenario, $revision);
        }
    )+};
}

scenarios! {
    completes_the_handshake: "initialize" at "2025-11-25",
    completes_the_handshake_of_an_older_version: "initialize" at "2025-06-18",
    calls_tools_in_an_older_version: "tools_call" at "2025-06-18",
    calls_tools_in_a_session: "tools_call" at "2025-11-25",
    calls_tools_without_a_session: "tools_call" at "2026-07-28",
    reconnects_after_the_sse_retry_delay: "sse-retry" at "2025-11-25",
    sends_request_metadata: "request-metadata" at "2026-07-28",
    returns_the_request_state: "sep-2322-client-request-state" at "2026-07-28",
    sends_standard_headers: "http-standard-headers" at "2026-07-28",
    sends_custom_headers: "http-custom-headers" at "2026-07-28",
    omits_tools_with_invalid_headers: "http-invalid-tool-headers" at "2026-07-28",
    no_schema_is_fetched: "json-schema-ref-no-deref" at "2026-07-28",
    schemas_are_preserved_in_a_session: "json-schema-2020-12-preservation" at "2025-11-25",
    schemas_are_preserved: "json-schema-2020-12-preservation" at "2026-07-28",
}
