//! `write_file` converts line endings and byte order marks, or reports that it kept them.

use std::fs;

use baleen_testkit::{TestClientBuilder, TestEnv, json};

use crate::tools::ToolDriver;
use crate::tools::editor::create_editor_driver;

/// Saved text, and `content` that must be written literally over it.
const CONVERSIONS: [(&str, &str); 7] = [
    ("a\r\nb\r\n", "a\nb\n"),
    ("a\nb\n", "a\r\nb\r\n"),
    ("\u{feff}a\nb\n", "a\nb\n"),
    ("a\nb\n", "\u{feff}a\nb\n"),
    ("\u{feff}a\r\nb\r\n", "a\nb\n"),
    ("a\r\nb\nc\r\n", "a\nb\nc\n"),
    ("a\nb\n", "\u{feff}a\r\nchanged\r\n"),
];

fn check_conversions(env: &TestEnv, client: TestClientBuilder) {
    let agent = ToolDriver::from_builder(env, client);
    for (saved, content) in CONVERSIONS {
        env.write_file("a.txt", saved);
        agent.read_file("a.txt");
        let called = agent.write_file("a.txt", content).assert_contains("The format changes from");
        assert!(called.get_permission_request().to_string().contains("The format changes from"));
        assert_eq!(env.read_file("a.txt"), content);
        agent.session.run_prompt("/undo");
        assert_eq!(env.read_file("a.txt"), saved);
    }
}

#[test]
fn write_file_converts_line_endings_and_the_bom_on_disk() {
    let env = TestEnv::new();
    check_conversions(&env, env.build_client());
}

#[test]
fn write_file_converts_line_endings_and_the_bom_when_the_editor_reapplies_the_old_format() {
    let env = TestEnv::new();
    let normalize = |text: &str| text.replace(['\r', '\u{feff}'], "");
    let client = (env.build_client())
        .with_capabilities(json!({"fs": {"readTextFile": true, "writeTextFile": true}}))
        .with_handler("fs/read_text_file", move |params| {
            let saved = fs::read_to_string(params["path"].as_str().unwrap()).unwrap();
            json!({"content": normalize(&saved)})
        })
        .with_handler("fs/write_text_file", move |params| {
            let path = params["path"].as_str().unwrap();
            let saved = fs::read_to_string(path).unwrap();
            let bom = if saved.starts_with('\u{feff}') { "\u{feff}" } else { "" };
            let line_ending = if saved.contains('\r') { "\r\n" } else { "\n" };
            let body = normalize(params["content"].as_str().unwrap()).replace('\n', line_ending);
            fs::write(path, format!("{bom}{body}")).unwrap();
            json!({})
        });
    check_conversions(&env, client);
}

#[test]
fn a_format_that_is_kept_or_cannot_be_converted_is_reported() {
    let env = TestEnv::new();
    env.write_file("a.txt", "a\r\n");
    let agent = ToolDriver::new(&env);
    agent.read_file("a.txt");
    agent
        .write_file("a.txt", "b\n")
        .assert_contains("The file has CRLF line endings and no byte order mark");
    agent.edit_file("a.txt", "b\r\n", "b\n").assert_contains("differ only in line endings");

    let agent = ToolDriver::from_builder(&env, create_editor_driver(&env, "b\ntyped\n", false).0);
    agent.read_file("a.txt");
    agent.write_file("a.txt", "b\ntyped\n").assert_contains("the editor has unsaved changes");
    assert_eq!(env.read_file("a.txt"), "b\r\n");
}
