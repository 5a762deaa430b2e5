//! Lists, and lists taken as sets.

use std::cmp::Ordering;

use super::operators::arithmetic;
use super::strings::limit;
use super::{Answer, Library};
use crate::planner::devices::cel::meter::Meter;
use crate::planner::devices::cel::value::Value::{self, Bool, Int, List};
use crate::planner::devices::cel::value::weight;
use crate::planner::devices::cel::{OUT_OF_RANGE, Outcome, SelectorError};

pub const LIBRARY: Library = Library {
    names: "@in includes indexOf lastIndexOf isSorted sort min max sum slice reverse distinct \
            flatten sets.contains sets.equivalent sets.intersects",
    call,
};

fn call(name: &str, arguments: &[Value], meter: &mut Meter) -> Answer {
    let position = |found: Option<usize>| found.map_or(Int(-1), Value::count);
    Ok(Some(match (name, arguments) {
        ("@in", [item, List(items)]) | ("includes", [List(items), item]) => {
            Bool(items.contains(item))
        }
        ("includes", [only, item]) => Bool(only == item),
        ("indexOf", [List(items), item]) => position(items.iter().position(|own| own == item)),
        ("lastIndexOf", [List(items), item]) => position(items.iter().rposition(|own| own == item)),
        ("isSorted", [List(items)]) => Bool(*sorted(items, meter)? == **items),
        ("sort", [List(items)]) => Value::list(sorted(items, meter)?, meter)?,
        ("min", [List(items)]) => sorted(items, meter)?.first().cloned().ok_or(EMPTY)?,
        ("max", [List(items)]) => sorted(items, meter)?.pop().ok_or(EMPTY)?,
        ("sum", [List(items)]) => return sum(items),
        ("slice", [List(items), Int(from), Int(to)]) => {
            let part = items.get(limit(*from)..limit(*to)).ok_or(OUT_OF_RANGE)?;
            Value::list(part.to_vec(), meter)?
        }
        ("reverse", [List(items)]) => Value::list(items.iter().rev().cloned().collect(), meter)?,
        ("flatten", [List(items)]) => {
            let inner = items.iter().flat_map(|item| match item {
                List(inner) => inner,
                other => std::slice::from_ref(other),
            });
            Value::list(inner.cloned().collect(), meter)?
        }
        ("distinct", [List(items)]) => {
            charge_pairs(items, items, meter)?;
            let firsts = (0..items.len()).filter(|at| !items[..*at].contains(&items[*at]));
            Value::list(firsts.map(|at| items[at].clone()).collect(), meter)?
        }
        ("sets.contains", [List(a), List(b)]) => Bool(shared(a, b, meter)? == b.len()),
        ("sets.intersects", [List(a), List(b)]) => Bool(shared(a, b, meter)? > 0),
        ("sets.equivalent", [List(a), List(b)]) => {
            Bool(shared(a, b, meter)? == b.len() && shared(b, a, meter)? == a.len())
        }
        _ => return Ok(None),
    }))
}

const EMPTY: SelectorError = SelectorError::Failed("an empty list has no minimum or maximum");

fn charge_pairs(a: &[Value], b: &[Value], meter: &mut Meter) -> Outcome<()> {
    meter.charge(a.len().saturating_mul(weight(b)))
}

/// How many of `b` are in `a`.
fn shared(a: &[Value], b: &[Value], meter: &mut Meter) -> Outcome<usize> {
    charge_pairs(a, b, meter)?;
    Ok(b.iter().filter(|item| a.contains(item)).count())
}

fn sorted(items: &[Value], meter: &mut Meter) -> Outcome<Vec<Value>> {
    // Sorting may panic unless the order is total, which it is within one type, NaN aside.
    let ordered =
        |item: &Value| item.type_name() == items[0].type_name() && item.order(&items[0]).is_some();
    if !items.iter().all(ordered) {
        return Err(SelectorError::Failed("a list's elements have no order"));
    }
    let passes = items.len().checked_ilog2().unwrap_or(0);
    meter.charge(weight(items).saturating_mul(passes as usize))?;
    let mut sorted = items.to_vec();
    sorted.sort_by(|a, b| a.order(b).unwrap_or(Ordering::Equal));
    Ok(sorted)
}

fn sum(items: &[Value]) -> Answer {
    let mut total = items.first().cloned().unwrap_or(Int(0));
    for item in items.iter().skip(1) {
        match arithmetic("_+_", &total, item)? {
            Some(sum) => total = sum,
            None => return Ok(None),
        }
    }
    Ok(Some(total))
}
