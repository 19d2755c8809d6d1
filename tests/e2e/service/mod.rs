//! The daemon's integration with the system: systemd, sandboxes, other users and packages.

mod confinement;
mod control_access;
mod descriptors;
mod packages;
mod systemd;
mod users;

use std::process::{Child, Command, Stdio};

use baleen_testkit::{TestClient, TestEnv, programs, wait_until};

/// A process that is killed when the test ends.
struct BackgroundProcess(Child);

impl BackgroundProcess {
    /// Spawns `command`, and waits until it listens on the socket of `env`.
    fn spawn_listener(env: &TestEnv, command: &mut Command) -> Self {
        std::fs::create_dir_all(env.get_socket_path().parent().unwrap()).unwrap();
        let process = Self(command.stdin(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        // The socket file exists before `listen`, and connecting would trigger socket activation.
        wait_until("the socket to listen", || {
            let table = std::fs::read(format!("/proc/{}/net/unix", process.0.id())).unwrap();
            let path = env.get_socket_path().display().to_string();
            let mut rows = table.split(|byte| *byte == b'\n').map(String::from_utf8_lossy);
            rows.any(|row| row.ends_with(&path) && row.contains(" 00010000 "))
        });
        process
    }

    /// Spawns a foreground daemon through the command line `wrapper`.
    fn spawn_daemon(env: &TestEnv, wrapper: &[&str]) -> Self {
        let daemon = programs::get_binary_path("baleen-daemon");
        Self::spawn_listener(env, env.build_command(wrapper[0]).args(&wrapper[1..]).arg(daemon))
    }
}

impl Drop for BackgroundProcess {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

/// Returns the number of ACP clients of the shared daemon.
fn count_connections(env: &TestEnv) -> usize {
    env.get_status()["connections"].as_array().unwrap().len()
}

#[track_caller]
fn assert_prompt_succeeds(client: &TestClient) {
    assert_eq!(client.create_session().run_prompt("Hello.").get_text(), "ok");
}
