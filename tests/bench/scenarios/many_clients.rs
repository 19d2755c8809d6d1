//! A thousand concurrent clients, and the resources that the daemon retains after they disconnect.

use std::time::Duration;

use anyhow::{Result, ensure};
use baleen_proto::snapshot::StatusSnapshot;

use super::memory::measure_idle_memory;
use super::scenario::BenchmarkScenario;
use super::stream::{measure_default_stream_cpu, measure_streams};
use crate::benchmark_run::BenchmarkRun;
use crate::client::BenchmarkClient;
use crate::processes::{find_daemon, list_descendants};
use crate::report::{FIRST, ReportRow, SECOND, to_millis};
use crate::util::{run_concurrently, wait_until};

pub const SCENARIOS: &[BenchmarkScenario] = &[BenchmarkScenario::new(
    "many-clients",
    "1,000 clients, 10,000 sessions, 500 streaming turns",
    measure_many_clients,
)];

/// The number of clients for the first column.
const INITIAL_CLIENT_COUNT: usize = 24;
const SESSIONS_PER_CLIENT: usize = 10;

/// The interval between tokens. At the default one, the benchmark's threads would need two cores.
const TOKEN_INTERVAL: Duration = Duration::from_millis(40);

/// The time that the daemon has to release the resources of disconnected clients.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(10);

/// The resources of a daemon that has no clients.
struct IdleResourceUsage {
    memory_mib: f64,
    descriptor_count: usize,
    task_count: usize,
}

fn measure_many_clients(run: &BenchmarkRun) -> Result<()> {
    let client_count = run.scale_size(1000);
    let stream_count = client_count / 2;
    // The daemon initialises some resources lazily, during its first turn.
    drop(run.start_client(&[])?);
    let initial_resources = IdleResourceUsage::measure_daemon(run)?;

    let memory_row = ReportRow::new_pair(format!(
        "memory per client, at {INITIAL_CLIENT_COUNT} and at {client_count} with ten sessions each, MiB"
    ));
    let cpu_row =
        ReportRow::new_pair(format!("CPU per token, 4 and {stream_count} streaming turns, µs"));

    let mut command = run.build_agent_command()?;
    let mut clients = run.start_clients(INITIAL_CLIENT_COUNT, &mut command)?;
    run.record_value_in_column(&memory_row, FIRST, measure_idle_memory()? / clients.len() as f64);
    for batch in clients.chunks_mut(4) {
        let cpu_per_token = measure_default_stream_cpu(run, &list_descendants(), batch)?;
        run.record_value_in_column(&cpu_row, FIRST, cpu_per_token);
    }

    clients.extend(run.start_clients(client_count - INITIAL_CLIENT_COUNT, &mut command)?);
    add_sessions(run, &mut clients)?;
    run.record_value_in_column(&memory_row, SECOND, measure_idle_memory()? / clients.len() as f64);
    record_concurrent_streams(run, &mut clients[..stream_count], &cpu_row)?;

    drop(clients);
    wait_until(RELEASE_TIMEOUT, || {
        Ok(IdleResourceUsage::measure_daemon(run)?.is_close_to(&initial_resources))
    })?;
    initial_resources.record_samples(run, FIRST);
    IdleResourceUsage::measure_daemon(run)?.record_samples(run, SECOND);
    Ok(())
}

/// Creates sessions until each of `clients` has [`SESSIONS_PER_CLIENT`], and verifies the totals.
fn add_sessions(run: &BenchmarkRun, clients: &mut [BenchmarkClient]) -> Result<()> {
    for batch in clients.chunks_mut(4) {
        run_concurrently(batch, |client| {
            (1..SESSIONS_PER_CLIENT).try_for_each(|_| run.add_session(client))
        })?;
    }
    let totals = get_status(run)?.totals;
    let actual = (totals.connections, totals.sessions);
    let expected = (clients.len(), clients.len() * SESSIONS_PER_CLIENT);
    ensure!(actual == expected, "expected {expected:?} clients and sessions, but got {actual:?}");
    Ok(())
}

/// Streams a turn to all `clients` at once, and records the CPU time per token and the delays.
fn record_concurrent_streams(
    run: &BenchmarkRun,
    clients: &mut [BenchmarkClient],
    cpu_row: &ReportRow,
) -> Result<()> {
    let streams = measure_streams(run, &list_descendants(), clients, TOKEN_INTERVAL)?;
    let calls = streams.turns.iter().flat_map(|turn| &turn.calls);
    let last_start = calls.clone().map(|call| call.arrived_at).max();
    let first_end = calls.map(|call| call.ended_at).min();
    ensure!(last_start < first_end, "a turn ended before all turns had started");
    run.record_value_in_column(cpu_row, SECOND, streams.cpu_micros_per_token);

    let title = format!("token delay in {} streaming turns, median and maximum, ms", clients.len());
    let delay_row = ReportRow::new_pair(title);
    let mut max_delay = Duration::ZERO;
    for delay in streams.turns.iter().flat_map(|turn| turn.list_token_delays()) {
        run.record_value_in_column(&delay_row, FIRST, to_millis(delay));
        max_delay = max_delay.max(delay);
    }
    run.record_value_in_column(&delay_row, SECOND, to_millis(max_delay));
    Ok(())
}

fn get_status(run: &BenchmarkRun) -> Result<StatusSnapshot> {
    Ok(serde_json::from_str(&run.run_baleen(&["status", "--json"])?.stdout)?)
}

impl IdleResourceUsage {
    /// Waits until the daemon is the only descendant, and measures its resources.
    fn measure_daemon(run: &BenchmarkRun) -> Result<Self> {
        let have_shims_exited = wait_until(RELEASE_TIMEOUT, || Ok(list_descendants().len() == 1))?;
        ensure!(have_shims_exited, "a shim did not exit within {RELEASE_TIMEOUT:?}");
        Ok(Self {
            memory_mib: measure_idle_memory()?,
            descriptor_count: find_daemon()?.count_descriptors()?,
            task_count: get_status(run)?.daemon.live_tasks,
        })
    }

    /// Returns whether the memory is at most twice that of `initial`, and nothing else has grown.
    fn is_close_to(&self, initial: &Self) -> bool {
        self.memory_mib <= 2.0 * initial.memory_mib
            && self.descriptor_count <= initial.descriptor_count
            && self.task_count <= initial.task_count
    }

    fn record_samples(&self, run: &BenchmarkRun, column: &str) {
        for (resource, value) in [
            ("memory, MiB", self.memory_mib),
            ("descriptors", self.descriptor_count as f64),
            ("tasks", self.task_count as f64),
        ] {
            let title = format!("an idle daemon, before and after those clients: {resource}");
            run.record_value_in_column(&ReportRow::new_pair(title), column, value);
        }
    }
}
