//! The daemon's handle to one worker process.

use std::io;
use std::process::Stdio;

use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, BufWriter};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use super::protocol::{MAX_RESPONSE_BYTES, MEMORY_LIMIT_EXIT_CODE, WORKER_FLAG, WorkerError};
use crate::process::platform;

/// A worker process and its pipes. Dropping it kills the process.
pub struct WorkerProcess {
    child: Child,
    stdin: BufWriter<ChildStdin>,
    stdout: BufReader<ChildStdout>,
}

impl WorkerProcess {
    /// Starts a worker for the job named `job_name`. Blocks.
    pub fn spawn_for_job(job_name: &str) -> io::Result<Self> {
        let mut command = Command::from(platform::build_worker_command()?);
        command.args([WORKER_FLAG, job_name]).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn()?;
        let stdin = BufWriter::new(child.stdin.take().expect("stdin is piped"));
        let stdout = BufReader::new(child.stdout.take().expect("stdout is piped"));
        Ok(Self { child, stdin, stdout })
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Sends `input` and returns the encoded response. After an error the worker must be dropped.
    pub async fn send_request(&mut self, input: &str) -> Result<Vec<u8>, WorkerError> {
        match self.exchange_messages(input).await {
            Ok(Some(response)) => Ok(response),
            Ok(None) => Err(WorkerError::OutputLimit),
            // The pipes close only when the process exits, and its status has the cause.
            Err(_) => Err(match self.child.wait().await.map_err(WorkerError::Wait)? {
                status if status.code() == Some(MEMORY_LIMIT_EXIT_CODE) => WorkerError::MemoryLimit,
                status => WorkerError::Crashed(status),
            }),
        }
    }

    /// Returns `None` if the response is larger than [`MAX_RESPONSE_BYTES`].
    async fn exchange_messages(&mut self, input: &str) -> io::Result<Option<Vec<u8>>> {
        self.stdin.write_u64_le(input.len() as u64).await?;
        self.stdin.write_all(input.as_bytes()).await?;
        self.stdin.flush().await?;
        let byte_count = self.stdout.read_u64_le().await?;
        if byte_count > MAX_RESPONSE_BYTES {
            return Ok(None);
        }
        let mut response = vec![0; byte_count as usize];
        self.stdout.read_exact(&mut response).await?;
        Ok(Some(response))
    }
}
