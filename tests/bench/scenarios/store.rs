//! The time to list a store with many sessions, and to load a long session.

use anyhow::{Result, ensure};
use serde_json::json;

use super::long::LARGE_WINDOW_CONFIG;
use super::scaling::{SIZE_FACTORS, ScalingRecorder};
use super::scenario::BenchmarkScenario;
use crate::benchmark_run::BenchmarkRun;
use crate::mock::{ScriptStep, format_token};
use crate::report::{FIRST, ReportRow, SECOND, to_millis};
use crate::util::run_concurrently;

pub const SCENARIOS: &[BenchmarkScenario] = &[
    BenchmarkScenario::new(
        "listing",
        "listing at 1,000 and 100,000 stored sessions",
        measure_session_list,
    ),
    BenchmarkScenario::new("load", "loading a session, by its size", measure_session_load),
];

/// The number of tokens in each turn of [`create_stored_session`], which is about 1 kB.
pub const STORED_TURN_TOKENS: usize = 200;

/// Adds `session_count` closed sessions with one turn each to the store, through ACP clients.
pub fn fill_store(run: &BenchmarkRun, session_count: usize) -> Result<()> {
    const CLIENT_COUNT: usize = 10;
    let mut clients = (0..CLIENT_COUNT).map(|_| run.spawn_agent()).collect::<Result<Vec<_>>>()?;
    run_concurrently(&mut clients, |client| {
        for _ in 0..session_count / CLIENT_COUNT {
            run.add_session(client)?;
            client.close_session()?;
        }
        Ok(())
    })?;
    Ok(())
}

/// Creates and closes a session with `turn_count` turns, and returns its id.
pub fn create_stored_session(run: &BenchmarkRun, turn_count: usize) -> Result<String> {
    let mut client = run.start_client(&[])?;
    for _ in 1..turn_count {
        run.run_turn(&mut client, [ScriptStep::stream_tokens(STORED_TURN_TOKENS)])?;
    }
    client.close_session()?;
    Ok(serde_json::from_value(client.session_id)?)
}

fn measure_session_list(run: &BenchmarkRun) -> Result<()> {
    let small_count = 1000;
    let large_count = run.scale_size(100_000);
    let build_row = |operation| {
        ReportRow::new_pair(format!(
            "{operation} at {small_count} and {large_count} stored sessions, ms"
        ))
    };
    let mut client = run.spawn_agent()?;
    for (column, added_count) in [(FIRST, small_count), (SECOND, large_count - small_count)] {
        fill_store(run, added_count)?;
        for _ in 0..20 {
            for (operation, params) in [
                ("`session/list`", json!({})),
                ("`session/list` by directory", json!({"cwd": run.get_workspace()})),
            ] {
                let response = client.call_method("session/list", params)?;
                ensure!(response.result["nextCursor"].is_string(), "the first page is not full");
                run.record_value_in_column(
                    &build_row(operation),
                    column,
                    to_millis(response.latency),
                );
            }
            let duration = run.time_baleen(&["sessions", "list"], "script")?;
            run.record_value_in_column(
                &build_row("`baleen sessions list`"),
                column,
                to_millis(duration),
            );
        }
    }
    Ok(())
}

fn measure_session_load(run: &BenchmarkRun) -> Result<()> {
    run.write_config(LARGE_WINDOW_CONFIG)?;
    let mut recorder = ScalingRecorder::new(run)?;
    let base_turn_count = run.scale_size(200);
    let title = format!("`session/load`, {base_turn_count} turns of 1 kB");
    for (factor, column) in SIZE_FACTORS {
        let turn_count = base_turn_count * factor;
        let session_id = create_stored_session(run, turn_count)?;
        let params = json!({"sessionId": session_id, "cwd": run.get_workspace(), "mcpServers": []});
        let mut client = run.spawn_agent()?;
        client.session_id = session_id.into();
        recorder.record_samples(&title, column, || {
            let mut request = client.send_request("session/load", params.clone())?;
            let latency = client.wait_for_response(&mut request)?.latency;
            let replay_count = request.text.matches(&format_token(0)).count();
            ensure!(replay_count == turn_count, "{replay_count} of {turn_count} turns replayed");
            client.close_session()?;
            Ok(latency)
        })?;
    }
    Ok(())
}
