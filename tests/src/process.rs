//! Running commands to completion, and inspecting or signalling processes by PID.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process, kill_process_group};
use serde_json::Value;

use crate::{WAIT_TIMEOUT, wait_until};

/// The exit code and output of a command.
#[derive(Debug)]
pub struct CommandOutput {
    /// The exit code, or `None` if a signal terminated the command.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    /// Runs `command` with empty input.
    #[track_caller]
    pub fn run_command(command: &mut Command) -> Self {
        Self::run_command_with_input(command, "")
    }

    /// Runs `command` with `input` on its stdin.
    #[track_caller]
    pub fn run_command_with_input(command: &mut Command, input: impl Into<Vec<u8>>) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let (pid, mut stdin, input) = (child.id(), child.stdin.take().unwrap(), input.into());
        let (done, finished) = mpsc::sync_channel(1);
        thread::spawn(move || stdin.write_all(&input));
        thread::spawn(move || done.send(child.wait_with_output().unwrap()));
        let Ok(output) = finished.recv_timeout(*WAIT_TIMEOUT) else {
            send_signal(pid, Signal::KILL);
            panic!("timed out waiting for {command:?}");
        };
        Self {
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    /// Asserts that the exit code is 0, and returns stdout.
    #[track_caller]
    pub fn expect_success(self) -> String {
        let Self { code, stdout, stderr } = self;
        assert_eq!(code, Some(0), "the command failed\nstdout: {stdout}\nstderr: {stderr}");
        stdout
    }

    /// Asserts that the exit code is 0, and parses stdout as JSON.
    #[track_caller]
    pub fn expect_json(self) -> Value {
        let stdout = self.expect_success();
        serde_json::from_str(&stdout).unwrap_or_else(|error| panic!("{error} in {stdout:?}"))
    }
}

/// A running process, as `ps` lists it.
#[derive(Debug)]
pub struct ProcessInfo {
    pub pid: u32,
    pub parent_pid: u32,
    pub resident_kib: u64,
    pub command: String,
}

/// Returns the process `pid`, or `None` if it has exited or is a zombie.
pub fn find_process(pid: u32) -> Option<ProcessInfo> {
    list_processes(&["-p", &pid.to_string()]).pop()
}

pub fn is_alive(pid: u32) -> bool {
    find_process(pid).is_some()
}

#[track_caller]
pub fn wait_for_exit(pid: u32) {
    wait_until(&format!("process {pid} to end"), || !is_alive(pid));
}

/// Returns all descendants of the process `pid`.
pub fn list_descendants(pid: u32) -> Vec<ProcessInfo> {
    let (mut rest, mut found, mut parents) = (list_processes(&["-A"]), Vec::new(), vec![pid]);
    while let Some(parent) = parents.pop() {
        for child in rest.extract_if(.., |process| process.parent_pid == parent) {
            parents.push(child.pid);
            found.push(child);
        }
    }
    found
}

/// Sends `signal` to a process that the test started. It does nothing if the process has exited.
pub fn send_signal(pid: u32, signal: Signal) {
    kill_process(to_pid(pid), signal).ok();
}

/// Sends `signal` to the process group whose leader has the PID `leader`.
pub fn send_group_signal(leader: u32, signal: Signal) {
    kill_process_group(to_pid(leader), signal).ok();
}

fn to_pid(pid: u32) -> Pid {
    Pid::from_raw(pid.try_into().unwrap()).expect("0 is not a process id")
}

fn list_processes(selection: &[&str]) -> Vec<ProcessInfo> {
    let mut ps = Command::new("ps");
    let output = ps.args(selection).args(["-ww", "-o", "stat=,pid=,ppid=,rss=,args="]).output();
    let table = output.expect("ps is missing: run tests/programs/install").stdout;
    let row = |line: &str| {
        let mut columns = line.split_whitespace();
        columns.next().filter(|state| !state.starts_with('Z'))?;
        Some(ProcessInfo {
            pid: columns.next()?.parse().ok()?,
            parent_pid: columns.next()?.parse().ok()?,
            resident_kib: columns.next()?.parse().ok()?,
            command: columns.collect::<Vec<_>>().join(" "),
        })
    };
    String::from_utf8_lossy(&table).lines().filter_map(row).collect()
}
