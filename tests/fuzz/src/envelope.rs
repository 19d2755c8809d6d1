//! Uses the input as an envelope line, and also to generate a hello for a handshake.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use arbitrary::{Result, Unstructured};
use baleen_daemon::fuzzing::ClientEnvironment;
use baleen_proto::connect::{self, perform_handshake};
use baleen_proto::envelope::{
    self, BuildInfo, ClientEnvelope, ConnectionRole, DaemonEnvelope, HelloMessage,
    PROTOCOL_VERSION, ProcessEnvironment,
};
use baleen_proto::flags::ClientFlags;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::expect_single_line;

pub fn check_envelope(input: &[u8]) {
    assert_round_trips::<ClientEnvelope>(input);
    assert_round_trips::<DaemonEnvelope>(input);
    if let Some(Ok(ClientEnvelope::Hello(hello))) = envelope::parse_envelope(input) {
        let reference_build =
            BuildInfo { version: "1.2.3".into(), modified: 4, ..BuildInfo::default() };
        assert!(
            !(hello.build.is_newer_than(&reference_build)
                && reference_build.is_newer_than(&hello.build))
        );
        assert!(!hello.build.is_newer_than(&hello.build));
    }
    let _ = check_handshake(&mut Unstructured::new(input), input);
}

/// Asserts that a message is unchanged by a round trip, and by an unknown field.
fn assert_round_trips<T: Serialize + DeserializeOwned>(line: &[u8]) {
    let Some(Ok(message)) = envelope::parse_envelope::<T>(line) else { return };
    let first = encode_message(&message);
    assert_eq!(encode_message(&decode_message::<T>(&first)), first);
    if let Some(fields) = line.strip_prefix(b"!{") {
        let with_unknown_field = [br#"!{"later":{"type":[1.5,null]},"#, fields].concat();
        assert_eq!(encode_message(&decode_message::<T>(&with_unknown_field)), first);
    }
}

/// Asserts that any client environment reaches the daemon unchanged, and that the handshake reads
/// only the first line of `response`.
fn check_handshake(data: &mut Unstructured, response: &[u8]) -> Result<()> {
    let to_os_string = |bytes: &[u8]| OsString::from_vec(bytes.into());
    let env = data.arbitrary::<BTreeMap<&[u8], &[u8]>>()?;
    let env: Vec<_> =
        env.into_iter().map(|(name, value)| (to_os_string(name), to_os_string(value))).collect();
    let [cwd, program, config] =
        data.arbitrary::<[&[u8]; 3]>()?.map(to_os_string).map(PathBuf::from);
    let hello = HelloMessage {
        protocol: PROTOCOL_VERSION,
        role: ConnectionRole::Acp,
        build: BuildInfo { version: data.arbitrary()?, program, modified: data.arbitrary()? },
        pid: data.arbitrary()?,
        world: ProcessEnvironment {
            env: env.iter().cloned().map(|(name, value)| (name.into(), value.into())).collect(),
            cwd: cwd.clone().into_os_string().into(),
            umask: data.arbitrary()?,
            open_files: data.arbitrary()?,
        },
        flags: ClientFlags {
            label: data.arbitrary()?,
            config: Some(config),
            ..ClientFlags::default()
        },
        tickets: data.arbitrary()?,
    };

    let mut unread = response;
    let mut sent = Vec::new();
    let result = perform_handshake(&mut unread, &mut sent, &hello);
    let first = response.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
    assert_eq!(unread, &response[first.len()..]);
    match (result, first.strip_suffix(b"\n").map(envelope::parse_envelope)) {
        (Err(connect::DaemonConnectError::Disconnected), line) => assert!(line.is_none()),
        (result, line) => {
            assert_eq!(
                result.is_ok(),
                matches!(line, Some(Some(Ok(DaemonEnvelope::Welcome { .. }))))
            );
        }
    }

    let ClientEnvelope::Hello(received) = decode_message(expect_single_line(&sent)) else {
        panic!("no hello was sent")
    };
    assert_eq!((&received.build, &received.tickets), (&hello.build, &hello.tickets));
    let environment = ClientEnvironment::new(*received);
    assert!(environment.env.iter().eq(env.iter().map(|(name, value)| (&**name, &**value))));
    assert_eq!(
        (environment.cwd, environment.umask, environment.pid),
        (cwd, hello.world.umask, hello.pid)
    );
    assert_eq!(
        (environment.flags.label, environment.flags.config),
        (hello.flags.label, hello.flags.config)
    );

    let leaving = DaemonEnvelope::Leaving { restart: true, program: Some(hello.build.program) };
    assert_eq!(decode_message::<DaemonEnvelope>(&encode_message(&leaving)), leaving);
    Ok(())
}

fn encode_message(message: &impl Serialize) -> Vec<u8> {
    let mut output = Vec::new();
    envelope::write_envelope(&mut output, message);
    expect_single_line(&output).into()
}

fn decode_message<T: DeserializeOwned>(line: &[u8]) -> T {
    envelope::parse_envelope(line)
        .expect("the line has the envelope prefix")
        .expect("the message is valid")
}
