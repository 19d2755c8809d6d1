//! The daemon's startup and shutdown sequence.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use baleen_proto::home::BaleenHome;

use super::accept::serve_connection;
use super::daemon::DaemonState;
use super::handshake::SocketPeerInfo;
use super::lifecycle::run_accept_loop;
use super::listener::DaemonListener;
use super::platform::{self, ShutdownSignals};
use super::run_mode::DaemonRunMode;
use crate::observe;
use crate::settings::config::ConfigFile;

/// How long an idle thread of the blocking pool is retained.
const BLOCKING_THREAD_TTL: Duration = Duration::from_secs(2);

/// Runs the daemon in `mode`, and returns after its shutdown.
pub fn run_daemon(mode: DaemonRunMode) -> anyhow::Result<()> {
    platform::prepare_process(mode);
    let home = BaleenHome::from_environment()?;
    // One thread serves all clients, which avoids a cross-thread wake-up for every token.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_keep_alive(BLOCKING_THREAD_TTL)
        .build()
        .context("cannot start the async runtime")?;
    let result = runtime.block_on(serve_home(mode, home));
    // A blocking read of stdin, or of a hung file system, cannot be cancelled.
    runtime.shutdown_background();
    result
}

async fn serve_home(mode: DaemonRunMode, home: BaleenHome) -> anyhow::Result<()> {
    let inherited_listener =
        platform::take_inherited_listener().context("cannot use the socket in LISTEN_FDS")?;
    let mode = if inherited_listener.is_some() { DaemonRunMode::Service } else { mode };
    let mut listener = match mode {
        DaemonRunMode::Standalone => None,
        _ => match DaemonListener::claim_home(&home, mode, inherited_listener).await? {
            Some(listener) => Some(listener),
            None if mode == DaemonRunMode::OnDemand => {
                // The client can connect to the daemon that is already running.
                platform::report_ready();
                return Ok(());
            }
            None => anyhow::bail!("a daemon is already running; see `baleen status`"),
        },
    };
    match observe::start_log(&home).context("cannot open the log") {
        // The client's sandbox may make the log directory read-only.
        Err(error) if mode == DaemonRunMode::Standalone => eprintln!("[warning] {error:#}"),
        result => result?,
    }
    let signals = ShutdownSignals::new().context("cannot install the signal handlers")?;

    // An invalid config is reported to each client when it connects, so startup continues.
    let config = ConfigFile::load_file(&home.get_config_path()).map(Option::unwrap_or_default);
    let config = config.inspect_err(|error| tracing::warn!("{error}"));
    let http_config = config.as_ref().map(|config| config.http).map_err(Clone::clone);
    let daemon = Arc::new(DaemonState::new(mode, home, &config.unwrap_or_default()));
    tracing::info!(pid = std::process::id(), version = baleen_proto::VERSION, ?mode, "started");

    if mode == DaemonRunMode::Standalone {
        let peer = SocketPeerInfo::default();
        let task = serve_connection(daemon.clone(), peer, tokio::io::stdin(), tokio::io::stdout());
        daemon.client_tasks.spawn(task);
    } else {
        tokio::spawn(daemon.observer.clone().serve_page(http_config, daemon.shutdown.stop.clone()));
    }
    if mode == DaemonRunMode::OnDemand {
        platform::report_ready();
    }
    if let Some(listener) = &listener {
        let unreachable = listener.wait_until_unreachable();
        let daemon = daemon.clone();
        tokio::spawn(async move {
            unreachable.await;
            daemon.request_stop(daemon.get_drain_timeout());
        });
    }
    tokio::spawn(platform::report_to_service_manager());
    run_accept_loop(&daemon, listener.as_mut(), signals).await;

    // The lock outlives the listener, so that the next daemon starts only after the store is closed.
    let _lock = listener.map(DaemonListener::stop_listening);
    daemon.shut_down().await;
    tracing::info!("stopped");
    observe::flush_log();
    Ok(())
}
