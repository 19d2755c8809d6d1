//! Admits a new connection, and runs the task that serves it.

use std::sync::Arc;
use std::time::Duration;

use baleen_proto::envelope::{ConnectionRole, HelloMessage};
use interprocess::local_socket::tokio::Stream;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, BufReader};

use super::control::serve_control_client;
use super::daemon::DaemonState;
use super::handshake::{
    ClientHandshakeError, SocketPeerInfo, read_hello, reject_connection, send_welcome,
};
use super::platform;
use super::run_mode::DaemonRunMode;
use super::upgrade::check_for_upgrade;
use crate::acp::{AcpConnection, ConnectionObserverFactory};
use crate::util::sync::{lock_mutex, run_blocking_task};
use crate::util::timeout::run_with_timeout;

const HELLO_TIMEOUT: Duration = Duration::from_secs(30);

/// The descriptor usage at which new ACP clients are refused.
const MAX_CLIENT_DESCRIPTOR_PERCENT: u64 = 75;

/// The descriptor usage at which all new connections are refused. The remaining descriptors are
/// reserved for the work of connected clients.
const MAX_CONNECTION_DESCRIPTOR_PERCENT: u64 = 85;

/// Checks the peer of `stream`, and either refuses it or spawns the task that serves it.
pub async fn accept_connection(daemon: &Arc<DaemonState>, stream: Stream) {
    let credentials = match platform::get_peer_credentials(&stream) {
        Ok(credentials) if credentials.is_same_user => credentials,
        _ => return reject_connection(stream, ClientHandshakeError::ForeignUser).await,
    };
    let descriptor_percent = platform::estimate_descriptor_percent(&stream);
    if descriptor_percent >= MAX_CONNECTION_DESCRIPTOR_PERCENT {
        return reject_connection(stream, ClientHandshakeError::DescriptorsExhausted).await;
    }
    // The comparison opens files. The accept loop awaits it, so that a burst of clients cannot
    // exhaust the descriptors with concurrent comparisons.
    let confinement_difference = run_blocking_task({
        let daemon = daemon.clone();
        move || daemon.confinement.find_difference(credentials.pid)
    })
    .await;
    let peer = SocketPeerInfo { confinement_difference, descriptor_percent };
    match platform::into_duplex(stream).map(tokio::io::split) {
        Ok((input, output)) => {
            daemon.client_tasks.spawn(serve_connection(daemon.clone(), peer, input, output));
        }
        Err(error) => tracing::warn!("cannot register a client's socket: {error}"),
    }
}

/// Performs the handshake, and serves the client until it disconnects or the daemon stops.
pub async fn serve_connection(
    daemon: Arc<DaemonState>,
    peer: SocketPeerInfo,
    input: impl AsyncRead + Send + Unpin + 'static,
    mut output: impl AsyncWrite + Send + Unpin + 'static,
) {
    let mut input = BufReader::new(input);
    if let Some(hello) = perform_handshake(&daemon, peer, &mut input, &mut output).await {
        match hello.role {
            ConnectionRole::Acp => serve_acp_client(&daemon, *hello, input, output).await,
            // Boxing keeps this large future out of the task of every ACP client.
            ConnectionRole::Control => {
                Box::pin(serve_control_client(&daemon, peer, input, output)).await;
            }
        }
    }
    if daemon.mode == DaemonRunMode::Standalone {
        daemon.request_stop(Duration::ZERO);
    }
}

/// Reads the hello and responds to it. Returns the hello if the client was accepted.
async fn perform_handshake(
    daemon: &DaemonState,
    peer: SocketPeerInfo,
    input: &mut (impl AsyncBufRead + Unpin),
    output: &mut (impl AsyncWrite + Unpin),
) -> Option<Box<HelloMessage>> {
    let read = run_with_timeout(HELLO_TIMEOUT, read_hello(input));
    let Some(Ok(Some(hello))) = daemon.shutdown.stop.run_until_cancelled(read).await else {
        return None;
    };
    match hello.and_then(|hello| check_admission(daemon, hello.role, peer).map(|()| hello)) {
        Ok(hello) => {
            send_welcome(output, peer).await.ok()?;
            Some(hello)
        }
        Err(error) => {
            reject_connection(output, error).await;
            None
        }
    }
}

/// Applies the limits on ACP clients. A control client is exempt, so that an operator can always
/// stop the daemon.
fn check_admission(
    daemon: &DaemonState,
    role: ConnectionRole,
    peer: SocketPeerInfo,
) -> Result<(), ClientHandshakeError> {
    if role == ConnectionRole::Control {
        return Ok(());
    }
    if peer.descriptor_percent >= MAX_CLIENT_DESCRIPTOR_PERCENT {
        return Err(ClientHandshakeError::DescriptorsExhausted);
    }
    peer.check_confinement()?;
    if lock_mutex(&daemon.connections).len() >= daemon.max_connections {
        return Err(ClientHandshakeError::TooManyConnections(daemon.max_connections));
    }
    Ok(())
}

async fn serve_acp_client(
    daemon: &Arc<DaemonState>,
    hello: HelloMessage,
    input: impl AsyncBufRead + Unpin,
    output: impl AsyncWrite + Send + Unpin + 'static,
) {
    check_for_upgrade(daemon, &hello.build);
    let id = daemon.allocate_connection_id();
    let observer = daemon.observer.clone();
    let observer_factory: ConnectionObserverFactory = Box::new(move |label, settings, stderr| {
        observer.observe_connection(id, label, settings, stderr)
    });
    let connection =
        AcpConnection::new(id, daemon.services.clone(), hello, observer_factory, &daemon.shutdown);
    let peer = connection.get_peer().clone();
    daemon.writer_tasks.spawn({
        let peer = peer.clone();
        async move { peer.run_writer(output).await }
    });

    lock_mutex(&daemon.connections).insert(id, connection.clone());
    let final_message = connection.serve_client(input).await;
    let final_message = final_message.unwrap_or_else(|| daemon.build_shutdown_message());
    lock_mutex(&daemon.connections).remove(&id);
    drop(connection);
    tracing::info!(connection = id.0, "client disconnected");
    peer.send_envelope(&final_message);
    peer.close_output();
}
