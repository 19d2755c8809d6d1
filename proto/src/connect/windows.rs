//! The pipe address, peer credentials and detached processes on Windows.

use std::io;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::os::windows::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{ChildStderr, Command};
use std::ptr::null_mut;

use interprocess::local_socket::traits::StreamCommon;
use interprocess::local_socket::{GenericFilePath, Name, Stream, ToFsName};
use interprocess::os::windows::security_descriptor::SecurityDescriptor;
use widestring::{U16CStr, U16CString};
use windows_sys::Win32::Foundation::{HANDLE_FLAG_INHERIT, LocalFree, SetHandleInformation};
use windows_sys::Win32::Security::Authorization::ConvertSidToStringSidW;
use windows_sys::Win32::Security::{
    GetTokenInformation, SID_AND_ATTRIBUTES, TOKEN_INFORMATION_CLASS, TOKEN_QUERY,
    TokenIntegrityLevel, TokenUser,
};
use windows_sys::Win32::System::Threading::{
    CREATE_BREAKAWAY_FROM_JOB, CREATE_NEW_PROCESS_GROUP, DETACHED_PROCESS, OpenProcess,
    OpenProcessToken, PROCESS_QUERY_LIMITED_INFORMATION,
};

use super::hash::hash_fnv1a;
use super::peer::PeerCredentials;
use super::service_manager::ServiceManager;
use crate::home::BaleenHome;

/// The name of the pipe on which the daemon of a home listens.
pub struct DaemonAddress(PathBuf);

/// The access token of a process.
pub struct AccessToken(OwnedHandle);

impl DaemonAddress {
    /// Returns the address for `home`, whose run directory must exist.
    pub fn from_home(home: &BaleenHome) -> io::Result<Self> {
        let directory = home.get_run_dir().canonicalize()?;
        let hash = hash_fnv1a(directory.as_os_str().as_encoded_bytes());
        Ok(Self(format!(r"\\.\pipe\baleen-{hash:016x}").into()))
    }

    pub fn to_socket_name(&self) -> io::Result<Name<'_>> {
        self.0.as_path().to_fs_name::<GenericFilePath>()
    }

    pub fn as_path(&self) -> &Path {
        &self.0
    }

    /// Returns `true`: a pipe exists for as long as its listener does.
    pub fn has_socket_file(&self) -> bool {
        true
    }

    /// Builds a security descriptor that grants access to this user only.
    pub fn build_security_descriptor() -> io::Result<SecurityDescriptor> {
        let user = AccessToken::from_pid(std::process::id())?.read_user()?;
        SecurityDescriptor::deserialize(&U16CString::from_str_truncate(format!(
            "D:P(A;;GA;;;{user})"
        )))
    }
}

impl PeerCredentials {
    /// Returns the credentials of the process at the other end of `pipe`. Any user can create a
    /// pipe with an unused name, so clients must check them too.
    pub fn from_socket(pipe: &impl StreamCommon) -> io::Result<Self> {
        let pid = pipe.peer_creds()?.pid();
        let user =
            pid.and_then(|pid| AccessToken::from_pid(pid).and_then(|token| token.read_user()).ok());
        Ok(Self {
            is_same_user: user == Some(AccessToken::from_pid(std::process::id())?.read_user()?),
            pid,
        })
    }
}

impl AccessToken {
    pub fn from_pid(pid: u32) -> io::Result<Self> {
        // SAFETY: each call takes integers or an open handle, and each returned handle is checked
        // before it is given one owner.
        unsafe {
            let process = OpenProcess(PROCESS_QUERY_LIMITED_INFORMATION, 0, pid);
            check_success(!process.is_null())?;
            let process = OwnedHandle::from_raw_handle(process);
            let mut token = null_mut();
            check_success(OpenProcessToken(process.as_raw_handle(), TOKEN_QUERY, &mut token) != 0)?;
            Ok(Self(OwnedHandle::from_raw_handle(token)))
        }
    }

    pub fn read_integrity_level(&self) -> io::Result<String> {
        self.read_sid(TokenIntegrityLevel)
    }

    fn read_user(&self) -> io::Result<String> {
        self.read_sid(TokenUser)
    }

    /// Reads the SID for `class`, whose data is one `SID_AND_ATTRIBUTES` followed by the SID that
    /// it points to.
    fn read_sid(&self, class: TOKEN_INFORMATION_CLASS) -> io::Result<String> {
        // The buffer is aligned for a pointer, and fits the longest SID, which has 68 bytes.
        let mut information = [0_u64; 16];
        let token = self.0.as_raw_handle();
        let size = size_of_val(&information) as u32;
        let buffer = information.as_mut_ptr();
        let mut written_bytes = 0;
        let mut text = null_mut();
        // SAFETY: `buffer` has `size` bytes and is read only after it is filled. `text` is a
        // null-terminated string that is copied before it is freed.
        unsafe {
            check_success(
                GetTokenInformation(token, class, buffer.cast(), size, &mut written_bytes) != 0,
            )?;
            let sid = (*buffer.cast::<SID_AND_ATTRIBUTES>()).Sid;
            check_success(ConvertSidToStringSidW(sid, &mut text) != 0)?;
            let sid = U16CStr::from_ptr_str(text).to_string_lossy();
            LocalFree(text.cast());
            Ok(sid)
        }
    }
}

/// Returns the credentials of the process that created the pipe.
pub fn get_server_credentials(stream: &Stream) -> io::Result<PeerCredentials> {
    PeerCredentials::from_socket(stream)
}

/// Returns `None`, since Baleen has no service on Windows.
pub fn find_service_manager() -> Option<ServiceManager> {
    None
}

/// Makes `command` independent of the working directory and standard handles of this process. A
/// child would otherwise inherit every inheritable handle.
pub fn isolate_command(command: &mut Command) {
    // Winsock does not start without this variable.
    if let Some(root) = std::env::var_os("SystemRoot") {
        command.current_dir(&root).env("SystemRoot", &root);
    }
    for handle in
        [io::stdin().as_raw_handle(), io::stdout().as_raw_handle(), io::stderr().as_raw_handle()]
    {
        // SAFETY: the call changes one flag, and fails harmlessly for an invalid handle.
        unsafe { SetHandleInformation(handle, HANDLE_FLAG_INHERIT, 0) };
    }
}

/// Does nothing: a Windows console has no job control.
pub fn disable_job_control(_command: &mut Command) {}

/// Starts `command` without a console, and outside the client's job if the job allows that. Returns
/// its stderr.
pub fn spawn_detached(command: &mut Command) -> io::Result<ChildStderr> {
    const DETACHED: u32 = DETACHED_PROCESS | CREATE_NEW_PROCESS_GROUP;
    let child = match command.creation_flags(DETACHED | CREATE_BREAKAWAY_FROM_JOB).spawn() {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            command.creation_flags(DETACHED).spawn()
        }
        spawned => spawned,
    };
    child?.stderr.take().ok_or_else(|| io::Error::other("the stderr of the child is not a pipe"))
}

/// Returns the last OS error unless `success` is true.
fn check_success(success: bool) -> io::Result<()> {
    if success { Ok(()) } else { Err(io::Error::last_os_error()) }
}
