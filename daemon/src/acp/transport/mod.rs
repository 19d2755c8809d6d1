//! JSON-RPC output to one client, independent of the ACP version.

mod frame_template;
mod outbox;
mod peer;

pub use self::frame_template::FrameTemplate;
pub use self::outbox::LARGE_FRAME_BYTES;
pub use self::peer::RpcPeer;
