//! The socket address, peer credentials and detached processes on Unix.

use std::fs;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{ChildStderr, Command};

use interprocess::local_socket::{GenericFilePath, Name, Stream, ToFsName};
use rustix::process::geteuid;

use super::hash::hash_fnv1a;
use super::peer::PeerCredentials;
use super::service_manager::ServiceManager;
use crate::home::{BaleenHome, add_path_context, create_private_dir};

/// The maximum length of a socket path that is portable across Unix systems.
const MAX_SOCKET_PATH_BYTES: usize = 103;

/// The path of the socket on which the daemon of a home listens.
pub struct DaemonAddress(PathBuf);

impl DaemonAddress {
    /// Returns the address for `home`, whose run directory must exist.
    pub fn from_home(home: &BaleenHome) -> io::Result<Self> {
        // Every path to one home must produce the same address, so the length of the canonical path
        // decides.
        let directory = home.get_run_dir().canonicalize()?;
        let path = directory.join("daemon.sock");
        if path.as_os_str().len() <= MAX_SOCKET_PATH_BYTES {
            return Ok(Self(path));
        }
        // `TMPDIR` is not used, because it differs between clients.
        let hash = hash_fnv1a(directory.as_os_str().as_bytes());
        Ok(Self(format!("/tmp/baleen-{}/{hash:016x}.sock", geteuid().as_raw()).into()))
    }

    pub fn to_socket_name(&self) -> io::Result<Name<'_>> {
        self.0.as_path().to_fs_name::<GenericFilePath>()
    }

    pub fn as_path(&self) -> &Path {
        &self.0
    }

    /// Whether the socket file exists.
    pub fn has_socket_file(&self) -> bool {
        self.0.exists()
    }

    /// Makes the socket's directory private, and removes a stale socket file. Only the holder of
    /// the daemon lock may call this.
    pub fn prepare_socket_path(&self) -> io::Result<()> {
        let directory = self.0.parent().unwrap_or(&self.0);
        create_private_dir(directory)?;
        let metadata = fs::symlink_metadata(directory)?;
        if !metadata.is_dir() || metadata.uid() != geteuid().as_raw() {
            return Err(add_path_context(
                directory,
                io::Error::other("not a directory owned by this user"),
            ));
        }
        fs::set_permissions(directory, fs::Permissions::from_mode(0o700))?;
        match fs::remove_file(&self.0) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(add_path_context(&self.0, error))
            }
            _ => Ok(()),
        }
    }
}

impl PeerCredentials {
    /// Returns the credentials of the process at the other end of `socket`.
    pub fn from_socket(socket: &impl AsFd) -> io::Result<Self> {
        let (uid, pid) = read_credentials(socket.as_fd())?;
        let pid = u32::try_from(pid).ok().filter(|pid| *pid != 0);
        Ok(Self { is_same_user: uid == geteuid().as_raw(), pid })
    }
}

/// Returns the credentials of the process that created the listening socket.
pub fn get_server_credentials(Stream::UdSocket(socket): &Stream) -> io::Result<PeerCredentials> {
    PeerCredentials::from_socket(socket)
}

/// Returns the manager that would run the services of this user. It may not be running.
pub fn find_service_manager() -> Option<ServiceManager> {
    let uid = geteuid().as_raw();
    Some(if cfg!(target_os = "macos") {
        ServiceManager::Launchd { domain: format!("gui/{uid}") }
    } else {
        let variable =
            std::env::var_os("XDG_RUNTIME_DIR").filter(|directory| !directory.is_empty());
        let runtime_dir = variable.unwrap_or_else(|| format!("/run/user/{uid}").into()).into();
        ServiceManager::Systemd { runtime_dir }
    })
}

/// Makes `command` independent of the working directory of this process.
pub fn isolate_command(command: &mut Command) {
    command.current_dir("/");
}

/// Makes `command` start in a new session, where a terminal's job control cannot stop it.
///
/// A daemon that Ctrl-Z stopped during a transaction would keep the store locked for all others.
pub fn disable_job_control(command: &mut Command) {
    // SAFETY: `setsid` is async-signal-safe, and the closure allocates nothing.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
}

/// Starts `command` as an orphan in a new session, and returns its stderr.
///
/// Clients terminate an agent by killing its process group or process tree, so the daemon must be
/// in neither.
pub fn spawn_detached(command: &mut Command) -> io::Result<ChildStderr> {
    let detach = || {
        rustix::process::setsid()?;
        // SAFETY: this runs in a fresh fork with one thread, and the parent only calls `_exit`.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()),
            0 => Ok(()),
            // SAFETY: `_exit` runs no destructors or handlers.
            _ => unsafe { libc::_exit(0) },
        }
    };
    // SAFETY: the closure makes only async-signal-safe calls, and allocates nothing.
    let mut child = unsafe { command.pre_exec(detach) }.spawn()?;
    let stderr = child.stderr.take();
    // This fails if the client ignores `SIGCHLD`, in which case no zombie remains either.
    let _ = child.wait();
    stderr.ok_or_else(|| io::Error::other("the stderr of the child is not a pipe"))
}

/// Returns the peer's uid and pid.
///
/// The pid is 0 if the peer is in an outer pid namespace. interprocess reports that as a lost
/// connection, and rustix cannot represent it.
#[cfg(target_os = "linux")]
fn read_credentials(socket: BorrowedFd<'_>) -> io::Result<(libc::uid_t, libc::pid_t)> {
    // SAFETY: `ucred` is the type of `SO_PEERCRED`.
    let peer: libc::ucred =
        unsafe { get_socket_option(socket, libc::SOL_SOCKET, libc::SO_PEERCRED) }?;
    Ok((peer.uid, peer.pid))
}

#[cfg(target_os = "macos")]
fn read_credentials(socket: BorrowedFd<'_>) -> io::Result<(libc::uid_t, libc::pid_t)> {
    // SAFETY: `xucred` and `pid_t` are the types of these two options.
    unsafe {
        let peer: libc::xucred = get_socket_option(socket, libc::SOL_LOCAL, libc::LOCAL_PEERCRED)?;
        Ok((
            peer.cr_uid,
            get_socket_option(socket, libc::SOL_LOCAL, libc::LOCAL_PEERPID).unwrap_or(0),
        ))
    }
}

/// Reads the socket option `name` at `level`.
///
/// # Safety
///
/// `T` must be the option's type, and made of integers.
unsafe fn get_socket_option<T>(socket: BorrowedFd<'_>, level: i32, name: i32) -> io::Result<T> {
    let mut value = MaybeUninit::<T>::zeroed();
    let mut size = size_of::<T>() as libc::socklen_t;
    // SAFETY: `value` has `size` bytes, and every bit pattern is a valid `T`.
    unsafe {
        match libc::getsockopt(
            socket.as_raw_fd(),
            level,
            name,
            value.as_mut_ptr().cast(),
            &mut size,
        ) {
            0 => Ok(value.assume_init()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
