//! `fetch`, against servers on loopback. Each port counts as a host of its own.

use baleen_testkit::{MockModel, MockReply, TestEnv, json, select_option};

use super::ToolDriver;

#[test]
fn a_page_is_returned_as_text_and_allow_always_covers_its_host() {
    let (env, site) = (TestEnv::new(), MockModel::start_server());
    let page =
        &b"<style>p{}</style><script>run()</script><h1>Caf\xe9</h1><p>Krill &amp; more</p>"[..];
    site.add_route(
        "/page",
        MockReply::from_bytes(200, page).with_header("content-type", "text/html; charset=latin1"),
    );
    site.add_route(
        "/gone",
        MockReply::from_bytes(404, "Try later.").with_header("content-type", "text/plain"),
    );
    site.add_route(
        "/blob",
        MockReply::from_bytes(200, "\0\0").with_header("content-type", "application/zip"),
    );
    let agent = ToolDriver::with_permission_option(&env, "allow_always");
    let fetch =
        |path| agent.call_tool("fetch", json!({"url": format!("{}{path}", site.get_url())}));

    let called = fetch("/page");
    assert_eq!(called.result, "# Café\n\nKrill & more");
    let host = site.get_url().replace("http://", "");
    assert_eq!(called.get_always_option().unwrap(), format!("Always allow {host} in this project"));
    fetch("/gone").assert_permission_count(0).assert_contains("404 Not Found.\nTry later.");
    fetch("/blob").assert_permission_count(0).assert_contains("not text, but application/zip");
    assert!(
        site.list_non_completion_requests()
            .iter()
            .all(|request| request.get_bearer_token().is_none())
    );

    let file = format!("file://{}", env.write_file("a.txt", "a").display());
    agent
        .call_tool("fetch", json!({"url": file}))
        .assert_permission_count(0)
        .assert_contains("only http and https");
}

#[test]
fn a_redirect_to_another_host_requires_approval() {
    let (env, site, other) = (TestEnv::new(), MockModel::start_server(), MockModel::start_server());
    let redirect = |to: &str| MockReply::from_bytes(302, "").with_header("location", to);
    site.add_route("/near", redirect("/far"));
    site.add_route("/far", redirect(&format!("{}/page", other.get_url())));
    site.add_route("/loop", redirect("/loop"));
    other.add_route(
        "/page",
        MockReply::from_bytes(200, "Arrived.").with_header("content-type", "text/plain"),
    );
    let near = json!({"url": format!("{}/near", site.get_url())});

    let elsewhere = format!("{}/page", other.get_url());
    let wary = env.build_client().with_handler("session/request_permission", move |params| {
        let leaves = params["toolCall"]["content"].to_string().contains(&elsewhere);
        select_option(params, if leaves { "reject_once" } else { "allow_once" })
    });
    ToolDriver::from_builder(&env, wary)
        .call_tool("fetch", near.clone())
        .assert_permission_count(2)
        .assert_contains("refused");
    assert_eq!(other.list_non_completion_requests().len(), 0);

    let agent = ToolDriver::new(&env);
    agent.call_tool("fetch", near).assert_permission_count(2).assert_contains("Arrived.");
    agent
        .call_tool("fetch", json!({"url": format!("{}/loop", site.get_url())}))
        .assert_contains("more than 10 times");
}
