//! The client's side of the handshake: one hello, and one response.

use std::io::{self, Read, Write};

use super::error::DaemonConnectError;
use crate::envelope::{
    ClientEnvelope, DaemonEnvelope, HelloMessage, parse_envelope, write_envelope,
};

/// Which requests a daemon accepts from this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ControlAccessLevel {
    Full,
    /// Only the requests that are allowed across sandboxes, since the daemon is in another one.
    Restricted,
}

/// Writes `hello` to `writer` and reads the response. It reads no byte beyond the response's line.
pub fn perform_handshake(
    reader: &mut impl Read,
    writer: &mut impl Write,
    hello: &HelloMessage,
) -> Result<ControlAccessLevel, DaemonConnectError> {
    let mut request = Vec::new();
    write_envelope(&mut request, &ClientEnvelope::Hello(Box::new(hello.clone())));
    // A daemon may refuse and close the connection without reading. Its reason is still readable.
    let _ = writer.write_all(&request);

    let response = read_line_unbuffered(reader).map_err(|error| match error.kind() {
        io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => DaemonConnectError::TimedOut,
        _ => DaemonConnectError::Disconnected,
    })?;
    match parse_envelope(&response).and_then(Result::ok) {
        Some(DaemonEnvelope::Welcome { confined: true, .. }) => Ok(ControlAccessLevel::Restricted),
        Some(DaemonEnvelope::Welcome { .. }) => Ok(ControlAccessLevel::Full),
        Some(DaemonEnvelope::Refused { reason, confined: true }) => {
            Err(DaemonConnectError::Confined(reason))
        }
        Some(DaemonEnvelope::Refused { reason, .. }) => Err(DaemonConnectError::Refused(reason)),
        _ => Err(DaemonConnectError::InvalidResponse),
    }
}

fn read_line_unbuffered(reader: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    while !line.ends_with(b"\n") {
        let mut byte = [0];
        reader.read_exact(&mut byte)?;
        line.extend(byte);
    }
    Ok(line)
}
