//! Measures the memory and CPU time of the benchmark's descendant processes, and kills them.
//!
//! The benchmark is a child subreaper, so a daemon that detaches is still its descendant.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;
use std::{fs, io, process, thread};

use anyhow::{Context, Result, ensure};
use rustix::process::{self as system, Pid, Resource, Rlimit, Signal, WaitOptions};
use tokio::signal::unix::{SignalKind, signal};

/// Serialises calls of [`kill_children`].
static KILL_LOCK: Mutex<()> = Mutex::new(());

/// A process, as listed in `/proc`.
pub struct DescendantProcess {
    pid: Pid,
    parent_pid: Pid,
    /// The first 15 bytes of the program's name.
    pub name: String,
    is_zombie: bool,
}

/// Makes this process a child subreaper, and raises its descriptor limit to the maximum.
///
/// SIGINT or SIGTERM then kills all descendants, removes `scratch_directory` and exits.
pub fn become_subreaper(scratch_directory: PathBuf) -> io::Result<()> {
    system::set_child_subreaper(Some(system::getpid()))?;
    let hard_limit = system::getrlimit(Resource::Nofile).maximum;
    system::setrlimit(Resource::Nofile, Rlimit { current: hard_limit, maximum: hard_limit })?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let _context = runtime.handle().enter();
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    thread::spawn(move || {
        runtime.block_on(async {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        });
        // The lock is held until the exit, so the current run cannot complete and start another.
        let _guard = KILL_LOCK.lock();
        kill_children();
        let _ = fs::remove_dir_all(scratch_directory);
        process::exit(130);
    });
    Ok(())
}

/// Kills every descendant, and returns when all have been reaped.
pub fn kill_descendants() {
    let _guard = KILL_LOCK.lock();
    kill_children();
}

/// Returns every descendant that is not a zombie, in breadth-first order.
pub fn list_descendants() -> Vec<DescendantProcess> {
    let mut children = group_by_parent();
    let mut descendants = children.remove(&system::getpid()).unwrap_or_default();
    let mut parent_index = 0;
    while let Some(parent) = descendants.get(parent_index) {
        descendants.extend(children.remove(&parent.pid).unwrap_or_default());
        parent_index += 1;
    }
    descendants.retain(|process| !process.is_zombie);
    descendants
}

/// Returns the first `baleen-daemon` descendant, which is the parent of any others.
pub fn find_daemon() -> Result<DescendantProcess> {
    list_descendants()
        .into_iter()
        .find(|process| process.name == "baleen-daemon")
        .context("no baleen-daemon process is running")
}

/// Returns the proportional set size of all descendants, in MiB.
pub fn read_total_memory() -> Result<f64> {
    list_descendants().iter().map(DescendantProcess::read_memory).sum()
}

/// Returns the total CPU time of `processes` since they started.
pub fn read_total_cpu_time(processes: &[DescendantProcess]) -> Result<Duration> {
    processes.iter().map(DescendantProcess::read_cpu_time).sum()
}

impl DescendantProcess {
    /// Returns the process's proportional set size, in MiB.
    fn read_memory(&self) -> Result<f64> {
        let rollup = fs::read_to_string(self.get_proc_path("smaps_rollup"))?;
        let line = rollup.lines().find_map(|line| line.strip_prefix("Pss:"));
        let kib: f64 = line.context("/proc has no PSS")?.trim_end_matches("kB").trim().parse()?;
        Ok(kib / 1024.0)
    }

    /// Returns the CPU time of all the process's threads, including those that have exited.
    fn read_cpu_time(&self) -> Result<Duration> {
        let mut clock = 0;
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: each call writes one value of the type that it is given a reference to.
        let is_read = unsafe {
            libc::clock_getcpuclockid(self.pid.as_raw_pid(), &mut clock) == 0
                && libc::clock_gettime(clock, &mut time) == 0
        };
        ensure!(is_read, "cannot read the CPU clock of {}", self.name);
        Ok(Duration::new(time.tv_sec.try_into()?, time.tv_nsec.try_into()?))
    }

    pub fn count_descriptors(&self) -> Result<usize> {
        Ok(fs::read_dir(self.get_proc_path("fd"))?.count())
    }

    fn get_proc_path(&self, name: &str) -> String {
        format!("/proc/{}/{name}", self.pid.as_raw_pid())
    }
}

/// Kills and reaps the children of this process, until it has none.
///
/// Only children are signalled, because a child's PID cannot be reused before it is reaped here.
/// Their orphans are reparented to this process, and killed in the next iteration.
fn kill_children() {
    while let Some(children) = group_by_parent().remove(&system::getpid()) {
        for child in &children {
            let _ = system::kill_process(child.pid, Signal::KILL);
        }
        for child in &children {
            let _ = system::waitpid(Some(child.pid), WaitOptions::empty());
        }
    }
}

/// Returns all processes of the system, by the PID of their parent.
fn group_by_parent() -> HashMap<Pid, Vec<DescendantProcess>> {
    let mut children = HashMap::<_, Vec<_>>::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        if let Some(process) = read_process(&entry) {
            children.entry(process.parent_pid).or_default().push(process);
        }
    }
    children
}

/// Parses the `stat` file of `entry` in `/proc`. Returns `None` if it is not a process directory.
fn read_process(entry: &fs::DirEntry) -> Option<DescendantProcess> {
    let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
    let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
    let (name, fields) = stat.split_once('(')?.1.rsplit_once(')')?;
    let mut fields = fields.split_whitespace();
    let is_zombie = fields.next()? == "Z";
    let parent_pid = Pid::from_raw(fields.next()?.parse().ok()?)?;
    Some(DescendantProcess { pid, parent_pid, name: name.into(), is_zombie })
}
