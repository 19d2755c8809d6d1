//! Helpers for generating input, timing operations and waiting.

use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The run time and the output of a successful command.
pub struct TimedCommandOutput {
    pub duration: Duration,
    pub stdout: String,
}

/// Returns `byte_count` bytes of ASCII text in short lines.
pub fn generate_text(byte_count: usize) -> String {
    const LINE: &str = "A baleen whale strains \"krill\" from the sea, a tonne at a time.\n";
    let mut text = LINE.repeat(byte_count.div_ceil(LINE.len()));
    text.truncate(byte_count);
    text
}

/// Returns the wall-clock time that `operation` takes.
pub fn measure_duration<T>(operation: impl FnOnce() -> Result<T>) -> Result<Duration> {
    let started_at = Instant::now();
    let _output = operation()?;
    Ok(started_at.elapsed())
}

/// Runs `command` until it exits. Fails unless its exit status is 0.
pub fn time_command(command: &mut Command) -> Result<TimedCommandOutput> {
    let name = format!("{:?} {:?}", command.get_program(), Vec::from_iter(command.get_args()));
    let started_at = Instant::now();
    let output = command.output().with_context(|| format!("cannot run {name}"))?;
    let duration = started_at.elapsed();
    ensure!(output.status.success(), "{name} failed with {}", output.status);
    Ok(TimedCommandOutput { duration, stdout: String::from_utf8(output.stdout)? })
}

/// Runs `operation` for each of `items` on its own thread, and returns the outputs in order.
pub fn run_concurrently<Item: Send, Output: Send>(
    items: &mut [Item],
    operation: impl Fn(&mut Item) -> Result<Output> + Sync,
) -> Result<Vec<Output>> {
    thread::scope(|scope| {
        let threads = Vec::from_iter(items.iter_mut().map(|item| scope.spawn(|| operation(item))));
        threads.into_iter().map(|thread| thread.join().ok().context("a thread panicked")?).collect()
    })
}

/// Polls `condition` for at most `timeout`, and returns whether it became true.
pub fn wait_until(timeout: Duration, mut condition: impl FnMut() -> Result<bool>) -> Result<bool> {
    let started_at = Instant::now();
    while !condition()? {
        if started_at.elapsed() > timeout {
            return Ok(false);
        }
        thread::sleep(POLL_INTERVAL);
    }
    Ok(true)
}
