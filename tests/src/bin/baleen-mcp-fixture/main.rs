//! A stdio MCP server that injects faults. It uses no SDK, so that it can violate the protocol.

#![allow(clippy::unwrap_used)]

mod tools;

use std::fs::File;
use std::io::{self, BufRead, Write};
use std::path::PathBuf;
use std::process::{self, Command, Stdio};
use std::thread;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use serde_json::{Value, json};
use tools::McpFixtureTools;

/// The lifetime of a process that ignores termination, in case a failed test leaks it.
const MAX_LIFETIME_SECONDS: u64 = 300;

#[derive(Parser)]
struct McpFixtureFlags {
    /// Append a JSON line here for each start, child and message read
    #[arg(long)]
    log: Option<PathBuf>,
    /// Ignore SIGTERM and the end of input. Children also ignore SIGTERM
    #[arg(long)]
    ignore_term: bool,
    /// Start this many children, which outlive the server
    #[arg(long, default_value_t = 0)]
    children: u32,
    /// Read nothing for this long
    #[arg(long, default_value_t = 0)]
    start_delay_ms: u64,
    /// Read nothing until this file exists
    #[arg(long)]
    start_after: Option<PathBuf>,
    /// Write this to stderr and exit with code 1 at once
    #[arg(long)]
    fail_start: Option<String>,
    /// The reaction to `server/discover`
    #[arg(long, value_enum, default_value_t = DiscoveryProbeBehavior::Refuse)]
    probe: DiscoveryProbeBehavior,
    /// Delay that reaction by this time, and respond to other requests meanwhile
    #[arg(long, default_value_t = 0)]
    probe_delay_ms: u64,
    /// The revision that `initialize` returns
    #[arg(long, default_value = "2025-11-25")]
    revision: String,
    /// The `ttlMs` of a stateless server's lists
    #[arg(long, default_value_t = 60_000)]
    ttl_ms: u64,
    /// List this many tools a page
    #[arg(long, default_value_t = 1000)]
    page_size: usize,
    /// Use an empty cursor for the page that begins at this tool, counted from 0. At 0 it ends the list
    #[arg(long)]
    empty_cursor: Option<usize>,
    /// Also list tools with names and schemas that model servers reject
    #[arg(long)]
    odd_tools: bool,
    /// List only these tools
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
    /// Respond to each method that has a file in this directory, such as `tools/call`, with the file's bytes
    #[arg(long)]
    raw_responses: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum DiscoveryProbeBehavior {
    /// Respond with "method not found"
    Refuse,
    Ignore,
    Exit,
    /// Use the stateless revision, 2026-07-28
    Stateless,
}

fn main() {
    let flags = McpFixtureFlags::parse();
    let tools = McpFixtureTools::new(flags.odd_tools, &flags.only);
    let server: &McpFixtureServer = Box::leak(Box::new(McpFixtureServer { flags, tools }));
    server.run_startup();
    for line in io::stdin().lock().lines() {
        let mut message: Value = serde_json::from_str(&line.unwrap()).unwrap();
        message["pid"] = process::id().into();
        server.log_event(&message);
        if message.get("id").is_some() && message.get("method").is_some() {
            thread::spawn(move || server.handle_request(&message));
        }
    }
    if server.flags.ignore_term {
        thread::sleep(Duration::from_secs(MAX_LIFETIME_SECONDS));
    }
}

struct McpFixtureServer {
    flags: McpFixtureFlags,
    tools: McpFixtureTools,
}

impl McpFixtureServer {
    fn run_startup(&self) {
        if self.flags.ignore_term {
            // SAFETY: ignoring a signal installs no handler, so no code runs in signal context.
            unsafe { libc::signal(libc::SIGTERM, libc::SIG_IGN) };
        }
        self.log_event(&json!({"started": process::id()}));
        if let Some(error_message) = &self.flags.fail_start {
            eprintln!("{error_message}");
            process::exit(1);
        }
        for _ in 0..self.flags.children {
            let mut sleep = Command::new("sleep");
            sleep.arg(MAX_LIFETIME_SECONDS.to_string()).stdin(Stdio::null()).stdout(Stdio::null());
            self.log_event(&json!({"child": sleep.spawn().map(|child| child.id()).unwrap()}));
        }
        thread::sleep(Duration::from_millis(self.flags.start_delay_ms));
        if let Some(path) = &self.flags.start_after {
            baleen_testkit::wait_until("the file that lets the server start", || path.exists());
        }
    }

    fn handle_request(&self, request: &Value) {
        if let Some(directory) = &self.flags.raw_responses
            && let Some(mut bytes) = baleen_testkit::load_raw_response(directory, request)
        {
            bytes.push(b'\n');
            io::stdout().write_all(&bytes).ok();
            return;
        }
        let (id, params) = (&request["id"], &request["params"]);
        let capabilities = json!({"tools": {"listChanged": true}});
        if request["method"] == "server/discover" {
            thread::sleep(Duration::from_millis(self.flags.probe_delay_ms));
        }
        let outcome = match (request["method"].as_str().unwrap(), self.flags.probe) {
            ("server/discover", DiscoveryProbeBehavior::Ignore) => return,
            ("server/discover", DiscoveryProbeBehavior::Exit) => process::exit(1),
            ("server/discover", DiscoveryProbeBehavior::Stateless) => Ok(self.add_cache_fields(
                json!({"supportedVersions": ["2026-07-28"], "capabilities": capabilities}),
            )),
            ("initialize", probe) if probe != DiscoveryProbeBehavior::Stateless => Ok(json!({
                "protocolVersion": self.flags.revision,
                "capabilities": capabilities,
                "serverInfo": {"name": "fixture", "version": "1"},
            })),
            ("subscriptions/listen", DiscoveryProbeBehavior::Stateless) => {
                return self.tools.accept_subscription(id, params);
            }
            ("ping", _) => Ok(json!({})),
            ("tools/list", _) => Ok(self.add_cache_fields(self.build_tool_page(params))),
            ("tools/call", _) => self.tools.call_tool(params),
            _ => Err(json!({"code": -32601, "message": "Method not found"})),
        };
        send_message(match outcome {
            Ok(mut result) => {
                if self.flags.probe == DiscoveryProbeBehavior::Stateless {
                    result["resultType"] = "complete".into();
                }
                json!({"id": id, "result": result})
            }
            Err(error) => json!({"id": id, "error": error}),
        });
    }

    fn build_tool_page(&self, params: &Value) -> Value {
        let tools = self.tools.list_tools();
        let start = params["cursor"]
            .as_str()
            .map_or(0, |cursor| cursor.parse().ok().or(self.flags.empty_cursor).unwrap());
        let end = tools.len().min(start + self.flags.page_size);
        let mut page = json!({"tools": tools[start..end]});
        if self.flags.empty_cursor.is_some_and(|at| at == end % tools.len()) {
            page["nextCursor"] = "".into();
        } else if end < tools.len() {
            page["nextCursor"] = end.to_string().into();
        }
        page
    }

    fn add_cache_fields(&self, mut result: Value) -> Value {
        if self.flags.probe == DiscoveryProbeBehavior::Stateless {
            result["ttlMs"] = self.flags.ttl_ms.into();
            result["cacheScope"] = "private".into();
        }
        result
    }

    fn log_event(&self, event: &Value) {
        let Some(path) = &self.flags.log else { return };
        // A single append keeps the lines of concurrent processes from interleaving.
        let log = File::options().create(true).append(true).open(path);
        log.and_then(|mut log| log.write_all(format!("{event}\n").as_bytes())).ok();
    }
}

fn send_message(mut message: Value) {
    message["jsonrpc"] = "2.0".into();
    io::stdout().write_all(format!("{message}\n").as_bytes()).ok();
}
