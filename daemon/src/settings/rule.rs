//! The syntax of a rule in `[permissions]`, such as `shell(cargo test)`.

use std::fmt;

use serde::Deserialize;
use strum::{IntoStaticStr, VariantArray};

use super::keyword::SettingKeyword;

/// One entry of an `allow` or `deny` list.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct PermissionRule {
    pub subject: PermissionRuleSubject,
    /// A command prefix for [`PermissionRuleSubject::Shell`], and otherwise a glob. `None` matches everything.
    pub pattern: Option<String>,
}

/// The kind of action that a rule applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum PermissionRuleSubject {
    Read,
    Edit,
    Shell,
    Fetch,
    Mcp,
    Agent,
}

/// The error for text that is not a valid [`PermissionRule`].
#[derive(Debug, thiserror::Error)]
#[error("in `{text}`, {kind}")]
pub struct PermissionRuleParseError {
    text: String,
    kind: PermissionRuleParseErrorKind,
}

#[derive(Debug, thiserror::Error)]
enum PermissionRuleParseErrorKind {
    #[error("the pattern must be in parentheses, as in `shell(cargo test)`")]
    MissingPattern,
    #[error("read, edit, shell, fetch, mcp or agent must come first, as in `shell(git push)`")]
    UnknownSubject,
    #[error("a quote is not closed")]
    UnclosedQuote,
    #[error("{}", .0.kind())]
    InvalidGlob(#[from] globset::Error),
}

impl PermissionRule {
    /// Returns the words that a command must start with to match this `shell` rule, or `None` if
    /// the pattern has an unclosed quote.
    pub fn split_command_prefix(&self) -> Option<Vec<String>> {
        let pattern = self.pattern.as_deref().unwrap_or_default();
        // Rules written for other agents end in a wildcard, which is implied here.
        let prefix = pattern.strip_suffix(":*").unwrap_or(pattern).trim_end_matches('*');
        shlex::split(prefix)
    }
}

fn parse_rule(text: &str) -> Result<PermissionRule, PermissionRuleParseErrorKind> {
    let (subject, pattern) = match text.split_once('(') {
        None => (text, None),
        Some((subject, rest)) => match rest.trim_end().strip_suffix(')').map(str::trim) {
            None | Some("") => return Err(PermissionRuleParseErrorKind::MissingPattern),
            pattern => (subject, pattern),
        },
    };
    let subject = PermissionRuleSubject::parse_keyword(subject)
        .map_err(|_| PermissionRuleParseErrorKind::UnknownSubject)?;
    let rule = PermissionRule { subject, pattern: pattern.map(String::from) };
    if subject == PermissionRuleSubject::Shell {
        rule.split_command_prefix().ok_or(PermissionRuleParseErrorKind::UnclosedQuote)?;
    } else if let Some(glob) = pattern {
        globset::Glob::new(glob)?;
    }
    Ok(rule)
}

impl TryFrom<String> for PermissionRule {
    type Error = PermissionRuleParseError;

    fn try_from(text: String) -> Result<Self, PermissionRuleParseError> {
        parse_rule(&text).map_err(|kind| PermissionRuleParseError { text, kind })
    }
}

impl fmt::Display for PermissionRule {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let subject = self.subject.as_str();
        match &self.pattern {
            Some(pattern) => write!(formatter, "{subject}({pattern})"),
            None => formatter.write_str(subject),
        }
    }
}
