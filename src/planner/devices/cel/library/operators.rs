//! Comparisons, arithmetic and conversions.

use std::cmp::Ordering;
use std::str::FromStr;

use super::{Answer, Library};
use crate::planner::devices::cel::meter::Meter;
use crate::planner::devices::cel::value::Value::{
    self, Bool, Double, Int, List, Quantity, Text, Uint, Version,
};
use crate::planner::devices::cel::{OVERFLOW, Outcome, SelectorError};

pub const LIBRARY: Library = Library {
    names: "_==_ _!=_ _<_ _<=_ _>_ _>=_ !_ -_ _+_ _-_ _*_ _/_ _%_ \
            bool double dyn int string type uint",
    call,
};

fn call(name: &str, arguments: &[Value], meter: &mut Meter) -> Answer {
    let ordered = |a: &Value, b, holds: fn(Ordering) -> bool| Ok(a.order(b).map(holds).map(Bool));
    Ok(Some(match (name, arguments) {
        // Kubernetes refuses to compare these with anything else, such as a string.
        ("_==_" | "_!=_", [a @ (Quantity(_) | Version(_)), b])
            if a.type_name() != b.type_name() =>
        {
            return Ok(None);
        }
        ("_==_", [a, b]) => Bool(a == b),
        ("_!=_", [a, b]) => Bool(a != b),
        ("_<_", [a, b]) => return ordered(a, b, Ordering::is_lt),
        ("_<=_", [a, b]) => return ordered(a, b, Ordering::is_le),
        ("_>_", [a, b]) => return ordered(a, b, Ordering::is_gt),
        ("_>=_", [a, b]) => return ordered(a, b, Ordering::is_ge),
        ("!_", [Bool(value)]) => Bool(!value),
        ("-_", [Int(value)]) => Int(value.checked_neg().ok_or(OVERFLOW)?),
        ("-_", [Double(value)]) => Double(-value),
        ("_+_", [Text(a), Text(b)]) => Value::text(&[a.as_str(), b].concat()),
        ("_+_", [List(a), List(b)]) => Value::list([&**a, &**b].concat(), meter)?,
        (_, [a, b]) => return arithmetic(name, a, b),
        (_, [value]) => return convert(name, value),
        _ => return Ok(None),
    }))
}

pub fn arithmetic(name: &str, a: &Value, b: &Value) -> Answer {
    Ok(Some(match (a, b) {
        (Int(a), Int(b)) => match whole(name, (*a).into(), (*b).into())? {
            Some(result) => Int(narrow(result)?),
            None => return Ok(None),
        },
        (Uint(a), Uint(b)) => match whole(name, (*a).into(), (*b).into())? {
            Some(result) => Uint(narrow(result)?),
            None => return Ok(None),
        },
        (Double(a), Double(b)) => Double(match name {
            "_+_" => a + b,
            "_-_" => a - b,
            "_*_" => a * b,
            "_/_" => a / b,
            _ => return Ok(None),
        }),
        _ => return Ok(None),
    }))
}

fn whole(name: &str, a: i128, b: i128) -> Outcome<Option<i128>> {
    let result = match name {
        "_/_" | "_%_" if b == 0 => return Err(SelectorError::Failed("it divides by zero")),
        "_+_" => a.checked_add(b),
        "_-_" => a.checked_sub(b),
        "_*_" => a.checked_mul(b),
        "_/_" => a.checked_div(b),
        "_%_" => a.checked_rem(b),
        _ => return Ok(None),
    };
    result.map(Some).ok_or(OVERFLOW)
}

pub fn narrow<T: TryFrom<i128>>(value: i128) -> Outcome<T> {
    value.try_into().map_err(|_| OVERFLOW)
}

fn convert(name: &str, value: &Value) -> Answer {
    let truncated = || match value {
        Double(real) if real.is_finite() => Some(*real as i128),
        other => other.whole(),
    };
    Ok(match (name, value) {
        ("dyn", _) | ("bool", Bool(_)) | ("string", Text(_)) => Some(value.clone()),
        ("type", _) => Some(Value::Type(value.type_name())),
        ("int", Text(text)) => Some(Int(parse(text, "an int")?)),
        ("uint", Text(text)) => Some(Uint(parse(text, "a uint")?)),
        ("double", Text(text)) => Some(Double(parse(text, "a double")?)),
        ("bool", Text(text)) => Some(Bool(match text.as_str() {
            "1" | "t" | "T" | "true" | "True" | "TRUE" => true,
            "0" | "f" | "F" | "false" | "False" | "FALSE" => false,
            _ => return Err(SelectorError::malformed(text, "a bool")),
        })),
        ("int", _) => truncated().map(narrow).transpose()?.map(Int),
        ("uint", _) => truncated().map(narrow).transpose()?.map(Uint),
        ("double", _) => value.real().map(Double),
        ("string", Bool(value)) => Some(Value::text(&value.to_string())),
        ("string", Double(value)) => Some(Value::text(&value.to_string())),
        ("string", _) => value.whole().map(|value| Value::text(&value.to_string())),
        _ => None,
    })
}

fn parse<T: FromStr>(text: &str, expected: &'static str) -> Outcome<T> {
    (text.parse()).map_err(|_| SelectorError::malformed(text, expected))
}
