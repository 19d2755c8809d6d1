//! The live subagents of a session, and the limit on their number in a session tree.
//!
//! The parameter `S` is the session type. It is generic because a session contains these types.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use async_trait::async_trait;
use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::error::{SubagentError, SubagentUnavailableError};
use crate::event::{TurnError, TurnOutcome};
use crate::settings::ModelChoice;
use crate::turn::ToolCallIdRegistry;
use crate::util::sync::lock_mutex;

/// The implementation of a subagent, internal or external.
#[async_trait]
pub(super) trait SubagentBackend<S>: Send + Sync {
    /// Returns the `NAME` in `[agents.NAME]` of an external subagent.
    fn get_agent_name(&self) -> Option<&str> {
        None
    }

    /// Returns the session of an internal subagent.
    fn get_session(&self) -> Option<&Arc<S>> {
        None
    }

    /// Returns the children of an internal subagent.
    fn get_subagents(&self) -> Option<&SubagentSet<S>> {
        None
    }

    /// Returns whether closing the subagent would interrupt a turn or a background command in its
    /// session or a descendant.
    fn has_running_work(&self) -> bool {
        false
    }

    async fn run_turn(&self, request: SubagentTurnRequest) -> SubagentTurnResult;

    /// Stops the subagent, its descendants and its processes.
    async fn close_subagent(&self);
}

/// The input of one turn of a subagent.
pub(super) struct SubagentTurnRequest {
    pub text: String,
    /// The model of the parent's turn.
    pub choice: ModelChoice,
    pub traceparent: Option<String>,
    pub cancel: CancellationToken,
}

/// The output of one turn of a subagent.
pub(super) struct SubagentTurnResult {
    pub outcome: TurnOutcome,
    /// The subagent's last message.
    pub report: String,
}

/// A live subagent.
pub(super) struct SubagentEntry<S> {
    /// The `id` by which the model refers to it.
    name: String,
    pub backend: Box<dyn SubagentBackend<S>>,
    _permit: SubagentPermit<S>,
}

/// The children of one session, with the least recently used first.
type SubagentList<S> = Mutex<Vec<Arc<SubagentEntry<S>>>>;

/// The children of one session, and the tasks that run their turns.
pub struct SubagentSet<S> {
    children: Arc<SubagentList<S>>,
    pub(super) tasks: TaskTracker,
    /// Serialises starts, since two calls of one step may name the same new subagent.
    pub(super) start_lock: tokio::sync::Mutex<()>,
}

/// The state that a root session shares with all its descendants.
pub struct SubagentTree<S> {
    pub call_ids: ToolCallIdRegistry,
    descendant_count: AtomicUsize,
    /// The children of the root session, which is the first to acquire a permit.
    root_children: OnceLock<Weak<SubagentList<S>>>,
}

/// Counts one subagent toward its tree's limit until it is dropped.
pub(super) struct SubagentPermit<S>(Arc<SubagentTree<S>>);

impl<S: Send + Sync + 'static> SubagentSet<S> {
    /// Returns the sessions of the internal children.
    pub fn list_sessions(&self) -> Vec<Arc<S>> {
        let children = lock_mutex(&self.children);
        children.iter().filter_map(|child| child.backend.get_session().cloned()).collect()
    }

    /// Waits for the turns that are still ending after their tool calls were cancelled.
    pub async fn wait_for_turns(&self) {
        self.tasks.close();
        self.tasks.wait().await;
        self.tasks.reopen();
    }

    pub async fn close_all(&self) {
        let children = std::mem::take(&mut *lock_mutex(&self.children));
        let closings =
            children.into_iter().map(|child| async move { child.backend.close_subagent().await });
        join_all(closings).await;
    }

    /// Returns the child `name`, and makes it the most recently used.
    pub(super) fn find_subagent_and_mark_used(&self, name: &str) -> Option<Arc<SubagentEntry<S>>> {
        let mut children = lock_mutex(&self.children);
        let index = children.iter().position(|child| child.name == name)?;
        children[index..].rotate_left(1);
        children.last().cloned()
    }

    /// Adds a child as the most recently used.
    pub(super) fn add_subagent(
        &self,
        name: String,
        backend: Box<dyn SubagentBackend<S>>,
        permit: SubagentPermit<S>,
    ) -> Arc<SubagentEntry<S>> {
        let child = Arc::new(SubagentEntry { name, backend, _permit: permit });
        lock_mutex(&self.children).push(child.clone());
        child
    }

    /// Acquires a permit for a new child. While `tree` has `limit` descendants, it closes an idle
    /// one. An internal subagent that is closed can be reopened from the store.
    pub(super) async fn acquire_permit(
        &self,
        tree: &Arc<SubagentTree<S>>,
        limit: usize,
    ) -> Result<SubagentPermit<S>, SubagentError> {
        let root_children = tree.root_children.get_or_init(|| Arc::downgrade(&self.children));
        while tree.descendant_count.load(Ordering::Relaxed) >= limit {
            let idle = root_children.upgrade().and_then(|children| take_idle_subagent(&children));
            let idle = idle.ok_or(SubagentError::CountLimit { limit })?;
            // A separate task completes the teardown even if this future is dropped.
            let _ = self.tasks.spawn(async move { idle.backend.close_subagent().await }).await;
        }
        tree.descendant_count.fetch_add(1, Ordering::Relaxed);
        Ok(SubagentPermit(tree.clone()))
    }
}

/// Removes and returns the least recently used idle one of `children`, or else an idle descendant.
fn take_idle_subagent<S>(children: &SubagentList<S>) -> Option<Arc<SubagentEntry<S>>> {
    // Another reference belongs to a tool call that runs the child's turn, or is about to.
    let is_idle = |child: &Arc<SubagentEntry<S>>| {
        Arc::strong_count(child) == 1 && !child.backend.has_running_work()
    };
    let mut children = lock_mutex(children);
    if let Some(index) = children.iter().position(is_idle) {
        return Some(children.remove(index));
    }
    children.iter().find_map(|child| take_idle_subagent(&child.backend.get_subagents()?.children))
}

impl<S> Default for SubagentSet<S> {
    fn default() -> Self {
        Self { children: Arc::default(), tasks: TaskTracker::new(), start_lock: Default::default() }
    }
}

impl<S> Default for SubagentTree<S> {
    fn default() -> Self {
        Self {
            call_ids: ToolCallIdRegistry::default(),
            descendant_count: AtomicUsize::new(0),
            root_children: OnceLock::new(),
        }
    }
}

impl<S> Drop for SubagentPermit<S> {
    fn drop(&mut self) {
        self.0.descendant_count.fetch_sub(1, Ordering::Relaxed);
    }
}

impl From<SubagentUnavailableError> for SubagentTurnResult {
    fn from(error: SubagentUnavailableError) -> Self {
        Self { outcome: TurnOutcome::Failed(TurnError::new(error)), report: String::new() }
    }
}
