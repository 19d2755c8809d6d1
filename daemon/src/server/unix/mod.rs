//! The daemon's process state and sockets on Unix.

mod duplex;
mod process;
mod socket;

pub use self::duplex::into_duplex;
pub use self::process::{
    ShutdownSignals, is_same_file, prepare_process, release_free_memory, report_ready,
    report_to_service_manager,
};
pub use self::socket::{
    bind_listener, estimate_descriptor_percent, get_peer_credentials, take_inherited_listener,
};
