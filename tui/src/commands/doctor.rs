//! `baleen doctor`: checks the installation and the configuration.

use std::io;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use baleen_proto::VERSION;
use baleen_proto::connect::service::UserServiceUnit;
use baleen_proto::connect::{
    DaemonAddress, DaemonConnectError, DaemonStartPolicy, confinement, connect_to_daemon,
    get_daemon_program,
};
use baleen_proto::control::{ControlClient, ControlRequest, DoctorDiagnostic, HealthStatus};
use baleen_proto::envelope::{ConnectionRole, HelloMessage};
use baleen_proto::flags::ClientFlags;
use baleen_proto::home::{BaleenHome, create_private_dir, open_private_file};
use baleen_proto::snapshot::{DaemonSnapshot, LiveQuery, SnapshotSelection, StatusSnapshot};
use baleen_proto::stored::{StoreQuery, StoreSummary};
use unicode_width::UnicodeWidthStr;

use crate::client::get_shim_path;
use crate::daemon::connect_to_running_daemon;
use crate::output;
use crate::render::format::{format_age, format_bytes, pluralize_count};
use crate::render::layout::{build_span, wrap_text};
use crate::render::style::{ERROR, PLAIN, SUCCESS, WARNING};

/// The time after which a daemon that has not responded is reported as hung.
const STATUS_TIMEOUT: Duration = Duration::from_secs(5);

/// Check the programs, the daemon, the config, the model and the MCP servers, and suggest fixes
#[derive(clap::Args)]
pub struct DoctorArgs {
    /// Print the diagnostics as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: ClientFlags,
}

impl DoctorArgs {
    pub fn run_command(self, home: &BaleenHome) -> Result<ExitCode> {
        let hello = HelloMessage::new(ConnectionRole::Acp, self.flags);
        let mut diagnostics =
            vec![check_programs(), check_socket(home), check_daemon(home, &hello)];
        diagnostics.extend(check_sandbox());
        match check_in_standalone_daemon(home, hello) {
            Ok(daemon_diagnostics) => diagnostics.extend(daemon_diagnostics),
            Err(error) => {
                let text = format!("cannot check the config, the model or the store: {error}");
                diagnostics.push(DoctorDiagnostic::new("config", HealthStatus::Error, text));
            }
        }
        if self.json {
            output::print_json(&diagnostics)?;
        } else {
            print_diagnostics(&diagnostics)?;
        }
        let has_error =
            diagnostics.iter().any(|diagnostic| diagnostic.health == HealthStatus::Error);
        Ok(if has_error { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }
}

/// Checks that the daemon and the shim run, and have this program's version.
fn check_programs() -> DoctorDiagnostic {
    let daemon_path = get_daemon_program();
    for program in [&daemon_path, &get_shim_path()] {
        let problem = match read_program_version(program) {
            Ok(version) if version == VERSION => continue,
            Ok(version) => format!("is version {version}, but baleen is version {VERSION}"),
            Err(error) => format!("does not run: {error}"),
        };
        let hint = "Reinstall all three programs in one directory";
        let text = format!("{} {problem}. {hint}", program.display());
        return DoctorDiagnostic::new("programs", HealthStatus::Error, text);
    }
    let directory = daemon_path.parent().unwrap_or(&daemon_path).display();
    DoctorDiagnostic::new(
        "programs",
        HealthStatus::Ok,
        format!("version {VERSION}, in {directory}"),
    )
}

fn read_program_version(program: &Path) -> Result<String> {
    let output = Command::new(program).arg("--version").stdin(Stdio::null()).output()?;
    ensure!(output.status.success(), "`--version` failed with {}", output.status);
    let stdout = String::from_utf8_lossy(&output.stdout);
    Ok(stdout.split_whitespace().last().unwrap_or("unknown").into())
}

/// Checks that a client can create the files that it needs to start and reach a daemon.
fn check_socket(home: &BaleenHome) -> DoctorDiagnostic {
    match prepare_run_directory(home) {
        Ok(address) => {
            DoctorDiagnostic::new("socket", HealthStatus::Ok, address.as_path().display())
        }
        Err(error) => {
            let hint = "Each client runs standalone until that path is a directory that you own, \
                        or BALEEN_HOME names another directory";
            DoctorDiagnostic::new("socket", HealthStatus::Error, format!("{error}. {hint}"))
        }
    }
}

fn prepare_run_directory(home: &BaleenHome) -> io::Result<DaemonAddress> {
    create_private_dir(&home.get_run_dir())?;
    open_private_file(&home.get_start_lock_path())?;
    DaemonAddress::from_home(home)
}

/// Checks that the shared daemon, if one is running, responds and accepts a client with `hello`.
fn check_daemon(home: &BaleenHome, hello: &HelloMessage) -> DoctorDiagnostic {
    let (sender, receiver) = mpsc::sync_channel(1);
    thread::spawn({
        let home = home.clone();
        let hello = hello.clone();
        move || drop(sender.send(probe_daemon(&home, &hello)))
    });
    match receiver.recv_timeout(STATUS_TIMEOUT) {
        Ok(Ok(Some(snapshot))) => describe_running_daemon(&snapshot),
        Ok(Ok(None)) => {
            let start_mode = match UserServiceUnit::find_installed_service(home) {
                Some(_) => "as a service",
                None => "on demand",
            };
            let text = format!("not running; the first client starts it {start_mode}");
            DoctorDiagnostic::new("daemon", HealthStatus::Ok, text)
        }
        Ok(Err(error)) => describe_connection_error(&error),
        Err(_) => {
            let text = format!(
                "the daemon does not answer within {STATUS_TIMEOUT:?}. Terminate the process whose \
                 PID is in {}",
                home.get_lock_path().display()
            );
            DoctorDiagnostic::new("daemon", HealthStatus::Error, text)
        }
    }
}

/// Returns the daemon's status, or `None` if none is running. Fails if it rejects `hello`.
fn probe_daemon(home: &BaleenHome, hello: &HelloMessage) -> Result<Option<StatusSnapshot>> {
    let Some(mut control) = connect_to_running_daemon(home)? else { return Ok(None) };
    let selection = SnapshotSelection { limit: Some(0), ..SnapshotSelection::default() };
    let snapshot = control.send_request(&ControlRequest::Live(LiveQuery::Status(selection)))?;
    connect_to_daemon(home, hello, DaemonStartPolicy::Never)?;
    Ok(Some(snapshot))
}

fn describe_running_daemon(snapshot: &StatusSnapshot) -> DoctorDiagnostic {
    let DaemonSnapshot { pid, version, uptime_ms, .. } = &snapshot.daemon;
    let uptime = format_age(*uptime_ms);
    let clients = pluralize_count(snapshot.totals.connections, "client");
    let summary = format!("version {version}, pid {pid}, up {uptime}, {clients}");
    if version == VERSION {
        return DoctorDiagnostic::new("daemon", HealthStatus::Ok, summary);
    }
    let hint = "Run `baleen restart`, or for a service `baleen service install`";
    let text = format!("{summary}, but the programs are version {VERSION}. {hint}");
    DoctorDiagnostic::new("daemon", HealthStatus::Warning, text)
}

fn describe_connection_error(error: &anyhow::Error) -> DoctorDiagnostic {
    let (health, text) = match error.downcast_ref() {
        Some(DaemonConnectError::Confined(_)) => {
            let hint = "If the daemon is the confined process, run `baleen restart`";
            let text = format!("{error}, so clients started from here run standalone. {hint}");
            (HealthStatus::Warning, text)
        }
        Some(DaemonConnectError::ForeignOwner) => {
            (HealthStatus::Error, format!("{error}. Run as that user, or set BALEEN_HOME"))
        }
        _ => (HealthStatus::Error, format!("{error}. See `baleen logs`")),
    };
    DoctorDiagnostic::new("daemon", health, text)
}

/// Returns a warning if this process is in a sandbox.
fn check_sandbox() -> Option<DoctorDiagnostic> {
    let text = format!(
        "this shell is confined by its {}, so clients started from it run standalone. Set {}=1 if \
         all of this home's clients are in this sandbox",
        confinement::detect_sandbox()?,
        confinement::SHARE_SANDBOX
    );
    Some(DoctorDiagnostic::new("sandbox", HealthStatus::Warning, text))
}

/// Checks the settings, the model, the MCP servers and the store for a client with `hello`.
///
/// A standalone daemon runs these checks, so they work when the shared one is stopped or hung.
fn check_in_standalone_daemon(
    home: &BaleenHome,
    hello: HelloMessage,
) -> Result<Vec<DoctorDiagnostic>> {
    let mut control = ControlClient::connect_standalone_daemon(home)?;
    let mut diagnostics: Vec<DoctorDiagnostic> =
        control.send_request(&ControlRequest::RunDiagnostics(Box::new(hello)))?;
    let store_summary = control.send_request(&ControlRequest::Stored(StoreQuery::Summary))?;
    diagnostics.push(check_store(&store_summary));
    Ok(diagnostics)
}

fn check_store(summary: &StoreSummary) -> DoctorDiagnostic {
    if let Some(warning) = summary.get_warning() {
        let has_error = summary.trouble.is_some();
        let health = if has_error { HealthStatus::Error } else { HealthStatus::Warning };
        return DoctorDiagnostic::new("store", health, warning);
    }
    let sessions = pluralize_count(summary.sessions, "session");
    let text = format!("{}: {sessions}, {}", summary.path, format_bytes(summary.bytes));
    DoctorDiagnostic::new("store", HealthStatus::Ok, text)
}

fn print_diagnostics(diagnostics: &[DoctorDiagnostic]) -> io::Result<()> {
    let line_width = output::get_stdout_width();
    let subject_width =
        diagnostics.iter().map(|diagnostic| diagnostic.subject.width()).max().unwrap_or(0);
    let mut lines = Vec::new();
    for DoctorDiagnostic { subject, health, text } in diagnostics {
        let (symbol, style) = match health {
            HealthStatus::Ok => ("✓", SUCCESS),
            HealthStatus::Warning => ("▲", WARNING),
            HealthStatus::Error => ("✗", ERROR),
        };
        let prefix = build_span(format!("{symbol} {subject:subject_width$}  "), style);
        lines.extend(wrap_text(prefix, text, PLAIN, line_width));
    }
    output::print_styled_lines(lines)
}
