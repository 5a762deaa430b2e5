//! Why a template describes no node.

use crate::api::quantity::QuantityError;

/// As many as one ResourceSlice holds.
pub(super) const MOST_DEVICES: usize = 128;

/// Why a template describes no node.
#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum TemplateError {
    #[error("cannot use {text:?} for {resource}: {cause}")]
    Amount {
        resource: String,
        text: String,
        cause: QuantityError,
    },
    #[error("the taint {key:?} has the unknown effect {effect:?}")]
    Effect { key: String, effect: String },
    #[error(
        "the attribute {0:?} needs exactly one of bool, int, string and a version such as 1.2.3"
    )]
    Attribute(String),
    #[error("the driver {0:?} has more than {MOST_DEVICES} devices")]
    TooManyDevices(String),
}
