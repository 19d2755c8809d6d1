//! Uses the input as a client's stdin, which the shim and then the daemon parse.

use std::fmt;
use std::io::BufReader;

use baleen_daemon::fuzzing::{ClientProfile, IncomingAcpMessage, SettingKeyword};
use baleen_proto::lines::{BoundedLine, LineSplitter};
use baleen_proto::outgoing::OutgoingLineKind;
use baleen_proto::rpc::{self, FrameHeader, RpcError, RpcFrame, RpcId};
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;

use crate::{derive_size, expect_single_line};

/// Represents a secret in the params of the seeds.
const CANARY: &str = "c4nary";

pub fn check_framing(input: &[u8]) {
    let limit = derive_size(input, 97);
    assert_eq!(
        split_lines(input, limit, derive_size(input, 11)),
        split_lines_naively(input, limit)
    );

    let profiles = <&ClientProfile>::ALL;
    let profile = profiles[derive_size(input, profiles.len()) - 1];
    for line in input.split(|&byte| byte == b'\n') {
        let id = get_response_id(BoundedLine::Complete(line.into()), profile);
        assert_matches_reference_parser(line, id.as_ref());

        let head = line[..limit.min(line.len())].into();
        let truncated_id = get_response_id(BoundedLine::TooLong { head }, profile);
        if let (Some(truncated_id), Ok(RpcFrame::Request { id, .. })) =
            (truncated_id, RpcFrame::parse_line(line))
        {
            assert!(
                truncated_id == id || truncated_id == RpcId::new_null(),
                "{id:?} is rejected with the id {truncated_id:?}"
            );
        }
    }
}

fn split_lines(input: &[u8], limit: usize, read_size: usize) -> Vec<BoundedLine> {
    let mut reader = BufReader::with_capacity(read_size, input);
    let mut splitter = LineSplitter::new(limit);
    std::iter::from_fn(|| splitter.read_line(&mut reader).expect("a slice can be read")).collect()
}

fn split_lines_naively(input: &[u8], limit: usize) -> Vec<BoundedLine> {
    let line = |segment: &[u8]| match segment.strip_suffix(b"\n") {
        text if text.unwrap_or(segment).len() > limit => {
            BoundedLine::TooLong { head: segment[..limit].into() }
        }
        Some(text) => BoundedLine::Complete(text.into()),
        None => BoundedLine::Unterminated(segment.into()),
    };
    input.split_inclusive(|&byte| byte == b'\n').map(line).collect()
}

/// Returns the id of the daemon's response to `line`, and asserts that the shim awaits the same id.
fn get_response_id(line: BoundedLine, profile: &ClientProfile) -> Option<RpcId> {
    let (outgoing, sent_line) = OutgoingLineKind::classify_line(line);
    let response_id = match IncomingAcpMessage::parse_line(
        BoundedLine::Complete(expect_single_line(&sent_line).into()),
        profile,
    ) {
        IncomingAcpMessage::End => panic!("a client's line is parsed as the end of its input"),
        IncomingAcpMessage::Request { id, .. } => Some(id),
        IncomingAcpMessage::Invalid { id, error } => {
            let quotes_method = error.code == RpcError::METHOD_NOT_FOUND;
            assert!(quotes_method || !error.message.contains(CANARY), "{error}");
            assert_error_round_trips(&id, &error);
            Some(id)
        }
        _ => None,
    };
    let awaited_id = if let OutgoingLineKind::Request(id) = outgoing { Some(id) } else { None };
    assert_eq!(awaited_id, response_id, "the shim and the daemon disagree");
    response_id
}

/// Asserts that an error response is one frame, which the shim and the client can match to its
/// request.
fn assert_error_round_trips(id: &RpcId, error: &RpcError) {
    let mut output = Vec::new();
    rpc::write_error(&mut output, id, error);
    let head = FrameHeader::from_prefix(expect_single_line(&output));
    assert!(head.is_response && head.id.as_ref() == Some(id));
    let Ok(RpcFrame::Response { id: parsed_id, outcome: Err(parsed_error) }) =
        RpcFrame::parse_line(&output)
    else {
        panic!("no error response: {}", output.escape_ascii());
    };
    assert_eq!((&parsed_id, &parsed_error), (id, error));
}

/// Compares `response_id` with the id that the JSON-RPC rules require, given `line` as a JSON
/// value.
fn assert_matches_reference_parser(line: &[u8], response_id: Option<&RpcId>) {
    let Ok(Value::Object(fields)) = serde_json::from_slice(line) else { return };
    if count_fields(line).ok() != Some(fields.len()) {
        return;
    }
    let response_id = response_id.map(|id| serde_json::to_value(id).expect("the id was JSON"));
    let id = fields.get("id").filter(|id| id.is_string() || id.is_number() || id.is_null());
    let has_valid_version = fields.get("jsonrpc").is_some_and(|version| version == "2.0");
    let has_outcome = fields.contains_key("result") || fields.contains_key("error");
    let expected = match fields.get("method") {
        Some(_) if has_outcome => return,
        Some(Value::String(_)) if has_valid_version && !fields.contains_key("id") => None,
        // The daemon issued the id of a response, and a request of the client may have the same id.
        None if has_outcome && id.is_some() => None,
        _ => Some(id.cloned().unwrap_or_default()),
    };
    assert_eq!(response_id, expected);
}

/// Counts the fields of the object in `line`, including duplicates, of which a `Value` retains only
/// the last.
fn count_fields(line: &[u8]) -> serde_json::Result<usize> {
    struct JsonFieldCounter;
    impl<'de> Visitor<'de> for JsonFieldCounter {
        type Value = usize;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<usize, A::Error> {
            let next = || fields.next_entry::<IgnoredAny, IgnoredAny>().transpose();
            std::iter::from_fn(next).try_fold(0, |count, field| field.map(|_| count + 1))
        }
    }
    serde_json::Deserializer::from_slice(line).deserialize_map(JsonFieldCounter)
}
