//! Generates a secret and surrounding text from the input. Every redaction method must mask the
//! secret.

use std::ops::Range;

use arbitrary::{Result, Unstructured};
use baleen_daemon::fuzzing::{MASK, SecretRedactor};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};

/// Secrets contain this letter and the surrounding text does not, so any occurrence in the output
/// is a leak.
const SECRET_MARKER: char = 'Q';

const TOKEN_PREFIXES: [&str; 5] = ["sk-", "glpat-", "ghp_", "github_pat_", "nsec1"];

pub fn check_redaction(input: &[u8]) {
    let _ = check_generated_secret(&mut Unstructured::new(input));
}

fn check_generated_secret(data: &mut Unstructured) -> Result<()> {
    let redactor = SecretRedactor::default();
    let (max_bytes, sizes) = (data.int_in_range(0..=1000)?, data.arbitrary::<[u16; 8]>()?);
    let secret = match data.int_in_range(0..=2)? {
        0 => format!(" {}{}", data.choose(&TOKEN_PREFIXES)?, generate_token(data, 1000)?),
        1 => format!(
            " eyJ{}.{}.{}",
            generate_token(data, 500)?,
            generate_token(data, 1000)?,
            generate_token(data, 400)?
        ),
        _ => generate_registered_secret(data, &redactor)?,
    };
    let [before, after] = [generate_long_text(data)?, generate_long_text(data)?]
        .map(|text| text.replace(SECRET_MARKER, ""));
    let text = format!("{before}{secret}{after}");

    let ranges = redactor.find_secrets(&text);
    assert!(ranges.is_sorted_by(|one, next| one.end < next.start));
    assert!(ranges.iter().all(|secret| !text[secret.clone()].is_empty()));
    assert!(is_range_masked(&ranges, before.len() + 1..before.len() + secret.len()), "{text:?}");

    let mut tail = String::new();
    let mut rest = text.chars();
    for size in sizes.into_iter().map(|size| usize::from(size % 1024)).chain([usize::MAX]) {
        tail.extend(rest.by_ref().take(size));
        redactor.retain_tail(&mut tail, max_bytes);
    }
    for (method, output) in [
        ("redact", redactor.redact_text(&text).into_owned()),
        ("clip", redactor.redact_head(&text, max_bytes)),
        ("clip_start", redactor.redact_tail(&text, max_bytes)),
        ("keep_tail", redactor.redact_text(&tail).into_owned()),
    ] {
        assert!(
            !output.contains(SECRET_MARKER),
            "{method} shows {output:?} of {text:?}, at {max_bytes} bytes"
        );
    }

    // Every token pattern contains one of these characters, so text without them must be unchanged.
    let plain = after.replace(['-', '_', '1', '.'], "");
    assert_eq!(SecretRedactor::default().redact_text(&plain), plain);
    Ok(())
}

/// Registers a secret value with `redactor`, checks that its base64 is masked, and returns it
/// literally or JSON-escaped.
fn generate_registered_secret(
    data: &mut Unstructured,
    redactor: &SecretRedactor,
) -> Result<String> {
    let value = format!("{:x>8}{SECRET_MARKER}", generate_long_text(data)?.trim());
    redactor.add_secret(&value);
    assert_eq!(redactor.redact_text(&value), MASK);

    let (before, after) = data.arbitrary::<(&[u8], &[u8])>()?;
    let plain = [before, value.as_bytes(), after].concat();
    // The base64 characters that depend only on the bytes of `value`.
    let own_range = (before.len() * 8).div_ceil(6)..(before.len() + value.len()) * 8 / 6;
    for encoded in [STANDARD.encode(&plain), URL_SAFE_NO_PAD.encode(&plain)] {
        assert!(
            is_range_masked(&redactor.find_secrets(&encoded), own_range.clone()),
            "{value:?} in {encoded}"
        );
    }

    let json = serde_json::Value::from(&*value).to_string();
    Ok(if data.arbitrary()? { json[..json.len() - 1].into() } else { format!(" {value}") })
}

/// Generates a token of 8 to `max_length` characters.
fn generate_token(data: &mut Unstructured, max_length: usize) -> Result<String> {
    let length = data.int_in_range(8..=max_length)?;
    let letters = data.arbitrary::<&str>()?.chars();
    let letters = letters.filter(|c| c.is_ascii_alphanumeric() || "-_".contains(*c));
    Ok(letters.chain([SECRET_MARKER]).cycle().take(length - 1).chain([SECRET_MARKER]).collect())
}

/// Generates text with a long run of one character, since the truncation limits are hundreds of
/// bytes.
fn generate_long_text(data: &mut Unstructured) -> Result<String> {
    let (start, middle, end) = data.arbitrary::<(&str, char, &str)>()?;
    Ok(format!("{start}{}{end}", middle.to_string().repeat(data.int_in_range(0..=700)?)))
}

fn is_range_masked(ranges: &[Range<usize>], secret: Range<usize>) -> bool {
    ranges.iter().any(|mask| mask.start <= secret.start && secret.end <= mask.end)
}
