//! The reasons why the status page is not served.

use std::io;

use crate::settings::SettingsError;

/// The reason why the status page is not served.
#[derive(Debug, thiserror::Error)]
pub enum StatusPageError {
    /// The page stays off, because the invalid file may have been meant to disable it.
    #[error(
        "the status page is off, because the config was invalid when the daemon started ({0}); \
         fix the config, then run `baleen restart`"
    )]
    InvalidConfig(SettingsError),
    #[error(
        "the status page is off; set `enabled = true` under [http] in config.toml, \
         then run `baleen restart`"
    )]
    Disabled,
    #[error(
        "cannot serve the status page on port {port}: {cause}; set another `port` under [http] in \
         config.toml, then run `baleen restart`"
    )]
    PortUnavailable { port: u16, cause: io::Error },
    #[error("cannot serve the status page: {0}")]
    Io(#[from] io::Error),
}
