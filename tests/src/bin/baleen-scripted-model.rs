//! The test kit's model as a program, for the quick start and for manual testing.

use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;
use std::{io, thread};

use baleen_testkit::{MockModel, MockReply, RecordedModelRequest, reply_reasoning};
use clap::Parser;

/// A scripted model server. It prints its base URL and serves until it is terminated.
///
/// It repeats the prompt, unless lines of it are commands: `call TOOL {"json": "arguments"}`,
/// `stream WORDS`, `error STATUS` or `hang`.
#[derive(Parser)]
struct ScriptedModelFlags {
    /// The loopback port; 0 picks a free one
    #[arg(long, default_value_t = 0)]
    port: u16,
    /// The time between two words
    #[arg(long, default_value_t = 15)]
    pace_ms: u64,
    /// Accept requests that DeepSeek would reject
    #[arg(long)]
    lenient: bool,
}

fn main() -> io::Result<()> {
    let flags = ScriptedModelFlags::parse();
    let model = MockModel::from_listener(TcpListener::bind((Ipv4Addr::LOCALHOST, flags.port))?);
    if flags.lenient {
        model.disable_validation();
    }
    model.set_responder(move |request| {
        build_reply(request).with_write_interval(Duration::from_millis(flags.pace_ms))
    });
    println!("{}", model.get_url());
    loop {
        thread::park();
    }
}

fn build_reply(request: &RecordedModelRequest) -> MockReply {
    let opening = reply_reasoning("Following the script.");
    if let Some(result) = request.get_last_tool_result() {
        return opening.add_words(&format!("This reply is scripted. The tool said: {result:.400}"));
    }
    let prompt = request.get_last_prompt();
    let commanded = prompt.lines().fold(None, |so_far: Option<MockReply>, line| {
        apply_command(so_far.as_ref().unwrap_or(&opening).clone(), line).or(so_far)
    });
    commanded.unwrap_or_else(|| {
        opening
            .add_words(&format!("This reply is scripted, not a model's. You said: {prompt:.400}"))
    })
}

/// Extends `reply` if `line` is a command.
fn apply_command(reply: MockReply, line: &str) -> Option<MockReply> {
    let words: Vec<_> = line.trim().splitn(3, ' ').collect();
    Some(match words[..] {
        ["call", tool, json] if json.starts_with('{') => reply.add_raw_tool_call(None, tool, json),
        ["stream", count] => (1..=count.parse().ok()?)
            .fold(reply, |reply, n: u16| reply.add_text(format!("word{n} "))),
        ["error", status] => {
            let status = status.parse().ok().filter(|status| (400..600).contains(status))?;
            MockReply::from_error(status, "This error is scripted.")
        }
        ["hang"] => reply.wait_for_disconnect(),
        _ => return None,
    })
}
