//! Tests which text the redactor masks, and which it leaves unchanged.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const KEY: &str = "Zq7~w?Rk>4PvX9mLt2Hc8NbY";
const JWT: &str = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl";

fn create_redactor(secret: &str) -> SecretRedactor {
    let redactor = SecretRedactor::default();
    redactor.add_secret(secret);
    redactor
}

#[test]
fn token_patterns_are_masked_and_similar_words_are_not() {
    let assert_redaction = |text: &str, expected: &str| {
        assert_eq!(SecretRedactor::default().redact_text(text), expected)
    };
    for token in ["sk-0123456789ab", "glpat-aB3_dE6-gH9k", "ghp_0123456789", "nsec1qpzry9x8gf", JWT]
    {
        for before in ["", "é ", "KEY=", r"a\n", "%3D", "\x1b[0m"] {
            assert_redaction(
                &format!("{before}{token}. Next"),
                &format!("{before}[redacted]. Next"),
            );
        }
    }
    for plain in ["task-runner-settings", "sk-learn", "eyJzdWIiOiIxIn0 alone", "nsec1", ""] {
        assert_redaction(plain, plain);
    }
}

#[test]
fn source_code_that_contains_a_token_prefix_is_not_masked() {
    for code in ["1//number_of_training_steps", "npm_config_user_agent_name", "hf_hub_download(x)"]
    {
        assert_eq!(SecretRedactor::default().redact_text(code), code);
    }
}

#[test]
fn variables_are_classified_as_secret_by_name() {
    let assert_redaction = |name, value, text, is_masked| {
        let redactor = SecretRedactor::default();
        redactor.add_variable(name, value);
        assert_eq!(redactor.redact_text(text) == MASK, is_masked, "{name}");
    };
    for name in ["DEEPSEEK_OTHER", "BUZZ_AUTH_TAG", "PGPASSWORD", "x-api-key", "GITHUB_PAT"] {
        assert_redaction(name, " some-value ", "some-value", true);
    }
    for name in ["DEEPSEEK_MODEL", "SSH_AUTH_SOCK", "GIT_AUTHOR_EMAIL", "MAX_TOKENS", "PATH"] {
        assert_redaction(name, "some-value", "some-value", false);
    }
    assert_redaction("API_KEY", "ollama", "ollama", false);
    assert_redaction("Authorization", "Bearer some-value", "some-value", true);
    assert_redaction(
        "OTEL_EXPORTER_OTLP_HEADERS",
        "a=b,auth=Bearer%20some-value",
        "some-value",
        true,
    );
    assert_redaction("HTTPS_PROXY", "http://me:some-value@localhost:1", "some-value", true);
    assert_redaction("HTTPS_PROXY", "http://me:some%40value@localhost:1", "some@value", true);
    assert_redaction("OTEL_EXPORTER_OTLP_HEADERS", "key=some%2Bvalue", "some+value", true);
    assert_redaction("OTEL_EXPORTER_OTLP_HEADERS", "key=some%2Bvalue", "some%2Bvalue", true);
    let path = if cfg!(windows) { r"C:\keys\account.json" } else { "/keys/account.json" };
    assert_redaction("GOOGLE_APPLICATION_CREDENTIALS", path, path, false);
    assert_redaction("AWS_SECRET_ACCESS_KEY", "/Zq7/wRk4PvX9mLt", "/Zq7/wRk4PvX9mLt", true);
    assert_redaction("KEY", "line\none \"two\"", r#"line\none \"two\""#, true);
}

#[test]
fn a_truncated_value_is_masked() {
    let redactor = create_redactor(KEY);
    assert_eq!(redactor.redact_text(&format!("it is {}", &KEY[..8])), "it is [redacted]");
    assert_eq!(redactor.redact_text(&format!("{} [cut]", &KEY[..20])), "[redacted] [cut]");
}

#[test]
fn the_global_redactor_masks_a_secret_until_its_last_owner_is_dropped() {
    let secret = "only-in-this-test";
    let first = create_redactor(secret);
    let second = create_redactor(secret);
    drop(first);
    assert_eq!(SecretRedactor::get_global_redactor().redact_text(secret), MASK);
    drop(second);
    assert_eq!(SecretRedactor::get_global_redactor().redact_text(secret), secret);
}

#[test]
fn an_unterminated_token_is_bounded_and_masked() {
    let redactor = SecretRedactor::default();
    let mut text = String::from("see sk-");
    for _ in 0..100 {
        text.push_str(&"a".repeat(500));
        redactor.retain_tail(&mut text, 200);
    }
    assert!(text.len() < 1000);
    assert_eq!(redactor.redact_text(&text), MASK);
}

#[test]
fn a_long_jwt_is_masked_at_any_chunk_boundary_and_truncation_point() {
    let redactor = SecretRedactor::default();
    let jwt = format!("eyJ{}.{}.signature", "h".repeat(300), "p".repeat(600));
    for max_bytes in [0, 904, 905, 906] {
        let mut tail = String::new();
        for character in jwt.chars().chain(".and.more".chars()) {
            tail.push(character);
            redactor.retain_tail(&mut tail, max_bytes);
        }
        assert_eq!(redactor.redact_text(&tail), MASK, "{max_bytes}");
    }
    assert_eq!(redactor.redact_head(&jwt, 10), "[redacted]…");
}

#[test]
fn a_long_value_that_begins_like_a_token_is_masked_to_its_end() {
    let mut tail = format!("sk-{}", "0123456789".repeat(60));
    let redactor = create_redactor(&format!("{tail}+rest"));
    redactor.retain_tail(&mut tail, 0);
    assert_eq!(redactor.redact_text(&(tail + "+rest")), MASK);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn base64_is_masked_at_any_offset(before in "[a-z:]{0,5}", after in "[a-z]{0,3}") {
        for alphabet in [STANDARD, URL_SAFE] {
            let encoded = alphabet.encode(format!("{before}{KEY}{after}"));
            let ranges = create_redactor(KEY).find_secrets(&encoded);
            prop_assert!(ranges.len() == 1 && ranges[0].len() >= KEY.len() * 4 / 3 - 1);
        }
    }

    #[test]
    fn truncation_never_exposes_part_of_a_secret(
        before in "[é. ]{0,200}",
        after in " [é. ]{0,200}",
        secret in prop::sample::select(vec![KEY, "sk-0123456789abcdefghij", JWT]),
        max_bytes in 0..400usize,
        chunk_size in 1..40usize,
    ) {
        let redactor = create_redactor(KEY);
        let has_no_secret_bytes = |redacted: &str| redacted.replace(MASK, "").chars().all(|c| "é. …".contains(c));
        let text = format!("{before}{secret}{after}");
        prop_assert!(has_no_secret_bytes(&redactor.redact_head(&text, max_bytes)));

        let mut tail = String::new();
        for chunk in text.chars().collect::<Vec<_>>().chunks(chunk_size) {
            tail.extend(chunk);
            redactor.retain_tail(&mut tail, max_bytes);
        }
        // A later truncation may split an earlier mask.
        let redacted = redactor.redact_text(&tail);
        let after_mask = (0..MASK.len()).find_map(|start| redacted.strip_prefix(&MASK[start..]));
        prop_assert!(has_no_secret_bytes(after_mask.unwrap_or(&redacted)), "{redacted}");
    }
}
