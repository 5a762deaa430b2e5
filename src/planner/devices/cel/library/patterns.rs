//! Regular expressions.

use regex::bytes::{Match, Regex, RegexBuilder};

use super::strings::limit;
use super::{Answer, Library};
use crate::planner::devices::cel::meter::Meter;
use crate::planner::devices::cel::value::Value::{self, Bool, Int, Text};
use crate::planner::devices::cel::{Outcome, SelectorError};

const MAX_PATTERN_BYTES: usize = 2048;
const MAX_NESTING: u32 = 32;

/// The sizes that a compiled pattern may have. The smallest that fits sets the price.
const SIZES: [usize; 3] = [8 << 10, 64 << 10, 512 << 10];

const TOO_LARGE: SelectorError = SelectorError::Failed("a regular expression is too large");

pub const LIBRARY: Library = Library {
    names: "matches find findAll",
    call,
};

fn call(name: &str, arguments: &[Value], meter: &mut Meter) -> Answer {
    let (text, pattern, most) = match (name, arguments) {
        ("matches" | "find", [Text(text), Text(pattern)]) => (text, pattern, 1),
        ("findAll", [Text(text), Text(pattern)]) => (text, pattern, usize::MAX),
        ("findAll", [Text(text), Text(pattern), Int(most)]) => (text, pattern, limit(*most)),
        _ => return Ok(None),
    };
    let (regex, size) = compile(pattern, text, meter)?;
    let mut matches = regex.find_iter(text.as_bytes());
    let mut found = Vec::new();
    while found.len() < most {
        // At worst, each search takes the whole pattern through the whole text.
        meter.charge((text.len() + 1).saturating_mul(size >> 11))?;
        let Some(next) = matches.next() else { break };
        found.push(matched(next));
    }
    Ok(Some(match name {
        "matches" => Bool(!found.is_empty()),
        "find" => found.pop().unwrap_or_else(|| Value::text("")),
        _ => Value::list(found, meter)?,
    }))
}

fn matched(found: Match<'_>) -> Value {
    Value::text(&String::from_utf8_lossy(found.as_bytes()))
}

fn compile(pattern: &str, text: &str, meter: &mut Meter) -> Outcome<(Regex, usize)> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(TOO_LARGE);
    }
    // Unicode classes are large and slow to build, and Kubernetes' \d and \w are ASCII anyway.
    let unicode = !(pattern.is_ascii() && text.is_ascii())
        || pattern.contains(r"\p")
        || pattern.contains(r"\P");
    let per_byte = if unicode { 2000 } else { 5 };
    let mut builder = RegexBuilder::new(pattern);
    builder.unicode(unicode).nest_limit(MAX_NESTING);
    for size in SIZES {
        meter.charge(size / 16 + pattern.len() * per_byte)?;
        match builder.size_limit(size).dfa_size_limit(size).build() {
            Ok(regex) => return Ok((regex, size)),
            Err(regex::Error::CompiledTooBig(_)) => {}
            Err(_) => return Err(SelectorError::malformed(pattern, "a regular expression")),
        }
    }
    Err(TOO_LARGE)
}
