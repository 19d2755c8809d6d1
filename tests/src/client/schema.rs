//! Validation against ACP's official JSON Schema, as the pinned TypeScript SDK ships it.

use std::fs;
use std::sync::{LazyLock, OnceLock};

use jsonschema::Validator;
use serde_json::{Value, json};

use crate::programs;

#[derive(Clone, Copy, Debug)]
pub(super) enum RpcMessageKind {
    Request,
    Response,
    Notification,
}

/// Checks the params or result that an agent sent for `method`. Extension methods are not validated.
pub(super) fn check_message(
    part: RpcMessageKind,
    method: &str,
    value: &Value,
) -> Result<(), String> {
    if method.starts_with('_') {
        return Ok(());
    }
    let (suffix, wrong_side) = match part {
        RpcMessageKind::Request => ("Request", "agent"),
        RpcMessageKind::Notification => ("Notification", "agent"),
        RpcMessageKind::Response => ("Response", "client"),
    };
    let definition = find_definition(|name, schema| {
        schema["x-method"] == method && schema["x-side"] != wrong_side && name.ends_with(suffix)
    });
    definition.ok_or_else(|| format!("ACP has no such {part:?}"))?.check_value(value)?;
    check_paths(value)
}

/// Checks that the client advertised the capability that a method or kind of update needs.
pub(super) fn check_capability_advertised(
    method: &str,
    params: &Value,
    client: &Value,
) -> Result<(), String> {
    let capability = match params["update"]["sessionUpdate"].as_str() {
        Some("notice") => "/session/notices",
        Some("plan_update" | "plan_removed") => "/plan",
        Some("compaction_update" | "compaction_summary_chunk") => "/session/compaction",
        Some("subagent_update" | "session_message" | "session_message_chunk") => "/subagents",
        _ if method == "fs/read_text_file" => "/fs/readTextFile",
        _ if method == "fs/write_text_file" => "/fs/writeTextFile",
        _ if method.starts_with("terminal/") => "/terminal",
        _ => return Ok(()),
    };
    match client.pointer(capability) {
        Some(Value::Bool(true) | Value::Object(_)) => Ok(()),
        _ => Err(format!("the client did not advertise {capability}")),
    }
}

pub(super) fn check_error(error: &Value) -> Result<(), String> {
    const CODES: [i64; 8] = [-32700, -32600, -32601, -32602, -32603, -32800, -32000, -32002];
    find_definition(|name, _| name == "Error").unwrap().check_value(error)?;
    if error["message"].as_str().unwrap().lines().count() != 1 {
        return Err("the message is not one line".into());
    }
    let is_defined = CODES.iter().any(|&code| error["code"] == code);
    if is_defined { Ok(()) } else { Err("ACP has no such code".into()) }
}

/// Every path must be absolute, which the schema states only in descriptions.
fn check_paths(value: &Value) -> Result<(), String> {
    let calls = [&value["update"], &value["toolCall"]];
    let lists = calls.into_iter().flat_map(|call| [&call["locations"], &call["content"]]);
    let listed = lists.chain([&value["sessions"]]).filter_map(Value::as_array).flatten();
    let mut paths = listed.chain([value]).flat_map(|holder| [&holder["path"], &holder["cwd"]]);
    match paths.find_map(|path| path.as_str().filter(|path| !path.starts_with('/'))) {
        Some(path) => Err(format!("{path} is not absolute")),
        None => Ok(()),
    }
}

/// The stable schema comes first, so the unstable one applies only to methods that the stable one lacks.
static DOCUMENTS: LazyLock<[Value; 2]> = LazyLock::new(|| {
    let directory = programs::get_installed_path("node_modules/@agentclientprotocol/sdk/schema/v1");
    ["schema.json", "schema.unstable.json"]
        .map(|name| serde_json::from_slice(&fs::read(directory.join(name)).unwrap()).unwrap())
});

static DEFINITIONS: LazyLock<Vec<AcpSchemaDefinition>> = LazyLock::new(|| {
    let definitions = DOCUMENTS.iter().flat_map(|document| {
        let named = document["$defs"].as_object().unwrap().iter();
        named.map(|(name, schema)| AcpSchemaDefinition {
            name,
            schema,
            document,
            compiled: OnceLock::new(),
        })
    });
    definitions
        .filter(|definition| {
            definition.name == "Error" || definition.schema.get("x-method").is_some()
        })
        .collect()
});

struct AcpSchemaDefinition {
    name: &'static str,
    schema: &'static Value,
    document: &'static Value,
    compiled: OnceLock<Validator>,
}

impl AcpSchemaDefinition {
    fn check_value(&self, value: &Value) -> Result<(), String> {
        let validator = self.compiled.get_or_init(|| {
            let reference = format!("#/$defs/{}", self.name);
            let root = json!({"$ref": reference, "$defs": self.document["$defs"]});
            jsonschema::draft202012::new(&root).unwrap()
        });
        validator.validate(value).map_err(|error| {
            format!("not a valid {} at `{}`: {}", self.name, error.instance_path(), error.masked())
        })?;
        // The schema allows additional properties, but ACP requires extensions to be in `_meta`.
        let mut fields = value.as_object().into_iter().flat_map(|fields| fields.keys());
        match fields.find(|field| self.schema["properties"].get(field).is_none()) {
            Some(field) => Err(format!("{} has no field {field}", self.name)),
            None => Ok(()),
        }
    }
}

fn find_definition(matches: impl Fn(&str, &Value) -> bool) -> Option<&'static AcpSchemaDefinition> {
    DEFINITIONS.iter().find(|definition| matches(definition.name, definition.schema))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_frames_that_match_the_schema_of_their_method_pass() {
        let stop = |reason| {
            check_message(
                RpcMessageKind::Response,
                "session/prompt",
                &json!({"stopReason": reason}),
            )
        };
        assert_eq!(stop("end_turn"), Ok(()));
        assert!(stop("error").is_err());

        let update = |content| {
            let update = json!({"sessionUpdate": "agent_message_chunk", "content": content});
            let params = json!({"sessionId": "s", "update": update});
            check_message(RpcMessageKind::Notification, "session/update", &params)
        };
        assert_eq!(update(json!({"type": "text", "text": "hi"})), Ok(()));
        assert!(update(json!("hi")).is_err());

        assert_eq!(
            check_message(RpcMessageKind::Response, "session/fork", &json!({"sessionId": "s"})),
            Ok(())
        );
        assert!(
            check_message(RpcMessageKind::Notification, "session/turnComplete", &json!({}))
                .is_err()
        );
        assert!(check_error(&json!({"code": -32603})).is_err());
    }

    #[test]
    fn rules_that_the_schema_states_only_in_descriptions_are_checked() {
        assert!(
            check_message(RpcMessageKind::Response, "session/close", &json!({"closed": true}))
                .is_err()
        );

        let read = |path| json!({"sessionId": "s", "path": path});
        assert_eq!(
            check_message(RpcMessageKind::Request, "fs/read_text_file", &read("/a")),
            Ok(())
        );
        assert!(check_message(RpcMessageKind::Request, "fs/read_text_file", &read("a")).is_err());
        assert!(check_paths(&json!({"update": {"locations": [{"path": "a"}]}})).is_err());

        let error = |code, message| check_error(&json!({"code": code, "message": message}));
        assert_eq!(error(-32603, "One."), Ok(()));
        assert!(error(-32603, "One.\nTwo.").is_err() && error(-32001, "One.").is_err());
    }

    #[test]
    fn an_update_is_rejected_without_its_required_client_capability() {
        let notice = json!({"update": {"sessionUpdate": "notice"}});
        let to = |client| check_capability_advertised("session/update", &notice, &client);
        assert_eq!(to(json!({"session": {"notices": {}}})), Ok(()));
        assert!(to(json!({"session": {"notices": null}})).is_err());
    }
}
