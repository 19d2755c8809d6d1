//! The arguments and the control flow of `baleen run`.

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use agent_client_protocol_schema::v1::StopReason;
use anyhow::{Context, Result, ensure};

use super::report::{EXIT_CODE_HELP, RunReport};
use crate::client::{
    self, AcpRunError, SessionSelectionArgs, ShimConnection, ShimProcess, TurnOutputMode,
    TurnPrinter, TurnRunner,
};
use crate::output;

/// The name in `initialize`, which is also the default label.
const CLIENT_NAME: &str = "baleen-run";

/// Run one turn in this directory
#[derive(clap::Args)]
#[command(after_help = EXIT_CODE_HELP)]
pub struct RunArgs {
    /// The prompt. Stdin is read if there is none, and replaces a `-`
    prompt: Vec<String>,
    /// Print one JSON object when the turn ends
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    session: SessionSelectionArgs,
}

impl RunArgs {
    pub fn run_command(self) -> Result<ExitCode> {
        let prompt = self.read_prompt()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let mut report = RunReport::default();
        let result = runtime.block_on(async {
            let mut shim = ShimProcess::spawn_shim(&self.session.flags)?;
            let result = self.run_turn(&mut shim.connection, prompt, &mut report).await;
            shim.close_connection().await;
            result
        });
        match result {
            // `main` exits successfully on this error.
            Err(AcpRunError::Terminal(error)) if error.kind() == io::ErrorKind::BrokenPipe => {
                return Err(error.into());
            }
            result => report.set_result(result),
        }
        if self.json {
            output::print_json(&report)?;
        }
        report.print_errors();
        Ok(report.get_exit_code())
    }

    /// Joins the positional arguments and the text from stdin into the prompt.
    fn read_prompt(&self) -> Result<String> {
        let mut prompt = String::new();
        if self.prompt.is_empty() && !io::stdin().is_terminal() {
            prompt = read_stdin()?;
        }
        for argument in &self.prompt {
            match argument.as_str() {
                "-" => prompt.extend(["\n\n", &read_stdin()?]),
                word => prompt.extend([" ", word]),
            }
        }
        let prompt = prompt.trim();
        ensure!(!prompt.is_empty(), "no prompt was given; try `baleen run \"Say hello\"`");
        Ok(prompt.to_owned())
    }

    async fn run_turn(
        &self,
        connection: &mut ShimConnection,
        prompt: String,
        report: &mut RunReport,
    ) -> Result<StopReason, AcpRunError> {
        let session_id = tokio::select! {
            result = client::open_session(connection, CLIENT_NAME, &self.session) => result?,
            _ = tokio::signal::ctrl_c() => return Ok(StopReason::Cancelled),
        };
        report.session_id = Some(session_id.clone());
        let printer = TurnPrinter::new(self.select_output_mode());
        TurnRunner::new(connection, session_id, printer, &mut report.turn).run_prompt(prompt).await
    }

    fn select_output_mode(&self) -> TurnOutputMode {
        if self.json {
            TurnOutputMode::Json
        } else if io::stdout().is_terminal() && io::stderr().is_terminal() {
            TurnOutputMode::Terminal
        } else {
            TurnOutputMode::Pipe
        }
    }
}

/// Reads all of stdin, without a byte order mark.
fn read_stdin() -> Result<String> {
    let text = io::read_to_string(io::stdin()).context("cannot read the prompt from stdin")?;
    Ok(text.trim_start_matches('\u{feff}').into())
}
