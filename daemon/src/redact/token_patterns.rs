//! Recognises well-known token formats by their prefix, regardless of the token's owner.

/// The maximum number of bytes that recognising a token requires.
pub const MAX_RECOGNITION_BYTES: usize = MAX_JWT_HEADER_BYTES + 2 * MIN_BODY_BYTES;

/// `{"` in base64.
const JWT_PREFIX: &str = "eyJ";
const MAX_JWT_HEADER_BYTES: usize = 512;
const MIN_BODY_BYTES: usize = 8;

/// The shortest body after a prefix that also occurs in source code, as in `1//batch_size`.
const MIN_LONG_BODY_BYTES: usize = 16;

/// The syntax of the part of a token after its prefix.
#[derive(Clone, Copy)]
enum TokenBodyPattern {
    /// Base64url characters.
    Plain,
    /// Base64url characters, unless the prefix is inside a word, as `sk-` is in `task-runner`.
    PlainAtWordStart,
    /// Base64url segments that are joined by dots.
    Dotted,
    /// At least [`MIN_LONG_BODY_BYTES`] of base64url with a digit or a capital letter among them,
    /// unless the prefix is inside a word.
    Random,
    /// A base64url header and at least one more segment, unless the prefix is inside a word.
    Jwt,
}

const PATTERNS: &[(&str, TokenBodyPattern)] = &[
    (JWT_PREFIX, TokenBodyPattern::Jwt),
    ("nsec1", TokenBodyPattern::Plain),
    // OpenAI, Anthropic, DeepSeek and others
    ("sk-", TokenBodyPattern::PlainAtWordStart),
    // GitHub
    ("ghp_", TokenBodyPattern::Plain),
    ("gho_", TokenBodyPattern::Plain),
    ("ghs_", TokenBodyPattern::Plain),
    ("ghu_", TokenBodyPattern::Plain),
    ("ghr_", TokenBodyPattern::Plain),
    ("github_pat_", TokenBodyPattern::Plain),
    // GitLab
    ("glagent-", TokenBodyPattern::Dotted),
    ("glcbt-", TokenBodyPattern::Dotted),
    ("gldt-", TokenBodyPattern::Dotted),
    ("glffct-", TokenBodyPattern::Dotted),
    ("glft-", TokenBodyPattern::Dotted),
    ("glimt-", TokenBodyPattern::Dotted),
    ("gloas-", TokenBodyPattern::Dotted),
    ("glpat-", TokenBodyPattern::Dotted),
    ("glptt-", TokenBodyPattern::Dotted),
    ("glrt-", TokenBodyPattern::Dotted),
    ("glrtr-", TokenBodyPattern::Dotted),
    ("glsoat-", TokenBodyPattern::Dotted),
    ("glwt-", TokenBodyPattern::Dotted),
    ("GR1348941", TokenBodyPattern::Plain),
    // Google
    ("ya29.", TokenBodyPattern::Dotted),
    ("1//", TokenBodyPattern::Random),
    ("1%2F%2F", TokenBodyPattern::Random),
    ("AIza", TokenBodyPattern::Random),
    ("GOCSPX-", TokenBodyPattern::Plain),
    // Slack
    ("xapp-", TokenBodyPattern::Random),
    ("xoxb-", TokenBodyPattern::Plain),
    ("xoxp-", TokenBodyPattern::Plain),
    // Stripe
    ("rk_live_", TokenBodyPattern::PlainAtWordStart),
    ("sk_live_", TokenBodyPattern::PlainAtWordStart),
    // Package and model registries
    ("hf_", TokenBodyPattern::Random),
    ("npm_", TokenBodyPattern::Random),
    ("pypi-AgE", TokenBodyPattern::Plain),
];

/// Iterates over the prefixes of all token patterns.
pub fn iter_prefixes() -> impl Iterator<Item = &'static [u8]> {
    PATTERNS.iter().map(|(prefix, _)| prefix.as_bytes())
}

/// Returns the length of the token at index `start` of `text`, or 0 if there is none.
pub fn measure_token(text: &[u8], start: usize) -> usize {
    let (before, rest) = text.split_at(start);
    let pattern = PATTERNS.iter().find(|(prefix, _)| rest.starts_with(prefix.as_bytes()));
    let Some((prefix, syntax)) = pattern else { return 0 };
    let body = &rest[prefix.len()..];
    let length = match syntax {
        TokenBodyPattern::PlainAtWordStart | TokenBodyPattern::Random | TokenBodyPattern::Jwt
            if ends_inside_word(before) =>
        {
            0
        }
        TokenBodyPattern::Random if !starts_with_random_text(body) => 0,
        TokenBodyPattern::Plain | TokenBodyPattern::PlainAtWordStart | TokenBodyPattern::Random => {
            measure_base64url(body)
        }
        TokenBodyPattern::Dotted => extend_over_segments(body, measure_base64url(body)),
        TokenBodyPattern::Jwt => measure_jwt(body),
    };
    if length < MIN_BODY_BYTES { 0 } else { prefix.len() + length }
}

fn measure_jwt(body: &[u8]) -> usize {
    let header_length = measure_base64url(&body[..body.len().min(MAX_JWT_HEADER_BYTES)]);
    let end = extend_over_segments(body, header_length);
    if end > header_length { end } else { 0 }
}

/// Returns the index after the segments that follow `end`, each of which begins with a dot.
fn extend_over_segments(body: &[u8], mut end: usize) -> usize {
    while let [b'.', segment @ ..] = &body[end..]
        && let length @ 1.. = measure_base64url(segment)
    {
        end += 1 + length;
    }
    end
}

/// Distinguishes a token's body from a lowercase identifier, such as in `npm_config_user_agent`.
fn starts_with_random_text(body: &[u8]) -> bool {
    body.get(..MIN_LONG_BODY_BYTES).is_some_and(|start| {
        measure_base64url(start) == start.len()
            && start.iter().any(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase())
    })
}

fn measure_base64url(text: &[u8]) -> usize {
    text.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte)).count()
}

/// Returns whether `before` ends with a letter, other than the last one of an escape sequence such
/// as `\n`, `%3D` or a colour's `0m`.
fn ends_inside_word(before: &[u8]) -> bool {
    match before {
        [.., b'\\', _] | [.., b'%', _, _] | [.., b'0'..=b'9' | b'[', b'm'] => false,
        [.., last] => last.is_ascii_alphabetic(),
        [] => false,
    }
}
