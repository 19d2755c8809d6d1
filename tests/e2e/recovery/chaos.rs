//! Fifty clients run turns while daemons, shims and MCP servers are killed, and while the daemon is
//! restarted and upgraded.
//!
//! `BALEEN_CHAOS_SECONDS` sets the duration. With `--nocapture` the test prints the daemon's memory
//! usage.

use std::collections::HashSet;
use std::sync::RwLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use baleen_testkit::process::{self, Signal};
use baleen_testkit::{
    CommandOutput, McpFixture, MockReply, ReceivedRpcError, RecordedModelRequest, TestClient,
    TestEnv, TestSession, json, reply_text, reply_tool_call, wait_for_value, wait_until,
};
use fastrand::Rng;

use super::BinaryInstallation;

const CLIENT_COUNT: u64 = 50;
const RESTART_COUNT: usize = 2;
const TURNS_PER_SESSION: usize = 12;

struct ChaosRun {
    env: TestEnv,
    server: McpFixture,
    /// Clients hold a read lock during each turn, so the write lock makes the daemon idle for the
    /// upgrade.
    installation: RwLock<BinaryInstallation>,
    is_finished: AtomicBool,
    /// While it is set, clients do not pause between turns, so the daemon is never idle.
    is_load_steady: AtomicBool,
    completed_turn_count: AtomicUsize,
    interrupted_turn_count: AtomicUsize,
}

/// One simulated client, which replaces its shim whenever that is killed.
struct ChaosTestClient<'a> {
    chaos: &'a ChaosRun,
    index: u64,
    random: Rng,
    prompt_count: usize,
    /// The completed prompts of the current session, which must stay in its history.
    completed_prompts: Vec<String>,
}

#[test]
fn no_turn_is_lost_or_repeated_and_no_resource_leaks() {
    let seconds = env::var("BALEEN_CHAOS_SECONDS").map_or(6, |seconds| seconds.parse().unwrap());
    let env = TestEnv::new();
    env.model.set_responder(generate_model_response);
    let old = BinaryInstallation::new(&env, 2020);
    let new = BinaryInstallation::new(&env, 2021);
    let server = env.create_fixture("fx").with_arg("--only=echo");
    let chaos = &ChaosRun {
        env,
        server,
        installation: RwLock::new(old),
        is_finished: AtomicBool::new(false),
        is_load_steady: AtomicBool::new(false),
        completed_turn_count: AtomicUsize::new(0),
        interrupted_turn_count: AtomicUsize::new(0),
    };

    let initial_descriptor_count = chaos.create_idle_descriptor_counter()();

    thread::scope(|scope| {
        for index in 0..CLIENT_COUNT {
            let random = Rng::with_seed(index);
            let completed_prompts = Vec::new();
            scope.spawn(move || {
                ChaosTestClient { chaos, index, random, prompt_count: 0, completed_prompts }
                    .run_turns_until_finished()
            });
        }
        let fault_injector = scope.spawn(move || {
            let mut random = Rng::with_seed(CLIENT_COUNT);
            let half_duration = Duration::from_secs(seconds) / 2;
            chaos.kill_processes_for_duration(half_duration, 1 + seconds / 100, &mut random);
            chaos.restart_daemon_under_load();
            chaos.upgrade_daemon(new);
            // In a long run, these daemons run long enough to reveal a leak.
            chaos.kill_processes_for_duration(half_duration, 1 + seconds / 8, &mut random);
        });
        let result = fault_injector.join();
        chaos.is_finished.store(true, Ordering::Relaxed);
        result.unwrap();
    });

    let calls = chaos.server.list_calls();
    let mut seen_texts = HashSet::new();
    for call in &calls {
        assert!(seen_texts.insert(&call["arguments"]["text"]), "a tool ran twice: {call}");
    }
    println!(
        "{:?} turns completed, {:?} interrupted, {} calls",
        chaos.completed_turn_count,
        chaos.interrupted_turn_count,
        calls.len()
    );
    let count_descriptors = chaos.create_idle_descriptor_counter();
    wait_until("the daemon to close its clients' descriptors", || {
        count_descriptors() <= initial_descriptor_count
    });
    let log = chaos.env.get_root().join("fx.mcp.jsonl").display().to_string();
    wait_until("every server to exit", || {
        !process::list_descendants(0).iter().any(|process| process.command.contains(&log))
    });
}

/// Passes each prompt to a tool, and then responds with all prompts in the history.
fn generate_model_response(request: &RecordedModelRequest) -> MockReply {
    let reply = match request.get_last_tool_result() {
        None => reply_tool_call("fx__echo", json!({"text": request.get_last_prompt()})),
        Some(_) => reply_text(request.list_texts("user").concat()),
    };
    // The delay keeps many turns running concurrently.
    reply.with_write_interval(Duration::from_millis(20))
}

impl ChaosRun {
    /// For `duration`, kills several MCP servers in each round, and the daemon once in
    /// `rounds_per_crash` rounds on average.
    fn kill_processes_for_duration(
        &self,
        duration: Duration,
        rounds_per_crash: u64,
        random: &mut Rng,
    ) {
        let started = Instant::now();
        while started.elapsed() < duration {
            // Each daemon completes some turns first, however slow the machine is.
            for _ in 0..random.u32(1..8) {
                self.wait_for_turns(random.usize(1..30));
                let mut servers = process::list_descendants(self.env.wait_for_daemon_pid());
                servers.retain(|process| process.command.contains("baleen-mcp-fixture"));
                random
                    .choice(servers)
                    .inspect(|server| process::send_signal(server.pid, Signal::KILL));
            }
            self.env.model.clear_requests();
            let daemon = process::find_process(self.env.wait_for_daemon_pid()).unwrap();
            println!(
                "turn {:?}: daemon {} has {} KiB",
                self.completed_turn_count, daemon.pid, daemon.resident_kib
            );
            if random.u64(..rounds_per_crash) == 0 {
                self.env.kill_daemon();
            }
        }
    }

    fn wait_for_turns(&self, turn_count: usize) {
        let expected_count = self.completed_turn_count.load(Ordering::Relaxed) + turn_count;
        wait_until("turns to complete", || {
            self.completed_turn_count.load(Ordering::Relaxed) >= expected_count
        });
    }

    /// Restarts the daemon while every client runs turns back to back. [`ChaosTestClient::run_turn`]
    /// asserts that none of them is cancelled or interrupted.
    fn restart_daemon_under_load(&self) {
        let installation = self.installation.read().unwrap();
        self.is_load_steady.store(true, Ordering::Relaxed);
        for _ in 0..RESTART_COUNT {
            self.wait_for_turns(CLIENT_COUNT as usize);
            let old_daemon = self.env.wait_for_daemon_pid();
            CommandOutput::run_command(
                self.env.build_command(installation.get_cli_path()).arg("restart"),
            )
            .expect_success();
            assert_ne!(self.env.wait_for_daemon_pid(), old_daemon);
        }
        self.is_load_steady.store(false, Ordering::Relaxed);
    }

    /// Upgrades to `new`. The clients resume while the newer daemon is still starting.
    fn upgrade_daemon(&self, new: BinaryInstallation) {
        let mut installation = self.installation.write().unwrap();
        let old_daemon = self.env.wait_for_daemon_pid();
        let _upgrading_client =
            self.env.build_client_for_program(new.get_shim_path()).start_client();
        process::wait_for_exit(old_daemon);
        *installation = new;
        drop(installation);
        assert!(self.installation.read().unwrap().is_serving(&self.env));
    }

    /// Runs one client to completion, and returns a function that counts the daemon's pipes, pidfds
    /// and Unix sockets. Model connections are pooled, so they are not counted.
    fn create_idle_descriptor_counter(&self) -> impl Fn() -> usize {
        let client = self
            .env
            .build_client_for_program(self.installation.read().unwrap().get_shim_path())
            .start_client();
        client
            .create_session_with_servers([&self.server])
            .run_prompt(format!("<{}>", client.get_pid()))
            .get_stop_reason();
        client.close_stdin_and_wait();
        let daemon = self.env.wait_for_daemon_pid();
        move || {
            let unix_sockets = fs::read_to_string("/proc/net/unix").unwrap();
            let entries = fs::read_dir(format!("/proc/{daemon}/fd")).unwrap().flatten();
            let targets = entries.flat_map(|entry| fs::read_link(entry.path()));
            let is_counted = |target: &str| match target.trim_end_matches(']').split_once(":[") {
                Some(("socket", inode)) => {
                    unix_sockets.split_whitespace().any(|word| word == inode)
                }
                other => matches!(other, Some(("pipe", _) | ("anon_inode", "pidfd"))),
            };
            targets.filter(|target| is_counted(&target.to_string_lossy())).count()
        }
    }
}

impl ChaosTestClient<'_> {
    fn run_turns_until_finished(mut self) {
        let mut session = self.open_session(self.connect_client(), None);
        while !self.chaos.is_finished.load(Ordering::Relaxed) {
            if !self.chaos.is_load_steady.load(Ordering::Relaxed) {
                thread::sleep(Duration::from_millis(self.random.u64(..1000)));
            }
            if self.random.u32(..20) == 0 {
                let _interrupted_turn = session.start_prompt(self.create_prompt());
                thread::sleep(Duration::from_millis(self.random.u64(..150)));
                session.client.kill_shim();
                let stored_id = (!self.completed_prompts.is_empty()).then_some(session.id.as_str());
                session = self.open_session(self.connect_client(), stored_id);
            } else if self.completed_prompts.len() == TURNS_PER_SESSION {
                session.send_request("session/close", json!({})).err().inspect(assert_crash_error);
                self.completed_prompts.clear();
                session = self.open_session(session.client, None);
            } else {
                self.run_turn(&session);
            }
        }
        while !self.run_turn(&session) {}
    }

    /// Runs one turn, and returns whether it completed.
    fn run_turn(&mut self, session: &TestSession) -> bool {
        let prompt = self.create_prompt();
        let _installation_guard = self.chaos.installation.read().unwrap();
        let turn = session.run_prompt(prompt.as_str());
        if let Err(error) = &turn.response {
            assert_crash_error(error);
            self.chaos.interrupted_turn_count.fetch_add(1, Ordering::Relaxed);
            return false;
        }
        assert_eq!(turn.get_stop_reason(), "end_turn");
        self.completed_prompts.push(prompt);
        let history = turn.get_text();
        let lost = self.completed_prompts.iter().find(|prompt| !history.contains(*prompt));
        assert_eq!(lost, None, "the history contains only {history}");
        self.chaos.completed_turn_count.fetch_add(1, Ordering::Relaxed);
        true
    }

    fn create_prompt(&mut self) -> String {
        self.prompt_count += 1;
        format!("<{}.{}>", self.index, self.prompt_count)
    }

    fn connect_client(&self) -> TestClient {
        let client = self
            .chaos
            .env
            .build_client_for_program(self.chaos.installation.read().unwrap().get_shim_path())
            .spawn_shim();
        retry_request_after_crashes(|| {
            client.send_request("initialize", json!({"protocolVersion": 1}))
        });
        client
    }

    fn open_session(&self, client: TestClient, stored_id: Option<&str>) -> TestSession {
        let cwd = self.chaos.env.get_workspace();
        let server = self.chaos.server.to_acp_entry();
        let params = json!({"cwd": cwd, "mcpServers": [server], "sessionId": stored_id});
        let method = if stored_id.is_some() { "session/resume" } else { "session/new" };
        let opened = retry_request_after_crashes(|| client.send_request(method, params.clone()));
        client.get_session_handle(stored_id.or(opened["sessionId"].as_str()).unwrap())
    }
}

fn retry_request_after_crashes<T>(mut request: impl FnMut() -> Result<T, ReceivedRpcError>) -> T {
    wait_for_value("a request to succeed", || request().inspect_err(assert_crash_error).ok())
}

fn assert_crash_error(error: &ReceivedRpcError) {
    assert!(error.message.contains("the Baleen daemon stopped unexpectedly"), "{error:?}");
}
