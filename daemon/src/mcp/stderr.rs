//! A server's stderr, which is redacted, retained as a tail, and forwarded to harness clients.

use std::sync::{Arc, Mutex, Weak};

use tokio::process::ChildStderr;

use super::config::McpServerConfig;
use crate::process::{StderrTail, StderrTailLimit};
use crate::util::sync::lock_mutex;

const TAIL_LIMIT: StderrTailLimit = StderrTailLimit::Lines(20);

/// Writes one line to a client's stderr.
pub type McpStderrListener = dyn Fn(&str) + Send + Sync;

/// The stderr of one instance.
pub struct McpServerStderr {
    config: Arc<McpServerConfig>,
    tail: StderrTail,
    listeners: Mutex<Vec<Weak<McpStderrListener>>>,
}

impl McpServerStderr {
    pub fn new(config: Arc<McpServerConfig>) -> Self {
        Self { config, tail: StderrTail::new(TAIL_LIMIT), listeners: Mutex::default() }
    }

    /// Returns the last lines, redacted, oldest first.
    pub fn get_tail(&self) -> Vec<String> {
        self.tail.get_lines()
    }

    pub fn clear_tail(&self) {
        self.tail.clear_lines();
    }

    /// Forwards later lines to `listener` until it is dropped. Adding it again has no effect.
    pub fn add_listener(&self, listener: &Arc<McpStderrListener>) {
        let listener = Arc::downgrade(listener);
        let mut listeners = lock_mutex(&self.listeners);
        listeners.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&listener));
        listeners.push(listener);
    }

    pub fn clear_listeners(&self) {
        lock_mutex(&self.listeners).clear();
    }

    /// Reads `pipe` to its end. Blank lines are ignored.
    pub async fn drain_pipe(self: Arc<Self>, pipe: ChildStderr) {
        let process_line = |line: &str| {
            if line.trim_ascii().is_empty() {
                return None;
            }
            let line = self.config.redact_text(line.trim_end());
            self.forward_line(&line);
            Some(line)
        };
        self.tail.drain_pipe(pipe, process_line).await;
    }

    fn forward_line(&self, line: &str) {
        let listeners: Vec<_> =
            lock_mutex(&self.listeners).iter().filter_map(Weak::upgrade).collect();
        for listener in listeners {
            listener(&format!("[mcp {}] {line}", self.config.name));
        }
    }
}
