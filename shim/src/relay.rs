//! Forwards lines between stdio and the daemon, and reconnects when the daemon exits.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use baleen_proto::connect::{DaemonConnectError, DaemonConnection};
use baleen_proto::envelope::{ClientEnvelope, DaemonEnvelope, parse_envelope, write_envelope};
use baleen_proto::lines::{LineSplitter, MAX_FRAME_BYTES};
use baleen_proto::outgoing::OutgoingLineKind;
use baleen_proto::rpc::{FrameHeader, RpcError};

use crate::connector::DaemonConnector;
use crate::open_requests::{OpenRequestTracker, RequestFailureScope, SharedFrameLine};
use crate::stderr::StderrWriter;

/// The prefix of every notification from the daemon. Such lines are forwarded without parsing.
const NOTIFICATION_PREFIX: &[u8] = br#"{"jsonrpc":"2.0","method""#;

/// The capacity of a pipe. Only the pages that are filled become resident.
const INPUT_BUFFER_BYTES: usize = 64 << 10;

/// Kept small, because the complete buffer becomes resident in every shim.
const OUTPUT_BUFFER_BYTES: usize = 16 << 10;

const MAX_RECONNECT_ATTEMPTS: u32 = 5;

/// After more than this number of consecutive crashes, each within [`RAPID_CRASH_WINDOW`] of
/// connecting, the next daemon is started only on demand.
const MAX_RAPID_CRASHES: u32 = 3;
const RAPID_CRASH_WINDOW: Duration = Duration::from_secs(5);

/// The state that the stdin thread shares with the main thread, which reads from the daemon.
#[derive(Default)]
struct StdioRelay {
    /// Locked during each write, so that its holder sees exactly which requests were delivered.
    uplink: Mutex<ClientToDaemonState>,
    uplink_changed: Condvar,
    open_requests: Mutex<OpenRequestTracker>,
}

/// The state of the direction from the client to the daemon.
#[derive(Default)]
struct ClientToDaemonState {
    /// `None` while no daemon is connected.
    writer: Option<Box<dyn Write + Send>>,
    has_undelivered_request: bool,
    is_stdin_closed: bool,
}

/// Why a connection to a daemon ended.
enum DisconnectReason {
    /// The shim must exit with this code.
    Exit(u8),
    /// The daemon shut down after responding to every request that it had started.
    Shutdown(ReconnectPolicy),
    Crash,
}

/// When to connect to the next daemon.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ReconnectPolicy {
    Immediate,
    /// When a request is open.
    OnDemand,
}

/// Serves the client until it or the daemon ends the connection, and returns the exit code.
pub fn run_relay(mut connector: DaemonConnector) -> Result<u8, DaemonConnectError> {
    let relay = Arc::<StdioRelay>::default();
    let mut stderr = StderrWriter::default();
    let mut reader = relay.attach_connection(connector.connect_daemon(&mut stderr)?);
    thread::spawn({
        let relay = relay.clone();
        move || relay.forward_stdin()
    });

    let mut rapid_crash_count = 0;
    loop {
        let connected_at = Instant::now();
        let policy = match relay.forward_output(reader, &mut connector, &mut stderr) {
            DisconnectReason::Exit(code) => {
                relay.try_detach_connection(&mut connector);
                return Ok(code);
            }
            DisconnectReason::Shutdown(policy) => {
                relay.detach_connection(&mut connector);
                policy
            }
            DisconnectReason::Crash => {
                relay.detach_connection(&mut connector);
                relay.report_crash(&mut stderr);
                let is_rapid = connected_at.elapsed() < RAPID_CRASH_WINDOW;
                rapid_crash_count = if is_rapid { rapid_crash_count + 1 } else { 1 };
                if rapid_crash_count <= MAX_RAPID_CRASHES {
                    ReconnectPolicy::Immediate
                } else {
                    ReconnectPolicy::OnDemand
                }
            }
        };
        if !relay.wait_for_pending_request(policy) {
            return Ok(0);
        }
        let connection =
            reconnect_with_backoff(&mut connector, &mut stderr).inspect_err(|error| {
                relay.fail_requests(RequestFailureScope::All, &error.to_string())
            })?;
        reader = relay.attach_connection(connection);
    }
}

fn reconnect_with_backoff(
    connector: &mut DaemonConnector,
    stderr: &mut StderrWriter,
) -> Result<DaemonConnection, DaemonConnectError> {
    for attempt in 1..MAX_RECONNECT_ATTEMPTS {
        if let Ok(connection) = connector.connect_daemon(stderr) {
            return Ok(connection);
        }
        connector.reap_standalone_daemon();
        thread::sleep(Duration::from_millis(50 << attempt));
    }
    connector.connect_daemon(stderr)
}

impl StdioRelay {
    /// Resends the open requests on `connection`, makes it the uplink, and returns its reader.
    fn attach_connection(&self, connection: DaemonConnection) -> Box<dyn Read> {
        let DaemonConnection { reader, mut writer, .. } = connection;
        let mut uplink = lock_mutex(&self.uplink);
        let mut resent_frames = lock_mutex(&self.open_requests).prepare_resend();
        if uplink.is_stdin_closed {
            write_envelope(&mut resent_frames, &ClientEnvelope::End);
        }
        // If the write fails, `reader` reaches its end too, which is handled as a crash.
        let _ = writer.write_all(&resent_frames);
        uplink.writer = Some(writer);
        uplink.has_undelivered_request = false;
        self.uplink_changed.notify_all();
        reader
    }

    /// Closes the uplink, and waits for a standalone daemon to exit.
    fn detach_connection(&self, connector: &mut DaemonConnector) {
        lock_mutex(&self.uplink).writer = None;
        connector.reap_standalone_daemon();
    }

    /// Detaches the connection unless the stdin thread, which may be blocked in a write, has locked
    /// the uplink. In that case the exit of the process closes the connection.
    fn try_detach_connection(&self, connector: &mut DaemonConnector) {
        let Ok(mut uplink) = self.uplink.try_lock() else { return };
        uplink.writer = None;
        drop(uplink);
        connector.reap_standalone_daemon();
    }

    /// Blocks until `policy` calls for a new connection. Returns `false` if the shim should exit
    /// instead, because stdin is closed and no request is open.
    fn wait_for_pending_request(&self, policy: ReconnectPolicy) -> bool {
        if !lock_mutex(&self.open_requests).is_empty() {
            return true;
        }
        let is_idle = |uplink: &mut ClientToDaemonState| {
            policy == ReconnectPolicy::OnDemand
                && !uplink.has_undelivered_request
                && !uplink.is_stdin_closed
        };
        let uplink = self.uplink_changed.wait_while(lock_mutex(&self.uplink), is_idle);
        !uplink.unwrap_or_else(PoisonError::into_inner).is_stdin_closed
    }

    /// Warns on `stderr`, and fails each request that the crashed daemon may have started.
    fn report_crash(&self, stderr: &mut StderrWriter) {
        stderr
            .write_line("[warning] the daemon stopped unexpectedly; its sessions will be restored");
        self.fail_requests(
            RequestFailureScope::Delivered,
            "the Baleen daemon stopped unexpectedly. The session is restored: send this again",
        );
    }

    /// Sends the client an error response with `message` for each open request in `scope`.
    fn fail_requests(&self, scope: RequestFailureScope, message: &str) {
        let error = RpcError::new_internal(message);
        let uplink = lock_mutex(&self.uplink);
        let responses = lock_mutex(&self.open_requests).fail_requests(scope, &error);
        drop(uplink);
        let _ = write_stdout(&responses);
    }

    /// Sends each line of stdin to the daemon, followed by [`ClientEnvelope::End`].
    fn forward_stdin(&self) {
        let mut stdin = BufReader::with_capacity(INPUT_BUFFER_BYTES, io::stdin().lock());
        let mut splitter = LineSplitter::new(MAX_FRAME_BYTES);
        while let Ok(Some(line)) = splitter.read_line(&mut stdin) {
            let (kind, line) = OutgoingLineKind::classify_line(line);
            self.send_line(kind, &Arc::new(line));
        }
        let mut uplink = lock_mutex(&self.uplink);
        uplink.is_stdin_closed = true;
        if let Some(writer) = &mut uplink.writer {
            let mut line = Vec::new();
            write_envelope(&mut line, &ClientEnvelope::End);
            let _ = writer.write_all(&line);
        }
        self.uplink_changed.notify_all();
    }

    /// Writes `line` to the daemon. If that fails for a request, blocks until it has been resent.
    fn send_line(&self, kind: OutgoingLineKind, line: &SharedFrameLine) {
        let mut uplink = lock_mutex(&self.uplink);
        let is_request = matches!(kind, OutgoingLineKind::Request(_));
        match kind {
            OutgoingLineKind::Request(id) => {
                lock_mutex(&self.open_requests).add_request(id, line.clone());
            }
            OutgoingLineKind::Cancellation => {
                lock_mutex(&self.open_requests).add_cancellation(line.clone());
            }
            OutgoingLineKind::Other => {}
        }
        if let Some(writer) = &mut uplink.writer
            && writer.write_all(line).is_ok()
        {
            return;
        }
        uplink.writer = None;
        // Other frames refer to the state of the previous daemon, so they do not start a new one.
        if is_request {
            lock_mutex(&self.open_requests).mark_last_request_undelivered();
            uplink.has_undelivered_request = true;
            self.uplink_changed.notify_all();
            drop(self.uplink_changed.wait_while(uplink, |uplink| uplink.has_undelivered_request));
        }
    }

    /// Copies complete frames from `reader` to stdout until the connection ends. Frames that arrive
    /// together are written together.
    fn forward_output(
        &self,
        reader: impl Read,
        connector: &mut DaemonConnector,
        stderr: &mut StderrWriter,
    ) -> DisconnectReason {
        let mut reader = BufReader::with_capacity(OUTPUT_BUFFER_BYTES, reader);
        let mut frames = Vec::new();
        loop {
            let line_start = frames.len();
            let _ = reader.read_until(b'\n', &mut frames);
            let mut disconnect_reason = None;
            match frames[line_start..].strip_suffix(b"\n") {
                Some(line) if line.starts_with(NOTIFICATION_PREFIX) => {}
                Some(line) => match parse_envelope(line) {
                    Some(parsed) => {
                        frames.truncate(line_start);
                        if let Ok(envelope) = parsed {
                            disconnect_reason = handle_envelope(envelope, connector, stderr);
                        }
                    }
                    None => self.record_response(line),
                },
                None => {
                    frames.truncate(line_start);
                    disconnect_reason = Some(DisconnectReason::Crash);
                }
            }
            if disconnect_reason.is_some() || !reader.buffer().contains(&b'\n') {
                if write_stdout(&frames).is_err() {
                    // The client has exited. The daemon detects that when the connection closes.
                    return DisconnectReason::Exit(0);
                }
                frames.clear();
                frames.shrink_to(OUTPUT_BUFFER_BYTES);
            }
            if let Some(reason) = disconnect_reason {
                return reason;
            }
        }
    }

    /// Completes the matching open request if `frame` is a response.
    fn record_response(&self, frame: &[u8]) {
        if let FrameHeader { id: Some(id), is_response: true } = FrameHeader::from_prefix(frame) {
            lock_mutex(&self.open_requests).complete_request(&id);
        }
    }
}

/// Handles a message that is addressed to the shim. Returns a reason if it ends the connection.
fn handle_envelope(
    envelope: DaemonEnvelope,
    connector: &mut DaemonConnector,
    stderr: &mut StderrWriter,
) -> Option<DisconnectReason> {
    match envelope {
        DaemonEnvelope::Stderr { line } => stderr.write_line(&line),
        DaemonEnvelope::Ticket { key, value } => connector.update_ticket(key, value),
        DaemonEnvelope::Exit { code } => return Some(DisconnectReason::Exit(code)),
        DaemonEnvelope::Leaving { restart, program } => {
            if let Some(program) = program {
                connector.set_daemon_program(program);
            }
            let policy =
                if restart { ReconnectPolicy::Immediate } else { ReconnectPolicy::OnDemand };
            return Some(DisconnectReason::Shutdown(policy));
        }
        DaemonEnvelope::Welcome { .. }
        | DaemonEnvelope::Refused { .. }
        | DaemonEnvelope::Unknown => {}
    }
    None
}

fn write_stdout(frames: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(frames)?;
    stdout.flush()
}

/// Locks `mutex` even if it is poisoned.
fn lock_mutex<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
