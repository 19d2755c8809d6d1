//! Tracks the client's unanswered requests, so that each gets a response even if the daemon exits.

use std::collections::VecDeque;
use std::sync::Arc;

use baleen_proto::rpc::{self, RpcError, RpcId};

/// The total size of the retained cancellations above which the oldest are evicted. The daemon is
/// most likely to have read those.
const MAX_CANCELLATION_BYTES: usize = 64 << 10;

/// An encoded frame. It is shared with the thread that writes it, since it may contain an image.
pub type SharedFrameLine = Arc<Vec<u8>>;

/// The frames to resend to the next daemon, in the order in which the client sent them.
///
/// These are the unanswered requests, and each cancellation that follows one of them. A daemon
/// does not acknowledge a cancellation, and may exit without reading it. It is therefore retained
/// until every earlier request is answered.
#[derive(Default)]
pub struct OpenRequestTracker {
    /// The first frame, if there is one, is a request.
    frames: VecDeque<RetainedFrame>,
    cancellation_bytes: usize,
}

struct RetainedFrame {
    line: SharedFrameLine,
    /// `None` for a cancellation.
    request: Option<PendingClientRequest>,
}

struct PendingClientRequest {
    id: RpcId,
    /// Whether the request was written to a daemon, which may then have started to execute it.
    is_delivered: bool,
}

/// Selects the requests that [`OpenRequestTracker::fail_requests`] fails.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RequestFailureScope {
    Delivered,
    All,
}

impl OpenRequestTracker {
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    /// Records a request that is about to be written to the daemon.
    pub fn add_request(&mut self, id: RpcId, line: SharedFrameLine) {
        let request = PendingClientRequest { id, is_delivered: true };
        self.frames.push_back(RetainedFrame { line, request: Some(request) });
    }

    /// Records a cancellation, unless no request is open that it could apply to.
    pub fn add_cancellation(&mut self, line: SharedFrameLine) {
        if self.is_empty() {
            return;
        }
        while self.cancellation_bytes > MAX_CANCELLATION_BYTES
            && let Some(index) = self.frames.iter().position(|frame| frame.request.is_none())
            && let Some(evicted) = self.frames.remove(index)
        {
            self.cancellation_bytes -= evicted.line.len();
        }
        self.cancellation_bytes += line.len();
        self.frames.push_back(RetainedFrame { line, request: None });
    }

    /// Records that writing the most recently added request failed.
    pub fn mark_last_request_undelivered(&mut self) {
        if let Some(RetainedFrame { request: Some(request), .. }) = self.frames.back_mut() {
            request.is_delivered = false;
        }
    }

    /// Removes the oldest request with `id`, for which the daemon has sent a response.
    pub fn complete_request(&mut self, id: &RpcId) {
        let has_id =
            |frame: &RetainedFrame| frame.request.as_ref().is_some_and(|request| request.id == *id);
        if let Some(index) = self.frames.iter().position(has_id) {
            self.frames.remove(index);
            self.discard_obsolete_cancellations();
        }
    }

    /// Removes the requests in `scope`, and returns a response with `error` for each.
    pub fn fail_requests(&mut self, scope: RequestFailureScope, error: &RpcError) -> Vec<u8> {
        let mut responses = Vec::new();
        self.frames.retain(|frame| match &frame.request {
            Some(request) if scope == RequestFailureScope::All || request.is_delivered => {
                rpc::write_error(&mut responses, &request.id, error);
                false
            }
            _ => true,
        });
        self.discard_obsolete_cancellations();
        responses
    }

    /// Returns the bytes to send to the next daemon, and marks every request as delivered.
    pub fn prepare_resend(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for frame in &mut self.frames {
            bytes.extend_from_slice(&frame.line);
            if let Some(request) = &mut frame.request {
                request.is_delivered = true;
            }
        }
        bytes
    }

    /// Removes the cancellations that precede every open request.
    fn discard_obsolete_cancellations(&mut self) {
        while let Some(frame) = self.frames.pop_front_if(|frame| frame.request.is_none()) {
            self.cancellation_bytes -= frame.line.len();
        }
    }
}

#[cfg(test)]
mod tests {
    use baleen_proto::rpc::FrameHeader;

    use super::*;

    fn create_id(number: u32) -> RpcId {
        FrameHeader::from_prefix(format!(r#"{{"id":{number}}}"#).as_bytes()).id.unwrap()
    }

    fn create_line(text: &str) -> SharedFrameLine {
        Arc::new(text.into())
    }

    #[test]
    fn a_cancellation_is_retained_until_every_earlier_request_is_answered() {
        let mut requests = OpenRequestTracker::default();
        requests.add_request(create_id(1), create_line("first "));
        requests.add_request(create_id(2), create_line("second "));
        requests.add_cancellation(create_line("cancel "));
        requests.add_request(create_id(3), create_line("third"));

        requests.complete_request(&create_id(2));
        assert_eq!(requests.prepare_resend(), b"first cancel third");

        requests.complete_request(&create_id(1));
        assert_eq!(requests.prepare_resend(), b"third");
    }

    #[test]
    fn the_oldest_cancellations_are_evicted_at_the_size_limit() {
        let mut requests = OpenRequestTracker::default();
        requests.add_request(create_id(1), create_line("prompt "));
        for _ in 0..MAX_CANCELLATION_BYTES / 50 {
            requests.add_cancellation(create_line(&"x".repeat(100)));
        }
        requests.add_cancellation(create_line("cancel"));

        let resent = requests.prepare_resend();
        assert!(resent.starts_with(b"prompt ") && resent.ends_with(b"cancel"));
        assert!(resent.len() < MAX_CANCELLATION_BYTES + 200);
    }
}
