//! The daemon's process state and named pipe on Windows.

use std::fs::File;
use std::io::{self, Write};
use std::os::windows::io::AsRawHandle;
use std::path::Path;

use baleen_proto::connect::{DaemonAddress, PeerCredentials, READY_MESSAGE};
use interprocess::local_socket::ListenerOptions;
use interprocess::local_socket::tokio::{Listener, Stream};
use interprocess::os::windows::local_socket::ListenerOptionsExt;
use tokio::signal::windows::{CtrlBreak, CtrlC, ctrl_break, ctrl_c};
use windows_sys::Win32::Foundation::CloseHandle;
use windows_sys::Win32::System::Console::{STD_ERROR_HANDLE, SetStdHandle};

use super::run_mode::DaemonRunMode;

/// The console events that request a shutdown.
pub struct ShutdownSignals {
    ctrl_c: CtrlC,
    ctrl_break: CtrlBreak,
}

impl ShutdownSignals {
    pub fn new() -> io::Result<Self> {
        Ok(Self { ctrl_c: ctrl_c()?, ctrl_break: ctrl_break()? })
    }

    pub async fn wait_for_signal(&mut self) {
        tokio::select! {
            _ = self.ctrl_c.recv() => {}
            _ = self.ctrl_break.recv() => {}
        }
    }
}

/// Does nothing: on Windows the parent process prevents the inheritance of its handles.
pub fn prepare_process(_mode: DaemonRunMode) {}

/// Creates the pipe, which rejects remote clients. Fails if another process has taken its name.
pub fn bind_listener(address: &DaemonAddress) -> io::Result<Listener> {
    let options = ListenerOptions::new().name(address.to_socket_name()?);
    options.security_descriptor(DaemonAddress::build_security_descriptor()?).create_tokio()
}

/// Returns `None`, since Windows has no socket activation.
pub fn take_inherited_listener() -> io::Result<Option<Listener>> {
    Ok(None)
}

pub fn get_peer_credentials(stream: &Stream) -> io::Result<PeerCredentials> {
    PeerCredentials::from_socket(stream)
}

/// Returns `stream` unchanged.
pub fn into_duplex(stream: Stream) -> io::Result<Stream> {
    Ok(stream)
}

/// Returns 0, since clients cannot reach the limit on handles.
pub fn estimate_descriptor_percent(_stream: &Stream) -> u64 {
    0
}

/// Signals readiness to the client that started the daemon, and closes the stderr pipe to it.
pub fn report_ready() {
    let _ = io::stderr().write_all(READY_MESSAGE.as_bytes());
    let pipe = io::stderr().as_raw_handle();
    // SAFETY: the standard library looks the handle up for each write, so no copy of it remains.
    unsafe {
        SetStdHandle(STD_ERROR_HANDLE, std::ptr::null_mut());
        CloseHandle(pipe);
    }
}

/// Does nothing: Baleen has no service on Windows.
pub async fn report_to_service_manager() {}

/// Whether `path` exists. The standard library does not expose a file's identity on Windows.
pub fn is_same_file(_file: &File, path: &Path) -> bool {
    path.try_exists().unwrap_or(true)
}

/// Does nothing: the Windows heap releases memory by itself.
pub fn release_free_memory() {}
