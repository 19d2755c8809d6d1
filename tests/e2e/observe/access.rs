//! Tests the status page's address, lifetime and access control.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use baleen_testkit::{TestEnv, process, wait_for_value};

use super::page::StatusPageClient;

const AUTHENTICATED_PATHS: [&str; 7] = [
    "/",
    "/api/status",
    "/api/sessions/x",
    "/api/transcripts/x",
    "/api/log",
    "/api/events",
    "/metrics",
];

#[test]
fn every_data_endpoint_requires_the_token() {
    let env = TestEnv::new();
    let page = StatusPageClient::from_env(&env);
    let host = page.format_host_header();
    let token = &page.token;
    let get_status = |target: &str| page.send_request(&format!("GET {target}"), &[&host]).status;
    for path in AUTHENTICATED_PATHS {
        for query in
            ["", "?token=", &format!("?token={}", &token[1..]), &format!("?token={token}0")]
        {
            assert_eq!(get_status(&format!("{path}{query}")), 401, "{path}{query}");
        }
    }
    assert_eq!(
        page.send_request("GET /metrics", &[&host, "Authorization: Bearer wrong"]).status,
        401
    );
    assert_eq!([&format!("/?token={token}"), "/main.js", "/healthz"].map(get_status), [200; 3]);
    assert_eq!(
        page.send_request("POST /api/status", &[&host, &page.format_bearer_header()]).status,
        405
    );

    assert!(
        page.send_get_request("/").head.contains("content-security-policy: default-src 'none'")
    );
    let metadata = env.get_baleen_home().join("page.json").metadata().unwrap();
    assert_eq!(metadata.permissions().mode() & 0o777, 0o600);
    assert!(!env.read_log().contains(token));
}

#[test]
fn other_hosts_and_origins_are_refused_even_with_the_token() {
    let env = TestEnv::new();
    let page = StatusPageClient::from_env(&env);
    let host = page.format_host_header();
    let same_origin = format!("Origin: http://127.0.0.1:{}", page.port);
    for (headers, status) in [
        (&[&*host, &same_origin][..], 200),
        (&["Host: LocalHost:8080"], 200),
        (&[], 403),
        (&["Host: whales.example"], 403),
        (&["Host: localhost.whales.example"], 403),
        (&[&host, "Origin: http://whales.example"], 403),
        (&[&host, "Origin: http://127.0.0.1:1"], 403),
        (&[&host, "Origin: null"], 403),
    ] {
        let response = page
            .send_request("GET /api/status", &[headers, &[&page.format_bearer_header()]].concat());
        assert_eq!(response.status, status, "{headers:?}");
    }
}

#[test]
fn the_browser_is_launched_with_a_one_time_token() {
    let env = TestEnv::new();
    let opener =
        env.write_file("bin/xdg-open", "#!/bin/sh\necho \"$1\" >draft && /bin/mv draft opened");
    fs::set_permissions(&opener, Permissions::from_mode(0o755)).unwrap();
    let page = StatusPageClient::from_env(&env);
    env.clone().with_env("PATH", opener.parent().unwrap()).run_baleen(&["web"]).expect_success();

    let url = wait_for_value("the browser", || {
        fs::read_to_string(env.get_workspace().join("opened")).ok()
    });
    assert!(!url.contains(&page.token));
    let one_time_token = url.trim().rsplit('/').next().unwrap();
    let redeem_token = |one_time_token| {
        page.send_request(&format!("GET /enter/{one_time_token}"), &[&page.format_host_header()])
    };
    assert_eq!(redeem_token("0").status, 401);
    assert!(redeem_token(one_time_token).head.contains(&format!("location: {}\r\n", page.url)));
    assert_eq!(redeem_token(one_time_token).status, 401);
}

#[test]
fn the_address_persists_across_a_restart_unless_its_port_is_in_use() {
    let env = TestEnv::new();
    let first = StatusPageClient::from_env(&env);
    env.run_baleen(&["restart"]).expect_success();
    assert_eq!(StatusPageClient::from_env(&env).url, first.url);

    env.run_baleen(&["stop"]).expect_success();
    let _listener =
        wait_for_value("the port", || TcpListener::bind(("127.0.0.1", first.port)).ok());
    let second = StatusPageClient::from_env(&env);
    assert!(second.port != first.port && second.token != first.token);
    assert_eq!(second.send_get_request("/healthz").body, "ok\n");
}

#[test]
fn the_config_sets_the_port_or_disables_the_page() {
    let env = TestEnv::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    for (setting, cause) in [("enabled = false", "is off"), (&format!("port = {port}"), "in use")] {
        env.write_config(format!("[http]\n{setting}"));
        let output = env.run_baleen(&["web", "--print"]);
        assert!(output.code == Some(1) && output.stderr.contains(cause), "{output:?}");
        assert_eq!(env.run_baleen(&["run", "Go"]).expect_success(), "ok\n");
        env.run_baleen(&["stop"]).expect_success();
    }
    drop(listener);
    assert_eq!(StatusPageClient::from_env(&env).port, port);
}

#[test]
fn an_unrelated_config_error_does_not_open_the_port() {
    let env = TestEnv::new();
    env.write_config("modle = 'x'\n[http]\nenabled = false");
    let output = env.run_baleen(&["web", "--print"]);
    assert!(output.code == Some(1) && output.stderr.contains("`modle`"), "{output:?}");
    assert!(!env.get_baleen_home().join("page.json").exists());
}

#[test]
fn an_open_event_stream_prevents_the_idle_exit() {
    let env = TestEnv::new();
    env.write_config("[daemon]\nidle_exit_seconds = 0");
    let client = env.build_client().start_client();
    let mut events = StatusPageClient::from_env(&env).stream_events("");
    let daemon_pid = env.wait_for_daemon_pid();
    let mut read_uptime = || events.next().unwrap().1["daemon"]["uptime_ms"].as_u64().unwrap();
    read_uptime();
    client.close_stdin_and_wait();

    // Within 2.5 s of its own uptime, the daemon runs its idle check twice.
    let disconnected_at = env.get_status()["daemon"]["uptime_ms"].as_u64().unwrap();
    while read_uptime() < disconnected_at + 2500 {}
    drop(events);
    process::wait_for_exit(daemon_pid);
}
