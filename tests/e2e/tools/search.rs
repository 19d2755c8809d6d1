//! `grep` and `glob`.

use std::os::unix::fs::symlink;

use baleen_testkit::{TestEnv, json};

use super::ToolDriver;

#[test]
fn search_honours_ignore_files_and_globs() {
    let env = TestEnv::new();
    env.write_file(".gitignore", "built/\r\n");
    for path in ["src/a.rs", "src/deep/b.rs", ".ci/c.sh", "built/d.rs", ".git/config"] {
        env.write_file(path, "\u{feff}first\r\nneedle\r\n");
    }
    let agent = ToolDriver::new(&env);
    let grep = |arguments| agent.call_tool("grep", arguments).assert_permission_count(0).result;
    assert_eq!(
        grep(json!({"pattern": "^needle$"})),
        ".ci/c.sh:2:needle\nsrc/a.rs:2:needle\nsrc/deep/b.rs:2:needle\n"
    );
    assert_eq!(grep(json!({"pattern": "(?i)^FIRST", "glob": "*.sh"})), ".ci/c.sh:1:first\n");
    assert_eq!(grep(json!({"pattern": "needle", "path": "src/deep"})), "src/deep/b.rs:2:needle\n");
    assert!(grep(json!({"pattern": "("})).contains("not a valid regular expression"));

    for (pattern, found) in [
        ("*.rs", "src/a.rs\nsrc/deep/b.rs\n"),
        ("**/*.{rs,sh}", ".ci/c.sh\nsrc/a.rs\nsrc/deep/b.rs\n"),
        ("src/*.rs", "src/a.rs\n"),
        ("src/deep/", "src/deep/b.rs\n"),
        ("./*", ".ci/\n.gitignore\nsrc/\n"),
        ("src/*/", "src/deep/\n"),
        ("./*/*.rs", "src/a.rs\n"),
        ("*.py", "No file matches."),
    ] {
        assert_eq!(
            agent.call_tool("glob", json!({"pattern": pattern})).assert_permission_count(0).result,
            found
        );
    }
}

#[test]
fn search_skips_secrets_and_external_symlinks_except_with_full_access() {
    let env = TestEnv::new();
    env.write_file(env.get_root().join("outside/o.txt"), "needle");
    symlink(env.get_root().join("outside"), env.get_workspace().join("out")).unwrap();
    symlink(env.get_root().join("outside/o.txt"), env.get_workspace().join("o.txt")).unwrap();
    for path in [".env", ".env.example", ".ssh/config", "tls.key"] {
        env.write_file(path, "needle");
    }
    env.write_file("deploy", "-----BEGIN OPENSSH PRIVATE KEY-----\nneedle\n");

    let agent = ToolDriver::with_permission_option(&env, "reject_once");
    let grep = json!({"pattern": "needle"});
    assert_eq!(
        agent.call_tool("grep", grep.clone()).assert_permission_count(0).result,
        ".env.example:1:needle\n"
    );
    assert_eq!(
        agent.call_tool("glob", json!({"pattern": "*"})).assert_permission_count(0).result,
        ".env.example\n"
    );
    for path in ["out", ".env", ".ssh", ".."] {
        agent
            .call_tool("grep", json!({"pattern": "needle", "path": path}))
            .assert_permission_count(1)
            .assert_contains("refused");
    }
    agent
        .call_tool("glob", json!({"pattern": "../outside/*"}))
        .assert_permission_count(1)
        .assert_contains("refused");
    agent
        .with_mode("full-access")
        .call_tool("grep", grep)
        .assert_contains(".env:1:")
        .assert_contains("deploy:2:");
}

#[test]
fn a_search_with_too_many_results_is_truncated_with_a_note() {
    let env = TestEnv::new();
    for number in 0..300 {
        env.write_file(format!("{number:03}.txt"), format!("needle {}", "x".repeat(number * 10)));
    }
    let found = ToolDriver::new(&env).call_tool("grep", json!({"pattern": "needle"})).result;
    let lines: Vec<_> = found.lines().collect();
    assert_eq!(lines[0], "000.txt:1:needle");
    assert!(lines[199].starts_with("199.txt:1:") && lines[199].ends_with("x…"));
    assert_eq!(lines[200..], ["[These are the first 200. Narrow the search for more.]"]);
}
