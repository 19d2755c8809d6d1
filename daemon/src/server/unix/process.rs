//! The state of the daemon's process: inherited attributes, signals, readiness and memory.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::RawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use baleen_proto::connect::READY_MESSAGE;
use rustix::fs::Mode;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::server::run_mode::DaemonRunMode;

/// The highest soft descriptor limit that the daemon sets.
const MAX_DESCRIPTOR_LIMIT: u64 = 1 << 20;

/// The descriptor limit where there is no hard one. macOS reports none, but rejects more than this.
const OPEN_MAX: u64 = 10_240;

/// The signals that request a shutdown: `SIGTERM` and `SIGINT`.
pub struct ShutdownSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl ShutdownSignals {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    pub async fn wait_for_signal(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}

/// Resets the state that was inherited from the parent process, and raises the descriptor limit.
/// It must run before any descriptor is opened.
pub fn prepare_process(mode: DaemonRunMode) {
    if matches!(mode, DaemonRunMode::OnDemand | DaemonRunMode::Standalone) {
        close_inherited_descriptors();
    }
    // SAFETY: `sigemptyset` initialises `empty_set`, and no handler is installed.
    unsafe {
        let mut empty_set = std::mem::zeroed();
        libc::sigemptyset(&raw mut empty_set);
        libc::sigprocmask(libc::SIG_SETMASK, &raw const empty_set, std::ptr::null_mut());
        // If `SIGCHLD` stayed ignored, the kernel would discard the exit status of every child.
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        // A write beyond the file size limit must fail instead of killing the daemon.
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
    }
    rustix::process::umask(Mode::RWXG | Mode::RWXO);
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raised_limit = maximum.unwrap_or(OPEN_MAX).min(MAX_DESCRIPTOR_LIMIT);
    if current.is_some_and(|current| current < raised_limit) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(raised_limit), maximum });
    }
}

/// Notifies systemd of readiness, and then sends watchdog keep-alives if they are enabled.
pub async fn report_to_service_manager() {
    let _ = sd_notify::notify(&[NotifyState::Ready]);
    let Some(watchdog_timeout) = sd_notify::watchdog_enabled() else { return };
    loop {
        tokio::time::sleep(watchdog_timeout / 2).await;
        let _ = sd_notify::notify(&[NotifyState::Watchdog]);
    }
}

/// Signals readiness to the client that started the daemon, and closes the stderr pipe to it.
pub fn report_ready() {
    let _ = io::stderr().write_all(READY_MESSAGE.as_bytes());
    if let Ok(null) = File::options().write(true).open("/dev/null") {
        let _ = rustix::stdio::dup2_stderr(null);
    }
}

/// Whether `path` still refers to `file`. Errors other than a missing `path` count as `true`.
pub fn is_same_file(file: &File, path: &Path) -> bool {
    match (file.metadata(), path.metadata()) {
        (Ok(opened), Ok(current)) => opened.dev() == current.dev() && opened.ino() == current.ino(),
        (_, Err(error)) => error.kind() != io::ErrorKind::NotFound,
        (Err(_), _) => true,
    }
}

/// Returns freed heap memory to the operating system, which glibc otherwise retains.
pub fn release_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `malloc_trim` has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Closes every descriptor above stderr. A client would never read EOF from a pipe that stayed
/// open in the daemon.
fn close_inherited_descriptors() {
    let entries = fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let descriptors: Vec<RawFd> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in descriptors.into_iter().filter(|&descriptor| descriptor > 2) {
        // SAFETY: no value in this process owns a descriptor yet, and the listing is already closed.
        unsafe { libc::close(descriptor) };
    }
}
