//! Opens a connection to the shared daemon or to a standalone one.

use std::fs::{File, TryLockError};
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use interprocess::TryClone;
use interprocess::local_socket::Stream;
use interprocess::local_socket::traits::Stream as _;

use super::confinement::{SHARE_SANDBOX, detect_sandbox};
use super::error::{DaemonConnectError, DaemonLaunchError};
use super::handshake::{ControlAccessLevel, perform_handshake};
use super::launch::{build_daemon_command, launch_daemon};
use super::platform::{self, DaemonAddress};
use super::service::UserServiceUnit;
use crate::envelope::HelloMessage;
use crate::file::open_regular_file;
use crate::home::{BaleenHome, add_path_context, create_private_dir, open_private_file};

/// A daemon that is shutting down may accept a connection and then close it, so clients retry.
const MAX_CONNECT_ATTEMPTS: usize = 5;

/// The time limit for a daemon to listen and to respond. It includes its predecessor's shutdown.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

const SERVICE_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A connection to a daemon that has accepted the hello.
pub struct DaemonConnection {
    pub reader: Box<dyn Read + Send>,
    pub writer: Box<dyn Write + Send>,
    pub access: ControlAccessLevel,
}

/// Whether to start a daemon if none is running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DaemonStartPolicy {
    IfNeeded,
    Never,
}

/// Connects to the shared daemon of `home`, and returns once it has accepted `hello`.
pub fn connect_to_daemon(
    home: &BaleenHome,
    hello: &HelloMessage,
    start_policy: DaemonStartPolicy,
) -> Result<DaemonConnection, DaemonConnectError> {
    let program = &hello.build.program;
    for _ in 0..MAX_CONNECT_ATTEMPTS {
        // With socket activation, connecting would start the service.
        if start_policy == DaemonStartPolicy::Never && !is_daemon_running(home) {
            return Err(DaemonConnectError::NotRunning);
        }
        let stream = match connect_socket(home)? {
            Some(stream) => Some(stream),
            None if start_policy == DaemonStartPolicy::Never => {
                return Err(DaemonConnectError::NotRunning);
            }
            None => start_daemon_and_connect(home, program)?,
        };
        let Some(stream) = stream else { continue };
        // This fails for named pipes, which have no timeouts.
        let _ = stream.set_recv_timeout(Some(CONNECT_TIMEOUT));
        let access = match perform_handshake(&mut &stream, &mut &stream, hello) {
            Err(DaemonConnectError::Disconnected) => continue,
            result => result?,
        };
        let _ = stream.set_recv_timeout(None);
        let writer = stream.try_clone().map_err(DaemonConnectError::SocketUnusable)?;
        return Ok(DaemonConnection { reader: Box::new(stream), writer: Box::new(writer), access });
    }
    Err(build_start_error(home, DaemonLaunchError::ExitedDuringHandshake(program.clone())))
}

/// Starts a daemon that serves only this process, and exits when the returned connection is closed.
pub fn spawn_standalone_daemon(
    home: &BaleenHome,
    hello: &HelloMessage,
) -> Result<(Child, DaemonConnection), DaemonConnectError> {
    let program = &hello.build.program;
    let mut command = build_daemon_command(home, program);
    command.arg("--stdio").stdin(Stdio::piped()).stdout(Stdio::piped());
    platform::disable_job_control(&mut command);
    let mut daemon = command.spawn().map_err(|cause| {
        build_start_error(home, DaemonLaunchError::Spawn { program: program.clone(), cause })
    })?;
    let mut reader = Box::new(daemon.stdout.take().expect("stdout is piped"));
    let mut writer = Box::new(daemon.stdin.take().expect("stdin is piped"));
    let error = match perform_handshake(&mut reader, &mut writer, hello) {
        Ok(access) => return Ok((daemon, DaemonConnection { reader, writer, access })),
        Err(DaemonConnectError::Disconnected) => {
            build_start_error(home, DaemonLaunchError::ExitedDuringHandshake(program.clone()))
        }
        Err(error) => error,
    };
    drop(writer);
    let _ = daemon.wait();
    Err(error)
}

/// Connects to the socket of `home`, or returns `None` if nothing is listening. Fails if the
/// listener belongs to another user.
pub fn connect_socket(home: &BaleenHome) -> Result<Option<Stream>, DaemonConnectError> {
    use io::ErrorKind::{ConnectionRefused, ConnectionReset, NotFound};
    let address = DaemonAddress::from_home(home);
    let stream = match address.and_then(|address| Stream::connect(address.to_socket_name()?)) {
        Ok(stream) => stream,
        Err(error) if matches!(error.kind(), NotFound | ConnectionRefused | ConnectionReset) => {
            return Ok(None);
        }
        Err(error) => {
            return Err(DaemonConnectError::SocketUnusable(add_path_context(
                &home.get_run_dir(),
                error,
            )));
        }
    };
    let server =
        platform::get_server_credentials(&stream).map_err(DaemonConnectError::SocketUnusable)?;
    if server.is_same_user { Ok(Some(stream)) } else { Err(DaemonConnectError::ForeignOwner) }
}

/// Whether a daemon holds the lock of `home`. It also returns `true` if the lock is unreadable.
fn is_daemon_running(home: &BaleenHome) -> bool {
    match open_regular_file(&home.get_lock_path(), File::options().read(true)) {
        Ok(lock) => matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)),
        Err(error) => error.kind() != io::ErrorKind::NotFound,
    }
}

/// Starts the installed service, or else `program`, and connects to its socket.
fn start_daemon_and_connect(
    home: &BaleenHome,
    program: &Path,
) -> Result<Option<Stream>, DaemonConnectError> {
    if let Some(attribute) = detect_sandbox() {
        return Err(DaemonConnectError::Confined(format!(
            "this program is confined by its {attribute}, and the shared daemon must not be \
             ({SHARE_SANDBOX}=1 starts one for this sandbox)"
        )));
    }
    // Concurrent clients wait for this lock, and all but the first then find a running daemon.
    let _start_lock = acquire_start_lock(home).map_err(DaemonConnectError::SocketUnusable)?;
    if let Some(stream) = connect_socket(home)? {
        return Ok(Some(stream));
    }
    if let Some(service) = UserServiceUnit::find_installed_service(home) {
        return start_service(home, &service).map(Some);
    }
    launch_daemon(home, program).map_err(|cause| build_start_error(home, cause))?;
    connect_socket(home)
}

fn acquire_start_lock(home: &BaleenHome) -> io::Result<File> {
    create_private_dir(&home.get_run_dir())?;
    let file = open_private_file(&home.get_start_lock_path())?;
    file.lock()?;
    Ok(file)
}

fn start_service(
    home: &BaleenHome,
    service: &UserServiceUnit,
) -> Result<Stream, DaemonConnectError> {
    let deadline = Instant::now() + CONNECT_TIMEOUT;
    while Instant::now() < deadline {
        // launchd ignores the request while the previous daemon is still shutting down.
        service.request_start().map_err(DaemonConnectError::ServiceFailed)?;
        if let Some(stream) = connect_socket(home)? {
            return Ok(stream);
        }
        std::thread::sleep(SERVICE_POLL_INTERVAL);
    }
    let message = format!("timed out after {} s waiting for its socket", CONNECT_TIMEOUT.as_secs());
    Err(DaemonConnectError::ServiceFailed(io::Error::new(io::ErrorKind::TimedOut, message)))
}

fn build_start_error(home: &BaleenHome, cause: DaemonLaunchError) -> DaemonConnectError {
    DaemonConnectError::StartFailed { cause, log_path: home.get_log_path() }
}
