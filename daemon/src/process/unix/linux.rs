//! Reads the Linux process table from `/proc`.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::{fs, io, ptr};

use rustix::process::{self, Pid, Resource, Rlimit};

/// The number of low bits of a mark that contain a process id. The rest identify its namespace.
const PID_BITS: u32 = 22;

/// The inode number of the daemon's pid namespace.
static PID_NAMESPACE: LazyLock<u64> =
    LazyLock::new(|| fs::metadata("/proc/self/ns/pid").map_or(1, |namespace| namespace.ino()));

/// Returns a path to the running program that stays valid if its file is replaced or removed.
pub fn get_own_program() -> io::Result<PathBuf> {
    Ok("/proc/self/exe".into())
}

/// Sets the name of this process for `ps` and `top`, which would otherwise show `exe`.
pub fn set_own_name(name: &str) {
    let _ = fs::write("/proc/self/comm", name);
}

pub fn list_processes() -> Vec<Pid> {
    list_entries("/proc").filter_map(|entry| parse_pid(entry.file_name().to_str()?)).collect()
}

pub fn list_children(pid: Pid) -> Vec<Pid> {
    let child_lists: String = list_entries(&format!("/proc/{pid}/task"))
        .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
        .collect();
    child_lists.split_whitespace().filter_map(parse_pid).collect()
}

/// Returns the start time of process `pid` in clock ticks, or `None` if it has exited.
pub fn get_start_time(pid: Pid) -> Option<u64> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    // The process name, in parentheses, may contain any character.
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    if let "Z" | "X" = fields.next()? {
        return None;
    }
    fields.nth(18)?.parse().ok()
}

/// Returns a function with which a forked leader marks itself and all of its future descendants.
/// That function neither allocates nor locks.
///
/// The mark is stored in the soft limit on file locks, which Linux has not enforced since 2.4.
/// Unlike a parent id, a session id or a variable, it survives when a process daemonises.
pub fn create_tree_marker() -> impl Fn(Pid) {
    let namespace = *PID_NAMESPACE << PID_BITS;
    move |leader| {
        let mark = namespace | u64::from(leader.as_raw_pid().cast_unsigned());
        let limit = Rlimit { current: Some(mark), ..process::getrlimit(Resource::Locks) };
        // This fails under a finite hard limit. The tree is then identified by its session id only.
        let _ = process::setrlimit(Resource::Locks, limit);
    }
}

/// Returns the leader whose mark process `pid` has inherited, if any.
pub fn get_marked_leader(pid: Pid) -> Option<Pid> {
    let mut limit = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
    // rustix's wrapper always sets a new limit.
    // SAFETY: with a null new limit, the call only writes the current one to `limit`.
    unsafe { libc::prlimit64(pid.as_raw_pid(), libc::RLIMIT_LOCKS, ptr::null(), &raw mut limit) };
    let mark = limit.rlim_cur;
    if mark >> PID_BITS != *PID_NAMESPACE {
        return None;
    }
    Pid::from_raw((mark % (1 << PID_BITS)) as i32)
}

/// Returns the resident set size of process `pid`.
pub fn get_resident_bytes(pid: Pid) -> Option<u64> {
    read_size_field(&format!("/proc/{pid}/status"), "VmRSS:")
}

/// Returns the proportional set size of process `pid`, which divides each shared page among the
/// processes that map it.
pub fn get_proportional_bytes(pid: Pid) -> Option<u64> {
    read_size_field(&format!("/proc/{pid}/smaps_rollup"), "Pss:")
}

/// Returns the value, in bytes, of a line such as `Pss: 12 kB` in the file at `path`.
fn read_size_field(path: &str, label: &str) -> Option<u64> {
    let text = fs::read_to_string(path).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(label))?;
    let kibibytes: u64 = value.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes << 10)
}

fn list_entries(directory: &str) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten()
}

fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok()?)
}
