//! The watcher: a helper process that kills the daemon's children if the daemon is killed.
//!
//! It reads records from a pipe until the pipe closes. A child writes its own record before `exec`,
//! while it still holds the pipe open, so no child is ever unregistered.
//!
//! A record is a little-endian `u64`. Its high half is a registration id, and its low half is the
//! pid of a session leader, or 0 to remove the registration.

use std::collections::BTreeMap;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::process::{Child, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use rustix::process::Pid;

use super::helper::build_helper_command;
use super::{descendants, process_table};
use crate::process::watcher_flag::WATCHER_FLAG;
use crate::util::sync::lock_mutex;

const WATCHER_NAME: &str = "baleen-watcher";

/// Prevents a busy loop if the watcher exits immediately.
const RESTART_DELAY: Duration = Duration::from_millis(100);

static REGISTRY: Mutex<ProcessWatchRegistry> = Mutex::new(ProcessWatchRegistry {
    pipe: None,
    is_watcher_running: false,
    last_id: 0,
    leaders: BTreeMap::new(),
});

/// Registers one process tree with the watcher until it is dropped.
pub struct ProcessWatchRegistration {
    id: u32,
    pipe: Arc<WatcherPipe>,
}

/// The daemon's record of the watcher and its registrations.
struct ProcessWatchRegistry {
    pipe: Option<Arc<WatcherPipe>>,
    is_watcher_running: bool,
    last_id: u32,
    /// The leaders by registration id, which are replayed to a restarted watcher.
    leaders: BTreeMap<u32, Pid>,
}

/// The daemon holds both ends, so that a write never fails and a new watcher can reuse the pipe.
struct WatcherPipe {
    reader: PipeReader,
    writer: PipeWriter,
}

/// Runs the watcher process: tracks registrations until stdin closes, then kills their trees.
pub fn watch_children() {
    process_table::set_own_name(WATCHER_NAME);
    for signal_number in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM] {
        // SAFETY: `SIG_IGN` installs no handler.
        unsafe { libc::signal(signal_number, libc::SIG_IGN) };
    }
    let mut leaders = BTreeMap::new();
    let mut buffer = [0; 8];
    while io::stdin().read_exact(&mut buffer).is_ok() {
        let record = u64::from_le_bytes(buffer);
        let id = record >> 32;
        match Pid::from_raw(record as i32) {
            Some(leader) => leaders.insert(id, leader),
            None => leaders.remove(&id),
        };
    }
    descendants::kill_trees(&Vec::from_iter(leaders.into_values()), &[]);
}

impl ProcessWatchRegistration {
    /// Allocates a registration id, and starts the watcher if it is not running. Blocks.
    pub fn new() -> io::Result<Self> {
        let mut registry = lock_mutex(&REGISTRY);
        let pipe = registry.ensure_watcher().map_err(|error| {
            io::Error::new(error.kind(), format!("the process watcher did not start: {error}"))
        })?;
        registry.last_id = registry.last_id.wrapping_add(1);
        Ok(Self { id: registry.last_id, pipe })
    }

    /// Returns a function with which a forked child writes its own record. That function neither
    /// allocates nor locks.
    pub fn create_pid_writer(&self) -> impl Fn(Pid) -> io::Result<()> + use<> {
        let id = self.id;
        let pipe = self.pipe.clone();
        move |leader| pipe.write_record(id, Some(leader))
    }

    /// Records `leader` for future watchers, and writes its record again, in case the watcher was
    /// restarted after the child wrote it.
    pub fn confirm_leader(&self, leader: Pid) {
        lock_mutex(&REGISTRY).leaders.insert(self.id, leader);
        let _ = self.pipe.write_record(self.id, Some(leader));
    }
}

impl Drop for ProcessWatchRegistration {
    fn drop(&mut self) {
        lock_mutex(&REGISTRY).leaders.remove(&self.id);
        let _ = self.pipe.write_record(self.id, None);
    }
}

impl ProcessWatchRegistry {
    /// Starts the watcher if it is not running, and returns the pipe to it.
    fn ensure_watcher(&mut self) -> io::Result<Arc<WatcherPipe>> {
        let pipe = match &self.pipe {
            Some(pipe) => pipe.clone(),
            None => {
                let (reader, writer) = io::pipe()?;
                self.pipe.insert(Arc::new(WatcherPipe { reader, writer })).clone()
            }
        };
        if !self.is_watcher_running {
            let mut command = build_helper_command(WATCHER_NAME)?;
            command.arg(WATCHER_FLAG);
            command.stdin(pipe.reader.try_clone()?).stdout(Stdio::null()).stderr(Stdio::null());
            let watcher = command.spawn()?;
            thread::Builder::new()
                .name(WATCHER_NAME.into())
                .spawn(move || restart_watcher_after_exit(watcher))?;
            self.is_watcher_running = true;
            for (&id, &leader) in &self.leaders {
                pipe.write_record(id, Some(leader))?;
            }
        }
        Ok(pipe)
    }
}

impl WatcherPipe {
    /// Writes one record, which is short enough to be atomic. `None` removes registration `id`.
    fn write_record(&self, id: u32, leader: Option<Pid>) -> io::Result<()> {
        let record = u64::from(id) << 32 | u64::from(Pid::as_raw(leader).cast_unsigned());
        (&self.writer).write_all(&record.to_le_bytes())
    }
}

fn restart_watcher_after_exit(mut watcher: Child) {
    let _ = watcher.wait();
    thread::sleep(RESTART_DELAY);
    let mut registry = lock_mutex(&REGISTRY);
    registry.is_watcher_running = false;
    if let Err(error) = registry.ensure_watcher() {
        tracing::error!("cannot restart the process watcher: {error}");
    }
}
