//! Fills the live view and the status page with scripted agents, through the real shim and daemon.

mod agents;
mod model;

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use baleen_testkit::{
    PendingTestRequest, TestClient, TestClientResponse, TestEnv, Value, json, programs,
};
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use self::agents::{AGENT_SCRIPTS, AgentBehavior, AgentScript};

/// The time after which no more turns start, since the mock model retains every request in memory.
const MAX_ACTIVITY_DURATION: Duration = Duration::from_secs(15 * 60);

/// Demonstrate Baleen's views without an API key, in a temporary home that is removed on exit
#[derive(Parser)]
struct TourArgs {
    /// The number of agents to start
    #[arg(long, default_value_t = AGENT_SCRIPTS.len())]
    agents: usize,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = TourArgs::parse();
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;

    let env = TestEnv::new();
    env.model.set_responder(model::build_reply);
    let scripts = AGENT_SCRIPTS.iter().cycle().take(args.agents).enumerate();
    let mut agents: Vec<_> =
        scripts.map(|(index, script)| ScriptedAgent::start_client(&env, script, index)).collect();

    let page_url = env.run_baleen(&["web", "--print"]).expect_success();
    let baleen_path = programs::get_binary_path("baleen");
    println!("{} agents are running against a scripted model on loopback.\n", agents.len());
    println!("  The status page:  {}", page_url.trim());
    println!(
        "  Other commands:   BALEEN_HOME={} {} status\n",
        env.get_baleen_home().display(),
        baleen_path.display()
    );
    tokio::select! {
        () = drive_agents(&mut agents) => {}
        result = run_live_view(&env) => result?,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        _ = hangup.recv() => {}
    }
    Ok(())
}

/// Waits for a line or the end of stdin and then, on a terminal, runs the live view until it exits.
async fn run_live_view(env: &TestEnv) -> Result<()> {
    let is_interactive = io::stdin().is_terminal() && io::stdout().is_terminal();
    if is_interactive {
        println!("Press Enter for the live view. There, q ends the tour and cleans up.");
    }
    // tokio's stdin uses a blocking task, which would prevent the runtime's shutdown on a signal.
    let (sender, receiver) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || sender.send(io::stdin().read_line(&mut String::new())));
    receiver.await??;
    if is_interactive {
        let mut top = tokio::process::Command::new(programs::get_binary_path("baleen"));
        top.env("BALEEN_HOME", env.get_baleen_home()).env("HOME", env.get_home());
        top.kill_on_drop(true).status().await.context("cannot start the live view")?;
    }
    Ok(())
}

/// Advances `agents` periodically for [`MAX_ACTIVITY_DURATION`]. The future never completes.
async fn drive_agents(agents: &mut [ScriptedAgent]) {
    let started_at = Instant::now();
    while started_at.elapsed() < MAX_ACTIVITY_DURATION {
        agents.iter_mut().for_each(ScriptedAgent::advance_script);
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    std::future::pending().await
}

/// A client that runs a script, with one session at a time.
struct ScriptedAgent {
    script: &'static AgentScript,
    client: TestClient,
    /// The params of `session/new`.
    session_params: Value,
    session_id: Option<Value>,
    pending_prompt: Option<PendingTestRequest>,
    next_turn_at: Option<Instant>,
}

impl ScriptedAgent {
    fn start_client(env: &TestEnv, script: &'static AgentScript, index: usize) -> Self {
        let label = match index / AGENT_SCRIPTS.len() {
            0 => script.label.into(),
            round => format!("{}-{}", script.label, round + 1),
        };
        // The ACP schema is one of the pinned test programs, which the tour does not require.
        let builder = env
            .build_client()
            .without_schema()
            .with_name(&label)
            .with_args(["--model", script.model]);
        let (builder, mcp_server) = match script.behavior {
            AgentBehavior::Harness => {
                (builder.with_profile("harness"), Some(env.create_fixture("relay").to_acp_entry()))
            }
            AgentBehavior::PendingPermission => (
                builder
                    .with_handler("session/request_permission", |_| TestClientResponse::Deferred),
                None,
            ),
            // A separate key prevents the governor from throttling the other agents on this one's errors.
            AgentBehavior::FailingModel => {
                let builder = builder.with_env("DEEPSEEK_API_KEY", "sk-scripted-and-overloaded");
                (builder.with_env("DEEPSEEK_MAX_RETRIES", "100"), None)
            }
            AgentBehavior::Repeating | AgentBehavior::SingleTurn => (builder, None),
        };
        let cwd = env.get_home().join("src").join(script.project);
        for (name, contents) in agents::PROJECT_FILES {
            env.write_file(cwd.join(name), contents);
        }
        let session_params = json!({"cwd": cwd, "mcpServers": Vec::from_iter(mcp_server)});
        Self {
            script,
            client: builder.start_client(),
            session_params,
            session_id: None,
            pending_prompt: None,
            next_turn_at: Some(Instant::now()),
        }
    }

    /// Starts the next turn when it is due, in a new session if the user has closed the last one.
    fn advance_script(&mut self) {
        if let Some(turn) = self.pending_prompt.take_if(|turn| turn.has_response()) {
            if turn.wait_for_response().is_err() {
                self.session_id = None;
            }
            let delay = Duration::from_secs(fastrand::u64(2..8));
            if self.script.behavior != AgentBehavior::SingleTurn {
                self.next_turn_at = Some(Instant::now() + delay);
            }
        }
        if self.next_turn_at.take_if(|time| *time <= Instant::now()).is_none() {
            return;
        }
        if self.session_id.is_none() {
            let response = self.client.send_request("session/new", self.session_params.clone());
            self.session_id = response.ok().map(|mut result| result["sessionId"].take());
        }
        if let Some(session_id) = &self.session_id {
            let prompt = json!([{"type": "text", "text": self.script.prompt}]);
            let params = json!({"sessionId": session_id, "prompt": prompt});
            self.pending_prompt = Some(self.client.start_request("session/prompt", params));
        }
    }
}
