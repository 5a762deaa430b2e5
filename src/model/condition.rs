//! The reason and message of a condition.

use super::Name;

/// Why something waits, for programs and for people.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Condition {
    pub reason: Name,
    pub message: Name,
}
