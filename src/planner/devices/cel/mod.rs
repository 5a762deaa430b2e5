//! Device selectors, in Kubernetes' dialect of CEL.
//!
//! The `cel` crate parses them. Its interpreter cannot be stopped or metered, and any user can
//! write a selector, so the one here pays for every step and every value before it goes on.

mod compile;
mod evaluate;
mod library;
mod meter;
#[cfg(test)]
mod tests;
mod value;

use self::compile::Expr;
use self::evaluate::Evaluation;
use self::value::Value;
use crate::model::{DeviceFacts, Name};

/// What one evaluation may cost.
pub const COST_LIMIT: u64 = 1_000_000;

/// A compiled selector.
#[derive(Debug)]
pub struct Program(Expr);

impl Program {
    pub fn compile(text: &str) -> Result<Self, SelectorError> {
        compile::compile(text).map(Self)
    }

    /// Whether the device matches, and what it cost to find out: at most [`COST_LIMIT`].
    pub fn evaluate(&self, device: &DeviceFacts) -> (Result<bool, SelectorError>, u64) {
        let mut evaluation = Evaluation::new(Value::device(device));
        let verdict = evaluation.test(&self.0);
        (verdict, evaluation.spent())
    }
}

/// Why a selector says neither yes nor no.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SelectorError {
    #[error("it is longer than 10 KiB")]
    TooLong,
    #[error("it is nested too deeply")]
    TooDeep,
    #[error("it costs more than the limit of {COST_LIMIT}")]
    TooCostly,
    #[error("syntax error at {line}:{column}: {message}")]
    Syntax {
        line: isize,
        column: isize,
        message: Name,
    },
    #[error("unknown variable \"{0}\"; a selector starts from \"device\"")]
    UnknownVariable(Name),
    #[error("Muster does not support {0}")]
    Unsupported(Name),
    #[error("no such key \"{0}\"; test for it with has() or read it with .?")]
    NoSuchKey(Name),
    #[error("{function} does not take ({arguments})")]
    Arguments { function: Name, arguments: Name },
    #[error("\"{text}\" is not {expected}")]
    Malformed { text: Name, expected: &'static str },
    #[error("it gives {0} where a bool is needed")]
    NotBool(&'static str),
    #[error("{0}")]
    Failed(&'static str),
}

type Outcome<T = Value> = Result<T, SelectorError>;

const OVERFLOW: SelectorError = SelectorError::Failed("a number overflows");
const OUT_OF_RANGE: SelectorError = SelectorError::Failed("an index is out of range");

impl SelectorError {
    fn malformed(text: &str, expected: &'static str) -> Self {
        let text = excerpt(text);
        Self::Malformed { text, expected }
    }

    fn arguments(function: &str, arguments: &[Value]) -> Self {
        let types: Vec<_> = arguments.iter().take(5).map(Value::type_name).collect();
        Self::Arguments {
            function: function.trim_matches(['_', '@']).into(),
            arguments: types.join(", ").into(),
        }
    }
}

/// A user's text, made fit for a one-line message.
fn excerpt(text: &str) -> Name {
    let mut characters = text.chars().map(|c| if c.is_control() { ' ' } else { c });
    let mut excerpt: String = characters.by_ref().take(80).collect();
    if characters.next().is_some() {
        excerpt.push_str("...");
    }
    excerpt.into()
}
