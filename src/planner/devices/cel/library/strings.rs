//! Strings. Positions count characters, not bytes.

use super::{Answer, Library};
use crate::planner::devices::cel::meter::Meter;
use crate::planner::devices::cel::value::Value::{self, Bool, Int, List, Text};
use crate::planner::devices::cel::{OUT_OF_RANGE, Outcome};

pub const LIBRARY: Library = Library {
    names: "size contains startsWith endsWith lowerAscii upperAscii trim charAt substring \
            indexOf lastIndexOf replace split join",
    call,
};

fn call(name: &str, arguments: &[Value], meter: &mut Meter) -> Answer {
    match (name, arguments) {
        ("join", [List(parts)]) => join(parts, "", meter),
        ("join", [List(parts), Text(separator)]) => join(parts, separator, meter),
        (_, [Text(text), rest @ ..]) => method(name, text, rest, meter),
        _ => Ok(None),
    }
}

fn method(name: &str, text: &str, arguments: &[Value], meter: &mut Meter) -> Answer {
    Ok(Some(match (name, arguments) {
        ("size", []) => Value::count(text.chars().count()),
        ("contains", [Text(part)]) => Bool(text.contains(part.as_str())),
        ("startsWith", [Text(part)]) => Bool(text.starts_with(part.as_str())),
        ("endsWith", [Text(part)]) => Bool(text.ends_with(part.as_str())),
        ("lowerAscii", []) => Value::text(&text.to_ascii_lowercase()),
        ("upperAscii", []) => Value::text(&text.to_ascii_uppercase()),
        ("trim", []) => Value::text(text.trim()),
        ("charAt", [Int(at)]) => Text(text[offset(text, *at)?..].chars().take(1).collect()),
        ("substring", [Int(from)]) => Value::text(&text[offset(text, *from)?..]),
        ("substring", [Int(from), Int(to)]) => {
            let range = offset(text, *from)?..offset(text, *to)?;
            Value::text(text.get(range).ok_or(OUT_OF_RANGE)?)
        }
        ("indexOf", [Text(part)]) => position(text, text.find(part.as_str())),
        ("indexOf", [Text(part), Int(from)]) => {
            let from = offset(text, *from)?;
            position(text, text[from..].find(part.as_str()).map(|at| from + at))
        }
        ("lastIndexOf", [Text(part)]) => position(text, text.rfind(part.as_str())),
        ("lastIndexOf", [Text(part), Int(last)]) => {
            let end = text.floor_char_boundary(offset(text, *last)? + part.len());
            position(text, text[..end].rfind(part.as_str()))
        }
        ("replace", [Text(old), Text(new)]) => replace(text, old, new, usize::MAX, meter)?,
        ("replace", [Text(old), Text(new), Int(most)]) => {
            replace(text, old, new, limit(*most), meter)?
        }
        ("split", [Text(separator)]) => split(text, separator, usize::MAX, meter)?,
        ("split", [Text(separator), Int(most)]) => split(text, separator, limit(*most), meter)?,
        _ => return Ok(None),
    }))
}

/// A negative limit is none.
pub fn limit(most: i64) -> usize {
    most.try_into().unwrap_or(usize::MAX)
}

/// Where a character starts, or the text ends.
fn offset(text: &str, position: i64) -> Outcome<usize> {
    let starts = text.char_indices().map(|(offset, _)| offset);
    let offset = starts.chain([text.len()]).nth(limit(position));
    offset.ok_or(OUT_OF_RANGE)
}

fn position(text: &str, offset: Option<usize>) -> Value {
    offset.map_or(Int(-1), |at| Value::count(text[..at].chars().count()))
}

fn replace(text: &str, old: &str, new: &str, most: usize, meter: &mut Meter) -> Outcome {
    let places = text.matches(old).take(most).count();
    meter.charge(places)?;
    meter.charge_bytes(places.saturating_mul(new.len()))?;
    Ok(Value::text(&text.replacen(old, new, most)))
}

fn split(text: &str, separator: &str, most: usize, meter: &mut Meter) -> Outcome {
    meter.charge(text.matches(separator).take(most).count())?;
    let parts = if separator.is_empty() {
        let starts = text.char_indices().take(most).zip(1..);
        let part = |((at, c), count): ((usize, char), usize)| match count == most {
            true => &text[at..],
            false => &text[at..at + c.len_utf8()],
        };
        starts.map(part).map(Value::text).collect()
    } else {
        text.splitn(most, separator).map(Value::text).collect()
    };
    Value::list(parts, meter)
}

fn join(parts: &[Value], separator: &str, meter: &mut Meter) -> Answer {
    meter.charge_bytes(parts.len().saturating_mul(separator.len()))?;
    let texts = parts.iter().map(|part| match part {
        Text(text) => Some(text.as_str()),
        _ => None,
    });
    let texts: Option<Vec<_>> = texts.collect();
    Ok(texts.map(|texts| Value::text(&texts.join(separator))))
}
