//! Reads confinement attributes from the world-readable parts of `/proc`.
//!
//! The links in `ns/` are not used, because they are unreadable for pid 1, which must be compared too.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::attribute::{ConfinementAttribute, find_differing_attribute};

/// Programs that are pid 1 of a sandbox which, unlike a container, contains the user's home.
const SANDBOX_PROGRAMS: [&str; 2] = ["bwrap", "firejail"];

/// Reads the attributes of process `pid`, or of this process if `pid` is `None`.
pub fn read_attributes(pid: Option<u32>) -> Vec<ConfinementAttribute> {
    let directory = get_proc_directory(pid);
    let status = read_file_lossy(&directory.join("status")).unwrap_or_default();
    let get_field = |name| status.lines().find_map(|line| line.strip_prefix(name));
    let pid_namespace_depth = get_field("NSpid:").map(|pids| pids.split_whitespace().count());
    // Each network namespace has its own inode for this file.
    let network_inode = directory.join("net/dev").metadata().ok().map(|metadata| metadata.ino());
    let seccomp_state = get_field("Seccomp_filters:").or_else(|| get_field("Seccomp:"));
    let attributes = [
        ("user namespace", read_file_lossy(&directory.join("uid_map"))),
        ("pid namespace", pid_namespace_depth.map(|depth| depth.to_string())),
        ("mount namespace", read_first_mount_id(&directory)),
        ("network namespace", network_inode.map(|inode| inode.to_string())),
        ("seccomp filter", seccomp_state.map(Into::into)),
        // This flag is the only visible effect of Landlock.
        ("no_new_privs flag", get_field("NoNewPrivs:").map(Into::into)),
    ];
    attributes.map(|(name, state)| ConfinementAttribute { name, state }).into()
}

/// Compares this process with pid 1, or with the first process that is visible under `hidepid`.
pub fn detect_sandbox() -> Option<&'static str> {
    let entries = fs::read_dir("/proc").ok()?.flatten();
    let mut pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let (init_pid, init_name) = pids.find_map(|pid| {
        Some((pid, read_file_lossy(&get_proc_directory(Some(pid)).join("comm"))?))
    })?;
    let is_dedicated_namespace =
        init_pid == std::process::id() || SANDBOX_PROGRAMS.contains(&init_name.trim());
    find_differing_attribute(&read_attributes(None), &read_attributes(Some(init_pid)))
        .or(is_dedicated_namespace.then_some("pid namespace"))
}

fn get_proc_directory(pid: Option<u32>) -> PathBuf {
    match pid {
        Some(pid) => format!("/proc/{pid}").into(),
        None => "/proc/self".into(),
    }
}

/// Reads the file at `path` with lossy decoding, since a process name need not be UTF-8.
fn read_file_lossy(path: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into())
}

/// Returns the id of the process's first mount, which is unique to its mount namespace. A chroot
/// also changes it, by hiding the mounts outside.
fn read_first_mount_id(proc_directory: &Path) -> Option<String> {
    // With a small buffer, the kernel formats only one line.
    let mounts = BufReader::with_capacity(16, File::open(proc_directory.join("mountinfo")).ok()?);
    String::from_utf8(mounts.split(b' ').next()?.ok()?).ok()
}
