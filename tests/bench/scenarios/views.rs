//! The overhead of the views and of tracing, and the views' latency with many sessions.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::scaling::{SIZE_FACTORS, ScalingRecorder};
use super::scenario::BenchmarkScenario;
use super::stream::measure_default_stream_cpu;
use super::turn::measure_turn_overheads;
use crate::benchmark_run::BenchmarkRun;
use crate::client::CLIENT_NAME;
use crate::mock::{CollectorBehavior, format_token};
use crate::processes::list_descendants;
use crate::report::{FIRST, ReportRow, SECOND};
use crate::util::{measure_duration, wait_until};
use crate::viewer::{StatusPageUrl, start_top};

pub const SCENARIOS: &[BenchmarkScenario] = &[
    BenchmarkScenario::new(
        "observers",
        "CPU per token with top, page and OTLP",
        measure_observer_overhead,
    )
    .with_round_count(7),
    BenchmarkScenario::new("collector", "a turn while the collector hangs", measure_hung_collector),
    BenchmarkScenario::new(
        "many-sessions",
        "views at 1,000 and 10,000 sessions",
        measure_many_sessions,
    ),
];

const COLLECTOR_VARIABLE: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const EXPORT_TIMEOUT: Duration = Duration::from_secs(10);

/// The request target of the event stream that an open status page reads.
const EVENTS_TARGET: &str = "/api/events?limit=200";

const SESSIONS_PER_CLIENT: usize = 100;

fn measure_observer_overhead(run: &BenchmarkRun) -> Result<()> {
    let row = ReportRow::new_pair(
        "CPU per token, without and with top, page and OTLP, all processes, µs",
    );
    let mut command = run.build_agent_command()?;
    let mut clients = run.start_clients(4, &mut command)?;
    let cpu_per_token = measure_default_stream_cpu(run, &list_descendants(), &mut clients)?;
    run.record_value_in_column(&row, FIRST, cpu_per_token);
    drop(clients);

    let initial_export_count = run.env.mock.get_export_count();
    command.env(COLLECTOR_VARIABLE, run.env.mock.get_collector_url(CollectorBehavior::Respond));
    let mut clients = run.start_clients(4, &mut command)?;
    let page_events =
        StatusPageUrl::from_daemon(run)?.send_get_request(EVENTS_TARGET, CLIENT_NAME)?;
    let readers = [page_events.spawn_reader(), start_top(run, CLIENT_NAME)?.spawn_reader()];
    let cpu_per_token = measure_default_stream_cpu(run, &list_descendants(), &mut clients)?;
    run.record_value_in_column(&row, SECOND, cpu_per_token);
    ensure!(!readers.iter().any(|reader| reader.is_finished()), "a view closed during the run");
    wait_for_export(run, initial_export_count)
}

fn measure_hung_collector(run: &BenchmarkRun) -> Result<()> {
    let row = ReportRow::new_pair("a turn, untraced and with a collector that hangs, ms");
    let initial_export_count = run.env.mock.get_export_count();
    let mut command = run.build_agent_command()?;
    command.env(COLLECTOR_VARIABLE, run.env.mock.get_collector_url(CollectorBehavior::Hang));
    let traced_client = run.start_client_with_command(&mut command, &[])?;
    let mut clients = [(FIRST, run.start_client(&[])?), (SECOND, traced_client)];
    wait_for_export(run, initial_export_count)?;
    for _ in 0..run.scale_size(20) {
        for (column, client) in &mut clients {
            for overhead in measure_turn_overheads(run, client, 20)? {
                run.record_value_in_column(&row, column, overhead);
            }
        }
    }
    Ok(())
}

fn measure_many_sessions(run: &BenchmarkRun) -> Result<()> {
    let mut recorder = ScalingRecorder::new(run)?;
    let page = StatusPageUrl::from_daemon(run)?;
    let client_count = run.scale_size(10);
    let size = format!("{} live sessions", client_count * SESSIONS_PER_CLIENT);
    let mut clients = Vec::new();
    for (factor, column) in SIZE_FACTORS {
        while clients.len() < client_count * factor {
            let client = clients.push_mut(run.start_client(&[])?);
            (1..SESSIONS_PER_CLIENT).try_for_each(|_| run.add_session(client))?;
        }
        recorder.record_samples(&format!("`baleen top`'s first screen, {size}"), column, || {
            measure_duration(|| start_top(run, CLIENT_NAME))
        })?;
        recorder.record_samples(
            &format!("`baleen top`, opening a session, {size}"),
            column,
            || {
                let mut top = start_top(run, CLIENT_NAME)?;
                measure_duration(|| {
                    top.send_keys("\r")?;
                    // Only the detail view shows the model's output.
                    top.wait_for_text(format_token(0).trim())
                })
            },
        )?;
        recorder.record_samples(&format!("the page's first event, {size}"), column, || {
            measure_duration(|| page.send_get_request(EVENTS_TARGET, CLIENT_NAME))
        })?;
        recorder.record_samples(&format!("`/metrics`, {size}"), column, || {
            measure_duration(|| page.send_get_request("/metrics", "# EOF"))
        })?;
        for arguments in [&["status"][..], &["status", "--json"]] {
            let title = format!("`baleen {}`, {size}", arguments.join(" "));
            recorder.record_samples(&title, column, || run.time_baleen(arguments, CLIENT_NAME))?;
        }
    }
    Ok(())
}

/// Waits until the collectors have received more than `initial_count` export requests.
fn wait_for_export(run: &BenchmarkRun, initial_count: usize) -> Result<()> {
    let has_exported =
        wait_until(EXPORT_TIMEOUT, || Ok(run.env.mock.get_export_count() > initial_count))?;
    ensure!(has_exported, "the collector received no spans within {EXPORT_TIMEOUT:?}");
    Ok(())
}
