//! Lookup of a stored or live session by a prefix of its ID.

use crate::event::SessionId;

/// The start of a session ID as a user typed it, normalised for comparison.
#[derive(Debug)]
pub struct SessionIdPrefix(String);

/// A [`SessionIdPrefix`] did not select exactly one session.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SessionPrefixLookupError {
    #[error("no session ID starts with {0:?}")]
    NoMatch(String),
    #[error("several session IDs start with {0:?}; specify a longer prefix")]
    Ambiguous(String),
}

impl SessionIdPrefix {
    /// Trims `input`, and converts the root session's part of it to lower case.
    ///
    /// A subagent's ID is `NAME@PARENT`. A model chooses `NAME`, which is case-sensitive.
    pub fn new(input: &str) -> Self {
        let input = input.trim();
        let (subagent_names, root_id) = input.split_at(input.rfind('@').unwrap_or(0));
        Self(format!("{subagent_names}{}", root_id.to_lowercase()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Returns the only one of `candidates` whose ID, as returned by `get_id`, has this prefix.
    /// An empty prefix matches nothing.
    pub fn select_unique_id<T>(
        &self,
        candidates: impl IntoIterator<Item = T>,
        get_id: impl Fn(&T) -> &SessionId,
    ) -> Result<T, SessionPrefixLookupError> {
        let mut matches = candidates
            .into_iter()
            .filter(|candidate| !self.0.is_empty() && get_id(candidate).0.starts_with(&self.0));
        match (matches.next(), matches.next()) {
            (None, _) => Err(SessionPrefixLookupError::NoMatch(self.0.clone())),
            (Some(only_match), None) => Ok(only_match),
            (Some(_), Some(_)) => Err(SessionPrefixLookupError::Ambiguous(self.0.clone())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::SessionPrefixLookupError::{Ambiguous, NoMatch};
    use super::*;

    #[test]
    fn a_prefix_selects_exactly_one_id() {
        let ids = ["ab12", "ab34", "Scout@ab12"].map(|id| SessionId(id.into()));
        for (input, expected) in [
            (" AB1 ", Ok(&ids[0])),
            ("Scout@AB", Ok(&ids[2])),
            ("ab", Err(Ambiguous("ab".into()))),
            ("scout@ab", Err(NoMatch("scout@ab".into()))),
            ("", Err(NoMatch(String::new()))),
        ] {
            let actual = SessionIdPrefix::new(input).select_unique_id(&ids, |id| *id);
            assert_eq!(actual, expected, "{input:?}");
        }
    }
}
