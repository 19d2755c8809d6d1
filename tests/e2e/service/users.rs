//! The daemon and the shim each reject a peer of another OS user. These tests require root.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::{fs, thread};

use baleen_testkit::{CommandOutput, TestEnv, programs};

use super::assert_prompt_succeeds;

/// Runs `create_socket` as the user `nobody`, or returns `None` without root. File access still
/// uses root's identity, so only the peer check can reject the connection.
fn run_as_nobody<T: Send>(create_socket: impl FnOnce() -> T + Send) -> Option<T> {
    if !rustix::process::geteuid().is_root() {
        // The test runner would capture the output of `eprintln!`.
        std::io::stderr().write_all(b"NOT TESTED: only root can act as another user\n").unwrap();
        return None;
    }
    let switch_user_and_create = || {
        // SAFETY: the calls take integers. Unlike libc's wrappers, they affect only this thread.
        unsafe {
            assert_eq!(libc::syscall(libc::SYS_setresuid, -1, 65534, -1), 0);
            libc::syscall(libc::SYS_setfsuid, 0);
        }
        create_socket()
    };
    Some(thread::scope(|scope| scope.spawn(switch_user_and_create).join().unwrap()))
}

#[test]
fn a_process_of_another_user_is_refused() {
    let env = TestEnv::new();
    let client = env.build_client().start_client();
    let socket = env.get_socket_path();
    let Some(foreign_socket) = run_as_nobody(|| UnixStream::connect(socket).unwrap()) else {
        return;
    };

    let response = std::io::read_to_string(foreign_socket).unwrap();

    let refusal =
        r#"!{"type":"refused","reason":"the client belongs to another user than the daemon""#;
    assert!(response.starts_with(refusal), "{response}");
    assert_prompt_succeeds(&client);
}

#[test]
fn a_shim_sends_nothing_to_the_socket_of_another_user() {
    let env = TestEnv::new();
    let socket = env.get_socket_path();
    fs::create_dir(socket.parent().unwrap()).unwrap();
    let Some(listener) = run_as_nobody(|| UnixListener::bind(socket).unwrap()) else { return };

    let shim =
        CommandOutput::run_command(&mut env.build_command(programs::get_binary_path("baleen-acp")));

    assert!(shim.code == Some(1) && shim.stderr.contains("held by another user"), "{shim:?}");
    assert_eq!(listener.accept().unwrap().0.read(&mut [0]).unwrap(), 0);
}
