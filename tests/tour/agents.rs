//! The scripts of the tour's agents.

use self::AgentBehavior::{FailingModel, Harness, PendingPermission, Repeating, SingleTurn};

/// One agent's configuration, its prompt, and the tool calls with which the model responds.
pub struct AgentScript {
    pub label: &'static str,
    pub project: &'static str,
    pub model: &'static str,
    pub behavior: AgentBehavior,
    pub prompt: &'static str,
    /// The tool name and the JSON arguments of each step.
    pub tool_calls: &'static [(&'static str, &'static str)],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AgentBehavior {
    /// Repeats its turn.
    Repeating,
    /// Runs one turn.
    SingleTurn,
    /// Repeats its turn in the harness profile, and posts to a chat relay.
    Harness,
    /// Never responds to a permission request.
    PendingPermission,
    /// Receives an error for every model request.
    FailingModel,
}

/// The name and content of each file in a project's directory.
pub const PROJECT_FILES: [(&str, &str); 2] = [
    (
        "upload.rs",
        "pub fn upload(chunk: &[u8]) {\n    while send(chunk).is_err() {\n        retry();\n    }\n}\n",
    ),
    (
        "run-tests",
        "for test in parse upload retry resume; do sleep 2; echo \"test $test ... ok\"; done\n",
    ),
];

pub const AGENT_SCRIPTS: [AgentScript; 12] = [
    build_script("zed", "krill", Repeating, "Fix the flaky upload test", &[READ, TEST]),
    build_script("release-bot", "krill", FailingModel, "Draft the release notes", &[]),
    build_script("neovim", "plankton", PendingPermission, "Clear the build cache", &[CLEAN]),
    with_pro_model(build_script(
        "jetbrains",
        "sonar",
        Repeating,
        "Review the retry logic",
        &[DELEGATE, DELEGATE],
    )),
    build_script("support", "relay", Harness, "Answer the question in #help", &[POST]),
    build_script("emacs", "plankton", Repeating, "Explain the upload loop", &[READ]),
    with_pro_model(build_script(
        "code-review",
        "krill",
        Repeating,
        "Check the open changes",
        &[GREP, READ],
    )),
    build_script("triage", "relay", Harness, "Label the new bug reports", &[SLEEP, POST]),
    build_script("nightly", "sonar", Repeating, "Run the tests and report", &[TEST]),
    build_script("translator", "docs", Repeating, "リリースノートを翻訳する", &[]),
    build_script("standup", "relay", Harness, "Sum up yesterday's threads", &[POST]),
    build_script("docs", "docs", SingleTurn, "Find stale examples", &[GREP]),
];

/// The script of the subagent that [`DELEGATE`] starts.
pub const SUBAGENT_SCRIPT: AgentScript =
    build_script("", "", Repeating, "List the callers of retry", &[GREP]);

pub const REASONING_TEXT: &str = "The loop sends a chunk again whenever it fails, with no limit and no pause. \
    I should see how it is called before I say more.";

pub const ASSISTANT_TEXT: &str = "The upload loop retries for ever and at full speed, so one slow server keeps \
    it spinning until the test times out. Give it a limit of five attempts, wait a little longer \
    after each failure, and return the last error to the caller. The existing tests cover the \
    happy path only, so add one in which the first two sends fail. This answer is scripted.";

const READ: (&str, &str) = ("read_file", r#"{"path":"upload.rs"}"#);
const GREP: (&str, &str) = ("grep", r#"{"pattern":"retry"}"#);
const TEST: (&str, &str) = ("shell", r#"{"command":"sh run-tests"}"#);
const CLEAN: (&str, &str) = ("shell", r#"{"command":"rm -rf build"}"#);
const DELEGATE: (&str, &str) = ("subagent", r#"{"prompt":"List the callers of retry"}"#);
const SLEEP: (&str, &str) = ("sleep", r#"{"ms":4000}"#);
const POST: (&str, &str) = ("post", r#"{"text":"The upload fix ships today."}"#);

const fn build_script(
    label: &'static str,
    project: &'static str,
    behavior: AgentBehavior,
    prompt: &'static str,
    tool_calls: &'static [(&'static str, &'static str)],
) -> AgentScript {
    AgentScript { label, project, model: "deepseek-flash", behavior, prompt, tool_calls }
}

const fn with_pro_model(script: AgentScript) -> AgentScript {
    AgentScript { model: "deepseek-v4-pro", ..script }
}
