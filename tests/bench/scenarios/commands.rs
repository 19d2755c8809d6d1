//! The run time of `baleen`'s subcommands, by the size of the store and of the session.

use anyhow::Result;

use super::scaling::{SIZE_FACTORS, ScalingRecorder};
use super::scenario::BenchmarkScenario;
use super::store::{STORED_TURN_TOKENS, create_stored_session, fill_store};
use crate::benchmark_run::BenchmarkRun;
use crate::mock::{ScriptStep, format_token};

pub const SCENARIOS: &[BenchmarkScenario] =
    &[BenchmarkScenario::new("subcommands", "each subcommand of baleen", measure_subcommands)];

/// The arguments of subcommands that do not modify the store, and a text that each must print.
const READ_ONLY_COMMANDS: &[(&str, &str)] = &[
    ("sessions list", "script"),
    ("sessions prune --older-than 1", ""),
    ("usage", "total"),
    ("logs", ""),
    ("web --print", "token="),
    ("doctor", "store"),
    ("completions bash", "baleen"),
];

fn measure_subcommands(run: &BenchmarkRun) -> Result<()> {
    let session_count = run.scale_size(500);
    let turn_count = run.scale_size(100);
    let token_count = run.scale_size(2000);
    let last_stored_token = format_token(STORED_TURN_TOKENS - 1);
    let mut stored_count = 0;
    for (factor, column) in SIZE_FACTORS {
        let mut recorder = ScalingRecorder::new(run)?;
        fill_store(run, session_count * factor - stored_count)?;
        stored_count = session_count * factor;
        for (command, expected_text) in READ_ONLY_COMMANDS {
            let title = format!("`baleen {command}`, {session_count} stored sessions");
            let arguments = Vec::from_iter(command.split(' '));
            recorder
                .record_samples(&title, column, || run.time_baleen(&arguments, expected_text))?;
        }

        let format_title =
            |command: &str| format!("`baleen {command}`, {turn_count} turns of 1 kB");
        let session_id = create_stored_session(run, turn_count * factor)?;
        for action in ["show", "export"] {
            recorder.record_samples(
                &format_title(&format!("sessions {action}")),
                column,
                || run.time_baleen(&["sessions", action, &session_id], last_stored_token.trim()),
            )?;
        }
        recorder.record_samples(&format_title("run --continue"), column, || {
            let step = ScriptStep::stream_tokens(2).expect_text(&last_stored_token);
            let script = run.env.mock.register_script([step]);
            run.time_baleen(&["run", "--continue", &script.get_marker()], &format_token(0))
        })?;
        recorder.record_sample(&format_title("sessions delete"), column, || {
            run.time_baleen(&["sessions", "delete", &session_id], "")
        })?;

        let last_token = format_token(token_count * factor - 1);
        recorder.record_samples(&format!("`baleen run`, {token_count} tokens"), column, || {
            let step = ScriptStep::stream_tokens(token_count * factor);
            let script = run.env.mock.register_script([step]);
            run.time_baleen(&["run", &script.get_marker()], last_token.trim())
        })?;
    }
    Ok(())
}
