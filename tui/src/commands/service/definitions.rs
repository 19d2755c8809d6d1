//! Generates the systemd units and the launchd property list.

use std::ffi::OsStr;
use std::path::Path;

use anyhow::{Result, bail};

/// The paths in a service definition, validated for both systemd and launchd.
pub struct ServicePaths {
    program: String,
    socket: String,
    /// The environment variable that selects Baleen's home. Its value is `home`.
    home_variable: &'static str,
    home: String,
}

impl ServicePaths {
    pub fn new(
        program: &Path,
        socket: &Path,
        home_variable: &'static str,
        home: &OsStr,
    ) -> Result<Self> {
        Ok(Self {
            program: validate_path(program.as_os_str())?,
            socket: validate_path(socket.as_os_str())?,
            home_variable,
            home: validate_path(home)?,
        })
    }

    pub fn format_systemd_socket(&self) -> String {
        let socket = escape_systemd_specifiers(&self.socket);
        format!(
            "\
[Unit]
Description=Baleen's socket

[Socket]
ListenStream={socket}
SocketMode=0600
DirectoryMode=0700

[Install]
WantedBy=sockets.target
"
        )
    }

    pub fn format_systemd_service(&self, name: &str) -> String {
        let program = escape_systemd_specifiers(&self.program);
        let home = escape_systemd_specifiers(&self.home);
        let variable = self.home_variable;
        format!(
            r#"# Add no sandboxing here: the daemon accepts only clients with the same confinement as its own.
[Unit]
Description=Baleen, the ACP agent for editors and harnesses
Requires={name}.socket
After={name}.socket
StartLimitBurst=20

[Service]
Type=notify
ExecStart="{program}"
Environment="{variable}={home}"
WorkingDirectory=/
Restart=on-failure
TimeoutStopSec=90
WatchdogSec=60
# A core dump would contain every client's keys.
WatchdogSignal=SIGKILL
# Tools keep running while the daemon drains, and an out-of-memory kill of a tool does not stop the service.
KillMode=mixed
OOMPolicy=continue
"#
        )
    }

    /// Formats the property list of the launchd agent `name`.
    ///
    /// It has no socket activation, since clients would see root as the peer of launchd's socket.
    pub fn format_launchd_agent(&self, name: &str) -> String {
        let program = escape_xml(&self.program);
        let home = escape_xml(&self.home);
        let variable = self.home_variable;
        format!(
            r#"<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
<plist version="1.0">
<dict>
  <key>Label</key><string>{name}</string>
  <key>ProgramArguments</key><array><string>{program}</string><string>--service</string></array>
  <key>EnvironmentVariables</key><dict><key>{variable}</key><string>{home}</string></dict>
  <key>RunAtLoad</key><true/>
  <key>KeepAlive</key><dict><key>SuccessfulExit</key><false/></dict>
  <key>ThrottleInterval</key><integer>1</integer>
  <key>ExitTimeOut</key><integer>90</integer>
  <key>ProcessType</key><string>Interactive</string>
</dict>
</plist>
"#
        )
    }
}

/// Converts `path` to a string without control characters, quotes or backslashes.
///
/// systemd rejects those characters in a program's path, even when they are escaped.
fn validate_path(path: &OsStr) -> Result<String> {
    let is_special = |c: char| c.is_control() || matches!(c, '"' | '\'' | '\\');
    match path.to_str() {
        Some(text) if !text.contains(is_special) => Ok(text.into()),
        _ => bail!(
            "cannot use {path:?} in a service: paths must be Unicode without quotes or backslashes"
        ),
    }
}

fn escape_systemd_specifiers(text: &str) -> String {
    text.replace('%', "%%")
}

fn escape_xml(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_xml_escaped_in_the_launchd_agent() {
        let program = Path::new("/opt/baleen-daemon");
        let home = OsStr::new("/Users/<R&D>");
        let paths = ServicePaths::new(program, Path::new("/s"), "HOME", home).unwrap();
        let agent = paths.format_launchd_agent("baleen");
        assert!(agent.contains("<key>HOME</key><string>/Users/&lt;R&amp;D&gt;</string>"));
    }
}
