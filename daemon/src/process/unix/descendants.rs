//! Finds and signals every process that a session leader has started. Every function here blocks.
//!
//! Signalling the leader's process group is not sufficient: `timeout` and shells with job control
//! create groups, browser drivers create sessions, and a program that daemonises is also reparented.

use std::collections::HashSet;

use rustix::process::{self, Pid, Signal};

use super::process_table;

/// Identifies a process. The start time distinguishes it from a later one that reuses `pid`.
#[derive(Clone, Copy)]
pub struct ProcessIdentity {
    pub pid: Pid,
    start_time: u64,
}

impl ProcessIdentity {
    pub fn is_alive(&self) -> bool {
        process_table::get_start_time(self.pid) == Some(self.start_time)
    }
}

/// Returns the running processes among `roots`, and all of their running descendants.
pub fn list_tree_processes(roots: Vec<Pid>) -> Vec<ProcessIdentity> {
    let mut pending = roots;
    let mut visited = HashSet::new();
    let mut processes = Vec::new();
    while let Some(pid) = pending.pop() {
        if visited.insert(pid)
            && let Some(start_time) = process_table::get_start_time(pid)
        {
            processes.push(ProcessIdentity { pid, start_time });
            pending.extend(process_table::list_children(pid));
        }
    }
    processes
}

/// Sends `signal` once to each process in the trees of `leaders`, and returns those processes.
///
/// The trees consist of each process that has the session id or mark of a leader, the processes
/// in `known`, and the descendants of both.
pub fn signal_trees(
    leaders: &[Pid],
    known: &[ProcessIdentity],
    signal: Signal,
) -> Vec<ProcessIdentity> {
    let leaders: HashSet<_> = leaders.iter().copied().collect();
    let is_leader = |pid: Option<Pid>| pid.is_some_and(|pid| leaders.contains(&pid));
    let mut roots = process_table::list_processes();
    roots.retain(|&pid| {
        is_leader(get_session_id(pid)) || is_leader(process_table::get_marked_leader(pid))
    });
    roots.extend(known.iter().filter(|member| member.is_alive()).map(|member| member.pid));
    let members = list_tree_processes(roots);
    for member in &members {
        let _ = process::kill_process(member.pid, signal);
    }
    members
}

/// Kills the processes that [`signal_trees`] finds, and returns them.
pub fn kill_trees(leaders: &[Pid], known: &[ProcessIdentity]) -> Vec<ProcessIdentity> {
    let signal_groups = |signal| {
        for &leader in leaders {
            let _ = process::kill_process_group(leader, signal);
        }
    };
    // Stopping them first prevents a fork or a reparenting between the search and the kill.
    signal_groups(Signal::STOP);
    let mut members = signal_trees(leaders, known, Signal::STOP);
    if !members.is_empty() {
        members = signal_trees(leaders, &members, Signal::KILL);
    }
    signal_groups(Signal::KILL);
    members
}

fn get_session_id(pid: Pid) -> Option<Pid> {
    // rustix's wrapper cannot represent the session id 0 of a kernel thread.
    // SAFETY: `getsid` takes and returns integers.
    Pid::from_raw(unsafe { libc::getsid(pid.as_raw_pid()) }.max(0))
}
