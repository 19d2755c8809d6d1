//! Process groups and console events on Windows.

/// Makes `command` start in a new process group, so that the console's Ctrl-C does not signal it.
pub fn detach_process_group(command: &mut tokio::process::Command) {
    const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;
    command.creation_flags(CREATE_NEW_PROCESS_GROUP);
}

/// Installs a handler for Ctrl-Break, and returns a future that resolves on that event.
pub fn listen_for_termination() -> std::io::Result<impl Future<Output = ()>> {
    let mut ctrl_break = tokio::signal::windows::ctrl_break()?;
    Ok(async move {
        ctrl_break.recv().await;
    })
}
