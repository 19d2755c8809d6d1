//! The total memory of an agent's processes, after each client has run a turn.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::scenario::{BenchmarkScenario, ScenarioAgentSet};
use crate::benchmark_run::BenchmarkRun;
use crate::client::BenchmarkClient;
use crate::mcp::{NODE_TOOL, build_node_server_entry};
use crate::mock::ScriptStep;
use crate::processes;
use crate::report::ReportRow;

pub const SCENARIOS: &[BenchmarkScenario] = &[
    BenchmarkScenario::new("clients", "memory at 1, 4 and 24 clients", measure_client_memory)
        .with_agents(ScenarioAgentSet::All),
    BenchmarkScenario::new(
        "mcp-listed",
        "24 clients list a Node MCP server",
        measure_listed_servers,
    )
    .with_agents(ScenarioAgentSet::All),
    BenchmarkScenario::new(
        "mcp-called",
        "24 clients each call a private server",
        measure_called_servers,
    )
    .with_agents(ScenarioAgentSet::All),
    BenchmarkScenario::new(
        "mcp-identities",
        "24 servers with distinct keys",
        measure_distinct_identities,
    )
    .with_agents(ScenarioAgentSet::All),
];

const CLIENT_COUNT: usize = 24;

/// The delay that lets the processes become idle before their memory is read.
const IDLE_DELAY: Duration = Duration::from_millis(300);

/// Returns the proportional set size of all descendants in MiB, after [`IDLE_DELAY`].
pub fn measure_idle_memory() -> Result<f64> {
    thread::sleep(IDLE_DELAY);
    processes::read_total_memory()
}

fn measure_client_memory(run: &BenchmarkRun) -> Result<()> {
    let mut clients = Vec::new();
    for (client_count, title) in [
        (1, "one client after a turn, MiB"),
        (4, "4 clients after a turn, MiB"),
        (CLIENT_COUNT, "24 clients after a turn, MiB"),
    ] {
        while clients.len() < client_count {
            clients.push(run.start_client(&[])?);
        }
        run.record_value(&ReportRow::new_comparison(title), measure_idle_memory()?);
    }
    Ok(())
}

fn measure_listed_servers(run: &BenchmarkRun) -> Result<()> {
    let mcp_servers = [build_node_server_entry(run)];
    record_client_memory(run, "listing a Node MCP server, uncalled", |client, _| {
        client.create_session(&run.get_workspace(), &mcp_servers)?;
        run.run_turn(client, [ScriptStep::stream_tokens(1).expect_text(NODE_TOOL)]).map(drop)
    })
}

fn measure_called_servers(run: &BenchmarkRun) -> Result<()> {
    let mcp_servers = [build_node_server_entry(run)];
    record_client_memory(run, "calling a private Node MCP server", |client, _| {
        client.create_session(&run.get_workspace(), &mcp_servers)?;
        let steps = [
            ScriptStep::call_tool(NODE_TOOL, &json!({})),
            ScriptStep::stream_tokens(1).expect_text(r"Allowed directories:\n/"),
        ];
        run.run_turn(client, steps).map(drop)
    })
}

fn measure_distinct_identities(run: &BenchmarkRun) -> Result<()> {
    record_client_memory(run, "listing a Node MCP server with a distinct key", |client, index| {
        let mut server = build_node_server_entry(run);
        server["env"] = json!([{"name": "BUZZ_PRIVATE_KEY", "value": format!("{index:064x}")}]);
        client.create_session(&run.get_workspace(), &[server])?;
        run.run_turn(client, [ScriptStep::stream_tokens(1).expect_text(NODE_TOOL)]).map(drop)
    })
}

/// Starts [`CLIENT_COUNT`] clients, calls `run_workload` with each and its index, and records the
/// total memory.
fn record_client_memory(
    run: &BenchmarkRun,
    workload_description: &str,
    run_workload: impl Fn(&mut BenchmarkClient, usize) -> Result<()>,
) -> Result<()> {
    let client_count = run.scale_size(CLIENT_COUNT);
    let mut clients = Vec::new();
    for index in 0..client_count {
        run_workload(clients.push_mut(run.spawn_agent()?), index)?;
    }
    let title = format!("{client_count} clients, each {workload_description}, MiB");
    run.record_value(&ReportRow::new_comparison(title), measure_idle_memory()?);
    Ok(())
}
