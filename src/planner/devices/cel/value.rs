//! The values of an expression.

use std::cmp::Ordering;
use std::ops::Deref;
use std::sync::Arc;

use semver::Version;

use super::meter::Meter;
use super::{Outcome, SelectorError};
use crate::model::{Attribute, DeviceFacts, Name};

/// Comparing and dropping a value recurse this deep.
const MAX_DEPTH: usize = 32;

pub const NANOS_PER_MILLI: i128 = 1_000_000;

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    Text(Name),
    Type(&'static str),
    /// In billionths.
    Quantity(i128),
    Version(Arc<Version>),
    List(Items),
    /// Keys and values alternate.
    Map(Items),
    /// A map in which a missing key gives an empty map.
    Domains(Items),
    /// No item, or one.
    Optional(Items),
}

/// What a container holds.
#[derive(Clone, Debug, Default)]
pub struct Items {
    values: Arc<[Value]>,
    weight: usize,
    depth: usize,
}

impl Items {
    /// Pays for the whole tree, shared or not, so that no value takes long to walk.
    pub fn new(values: Vec<Value>, meter: &mut Meter) -> Outcome<Self> {
        let items = Self::unpaid(values);
        meter.charge(items.weight)?;
        if items.depth > MAX_DEPTH {
            return Err(SelectorError::TooDeep);
        }
        Ok(items)
    }

    fn unpaid(values: Vec<Value>) -> Self {
        let depths = values.iter().filter_map(Value::items).map(|own| own.depth);
        Self {
            weight: weight(&values),
            depth: 1 + depths.max().unwrap_or(0),
            values: values.into(),
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = (&Value, &Value)> {
        self.chunks_exact(2).map(|entry| (&entry[0], &entry[1]))
    }

    pub fn lookup(&self, key: &Value, meter: &mut Meter) -> Outcome<Option<&Value>> {
        meter.charge((self.len() / 2).saturating_mul(key.weight()))?;
        let entry = self.entries().find(|(own, _)| *own == key);
        Ok(entry.map(|(_, value)| value))
    }
}

impl Deref for Items {
    type Target = [Value];

    fn deref(&self) -> &[Value] {
        &self.values
    }
}

/// What it costs to look at all of these values.
pub fn weight(values: &[Value]) -> usize {
    let weights = values.iter().map(Value::weight);
    weights.fold(0, usize::saturating_add)
}

impl Value {
    /// The variable `device`.
    pub fn device(facts: &DeviceFacts) -> Self {
        let attributes = by_domain(facts.attributes(), |attribute| match attribute {
            Attribute::Bool(value) => Self::Bool(*value),
            Attribute::Int(value) => Self::Int(*value),
            Attribute::Text(text) => Self::Text(text.clone()),
            Attribute::Version(text) => Version::parse(text)
                .map_or_else(|_| Self::text(text), |parsed| Self::Version(parsed.into())),
        });
        let capacity = by_domain(facts.capacity(), |millis| {
            Self::Quantity(millis.saturating_mul(NANOS_PER_MILLI))
        });
        let fields = [
            ("driver", Self::Text(facts.driver().clone())),
            ("attributes", attributes),
            ("capacity", capacity),
            ("allowMultipleAllocations", Self::Bool(facts.is_shareable())),
        ];
        Self::Map(entries(fields.into_iter()))
    }

    pub fn text(text: &str) -> Self {
        Self::Text(text.into())
    }

    pub fn count(count: usize) -> Self {
        Self::Int(count.try_into().unwrap_or(i64::MAX))
    }

    pub fn list(values: Vec<Self>, meter: &mut Meter) -> Outcome {
        Items::new(values, meter).map(Self::List)
    }

    pub fn optional(value: Option<Self>, meter: &mut Meter) -> Outcome {
        Items::new(value.into_iter().collect(), meter).map(Self::Optional)
    }

    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null_type",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Uint(_) => "uint",
            Self::Double(_) => "double",
            Self::Text(_) => "string",
            Self::Type(_) => "type",
            Self::Quantity(_) => "quantity",
            Self::Version(_) => "semver",
            Self::List(_) => "list",
            Self::Map(_) | Self::Domains(_) => "map",
            Self::Optional(_) => "optional_type",
        }
    }

    pub fn weight(&self) -> usize {
        1 + match self {
            Self::Text(text) => text.len() / 10,
            Self::Version(version) => (version.pre.len() + version.build.len()) / 10,
            other => other.items().map_or(0, |items| items.weight),
        }
    }

    fn items(&self) -> Option<&Items> {
        match self {
            Self::List(items) | Self::Map(items) | Self::Domains(items) | Self::Optional(items) => {
                Some(items)
            }
            _ => None,
        }
    }

    /// The order that `<` uses. Numbers of different types compare by value.
    pub fn order(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Bool(a), Self::Bool(b)) => Some(a.cmp(b)),
            (Self::Text(a), Self::Text(b)) => Some(a.cmp(b)),
            _ => match (self.whole(), other.whole()) {
                (Some(a), Some(b)) => Some(a.cmp(&b)),
                _ => self.real()?.partial_cmp(&other.real()?),
            },
        }
    }

    pub fn whole(&self) -> Option<i128> {
        match self {
            Self::Int(value) => Some((*value).into()),
            Self::Uint(value) => Some((*value).into()),
            _ => None,
        }
    }

    pub fn real(&self) -> Option<f64> {
        match self {
            Self::Double(value) => Some(*value),
            other => other.whole().map(|value| value as f64),
        }
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::Type(a), Self::Type(b)) => a == b,
            (Self::Quantity(a), Self::Quantity(b)) => a == b,
            (Self::Version(a), Self::Version(b)) => a.cmp_precedence(b).is_eq(),
            (Self::List(a), Self::List(b)) | (Self::Optional(a), Self::Optional(b)) => **a == **b,
            // Every map is built with its keys in order.
            (Self::Map(a) | Self::Domains(a), Self::Map(b) | Self::Domains(b)) => **a == **b,
            _ => self.order(other) == Some(Ordering::Equal),
        }
    }
}

/// A map's items, in the one order that all equal maps share.
pub fn sorted_entries(mut entries: Vec<(Value, Value)>) -> Vec<Value> {
    let kind = |key: &Value| (key.whole().is_none(), matches!(key, Value::Text(_)));
    entries.sort_by(|(a, _), (b, _)| {
        let by_value = || a.order(b).unwrap_or(Ordering::Equal);
        kind(a).cmp(&kind(b)).then_with(by_value)
    });
    entries.into_iter().flat_map(<[Value; 2]>::from).collect()
}

fn entries<'a>(named: impl Iterator<Item = (&'a str, Value)>) -> Items {
    let entries = named.map(|(name, value)| (Value::text(name), value));
    Items::unpaid(sorted_entries(entries.collect()))
}

/// Groups sorted `domain/name` pairs.
fn by_domain<T>(named: &[(Name, T)], value: impl Fn(&T) -> Value) -> Value {
    fn split(name: &str) -> (&str, &str) {
        name.split_once('/').unwrap_or(("", name))
    }
    let domains = named.chunk_by(|a, b| split(&a.0).0 == split(&b.0).0);
    Value::Domains(entries(domains.map(|domain| {
        let own = domain.iter().map(|(name, own)| (split(name).1, value(own)));
        (split(&domain[0].0).0, Value::Map(entries(own)))
    })))
}
