//! `baleen completions`: generates a shell completion script.

use std::io::{self, Write};

use anyhow::Result;

/// Print a shell's completion script
#[derive(clap::Args)]
pub struct CompletionsArgs {
    #[arg(ignore_case = true)]
    shell: clap_complete::Shell,
}

impl CompletionsArgs {
    pub fn run_command(self, mut root_command: clap::Command) -> Result<()> {
        // The generator panics on a write error, so it writes to a buffer and not to stdout.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut root_command, "baleen", &mut script);
        Ok(io::stdout().write_all(&script)?)
    }
}
