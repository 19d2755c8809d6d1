//! Parsers of untrusted text. The daemon runs them only in [worker processes](crate::process::worker).

pub mod bash;
mod html;

use std::ffi::OsStr;
use std::process::ExitCode;

use self::bash::{BashParseJob, BashSyntax};
use self::html::HtmlConversionJob;
use crate::process::worker::{WorkerError, WorkerJob, WorkerPool, serve_jobs};
use crate::settings::ClientSettings;

/// Parses a command line as bash.
pub async fn parse_bash(line: &str, client: &ClientSettings) -> Result<BashSyntax, WorkerError> {
    static POOL: WorkerPool<BashParseJob> = WorkerPool::new();
    POOL.run_job(line, client).await
}

/// Converts an HTML page to text with Markdown's syntax for headings, lists, links and code.
pub async fn convert_html(html: &str, client: &ClientSettings) -> Result<String, WorkerError> {
    static POOL: WorkerPool<HtmlConversionJob> = WorkerPool::new();
    POOL.run_job(html, client).await
}

/// Runs this process as the worker for `job_name`. Returns only if there is no such job.
pub fn run_worker(job_name: &OsStr) -> ExitCode {
    match job_name.to_str() {
        Some(BashParseJob::NAME) => serve_jobs::<BashParseJob>(),
        Some(HtmlConversionJob::NAME) => serve_jobs::<HtmlConversionJob>(),
        _ => {
            eprintln!("unknown worker job `{}`", job_name.display());
            ExitCode::FAILURE
        }
    }
}
