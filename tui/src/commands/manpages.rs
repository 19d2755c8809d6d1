//! `baleen manpages`: generates the manual pages for a package.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use baleen_proto::home::add_path_context;

/// Write a manual page for each subcommand
#[derive(clap::Args)]
#[command(hide = true)]
pub struct ManpagesArgs {
    #[arg(value_name = "DIR")]
    output_directory: PathBuf,
}

impl ManpagesArgs {
    pub fn run_command(self, root_command: clap::Command) -> Result<()> {
        let add_context = |error| add_path_context(&self.output_directory, error);
        fs::create_dir_all(&self.output_directory).map_err(add_context)?;
        clap_mangen::generate_to(root_command, &self.output_directory).map_err(add_context)?;
        Ok(())
    }
}
