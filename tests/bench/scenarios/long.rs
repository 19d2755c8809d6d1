//! A turn with many steps, and the rollback of a turn in a long history, in the harness profile.

use anyhow::Result;

use super::scenario::BenchmarkScenario;
use super::turn::cancel_streaming_turn;
use crate::benchmark_run::BenchmarkRun;
use crate::client::BenchmarkClient;
use crate::mcp::{build_echo_call, build_echo_server_entry, format_echo_marker};
use crate::mock::ScriptStep;
use crate::report::{FIRST, ReportRow, SECOND, to_micros, to_millis};

pub const SCENARIOS: &[BenchmarkScenario] = &[
    BenchmarkScenario::new("steps", "a turn of 10,000 steps", measure_long_turn),
    BenchmarkScenario::new(
        "rollback",
        "a rollback, by the length of the history",
        measure_rollback,
    ),
];

/// A config whose context window no scenario fills, which prevents automatic compaction.
pub const LARGE_WINDOW_CONFIG: &str =
    "[providers.deepseek.models.deepseek-flash]\nwindow = 1000000000\n";

fn measure_long_turn(run: &BenchmarkRun) -> Result<()> {
    let step_count = run.scale_size(10_000);
    let mut client = start_harness_client(run)?;
    let mut steps = vec![build_echo_call(0, 0)];
    for index in 1..step_count {
        steps.push(build_echo_call(index, 0).expect_text(format_echo_marker(index - 1)));
    }
    steps.push(ScriptStep::stream_tokens(1).expect_text(format_echo_marker(step_count - 1)));
    let turn = run.run_turn(&mut client, steps)?;

    let title = format!("step {} and step {step_count} of a turn", step_count / 10);
    let duration_row = ReportRow::new_pair(format!("{title}, ms"));
    let per_kilobyte_row = ReportRow::new_pair(format!("{title}, µs per kB sent"));
    let measurements = Vec::from_iter(turn.list_tool_step_durations().zip(&turn.calls[1..]));
    for (column, end_index) in [(FIRST, step_count / 10), (SECOND, step_count)] {
        for &(duration, call) in &measurements[end_index - step_count / 100..end_index] {
            let kilobytes = call.request_bytes as f64 / 1e3;
            run.record_value_in_column(&duration_row, column, to_millis(duration));
            run.record_value_in_column(&per_kilobyte_row, column, to_micros(duration) / kilobytes);
        }
    }
    Ok(())
}

fn measure_rollback(run: &BenchmarkRun) -> Result<()> {
    let short_kilobytes = run.scale_size(400);
    let long_kilobytes = run.scale_size(4000);
    let row = ReportRow::new_pair(format!(
        "rollback with {short_kilobytes} kB and {long_kilobytes} kB of history, ms"
    ));
    let mut clients = Vec::new();
    for (column, kilobytes) in [(FIRST, short_kilobytes), (SECOND, long_kilobytes)] {
        let mut client = start_harness_client(run)?;
        run.extend_history(&mut client, kilobytes * 1000)?;
        clients.push((column, client));
    }
    for index in 0..run.scale_size(40) {
        let echo = format_echo_marker(index);
        for (column, client) in &mut clients {
            let steps = [build_echo_call(index, 0), ScriptStep::stall_stream().expect_text(&echo)];
            let latency = cancel_streaming_turn(client, &run.env.mock.register_script(steps))?;
            run.record_value_in_column(&row, column, to_millis(latency));
            run.run_turn(client, [ScriptStep::stream_tokens(1).expect_no_text(&echo)])?;
        }
    }
    Ok(())
}

/// Starts a client with the harness profile and the echo MCP server.
fn start_harness_client(run: &BenchmarkRun) -> Result<BenchmarkClient> {
    run.write_config(LARGE_WINDOW_CONFIG)?;
    let mut command = run.build_agent_command()?;
    command.args(["--profile", "harness"]).env("ACP_MAX_ITERATIONS", "20000");
    run.start_client_with_command(&mut command, &[build_echo_server_entry(1)?])
}
