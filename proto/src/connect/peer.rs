//! The identity of the process at the other end of a connection.

/// The identity of a peer process, as the operating system reports it.
pub struct PeerCredentials {
    pub is_same_user: bool,
    /// `None` if the peer is outside the pid namespace of this process.
    pub pid: Option<u32>,
}
