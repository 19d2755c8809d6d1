//! Baleen's benchmark, which drives ACP agents as black boxes against a mock model on loopback.
//!
//! The test kit's mock and client validate every frame, which takes longer than Baleen's handling
//! of it, so the benchmark has its own. `docs/performance.md` describes the method.

// Each module has its own attribute, because rustfmt skips modules that are declared in a macro.
#[cfg(target_os = "linux")]
mod agent;
#[cfg(target_os = "linux")]
mod baseline;
#[cfg(target_os = "linux")]
mod benchmark_run;
#[cfg(target_os = "linux")]
mod cli;
#[cfg(target_os = "linux")]
mod client;
#[cfg(target_os = "linux")]
mod mcp;
#[cfg(target_os = "linux")]
mod mock;
#[cfg(target_os = "linux")]
mod processes;
#[cfg(target_os = "linux")]
mod report;
#[cfg(target_os = "linux")]
mod scenarios;
#[cfg(target_os = "linux")]
mod util;
#[cfg(target_os = "linux")]
mod verified_turn;
#[cfg(target_os = "linux")]
mod viewer;

fn main() -> anyhow::Result<()> {
    cfg_select! {
        target_os = "linux" => cli::run_benchmark(),
        _ => anyhow::bail!("the benchmark requires Linux, because it reads /proc"),
    }
}
