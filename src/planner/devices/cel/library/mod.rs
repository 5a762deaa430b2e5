//! The functions and operators that a selector can call.

mod access;
mod lists;
mod operators;
mod patterns;
mod quantities;
mod strings;

use super::meter::Meter;
use super::value::{Value, weight};
use super::{Outcome, SelectorError};

/// `None` if the library has no function of that name for those arguments.
type Answer = Outcome<Option<Value>>;

struct Library {
    /// Separated by spaces.
    names: &'static str,
    call: fn(&str, &[Value], &mut Meter) -> Answer,
}

/// These may read their arguments once for free, and pay for any more work before they do it.
const LIBRARIES: [Library; 5] = [
    operators::LIBRARY,
    quantities::LIBRARY,
    strings::LIBRARY,
    lists::LIBRARY,
    patterns::LIBRARY,
];

#[derive(Clone, Copy, Debug)]
pub struct Function(&'static str);

pub fn find(name: &str) -> Option<Function> {
    let libraries = LIBRARIES.iter().chain([&access::LIBRARY]);
    let mut names = libraries.flat_map(|library| library.names.split_whitespace());
    names.find(|own| *own == name).map(Function)
}

impl Function {
    pub fn call(self, arguments: &[Value], meter: &mut Meter) -> Outcome {
        if let Some(value) = (access::LIBRARY.call)(self.0, arguments, meter)? {
            return Ok(value);
        }
        meter.charge(weight(arguments))?;
        for library in LIBRARIES {
            if let Some(value) = (library.call)(self.0, arguments, meter)? {
                return Ok(value);
            }
        }
        Err(SelectorError::arguments(self.0, arguments))
    }
}
