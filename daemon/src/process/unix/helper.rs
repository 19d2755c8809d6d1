//! Starts and prepares helper processes, which run the daemon's own program.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{self, Resource, Rlimit};

use super::process_table;

/// The process name that `ps` and `top` show for a worker.
const WORKER_NAME: &str = "baleen-worker";

/// Builds a command that runs the daemon's own program as `name`, with an empty environment.
pub fn build_helper_command(name: &str) -> io::Result<Command> {
    let mut command = Command::new(process_table::get_own_program()?);
    // In a process group of its own, the helper receives no signal from the daemon's terminal.
    command.arg0(name).env_clear().current_dir("/").process_group(0);
    Ok(command)
}

/// Builds the command that starts a worker. Blocks.
pub fn build_worker_command() -> io::Result<Command> {
    build_helper_command(WORKER_NAME)
}

/// Names the calling worker process, and disables its core dumps, since crashes are expected.
pub fn prepare_worker_process() {
    process_table::set_own_name(WORKER_NAME);
    let _ = process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
}

/// Lowers the CPU priority of the calling process, which must not have started a thread yet.
pub fn lower_process_priority() {
    let _ = process::nice(10);
}
