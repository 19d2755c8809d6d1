//! An identifier or an echoed input in an error message does not affect the error's classification.

use baleen_testkit::{MockReply, TestEnv, Value, json};

use super::{AUTH_REQUIRED, assert_turn_error_contains};

const PIXEL_PNG_BASE64: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";

fn build_image_prompt(text: &str) -> Value {
    json!([{"type": "text", "text": text}, {"type": "image", "mimeType": "image/png", "data": PIXEL_PNG_BASE64}])
}

#[test]
fn an_unrelated_400_neither_deletes_the_prompt_nor_requires_a_login() {
    let env = TestEnv::new();
    let client = env.build_client().start_client();
    for (prompt, message) in [
        (json!("Draw."), "Invalid schema for function 'generate_image': null is not an array"),
        (json!("Draw."), "the field image is not permitted"),
        (json!("Draw."), "Unrecognized request argument supplied: api_key"),
        (json!("Draw."), "Unknown parameter: moderation"),
        (build_image_prompt("Draw."), "Invalid schema for function 'image': null is not an array"),
    ] {
        env.model.queue_replies([MockReply::from_error(400, message)]);
        let session = client.create_session();

        let turn = session.run_prompt(prompt);

        assert_turn_error_contains(&turn, &[message]);
        assert_ne!(turn.get_error().code, AUTH_REQUIRED, "{message}");
        session.run_prompt("Again.");
        assert_eq!(
            env.model.get_last_request().list_texts("user"),
            ["Draw.", "Again."],
            "{message}"
        );
    }
}

#[test]
fn a_rejected_image_is_removed_from_the_history() {
    let env = TestEnv::new();
    env.model.queue_replies([MockReply::from_error(400, "Failed to decode image")]);
    let session = env.build_client().start_client().create_session();

    assert_turn_error_contains(
        &session.run_prompt(build_image_prompt("Look.")),
        &["Failed to decode image"],
    );

    session.run_prompt("Again.");
    assert_eq!(env.model.get_last_request().list_texts("user"), ["Again."]);
}
