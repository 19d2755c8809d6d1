//! The buffer of frames that wait to be written to a client.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use tokio::io::AsyncWrite;

/// A frame above this size is serialised on a blocking thread.
pub const LARGE_FRAME_BYTES: usize = 256 << 10;

/// Unread output above this size stalls the client's turns.
const CONGESTION_BYTES: usize = 256 << 10;

/// The capacity to which a buffer shrinks after it was written.
pub const RETAINED_CAPACITY: usize = 16 << 10;

pub type BoxedSocket = Box<dyn AsyncWrite + Send + Unpin>;

/// Appends one frame to a buffer.
type FrameWriter = Box<dyn FnOnce(&mut Vec<u8>) + Send>;

/// A sequence of frames in output order.
#[derive(Default)]
pub struct FrameBuffer {
    pub bytes: Vec<u8>,
    /// Large frames that are not serialised yet. Each has one placeholder byte in `bytes`.
    deferred: Vec<DeferredFrame>,
}

/// A frame that the writer serialises on a blocking thread.
struct DeferredFrame {
    /// The index of the frame's placeholder in [`FrameBuffer::bytes`].
    offset: usize,
    estimated_size: usize,
    write_frame: FrameWriter,
}

/// The output that the writer task has not taken yet.
#[derive(Default)]
pub struct OutgoingFrameQueue {
    pub frames: FrameBuffer,
    /// The number of bytes in `frames` that are responses.
    pub response_bytes: usize,
    pub is_closed: bool,
    /// The socket, while the writer task has nothing to write.
    pub idle_socket: Option<BoxedSocket>,
}

impl FrameBuffer {
    /// Appends the frame that `write_frame` produces, or defers it if `estimated_size` is large.
    pub fn push_sized_frame(
        &mut self,
        estimated_size: usize,
        write_frame: impl FnOnce(&mut Vec<u8>) + Send + 'static,
    ) {
        if estimated_size <= LARGE_FRAME_BYTES {
            return write_frame(&mut self.bytes);
        }
        let offset = self.bytes.len();
        let write_frame = Box::new(write_frame);
        self.deferred.push(DeferredFrame { offset, estimated_size, write_frame });
        self.bytes.push(0);
    }

    /// Returns whether the frames are enough unread output to stall the client's turns.
    pub fn is_congested(&self) -> bool {
        self.bytes.len() > CONGESTION_BYTES || self.has_deferred_frames()
    }

    pub fn has_deferred_frames(&self) -> bool {
        !self.deferred.is_empty()
    }

    /// Returns the same frames, with each deferred one serialised in place of its placeholder.
    pub fn serialize_deferred_frames(self) -> Self {
        let deferred_size: usize = self.deferred.iter().map(|frame| frame.estimated_size).sum();
        let mut bytes = Vec::with_capacity(self.bytes.len() + deferred_size);
        let mut start = 0;
        for DeferredFrame { offset, write_frame, .. } in self.deferred {
            bytes.extend_from_slice(&self.bytes[start..offset]);
            write_frame(&mut bytes);
            start = offset + 1;
        }
        bytes.extend_from_slice(&self.bytes[start..]);
        Self { bytes, deferred: Vec::new() }
    }
}

impl OutgoingFrameQueue {
    /// Appends the frames that `write_frames` produces. If no other output precedes them, also
    /// writes as much of them as the socket accepts without blocking.
    pub fn push_and_try_write_frames(&mut self, write_frames: impl FnOnce(&mut Vec<u8>)) {
        let bytes = &mut self.frames.bytes;
        let was_empty = bytes.is_empty();
        write_frames(bytes);
        // The writer task writes the remainder, and thereby also detects an error.
        if was_empty
            && let Some(socket) = &mut self.idle_socket
            && let Poll::Ready(Ok(written_count)) =
                Pin::new(socket).poll_write(&mut Context::from_waker(Waker::noop()), bytes)
        {
            bytes.drain(..written_count);
            bytes.shrink_to(RETAINED_CAPACITY);
        }
    }
}
