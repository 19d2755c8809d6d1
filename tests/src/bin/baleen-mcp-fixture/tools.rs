//! The fixture's tools. Every argument is optional.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use std::{env, process, thread};

use baleen_testkit::wait_until;
use serde_json::{Value, json};

use crate::send_message;

/// Each tool's name, arguments and description.
const TOOL_DEFINITIONS: &[(&str, &[&str], &str)] = &[
    ("echo", &["text"], "Returns `text`, or else all its arguments as JSON."),
    ("env", &["name"], "Returns one variable or `<unset>`, or else all of them as JSON."),
    ("info", &[], "Returns the server's `pid`, `cwd` and octal `umask` as JSON."),
    ("counter", &[], "Returns how often this process has been asked, from 1."),
    ("sleep", &["ms"], "Returns `slept` after `ms`, by default after five minutes."),
    ("wait", &["path"], "Returns `released` once the file `path` exists."),
    ("fail", &["text"], "Returns `text`, by default `it failed`, as an error result."),
    ("rpc_error", &["text"], "Answers with a JSON-RPC error."),
    ("crash", &["text"], "Writes `text` to stderr and exits with code 3."),
    ("stderr", &["text"], "Writes `text` to stderr and returns `written`."),
    ("garbage", &[], "Writes a line that is not JSON, then returns `survived`."),
    ("huge", &["bytes"], "Returns `HEAD`, filler and `TAIL`, by default a million bytes in all."),
    ("image", &[], "Returns a caption and a PNG."),
    ("result", &[], "Returns its arguments as the whole result, for any other content."),
    ("progress", &["steps", "ms"], "Reports progress after each `ms`, then returns `done`."),
    ("add_tool", &["name"], "Lists one more tool, which returns its name, and announces it."),
    ("post", &["text"], "Returns an `event_id`, as a chat relay does."),
    ("look", &["text", "parties"], "Read-only. Returns `text` once `parties` calls have begun."),
];

const PIXEL: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";

pub struct McpFixtureTools {
    definitions: Mutex<Vec<Value>>,
    /// The params of `notifications/tools/list_changed`.
    list_changed_params: Mutex<Value>,
    counter: AtomicU64,
    post_count: AtomicU64,
    look_count: AtomicU64,
}

impl McpFixtureTools {
    pub fn new(odd: bool, only: &[String]) -> Self {
        let catalogue = TOOL_DEFINITIONS.iter();
        let mut listed: Vec<_> = catalogue
            .map(|(name, arguments, text)| build_definition(name, arguments, text))
            .collect();
        listed.retain(|tool| only.is_empty() || only.iter().any(|name| tool["name"] == **name));
        if odd {
            let long = "long".repeat(40);
            let names = ["dotted.name", "dotted_name", "with space/slash", "naïve", &long];
            listed.extend(names.map(|name| build_definition(name, &[], "Returns its name.")));
            listed.push(json!({"name": "empty_schema", "inputSchema": {}}));
            let either = json!({"anyOf": [{"type": "object"}, {"type": "null"}]});
            listed.push(json!({"name": "union_schema", "inputSchema": either}));
        }
        let [counter, post_count, look_count] = [0; 3].map(AtomicU64::new);
        Self {
            definitions: Mutex::new(listed),
            list_changed_params: Mutex::new(json!({})),
            counter,
            post_count,
            look_count,
        }
    }

    pub fn list_tools(&self) -> Vec<Value> {
        self.definitions.lock().unwrap().clone()
    }

    /// Handles `subscriptions/listen`, which gets no response.
    pub fn accept_subscription(&self, id: &Value, params: &Value) {
        let meta = json!({"io.modelcontextprotocol/subscriptionId": id});
        let params = json!({"_meta": meta, "notifications": params["notifications"]});
        let mut notice = self.list_changed_params.lock().unwrap();
        *notice = json!({"_meta": meta});
        send_message(
            json!({"method": "notifications/subscriptions/acknowledged", "params": params}),
        );
    }

    /// Returns the result of `tools/call`, or its JSON-RPC error.
    pub fn call_tool(&self, params: &Value) -> Result<Value, Value> {
        let arguments = &params["arguments"];
        let string =
            |name: &str, default: &'static str| arguments[name].as_str().unwrap_or(default);
        let number = |name: &str, default| arguments[name].as_u64().unwrap_or(default);
        let count = |counter: &AtomicU64| counter.fetch_add(1, Ordering::SeqCst) + 1;

        let text = match params["name"].as_str().unwrap() {
            "echo" => arguments["text"].as_str().map_or_else(|| arguments.to_string(), Into::into),
            "env" => match arguments["name"].as_str() {
                Some(name) => env::var(name).unwrap_or_else(|_| "<unset>".into()),
                None => json!(env::vars().collect::<BTreeMap<_, _>>()).to_string(),
            },
            "info" => get_process_info().to_string(),
            "counter" => count(&self.counter).to_string(),
            "sleep" => {
                thread::sleep(Duration::from_millis(number("ms", 300_000)));
                "slept".into()
            }
            "wait" => {
                wait_until("the file to exist", || Path::new(string("path", "")).exists());
                "released".into()
            }
            "fail" => {
                let content = [build_text_block(string("text", "it failed"))];
                return Ok(json!({"content": content, "isError": true}));
            }
            "rpc_error" => {
                return Err(json!({"code": -32603, "message": string("text", "broken")}));
            }
            "crash" => {
                eprintln!("{}", string("text", "the fixture crashed"));
                process::exit(3);
            }
            "stderr" => {
                eprintln!("{}", string("text", "a line of stderr"));
                "written".into()
            }
            "garbage" => {
                println!("this is not JSON");
                "survived".into()
            }
            "huge" => format!("HEAD{}TAIL", "x".repeat(number("bytes", 1_000_000) as usize - 8)),
            "image" => {
                let image = json!({"type": "image", "mimeType": "image/png", "data": PIXEL});
                return Ok(json!({"content": [build_text_block("one pixel"), image]}));
            }
            "result" => return Ok(arguments.clone()),
            "progress" => {
                report_progress(params, number("steps", 3), number("ms", 10));
                "done".into()
            }
            "add_tool" => {
                let tool = build_definition(string("name", "added"), &[], "Returns its name.");
                self.definitions.lock().unwrap().push(tool);
                let params = self.list_changed_params.lock().unwrap();
                send_message(
                    json!({"method": "notifications/tools/list_changed", "params": *params}),
                );
                "added".into()
            }
            "post" => json!({"event_id": format!("{:064x}", count(&self.post_count))}).to_string(),
            "look" => {
                count(&self.look_count);
                let have_all_started =
                    || self.look_count.load(Ordering::SeqCst) >= number("parties", 1);
                wait_until("the other calls", have_all_started);
                string("text", "looked").into()
            }
            name if self.list_tools().iter().any(|tool| tool["name"] == name) => name.into(),
            name => return Err(json!({"code": -32602, "message": format!("Unknown tool {name}")})),
        };
        Ok(json!({"content": [build_text_block(&text)]}))
    }
}

fn build_definition(name: &str, arguments: &[&str], description: &str) -> Value {
    let property = |&argument: &&str| {
        let is_text = matches!(argument, "text" | "name" | "path");
        (argument.to_owned(), json!({"type": if is_text { "string" } else { "integer" }}))
    };
    let properties: Value = arguments.iter().map(property).collect();
    json!({
        "name": name,
        "description": description,
        "inputSchema": {"type": "object", "properties": properties},
        "annotations": {"readOnlyHint": name == "look"},
    })
}

fn get_process_info() -> Value {
    // The mask can only be read by setting it.
    let mask = rustix::process::umask(rustix::fs::Mode::empty());
    rustix::process::umask(mask);
    let umask = format!("{:03o}", mask.bits());
    json!({"pid": process::id(), "cwd": env::current_dir().unwrap(), "umask": umask})
}

fn report_progress(params: &Value, steps: u64, ms: u64) {
    for step in 1..=steps {
        thread::sleep(Duration::from_millis(ms));
        if let Some(token) = params["_meta"].get("progressToken") {
            let message = format!("step {step}");
            let params = json!({"progressToken": token, "progress": step, "total": steps, "message": message});
            send_message(json!({"method": "notifications/progress", "params": params}));
        }
    }
}

fn build_text_block(text: &str) -> Value {
    json!({"type": "text", "text": text})
}
