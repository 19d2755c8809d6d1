//! Owns the commands of one agent, so that none outlives it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use tokio_util::task::AbortOnDropHandle;

use super::command::RunningCommand;
use super::local_process::LocalCommandTasks;
use crate::event::ToolOutput;
use crate::tools::result::ToolResult;
use crate::util::sync::lock_mutex;

/// The maximum number of background commands of one agent.
const MAX_BACKGROUND_COMMANDS: usize = 16;

/// The background commands of one agent, and the tasks of all of its commands.
#[derive(Default)]
pub struct ShellCommandTracker {
    background: Mutex<BTreeMap<u32, BackgroundCommand>>,
    last_id: AtomicU32,
    tasks: LocalCommandTasks,
}

struct BackgroundCommand {
    running: Arc<RunningCommand>,
    /// Waits for the exit, which a client reports only on request.
    _exit_watcher: AbortOnDropHandle<()>,
}

impl ShellCommandTracker {
    pub(super) fn get_tasks(&self) -> &LocalCommandTasks {
        &self.tasks
    }

    /// Returns whether a background command is still running.
    pub fn has_background_commands(&self) -> bool {
        lock_mutex(&self.background).values().any(|command| !command.running.has_exited())
    }

    /// Fails if the limit on background commands is reached, after evicting those that have exited.
    pub fn ensure_capacity(&self) -> ToolResult<()> {
        let mut background = lock_mutex(&self.background);
        if background.len() >= MAX_BACKGROUND_COMMANDS {
            background.retain(|_, command| !command.running.has_exited());
        }
        if background.len() < MAX_BACKGROUND_COMMANDS {
            return Ok(());
        }
        Err(ToolOutput::from_error(format!(
            "{MAX_BACKGROUND_COMMANDS} background commands is the limit. End one with shell_stop."
        )))
    }

    /// Registers `running` as a background command and returns its id.
    pub fn add_command(&self, running: RunningCommand) -> u32 {
        let id = self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        let running = Arc::new(running);
        let watched = running.clone();
        let watcher = self.tasks.tracker.spawn(async move { _ = watched.wait_for_exit().await });
        let command = BackgroundCommand { running, _exit_watcher: AbortOnDropHandle::new(watcher) };
        lock_mutex(&self.background).insert(id, command);
        id
    }

    /// Returns background command `id`, or an error that lists the valid ids.
    pub fn find_command(&self, id: u32) -> ToolResult<Arc<RunningCommand>> {
        let background = lock_mutex(&self.background);
        match background.get(&id) {
            Some(command) => Ok(command.running.clone()),
            None => Err(ToolOutput::from_error(format!(
                "There is no background command {id}. The ids are {:?}.",
                Vec::from_iter(background.keys())
            ))),
        }
    }

    pub fn remove_command(&self, id: u32) {
        lock_mutex(&self.background).remove(&id);
    }

    /// Stops every command, and waits until all local process trees have exited.
    pub async fn stop_commands(&self) {
        lock_mutex(&self.background).clear();
        self.tasks.shutdown.cancel();
        self.tasks.tracker.close();
        self.tasks.tracker.wait().await;
    }
}
