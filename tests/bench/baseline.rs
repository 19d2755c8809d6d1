//! The baseline agent, which measures the kernel's cost of passing a token through two processes.
//!
//! One process extracts each token from the mock's response, and the other copies it to the client.
//! That path has no async runtime, HTTP library or JSON parser, so it works only with this mock.

use std::fs::File;
use std::io::{self, BufRead, Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

const FRAME_PREFIX: &str = r#"{"method":"session/update","params":{"update":{"sessionUpdate":"agent_message_chunk","content":{"text":""#;
const FRAME_SUFFIX: &str = "\"}}}}\n";

/// Runs the counterpart of the shim: spawns the agent process, and copies its output to stdout.
pub fn run_relay(origin: &str) -> Result<()> {
    let (mut reader, writer) = UnixStream::pair()?;
    let mut agent = Command::new(std::env::current_exe()?);
    agent.args(["--baseline-agent", origin]).stdout(OwnedFd::from(writer)).spawn()?;
    drop(agent);
    let mut stdout = open_unbuffered_stdout()?;
    let mut buffer = [0; 4096];
    while let byte_count @ 1.. = reader.read(&mut buffer)? {
        stdout.write_all(&buffer[..byte_count])?;
    }
    Ok(())
}

/// Runs the counterpart of the daemon: responds to requests, with the model at `origin`.
pub fn run_agent(origin: &str) -> Result<()> {
    let mut stdout = open_unbuffered_stdout()?;
    for line in io::stdin().lock().lines() {
        let request: Value = line?.parse()?;
        if request["method"] == "session/prompt" {
            stream_completion(origin, &request.to_string(), &mut stdout)?;
        }
        let result = json!({"sessionId": "only", "stopReason": "end_turn"});
        let response = json!({"id": request["id"], "result": result});
        stdout.write_all(format!("{response}\n").as_bytes())?;
    }
    Ok(())
}

/// Posts `body` to the model at `origin`, and writes an ACP frame to `writer` for each token.
fn stream_completion(origin: &str, body: &str, writer: &mut File) -> Result<()> {
    let mut model = TcpStream::connect(origin.trim_start_matches("http://"))?;
    let head = format!("POST /v1/chat/completions HTTP/1.1\r\ncontent-length: {}", body.len());
    model.write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;
    let mut buffer = vec![0; 256 << 10];
    let mut frames = String::new();
    loop {
        let byte_count = model.read(&mut buffer)?;
        ensure!(byte_count > 0, "the model's response is truncated");
        // No event is split between reads: the mock writes complete events, and all fit `buffer`.
        let events = str::from_utf8(&buffer[..byte_count])?;
        frames.clear();
        for remainder in events.split(r#""content":""#).skip(1) {
            let (token, _) = remainder.split_once('"').context("an event is truncated")?;
            frames.extend([FRAME_PREFIX, token, FRAME_SUFFIX]);
        }
        writer.write_all(frames.as_bytes())?;
        if events.ends_with("\n0\r\n\r\n") {
            return Ok(());
        }
    }
}

fn open_unbuffered_stdout() -> io::Result<File> {
    Ok(io::stdout().as_fd().try_clone_to_owned()?.into())
}
