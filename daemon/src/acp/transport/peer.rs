//! The output side of a connection: a lossless frame queue, and the requests that await a response.

use std::collections::HashMap;
use std::sync::Mutex;

use baleen_proto::envelope::{self, DaemonEnvelope};
use baleen_proto::rpc::{self, RpcError, RpcId};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::{Notify, oneshot, watch};

use super::outbox::{BoxedSocket, FrameBuffer, OutgoingFrameQueue, RETAINED_CAPACITY};
use crate::util::sync::{lock_mutex, offload_task_if_large, run_blocking_task};

/// Unread responses above this size pause the reading of requests. Turns stall much earlier, so
/// only a client that sends many requests without reading reaches it.
const MAX_UNREAD_RESPONSE_BYTES: usize = 8 << 20;

type RawRpcResponse = Result<Box<RawValue>, RpcError>;

/// Sends notifications, responses and requests to one client. Sending never blocks.
pub struct RpcPeer {
    outbox: Mutex<OutgoingFrameQueue>,
    /// Wakes the writer task.
    output_queued: Notify,
    /// Notified when the writer task takes more than [`MAX_UNREAD_RESPONSE_BYTES`] of responses.
    responses_taken: Notify,
    congestion: watch::Sender<bool>,
    pending_requests: Mutex<PendingRpcRequests>,
}

/// The daemon's requests to which the client has not responded yet.
struct PendingRpcRequests {
    last_id: u64,
    /// The channel for each response, by request id. `None` once the client's input has ended.
    senders: Option<HashMap<u64, oneshot::Sender<RawRpcResponse>>>,
}

/// Sends `$/cancel_request` if it is dropped while its request is pending, so that the client can
/// close its dialog.
struct RpcCancelGuard<'a> {
    peer: &'a RpcPeer,
    request_id: u64,
}

impl Default for RpcPeer {
    fn default() -> Self {
        // Ids start at random, so that a late response to a crashed daemon matches no request.
        let last_id = fastrand::u64(..1 << 30);
        Self {
            outbox: Mutex::default(),
            output_queued: Notify::new(),
            responses_taken: Notify::new(),
            congestion: watch::Sender::new(false),
            pending_requests: Mutex::new(PendingRpcRequests {
                last_id,
                senders: Some(HashMap::new()),
            }),
        }
    }
}

impl RpcPeer {
    pub fn send_notification(&self, method: &str, params: &impl Serialize) {
        self.queue_frames(|out| rpc::write_notification(out, method, params));
    }

    /// Queues the frames that `write_frames` appends. Consecutive frames share one socket write.
    pub fn queue_frames(&self, write_frames: impl FnOnce(&mut Vec<u8>)) {
        self.update_outbox(|outbox| write_frames(&mut outbox.frames.bytes));
    }

    /// Queues the frame that `write_frame` appends. If `estimated_size` is large, `write_frame`
    /// runs later on a blocking thread, and the frame keeps its position in the output.
    pub fn queue_sized_frame(
        &self,
        estimated_size: usize,
        write_frame: impl FnOnce(&mut Vec<u8>) + Send + 'static,
    ) {
        self.update_outbox(|outbox| outbox.frames.push_sized_frame(estimated_size, write_frame));
    }

    /// Sends the latency-sensitive frames that `write_frames` appends. If no other output precedes
    /// them, they go to the socket without waiting for the writer task.
    pub fn send_frames_eagerly(&self, write_frames: impl FnOnce(&mut Vec<u8>)) {
        self.update_outbox(|outbox| outbox.push_and_try_write_frames(write_frames));
    }

    /// Responds to the request `id` with `result`.
    pub fn send_result(&self, id: &RpcId, result: impl Serialize) {
        self.send_response(id, Ok(result));
    }

    /// Responds to the request `id` with `error`.
    pub fn send_error(&self, id: &RpcId, error: RpcError) {
        self.send_response::<()>(id, Err(error));
    }

    /// Responds to the request `id` with `outcome`, or with an error if that cannot be serialised.
    pub fn send_response<T: Serialize>(&self, id: &RpcId, outcome: Result<T, RpcError>) {
        self.update_outbox(|outbox| {
            let bytes = &mut outbox.frames.bytes;
            let start = bytes.len();
            rpc::write_response(bytes, id, outcome.as_ref());
            if bytes.len() == start {
                let message = "cannot serialise the response: a path is not valid Unicode";
                rpc::write_error(bytes, id, &RpcError::new_internal(message));
            }
            outbox.response_bytes += bytes.len() - start;
        });
    }

    /// Sends `message` to the shim, which does not forward it to the client.
    pub fn send_envelope(&self, message: &DaemonEnvelope) {
        self.queue_frames(|out| envelope::write_envelope(out, message));
    }

    /// Sends `line` to the shim's stderr. Unlike ACP output, it is dropped during congestion.
    pub fn send_stderr_line(&self, line: &str) {
        if !self.is_congested() {
            self.send_envelope(&DaemonEnvelope::Stderr { line: line.into() });
        }
    }

    /// Sends a request and waits for its response. Dropping the future cancels the request.
    pub async fn send_request<T: DeserializeOwned + Send + 'static>(
        &self,
        method: &str,
        params: &impl Serialize,
    ) -> Result<T, RpcError> {
        let (sender, receiver) = oneshot::channel();
        let id = self.queue_request(Some(sender), |frames, id| {
            rpc::write_request(&mut frames.bytes, id, method, params);
        });
        self.wait_for_response(id, receiver).await
    }

    /// Sends a request whose `params` may be large, without copying them on the runtime thread, and
    /// waits for its response. Dropping the future cancels the request.
    pub async fn send_raw_request<T: DeserializeOwned + Send + 'static>(
        &self,
        method: &'static str,
        params: Box<RawValue>,
    ) -> Result<T, RpcError> {
        let (sender, receiver) = oneshot::channel();
        let id = self.queue_request(Some(sender), |frames, id| {
            let size = params.get().len();
            frames.push_sized_frame(size, move |out| rpc::write_request(out, id, method, &params));
        });
        self.wait_for_response(id, receiver).await
    }

    /// Sends a request and ignores its response. It does not wait, so a destructor can call it.
    pub fn send_detached_request(&self, method: &str, params: &impl Serialize) {
        self.queue_request(None, |frames, id| {
            rpc::write_request(&mut frames.bytes, id, method, params);
        });
    }

    /// Completes the pending request `id` with the client's `response`. An unknown id is ignored.
    pub fn deliver_response(&self, id: &RpcId, response: RawRpcResponse) {
        if let Some(sender) = id.as_number().and_then(|id| self.take_response_sender(id)) {
            let _ = sender.send(response);
        }
    }

    /// Fails all pending and future requests, because the client's input has ended.
    pub fn fail_requests(&self) {
        lock_mutex(&self.pending_requests).senders = None;
    }

    /// Returns whether the client has too much unread output.
    pub fn is_congested(&self) -> bool {
        *self.congestion.borrow()
    }

    /// Returns a receiver for the value of [`is_congested`](Self::is_congested).
    pub fn subscribe_to_congestion(&self) -> watch::Receiver<bool> {
        self.congestion.subscribe()
    }

    /// Waits until the unread responses are small enough for another request to be read.
    pub async fn wait_for_response_capacity(&self) {
        loop {
            let responses_taken = self.responses_taken.notified();
            if lock_mutex(&self.outbox).response_bytes <= MAX_UNREAD_RESPONSE_BYTES {
                return;
            }
            responses_taken.await;
        }
    }

    /// Discards all further output. Frames that are already queued are still written.
    pub fn close_output(&self) {
        lock_mutex(&self.outbox).is_closed = true;
        self.output_queued.notify_one();
    }

    /// Writes the queue to `socket` until the queue is closed and empty, or a write fails.
    pub async fn run_writer(&self, socket: impl AsyncWrite + Send + Unpin + 'static) {
        let mut socket: BoxedSocket = Box::new(socket);
        let mut batch = FrameBuffer::default();
        loop {
            let is_closed = self.take_batch(&mut batch);
            let is_batch_congested = batch.is_congested();
            if batch.has_deferred_frames() {
                batch = run_blocking_task(move || batch.serialize_deferred_frames()).await;
            }
            if batch.bytes.is_empty() && !is_closed {
                socket = self.wait_for_output(socket).await;
            } else if socket.write_all(&batch.bytes).await.is_err()
                || socket.flush().await.is_err()
                || is_closed
            {
                break;
            }
            // A batch counts as unread until the socket has accepted all of it.
            if is_batch_congested {
                self.congestion.send_replace(lock_mutex(&self.outbox).frames.is_congested());
            }
            batch.bytes.clear();
            batch.bytes.shrink_to(RETAINED_CAPACITY);
        }
        self.close_output();
        self.take_batch(&mut FrameBuffer::default());
        self.congestion.send_replace(false);
    }

    /// Waits until output is queued. Meanwhile `socket` is in the outbox, for eager writes.
    async fn wait_for_output(&self, socket: BoxedSocket) -> BoxedSocket {
        lock_mutex(&self.outbox).idle_socket = Some(socket);
        self.output_queued.notified().await;
        lock_mutex(&self.outbox).idle_socket.take().expect("only the writer takes the socket")
    }

    /// Swaps the queued frames with the empty `batch`, and returns whether the output is closed.
    fn take_batch(&self, batch: &mut FrameBuffer) -> bool {
        let mut outbox = lock_mutex(&self.outbox);
        std::mem::swap(&mut outbox.frames, batch);
        if std::mem::take(&mut outbox.response_bytes) > MAX_UNREAD_RESPONSE_BYTES {
            self.responses_taken.notify_waiters();
        }
        outbox.is_closed
    }

    /// Applies `update` to the outbox unless it is closed, then signals congestion and the writer.
    fn update_outbox(&self, update: impl FnOnce(&mut OutgoingFrameQueue)) {
        let mut outbox = lock_mutex(&self.outbox);
        if outbox.is_closed {
            return;
        }
        update(&mut outbox);
        if outbox.frames.is_congested() {
            self.congestion.send_if_modified(|is_congested| !std::mem::replace(is_congested, true));
        }
        if !outbox.frames.bytes.is_empty() {
            self.output_queued.notify_one();
        }
    }

    /// Allocates and returns a request id, and queues the frame that `write_frame` appends for it.
    ///
    /// `sender` receives the response. It is dropped if the request cannot be sent.
    fn queue_request(
        &self,
        sender: Option<oneshot::Sender<RawRpcResponse>>,
        write_frame: impl FnOnce(&mut FrameBuffer, u64),
    ) -> u64 {
        let mut pending = lock_mutex(&self.pending_requests);
        pending.last_id += 1;
        let id = pending.last_id;
        if let Some(senders) = &mut pending.senders {
            self.update_outbox(|OutgoingFrameQueue { frames, .. }| {
                let start = frames.bytes.len();
                write_frame(frames, id);
                // Nothing is appended for params that cannot be serialised.
                if frames.bytes.len() > start
                    && let Some(sender) = sender
                {
                    senders.insert(id, sender);
                }
            });
        }
        id
    }

    async fn wait_for_response<T: DeserializeOwned + Send + 'static>(
        &self,
        request_id: u64,
        receiver: oneshot::Receiver<RawRpcResponse>,
    ) -> Result<T, RpcError> {
        let _cancel_on_drop = RpcCancelGuard { peer: self, request_id };
        let Ok(response) = receiver.await else {
            return Err(RpcError::new(RpcError::CANCELLED, "the client has gone"));
        };
        let result = response?;
        offload_task_if_large(result.get().len(), move || rpc::parse_result(&result)).await
    }

    fn take_response_sender(&self, request_id: u64) -> Option<oneshot::Sender<RawRpcResponse>> {
        lock_mutex(&self.pending_requests).senders.as_mut()?.remove(&request_id)
    }
}

impl Drop for RpcCancelGuard<'_> {
    fn drop(&mut self) {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct OutgoingCancelRequestParams {
            request_id: u64,
        }
        let request_id = self.request_id;
        if self.peer.take_response_sender(request_id).is_some() {
            self.peer
                .send_notification("$/cancel_request", &OutgoingCancelRequestParams { request_id });
        }
    }
}
