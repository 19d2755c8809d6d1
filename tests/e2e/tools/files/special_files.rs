//! FIFOs and devices where the tools expect ignore files or instructions.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use baleen_testkit::{CommandOutput, TestEnv, assert_contains_all, json, wait_until};

use crate::tools::ToolDriver;

fn create_fifo(env: &TestEnv, path: impl AsRef<Path>) {
    let path = env.get_workspace().join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    CommandOutput::run_command(env.build_command("mkfifo").arg(path)).expect_success();
}

fn count_search_threads(pid: u32) -> usize {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let names = threads.filter_map(|thread| fs::read_to_string(thread.path().join("comm")).ok());
    names.filter(|name| name.trim() == "cpu-task").count()
}

#[test]
fn a_search_skips_ignore_files_that_are_fifos_or_devices() {
    let env = TestEnv::new();
    for path in [".gitignore", "src/.ignore", ".git/info/exclude", "../.ignore", "main/commondir"] {
        create_fifo(&env, path);
    }
    for path in [".gitconfig", ".config/git/config", ".config/git/ignore"] {
        create_fifo(&env, env.get_home().join(path));
    }
    env.write_file("linked/.git", format!("gitdir: {}/main\n", env.get_workspace().display()));
    symlink("/dev/zero", env.get_workspace().join("linked/.gitignore")).unwrap();
    env.write_file("src/.gitignore", "ignored.txt\n");
    for path in ["linked/a.txt", "src/a.txt", "src/ignored.txt"] {
        env.write_file(path, "needle");
    }

    let agent = ToolDriver::new(&env);
    let matches = agent.call_tool("grep", json!({"pattern": "needle"})).result;
    assert_eq!(matches, "linked/a.txt:1:needle\nsrc/a.txt:1:needle\n");
    assert_eq!(agent.call_tool("glob", json!({"pattern": "src/*.txt"})).result, "src/a.txt\n");
    wait_until("the search threads to exit", || {
        count_search_threads(env.wait_for_daemon_pid()) == 0
    });
}

#[test]
fn ignore_files_apply_in_ripgreps_order_of_precedence() {
    let env = TestEnv::new();
    env.write_file(env.get_home().join(".gitconfig"), "[core]\n\texcludesFile = ~/excludes\n");
    env.write_file(env.get_home().join("excludes"), "global.txt\nkept-by-exclude.txt\n");
    env.write_file("../.gitignore", "above.txt\n");
    env.write_file("../main/info/exclude", "excluded.txt\n!kept-by-exclude.txt\n");
    env.write_file("../main/worktrees/w/commondir", "../..\n");
    env.write_file(".git", "gitdir: ../main/worktrees/w\n");
    env.write_file(".gitignore", "\u{feff}git*.txt\n/src/anchored.txt\n");
    env.write_file(".ignore", "!git-kept-by-dot-ignore.txt\n");
    env.write_file("src/.gitignore", "!git-kept-by-nearer.txt\ngit-kept-by-dot-ignore.txt\n");
    env.write_file("src/nested/.git/HEAD", "");
    let expected_names =
        ["above", "git-kept-by-dot-ignore", "git-kept-by-nearer", "kept-by-exclude", "nested/git"];
    for name in expected_names.iter().chain(&["global", "excluded", "git", "anchored"]) {
        env.write_file(format!("src/{name}.txt"), "");
    }

    let agent = ToolDriver::new(&env);
    let expected = expected_names.map(|name| format!("src/{name}.txt\n")).concat();
    for pattern in ["*.txt", "src/**/*.txt"] {
        assert_eq!(agent.call_tool("glob", json!({"pattern": pattern})).result, expected);
    }
}

#[test]
fn instructions_that_are_fifos_are_skipped_with_a_notice() {
    let env = TestEnv::new();
    for path in ["AGENTS.md", "lib/AGENTS.md", ".agents/skills/a/SKILL.md", ".agents/skills/b"] {
        create_fifo(&env, path);
    }
    create_fifo(&env, env.get_home().join(".agents/skills"));
    env.write_file("lib/a.txt", "text");

    let called = ToolDriver::new(&env).read_file("lib/a.txt");

    assert_eq!(called.result, "text");
    let expected_notices =
        ["] AGENTS.md is ignored", "lib/AGENTS.md is ignored", "SKILL.md is ignored"];
    assert_contains_all(&called.turn.get_text(), &expected_notices);
}
