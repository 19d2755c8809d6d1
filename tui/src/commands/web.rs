//! `baleen web`: opens the status page.

use anyhow::Result;
use baleen_proto::connect::DaemonStartPolicy;
use baleen_proto::control::{ControlClient, ControlRequest};
use baleen_proto::home::BaleenHome;
use baleen_proto::snapshot::LiveQuery;

use crate::output::{print_diagnostic, print_line};

/// Open the status page in a browser
#[derive(clap::Args)]
pub struct WebArgs {
    /// Only print the page's URL, with its token
    #[arg(long)]
    print: bool,
}

impl WebArgs {
    pub fn run_command(self, home: &BaleenHome) -> Result<()> {
        let mut control = ControlClient::connect_shared_daemon(home, DaemonStartPolicy::IfNeeded)?;
        let url: String = control.send_request(&ControlRequest::Live(LiveQuery::Page))?;
        print_line(&url)?;
        if self.print {
            return Ok(());
        }
        // Other users can read the browser's arguments, so its URL has a one-time token.
        let one_time_url: String =
            control.send_request(&ControlRequest::Live(LiveQuery::PageOnce))?;
        if open::that_detached(one_time_url).is_err() {
            print_diagnostic("cannot start a browser; open the URL above manually");
        }
        Ok(())
    }
}
