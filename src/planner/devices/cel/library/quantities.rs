//! Kubernetes' quantities and semantic versions.

use std::cmp::Ordering;

use super::operators::narrow;
use super::{Answer, Library};
use crate::model::quantity::{parse_millis, parse_scaled};
use crate::planner::devices::cel::meter::Meter;
use crate::planner::devices::cel::value::NANOS_PER_MILLI;
use crate::planner::devices::cel::value::Value::{
    self, Bool, Double, Int, Quantity, Text, Version,
};
use crate::planner::devices::cel::{OVERFLOW, Outcome, SelectorError};

const NANOS: i128 = 1000 * NANOS_PER_MILLI;

pub const LIBRARY: Library = Library {
    names: "quantity isQuantity sign add sub isInteger asInteger asApproximateFloat \
            semver isSemver major minor patch compareTo isLessThan isGreaterThan",
    call,
};

fn call(name: &str, arguments: &[Value], _: &mut Meter) -> Answer {
    Ok(Some(match (name, arguments) {
        ("quantity", [Text(text)]) => quantity(text)?,
        ("isQuantity", [Text(text)]) => Bool(quantity(text).is_ok()),
        ("sign", [Quantity(own)]) => Int(narrow(own.signum())?),
        ("add" | "sub", [Quantity(own), other]) => {
            let other = match other {
                Quantity(other) => *other,
                Int(other) => i128::from(*other) * NANOS,
                _ => return Ok(None),
            };
            let result = match name {
                "add" => own.checked_add(other),
                _ => own.checked_sub(other),
            };
            Quantity(result.ok_or(OVERFLOW)?)
        }
        ("isInteger", [Quantity(own)]) => Bool(integer(*own).is_ok()),
        ("asInteger", [Quantity(own)]) => Int(integer(*own)?),
        ("asApproximateFloat", [Quantity(own)]) => Double(*own as f64 / NANOS as f64),
        ("semver", [Text(text)]) => version(text, false)?,
        ("semver", [Text(text), Bool(lenient)]) => version(text, *lenient)?,
        ("isSemver", [Text(text)]) => Bool(version(text, false).is_ok()),
        ("isSemver", [Text(text), Bool(lenient)]) => Bool(version(text, *lenient).is_ok()),
        ("major", [Version(own)]) => Int(narrow(own.major.into())?),
        ("minor", [Version(own)]) => Int(narrow(own.minor.into())?),
        ("patch", [Version(own)]) => Int(narrow(own.patch.into())?),
        (_, [Quantity(a), Quantity(b)]) => return Ok(compare(name, a.cmp(b))),
        (_, [Version(a), Version(b)]) => return Ok(compare(name, a.cmp_precedence(b))),
        _ => return Ok(None),
    }))
}

fn compare(name: &str, order: Ordering) -> Option<Value> {
    match name {
        "compareTo" => Some(Int(order as i64)),
        "isLessThan" => Some(Bool(order.is_lt())),
        "isGreaterThan" => Some(Bool(order.is_gt())),
        _ => None,
    }
}

fn quantity(text: &str) -> Outcome {
    let (sign, magnitude) = match text.strip_prefix('-') {
        Some(rest) if !rest.starts_with(['+', '-']) => (-1, rest),
        _ => (1, text),
    };
    // What is too large to count in billionths has no use for them.
    let nanos = parse_scaled(magnitude, 9)
        .or_else(|_| parse_millis(magnitude).map(|millis| millis * NANOS_PER_MILLI));
    match nanos {
        Ok(nanos) if magnitude.trim() == magnitude => Ok(Quantity(sign * nanos)),
        _ => Err(SelectorError::malformed(text, "a quantity such as 64Gi")),
    }
}

fn integer(nanos: i128) -> Outcome<i64> {
    if nanos % NANOS != 0 {
        return Err(SelectorError::Failed("a quantity is not a whole number"));
    }
    narrow(nanos / NANOS)
}

fn version(text: &str, lenient: bool) -> Outcome {
    let parsed = if lenient {
        semver::Version::parse(&normalized(text))
    } else {
        semver::Version::parse(text)
    };
    let parsed = parsed.map_err(|_| SelectorError::malformed(text, "a version such as 1.2.3"))?;
    Ok(Version(parsed.into()))
}

/// Drops a leading `v` and leading zeros, and fills in a missing minor or patch number.
fn normalized(text: &str) -> String {
    let parts = text.strip_prefix('v').unwrap_or(text).splitn(3, '.');
    let mut parts: Vec<_> = parts
        .map(|mut part| {
            while let [b'0', b'0'..=b'9', ..] = part.as_bytes() {
                part = &part[1..];
            }
            part
        })
        .collect();
    parts.resize(3, "0");
    parts.join(".")
}
