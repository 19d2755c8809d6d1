//! Creates the listening socket, and inspects accepted connections.

use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

use baleen_proto::connect::{DaemonAddress, PeerCredentials};
use interprocess::local_socket::ListenerOptions;
use interprocess::local_socket::tokio::{Listener, Stream};
use interprocess::os::unix::uds_local_socket::tokio::Listener as UnixListener;
use rustix::net::{AddressFamily, getsockname};
use rustix::process::{Resource, getrlimit};

/// Listens on `address`. Only the holder of the daemon lock may call this.
pub fn bind_listener(address: &DaemonAddress) -> io::Result<Listener> {
    address.prepare_socket_path()?;
    ListenerOptions::new().name(address.to_socket_name()?).reclaim_name(false).create_tokio()
}

/// Takes ownership of the socket that systemd passed in `LISTEN_FDS`, if any. Call it only once.
pub fn take_inherited_listener() -> io::Result<Option<Listener>> {
    let Some(descriptor) = sd_notify::listen_fds()?.next() else { return Ok(None) };
    // SAFETY: the descriptor is open, and systemd transferred its ownership to this process.
    let socket = unsafe { OwnedFd::from_raw_fd(descriptor) };
    // The kernel reports peer credentials only for Unix sockets.
    if getsockname(&socket)?.address_family() != AddressFamily::UNIX {
        return Err(io::Error::other(format!("descriptor {descriptor} is not a Unix socket")));
    }
    Ok(Some(UnixListener::try_from(socket)?.into()))
}

pub fn get_peer_credentials(Stream::UdSocket(socket): &Stream) -> io::Result<PeerCredentials> {
    PeerCredentials::from_socket(socket)
}

/// Returns the descriptor number of a newly accepted socket as a percentage of the descriptor limit.
///
/// The kernel assigns the lowest free number, so at least that percentage is in use.
pub fn estimate_descriptor_percent(Stream::UdSocket(socket): &Stream) -> u64 {
    let descriptor = u64::from(socket.as_fd().as_raw_fd().cast_unsigned());
    getrlimit(Resource::Nofile).current.map_or(0, |limit| descriptor * 100 / limit.max(1))
}
