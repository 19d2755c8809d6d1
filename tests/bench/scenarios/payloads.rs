//! Turns with large payloads: images, tool lists, tool results, tool arguments and histories.

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::long::LARGE_WINDOW_CONFIG;
use super::scaling::ScalingRecorder;
use super::scenario::BenchmarkScenario;
use super::tools::prepare_tool_turn;
use crate::benchmark_run::BenchmarkRun;
use crate::mcp::{
    ECHO_TOOL, build_echo_call, build_echo_server_entry, format_echo_marker,
    format_unused_tool_name,
};
use crate::mock::ScriptStep;
use crate::util::{generate_text, measure_duration};

pub const SCENARIOS: &[BenchmarkScenario] = &[
    BenchmarkScenario::new("image", "an image of 2 and 20 MB", measure_image),
    BenchmarkScenario::new("mcp-tools", "50 and 500 MCP tools", measure_tool_lists),
    BenchmarkScenario::new(
        "mcp-payloads",
        "a result of 10 MB, and arguments of 1 MB",
        measure_mcp_payloads,
    ),
    BenchmarkScenario::new("compaction", "compacting 0.3 and 3 MB of history", measure_compaction),
    BenchmarkScenario::new(
        "compatible-server",
        "0.3 and 3 MB of responses",
        measure_compatible_server,
    ),
];

fn measure_image(run: &BenchmarkRun) -> Result<()> {
    const IMAGE_BYTES: usize = 2_000_000;
    const PNG_SIGNATURE: &[u8] = b"\x89PNG\r\n\x1a\n";
    let title = format!("a turn with an image of {} kB", run.scale_size(IMAGE_BYTES) / 1000);
    ScalingRecorder::new(run)?.measure_sizes(&title, IMAGE_BYTES, |byte_count| {
        let mut png = vec![0; byte_count];
        fastrand::fill(&mut png);
        png[..PNG_SIGNATURE.len()].copy_from_slice(PNG_SIGNATURE);
        let block =
            json!({"type": "image", "mimeType": "image/png", "data": BASE64_STANDARD.encode(png)});
        let mut client = run.start_client(&[])?;
        Ok(move || {
            let steps = [ScriptStep::stream_tokens(1)];
            let turn = run.run_turn_with_blocks(&mut client, vec![block], steps)?;
            ensure!(turn.calls[0].request_bytes > byte_count, "the request lacks the image");
            Ok(turn.get_agent_overhead())
        })
    })
}

fn measure_tool_lists(run: &BenchmarkRun) -> Result<()> {
    const TOOL_COUNT: usize = 50;
    let mut recorder = ScalingRecorder::new(run)?;
    let build_steps = |tool_count: usize| {
        [ScriptStep::stream_tokens(1).expect_text(format_unused_tool_name(tool_count - 1))]
    };
    let format_title = |turn| format!("{turn} with {} MCP tools", run.scale_size(TOOL_COUNT));
    recorder.measure_sizes(
        &format_title("a new session's first turn"),
        TOOL_COUNT,
        |tool_count| {
            let mut client = run.spawn_agent()?;
            let mcp_servers = [build_echo_server_entry(tool_count)?];
            Ok(move || {
                measure_duration(|| {
                    client.create_session(&run.get_workspace(), &mcp_servers)?;
                    run.run_turn(&mut client, build_steps(tool_count))
                })
            })
        },
    )?;
    recorder.measure_sizes(&format_title("a later turn"), TOOL_COUNT, |tool_count| {
        let mut client = run.start_client(&[build_echo_server_entry(tool_count)?])?;
        Ok(move || Ok(run.run_turn(&mut client, build_steps(tool_count))?.get_agent_overhead()))
    })
}

fn measure_mcp_payloads(run: &BenchmarkRun) -> Result<()> {
    const RESULT_BYTES: usize = 1_000_000;
    const ARGUMENT_BYTES: usize = 100_000;
    let mut recorder = ScalingRecorder::new(run)?;
    let mcp_servers = [build_echo_server_entry(1)?];
    let prepare_call = |measured_call| {
        // The first call starts the server, so the second one is measured.
        let last_step = ScriptStep::stream_tokens(1).expect_text(format_echo_marker(1));
        prepare_tool_turn(run, &mcp_servers, vec![build_echo_call(0, 0), measured_call, last_step])
    };
    let title = format!("a tool result of {} kB", run.scale_size(RESULT_BYTES) / 1000);
    recorder.measure_sizes(&title, RESULT_BYTES, |byte_count| {
        prepare_call(build_echo_call(1, byte_count))
    })?;
    let title = format!("{} kB of streamed arguments", run.scale_size(ARGUMENT_BYTES) / 1000);
    recorder.measure_sizes(&title, ARGUMENT_BYTES, |byte_count| {
        let arguments = json!({"number": 1, "padding": generate_text(byte_count)});
        prepare_call(ScriptStep::call_tool(ECHO_TOOL, &arguments))
    })
}

fn measure_compaction(run: &BenchmarkRun) -> Result<()> {
    const HISTORY_BYTES: usize = 300_000;
    const SUMMARY: &str = "A scripted summary.";
    run.write_config(LARGE_WINDOW_CONFIG)?;
    let title = format!("`/compact`, {} kB of history", run.scale_size(HISTORY_BYTES) / 1000);
    ScalingRecorder::new(run)?.measure_sizes(&title, HISTORY_BYTES, |byte_count| {
        let mut client = run.start_client(&[])?;
        run.extend_history(&mut client, byte_count)?;
        Ok(move || {
            let script = run.env.mock.register_script([ScriptStep::from_internal_text(SUMMARY)]);
            let mut request = client.send_prompt("/compact", Vec::new())?;
            let latency = client.wait_for_response(&mut request)?.latency;
            script.take_call_measurements()?;
            run.run_turn(&mut client, [ScriptStep::stream_tokens(1).expect_text(SUMMARY)])?;
            Ok(latency)
        })
    })
}

/// Measures a turn at a server for which reasoning is removed from the history.
///
/// That is every server except DeepSeek and OpenRouter.
fn measure_compatible_server(run: &BenchmarkRun) -> Result<()> {
    const RESPONSE_COUNT: usize = 30;
    /// The number of tokens in a response of about 10 kB.
    const TOKEN_COUNT: usize = 1850;
    let mut command = run.build_agent_command()?;
    command.env_remove("DEEPSEEK_BASE_URL");
    command.env("BALEEN_BASE_URL", &run.env.mock.origin).env("BALEEN_MODEL", "qwen");
    let title = format!(
        "a turn at an OpenAI-compatible server, {} responses of 10 kB",
        run.scale_size(RESPONSE_COUNT)
    );
    ScalingRecorder::new(run)?.measure_sizes(&title, RESPONSE_COUNT, |response_count| {
        let mut client = run.start_client_with_command(&mut command, &[])?;
        for _ in 0..response_count {
            run.run_turn(&mut client, [ScriptStep::stream_tokens(TOKEN_COUNT)])?;
        }
        let step = ScriptStep::stream_tokens(1).expect_no_text("reasoning_content");
        Ok(move || Ok(run.run_turn(&mut client, [step])?.get_agent_overhead()))
    })
}
