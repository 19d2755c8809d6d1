//! Clients of the two views: `baleen top` in a pseudo-terminal, and the status page over HTTP.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::{ptr, thread};

use anyhow::{Context, Result, ensure};
use memchr::memmem;
use reqwest::Url;

use crate::benchmark_run::BenchmarkRun;

/// Reads a view's output incrementally from a terminal or a socket.
pub struct StatusViewReader<Stream>(BufReader<Stream>);

/// The URL of the running daemon's status page, including its token.
pub struct StatusPageUrl(Url);

/// The two ends of a pseudo-terminal.
struct PseudoTerminal {
    master: File,
    slave: OwnedFd,
}

/// Starts `baleen top`, and waits until it has drawn `expected_text`.
pub fn start_top(run: &BenchmarkRun, expected_text: &str) -> Result<StatusViewReader<File>> {
    let PseudoTerminal { master, slave } = open_pseudo_terminal()?;
    let mut command = run.build_baleen_command()?;
    command.arg("top").env("TERM", "xterm-256color").stdin(slave.try_clone()?).stdout(slave);
    let set_controlling_terminal = || {
        rustix::process::setsid()?;
        Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)
    };
    // SAFETY: the closure makes two system calls, and allocates nothing.
    unsafe { command.pre_exec(set_controlling_terminal) }.spawn()?;
    // `command` owns copies of the slave, which would keep reads from failing when `top` exits.
    drop(command);
    let mut reader = StatusViewReader(BufReader::new(master));
    reader.wait_for_text(expected_text).context("cannot read the output of baleen top")?;
    Ok(reader)
}

impl StatusPageUrl {
    pub fn from_daemon(run: &BenchmarkRun) -> Result<Self> {
        Ok(Self(run.run_baleen(&["web", "--print"])?.stdout.trim().parse()?))
    }

    /// Requests `target`, a path with an optional query, and reads until `expected_text`.
    pub fn send_get_request(
        &self,
        target: &str,
        expected_text: &str,
    ) -> Result<StatusViewReader<TcpStream>> {
        let host = self.0.authority();
        let token_query = self.0.query().unwrap_or_default();
        let separator = if target.contains('?') { '&' } else { '?' };
        let request =
            format!("GET {target}{separator}{token_query} HTTP/1.0\r\nhost: {host}\r\n\r\n");
        let mut stream = TcpStream::connect(host)?;
        stream.write_all(request.as_bytes())?;
        let mut reader = StatusViewReader(BufReader::new(stream));
        reader.wait_for_text(expected_text).with_context(|| format!("cannot read {target}"))?;
        Ok(reader)
    }
}

impl<Stream: Read + Write + Send + 'static> StatusViewReader<Stream> {
    pub fn send_keys(&mut self, keys: &str) -> Result<()> {
        Ok(self.0.get_mut().write_all(keys.as_bytes())?)
    }

    /// Reads until the new output contains `expected_text`. Fails at the end of the stream.
    pub fn wait_for_text(&mut self, expected_text: &str) -> Result<()> {
        let mut output = Vec::new();
        while memmem::find(&output, expected_text.as_bytes()).is_none() {
            let bytes = self.0.fill_buf().unwrap_or_default();
            let byte_count = bytes.len();
            ensure!(
                byte_count > 0,
                "the output ended without {expected_text:?}: {:.200?}",
                String::from_utf8_lossy(&output)
            );
            output.extend(bytes);
            self.0.consume(byte_count);
        }
        Ok(())
    }

    /// Discards the remaining output on a background thread, which exits at the end of the stream.
    pub fn spawn_reader(mut self) -> thread::JoinHandle<()> {
        // A pseudo-terminal reports the exit of its program as an error, not as end of file.
        thread::spawn(move || drop(io::copy(&mut self.0, &mut io::sink())))
    }
}

/// Opens a pseudo-terminal with 160 columns and 50 rows.
fn open_pseudo_terminal() -> io::Result<PseudoTerminal> {
    let size = libc::winsize { ws_row: 50, ws_col: 160, ws_xpixel: 0, ws_ypixel: 0 };
    let mut master = 0;
    let mut slave = 0;
    // SAFETY: each pointer is valid, or null where `openpty` allows that.
    if unsafe { libc::openpty(&mut master, &mut slave, ptr::null_mut(), ptr::null(), &size) } < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: both descriptors are new, and nothing else owns them.
    let [master, slave] = unsafe { [master, slave].map(|fd| OwnedFd::from_raw_fd(fd)) };
    // Unlike the originals, the clones have the close-on-exec flag.
    Ok(PseudoTerminal { master: master.try_clone()?.into(), slave: slave.try_clone()? })
}
