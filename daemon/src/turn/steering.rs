//! The queue of steering messages, which a client injects into a running turn.

use std::sync::Mutex;

use super::prompt::UserPrompt;
use crate::util::sync::lock_mutex;

/// The limit on the encoded size of the messages that are queued for one model call.
const MAX_QUEUED_BYTES: usize = 64 << 20;

/// The queue of steering messages for one turn. It is closed when it is empty at the end of a step,
/// or when the turn is cancelled or fails. Closing it discards no message.
#[derive(Default)]
pub struct SteeringQueue(Mutex<SteeringQueueState>);

#[derive(Default)]
struct SteeringQueueState {
    prompts: Vec<UserPrompt>,
    byte_count: usize,
    is_closed: bool,
}

/// The reason that a steering message was not queued.
#[derive(Debug, thiserror::Error)]
pub enum SteeringError {
    #[error("no turn is running in this session")]
    NoRunningTurn,
    #[error("the steering queue is limited to {} MiB; retry after the next model call", MAX_QUEUED_BYTES >> 20)]
    Full,
}

impl SteeringQueue {
    pub fn push_prompt(&self, prompt: UserPrompt) -> Result<(), SteeringError> {
        let mut queue = lock_mutex(&self.0);
        if queue.is_closed {
            return Err(SteeringError::NoRunningTurn);
        }
        let byte_count = queue.byte_count + prompt.entry.json.len();
        if byte_count > MAX_QUEUED_BYTES {
            return Err(SteeringError::Full);
        }
        queue.byte_count = byte_count;
        queue.prompts.push(prompt);
        Ok(())
    }

    /// Rejects all later messages. The queued ones can still be [taken](Self::take_prompts).
    pub fn close_queue(&self) {
        lock_mutex(&self.0).is_closed = true;
    }

    pub(super) fn take_prompts(&self) -> Vec<UserPrompt> {
        let mut queue = lock_mutex(&self.0);
        queue.byte_count = 0;
        std::mem::take(&mut queue.prompts)
    }

    /// Closes the queue if it is empty, and returns whether it is closed.
    pub(super) fn close_queue_if_empty(&self) -> bool {
        let mut queue = lock_mutex(&self.0);
        queue.is_closed |= queue.prompts.is_empty();
        queue.is_closed
    }
}
