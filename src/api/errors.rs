//! Errors as people read them.

use std::error::Error;

/// Renders an error and its sources on one line, leaving out a source that its parent has quoted.
pub fn with_causes(error: &(dyn Error + '_)) -> String {
    let mut text = String::new();
    let mut next = Some(error);
    while let Some(error) = next {
        let part = error.to_string();
        if text.is_empty() {
            text = part;
        } else if !text.contains(&part) {
            text = format!("{text}: {part}");
        }
        next = error.source().map(|source| source as &dyn Error);
    }
    text
}
