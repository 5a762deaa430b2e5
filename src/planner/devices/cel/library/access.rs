//! Fields, indexes and optional values: what needs no walk through a whole container.

use super::{Answer, Library};
use crate::planner::devices::cel::meter::Meter;
use crate::planner::devices::cel::value::Items;
use crate::planner::devices::cel::value::Value::{self, Bool, Domains, List, Map, Optional, Text};
use crate::planner::devices::cel::{OUT_OF_RANGE, SelectorError, excerpt};

pub const LIBRARY: Library = Library {
    names: "_[_] _[?_] _?._ @in has size first last hasValue value optional.of optional.none",
    call,
};

fn call(name: &str, arguments: &[Value], meter: &mut Meter) -> Answer {
    Ok(Some(match (name, arguments) {
        ("_[_]", [from @ (List(_) | Map(_) | Domains(_)), key]) => {
            member(from, key, meter)?.ok_or_else(|| missing(from, key))?
        }
        (
            "_[_]" | "_[?_]" | "_?._",
            [from @ (List(_) | Map(_) | Domains(_) | Optional(_)), key],
        ) => Value::optional(member(from, key, meter)?, meter)?,
        ("has", [from @ (Map(_) | Domains(_) | Optional(_)), key]) => {
            Bool(member(from, key, meter)?.is_some())
        }
        ("@in", [key, Map(items) | Domains(items)]) => Bool(items.lookup(key, meter)?.is_some()),
        ("size", [List(items)]) => Value::count(items.len()),
        ("size", [Map(items) | Domains(items)]) => Value::count(items.len() / 2),
        ("first", [List(items)]) => Value::optional(items.first().cloned(), meter)?,
        ("last", [List(items)]) => Value::optional(items.last().cloned(), meter)?,
        ("hasValue", [Optional(items)]) => Bool(!items.is_empty()),
        ("value", [Optional(items)]) => items.first().cloned().ok_or(SelectorError::Failed(
            "an optional value is absent; use orValue()",
        ))?,
        ("optional.of", [value]) => Value::optional(Some(value.clone()), meter)?,
        ("optional.none", []) => Optional(Items::default()),
        _ => return Ok(None),
    }))
}

fn member(from: &Value, key: &Value, meter: &mut Meter) -> Answer {
    Ok(match (from, key.whole()) {
        (List(items), Some(index)) => {
            let index = usize::try_from(index).ok();
            index.and_then(|index| items.get(index)).cloned()
        }
        (Map(items), _) => items.lookup(key, meter)?.cloned(),
        (Domains(items), _) => {
            let known = items.lookup(key, meter)?.cloned();
            known.or_else(|| Some(Map(Items::default())))
        }
        (Optional(items), _) => match items.first() {
            Some(inner) => member(inner, key, meter)?,
            None => None,
        },
        _ => return Err(SelectorError::arguments("[]", &[from.clone(), key.clone()])),
    })
}

fn missing(from: &Value, key: &Value) -> SelectorError {
    match (from, key) {
        (List(_), _) => OUT_OF_RANGE,
        (_, Text(name)) => SelectorError::NoSuchKey(excerpt(name)),
        _ => SelectorError::Failed("a map lacks a key; test for it with \"in\""),
    }
}
