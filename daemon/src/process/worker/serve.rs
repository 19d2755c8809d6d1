//! The main loop of a worker process.

use std::io::{self, Read, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{process, thread};

use super::protocol::{MAX_MEMORY_BYTES, MEMORY_LIMIT_EXIT_CODE, WorkerJob};
use crate::process::platform;

/// The stack size for parsers that recurse. Only the pages that are used count as resident.
const STACK_BYTES: usize = 64 << 20;

/// The worker measures its own resident size, because macOS enforces no resource limit on memory.
const MEMORY_CHECK_INTERVAL: Duration = Duration::from_millis(5);

/// Serves requests for `J` until stdin closes or a job fails, and then exits the process.
pub fn serve_jobs<J: WorkerJob>() -> ! {
    platform::prepare_worker_process();
    if J::IS_LOW_PRIORITY {
        platform::lower_process_priority();
    }
    let (sender, requests) = mpsc::sync_channel(1);
    // Stdin closes when the daemon exits or is killed. This thread detects that during a job too.
    thread::spawn(move || {
        while let Ok(input) = read_request()
            && sender.send(input).is_ok()
        {}
        process::exit(0);
    });
    let result = requests.iter().try_for_each(|input| write_response(&supervise_job::<J>(input)?));
    process::exit(result.is_err().into());
}

/// Runs the job on its own thread and returns the encoded output. Exits at the memory limit.
fn supervise_job<J: WorkerJob>(input: String) -> io::Result<Vec<u8>> {
    let (sender, receiver) = mpsc::sync_channel(1);
    thread::Builder::new()
        .stack_size(STACK_BYTES)
        .spawn(move || sender.send(serde_json::to_vec(&J::compute_output(&input))))?;
    loop {
        match receiver.recv_timeout(MEMORY_CHECK_INTERVAL) {
            Ok(response) => return Ok(response?),
            Err(RecvTimeoutError::Disconnected) => {
                return Err(io::Error::other("the job panicked"));
            }
            Err(RecvTimeoutError::Timeout) => {
                if platform::measure_own_memory().is_some_and(|bytes| bytes > MAX_MEMORY_BYTES) {
                    process::exit(MEMORY_LIMIT_EXIT_CODE);
                }
            }
        }
    }
}

fn read_request() -> io::Result<String> {
    let mut header = [0; 8];
    io::stdin().read_exact(&mut header)?;
    let mut input = vec![0; u64::from_le_bytes(header) as usize];
    io::stdin().read_exact(&mut input)?;
    String::from_utf8(input).map_err(io::Error::other)
}

fn write_response(response: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(&(response.len() as u64).to_le_bytes())?;
    stdout.write_all(response)?;
    stdout.flush()
}
