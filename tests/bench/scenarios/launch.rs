//! The time from starting the agent's command to reading its first token.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::Value;

use super::scenario::{BenchmarkScenario, ScenarioAgentSet};
use crate::benchmark_run::BenchmarkRun;
use crate::client::BenchmarkClient;
use crate::mock::ScriptStep;
use crate::report::{ReportRow, to_millis};
use crate::verified_turn::VerifiedTurn;
use crate::{mcp, processes};

pub const SCENARIOS: &[BenchmarkScenario] = &[
    BenchmarkScenario::new(
        "warm-launch",
        "launch with another client connected",
        measure_warm_launch,
    )
    .with_agents(ScenarioAgentSet::All)
    .with_round_count(3),
    BenchmarkScenario::new("mcp-launch", "warm launch with a Node MCP server", measure_mcp_launch)
        .with_agents(ScenarioAgentSet::All)
        .with_round_count(2),
    BenchmarkScenario::new("cold-launch", "launch with no process running", measure_cold_launch)
        .with_agents(ScenarioAgentSet::All)
        .with_round_count(3),
];

/// The delay that lets the previous launch complete its background work and its exit.
const LAUNCH_INTERVAL: Duration = Duration::from_millis(30);

fn measure_warm_launch(run: &BenchmarkRun) -> Result<()> {
    let row = ReportRow::new_comparison("launch to first token, another client connected, ms");
    let _other_client = run.start_client(&[])?;
    for _ in 0..run.scale_size(10) {
        run.record_value(&row, measure_launch(run, &[], ScriptStep::stream_tokens(1))?);
    }
    Ok(())
}

fn measure_mcp_launch(run: &BenchmarkRun) -> Result<()> {
    let row = ReportRow::new_comparison("launch to first token, listing a Node MCP server, ms");
    let mcp_servers = [mcp::build_node_server_entry(run)];
    let _other_client = run.start_client(&mcp_servers)?;
    for _ in 0..run.scale_size(5) {
        let step = ScriptStep::stream_tokens(1).expect_text(mcp::NODE_TOOL);
        run.record_value(&row, measure_launch(run, &mcp_servers, step)?);
    }
    Ok(())
}

fn measure_cold_launch(run: &BenchmarkRun) -> Result<()> {
    let first_row = ReportRow::new_comparison("first launch, in an empty home, ms");
    let cold_row = ReportRow::new_comparison("cold launch, no daemon running, ms");
    run.record_value(&first_row, measure_launch(run, &[], ScriptStep::stream_tokens(1))?);
    for _ in 0..run.scale_size(5) {
        thread::sleep(LAUNCH_INTERVAL);
        processes::kill_descendants();
        run.record_value(&cold_row, measure_launch(run, &[], ScriptStep::stream_tokens(1))?);
    }
    Ok(())
}

/// Returns the milliseconds from spawning the agent to reading the first token of `step`.
fn measure_launch(run: &BenchmarkRun, mcp_servers: &[Value], step: ScriptStep) -> Result<f64> {
    let script = run.env.mock.register_script([step]);
    let mut command = run.build_agent_command()?;
    thread::sleep(LAUNCH_INTERVAL);
    let started_at = Instant::now();
    let mut client = BenchmarkClient::spawn_agent(&mut command)?;
    client.create_session(&run.get_workspace(), mcp_servers)?;
    let request = client.send_prompt(&script.get_marker(), Vec::new())?;
    let turn = VerifiedTurn::read_to_end(&mut client, &script, request)?;
    Ok(to_millis(turn.read_times[0] - started_at))
}
