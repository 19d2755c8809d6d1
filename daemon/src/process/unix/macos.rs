//! Reads the macOS process table through libproc.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::path::PathBuf;
use std::{env, io};

use rustix::process::Pid;

/// The upper bound of process ids on macOS.
const MAX_PROCESSES: usize = 100_000;

/// Returns the path of the daemon's program.
///
/// After an upgrade the path refers to the new build, so the watcher's records and the workers'
/// messages must stay compatible between builds.
pub fn get_own_program() -> io::Result<PathBuf> {
    env::current_exe()
}

/// Does nothing: `ps` shows `argv[0]`, which the daemon has already set to the name.
pub fn set_own_name(_name: &str) {}

pub fn list_processes() -> Vec<Pid> {
    // SAFETY: `collect_pids` passes a buffer of `size` bytes.
    collect_pids(|buffer, size| unsafe { libc::proc_listallpids(buffer, size) })
}

pub fn list_children(pid: Pid) -> Vec<Pid> {
    // SAFETY: `collect_pids` passes a buffer of `size` bytes.
    collect_pids(|buffer, size| unsafe { libc::proc_listchildpids(pid.as_raw_pid(), buffer, size) })
}

/// Returns the start time of process `pid` in microseconds, or `None` if it has exited.
pub fn get_start_time(pid: Pid) -> Option<u64> {
    let info = read_task_info(pid)?.pbsd;
    Some(info.pbi_start_tvsec * 1_000_000 + info.pbi_start_tvusec)
}

/// Returns a function that does nothing: macOS has no attribute that survives daemonisation.
pub fn create_tree_marker() -> impl Fn(Pid) {
    |_leader| {}
}

pub fn get_marked_leader(_pid: Pid) -> Option<Pid> {
    None
}

/// Returns the resident set size of process `pid`.
pub fn get_resident_bytes(pid: Pid) -> Option<u64> {
    Some(read_task_info(pid)?.ptinfo.pti_resident_size)
}

/// Returns the resident set size of process `pid`, since libproc reports no proportional one.
pub fn get_proportional_bytes(pid: Pid) -> Option<u64> {
    get_resident_bytes(pid)
}

/// Calls `fill_buffer` with a buffer and its size in bytes. It returns the number of ids written.
fn collect_pids(fill_buffer: impl FnOnce(*mut c_void, c_int) -> c_int) -> Vec<Pid> {
    let mut pids: Vec<libc::pid_t> = vec![0; MAX_PROCESSES];
    let count = fill_buffer(pids.as_mut_ptr().cast(), size_of_val(&*pids) as c_int);
    pids.into_iter().take(count.try_into().unwrap_or(0)).filter_map(Pid::from_raw).collect()
}

/// Returns `None` for a process that has exited, which has no task.
fn read_task_info(pid: Pid) -> Option<libc::proc_taskallinfo> {
    const INFO_BYTES: c_int = size_of::<libc::proc_taskallinfo>() as c_int;
    let mut info = MaybeUninit::<libc::proc_taskallinfo>::uninit();
    let buffer = info.as_mut_ptr().cast();
    // SAFETY: `buffer` has `INFO_BYTES` bytes, and is read only if all of them were written.
    unsafe {
        let written_bytes =
            libc::proc_pidinfo(pid.as_raw_pid(), libc::PROC_PIDTASKALLINFO, 0, buffer, INFO_BYTES);
        (written_bytes == INFO_BYTES).then(|| info.assume_init())
    }
}
