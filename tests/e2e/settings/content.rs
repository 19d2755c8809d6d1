//! Images and binary resources in prompts.

use baleen_testkit::{TestEnv, TestSession, Value, assert_contains_all, json};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};

const SVG: &str = "<svg xmlns='http://www.w3.org/2000/svg'><text>krill???>>></text></svg>";

/// The start of a PNG, whose base64 has `+`, `/` and padding.
const PNG: &[u8] = b"\x89PNG\r\n\x1a\n\0\xfb\xef\xff\xff\xff\xff\0";

fn build_resource(mime_type: &str, blob: &str) -> Value {
    json!({"type": "resource", "resource": {"uri": "file:///a", "mimeType": mime_type, "blob": blob}})
}

fn build_image(mime_type: &str, data: &str) -> Value {
    json!({"type": "image", "mimeType": mime_type, "data": data})
}

/// Returns `bytes` in each form of base64 that common encoders produce.
fn list_encodings(bytes: &[u8]) -> [String; 6] {
    let standard = BASE64_STANDARD.encode(bytes);
    let (head, tail) = standard.split_at(8);
    [
        format!("{head}\r\n{tail}\r\n"),
        format!("{head} {tail}"),
        format!("data:application/octet-stream;base64,{standard}"),
        standard.trim_end_matches('=').into(),
        BASE64_URL_SAFE_NO_PAD.encode(bytes),
        standard,
    ]
}

/// Sends `block` as a prompt, and returns the `content` of the message that the model receives.
#[track_caller]
fn send_block(env: &TestEnv, session: &TestSession, block: Value) -> Value {
    assert_eq!(session.run_prompt(json!([block])).get_stop_reason(), "end_turn");
    env.model.get_last_request().get_messages().last().unwrap()["content"].clone()
}

#[test]
fn an_svg_reaches_the_model_as_text() {
    let env = TestEnv::new();
    let session = env.build_client().start_client().create_session();
    for encoded in list_encodings(SVG.as_bytes()) {
        for build_block in [build_resource, build_image] {
            let content = send_block(&env, &session, build_block("image/svg+xml", &encoded));
            assert_contains_all(content.as_str().unwrap(), &[SVG]);
        }
    }
}

#[test]
fn an_embedded_text_file_may_be_utf16() {
    let env = TestEnv::new();
    let session = env.build_client().start_client().create_session();
    let bytes = Vec::from_iter("\u{feff}café".encode_utf16().flat_map(u16::to_le_bytes));
    let block = build_resource("text/plain", &BASE64_STANDARD.encode(bytes));
    assert_contains_all(send_block(&env, &session, block).as_str().unwrap(), &[">\ncafé\n<"]);
}

#[test]
fn an_embedded_file_of_an_unsupported_type_is_replaced_with_a_note() {
    let env = TestEnv::new();
    let session = env.build_client().start_client().create_session();
    for (mime_type, blob) in [
        ("image/tiff", BASE64_STANDARD.encode(b"II*\0\x08\0\0\0")),
        ("image/x-icon", BASE64_STANDARD.encode(b"\0\0\x01\0\xff")),
        ("image/png", "not base64!".into()),
    ] {
        let content = send_block(&env, &session, build_resource(mime_type, &blob));
        assert_contains_all(content.as_str().unwrap(), &["file:///a", "neither text nor an image"]);
    }
}

#[test]
fn an_image_is_sent_in_standard_base64_with_its_actual_type() {
    let env = TestEnv::new();
    let client = env.build_client().start_client();
    let expected_url = format!("data:image/png;base64,{}", BASE64_STANDARD.encode(PNG));
    let mime_types =
        ["image/png", "IMAGE/PNG; charset=binary", "image/jpg", "image/jpeg", "", "image/x-png"];
    for (encoded, mime_type) in list_encodings(PNG).into_iter().zip(mime_types) {
        let session = client.create_session();
        for build_block in [build_resource, build_image] {
            let content = send_block(&env, &session, build_block(mime_type, &encoded));
            let last_part = content.as_array().unwrap().last().unwrap();
            assert_eq!(last_part["image_url"]["url"], expected_url, "{mime_type} {encoded:?}");
        }
    }
}

#[test]
fn an_unreadable_image_block_fails_with_its_cause() {
    let session = TestEnv::new().build_client().start_client().create_session();
    for (block, expected) in [
        (build_image("image/tiff", "SUkqAAgAAAA="), "must be JPEG, PNG, GIF, WebP or SVG"),
        (build_image("image/png", "not base64!"), "must be base64"),
        (build_image("image/png", ""), "must be base64"),
    ] {
        assert_contains_all(&session.run_prompt(json!([block])).get_error().message, &[expected]);
    }
}
