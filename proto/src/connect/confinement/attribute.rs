//! The unit in which the confinement of two processes is compared.

/// One confinement mechanism, and its state for one process.
#[derive(PartialEq, Eq)]
pub struct ConfinementAttribute {
    /// The mechanism's name in messages, such as `mount namespace`.
    pub name: &'static str,
    /// `None` if the state cannot be read.
    pub state: Option<String>,
}

/// Returns the name of the first attribute in which `own` and `other` differ.
pub fn find_differing_attribute(
    own: &[ConfinementAttribute],
    other: &[ConfinementAttribute],
) -> Option<&'static str> {
    own.iter().zip(other).find(|(own, other)| own != other).map(|(own, _)| own.name)
}
