//! The tags are checked against the real API server, in the end-to-end tests.

use std::cell::RefCell;
use std::collections::BTreeMap;

use serde::de::value::{Error as Mismatch, MapDeserializer, SeqDeserializer};
use serde::de::{IntoDeserializer, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::json;

use super::*;
use crate::api::wire::WirePod;

fn field(tag: u32, bytes: &[u8]) -> Vec<u8> {
    let mut encoded = Vec::new();
    prost::encoding::bytes::encode(tag, &bytes.to_vec(), &mut encoded);
    encoded
}

fn envelope(kind: &str, object: &[u8]) -> Vec<u8> {
    let types = field(1, &field(2, kind.as_bytes()));
    [MAGIC, &types, &field(2, object)].concat()
}

fn pod_named(name: &[u8]) -> Vec<u8> {
    envelope("Pod", &field(1, &field(1, name)))
}

#[test]
fn a_watch_gives_the_same_lines_wherever_it_is_split() {
    let event = |name: &[u8]| {
        let event = [field(1, b"ADDED"), field(2, &field(1, &pod_named(name)))].concat();
        [&(event.len() as u32).to_be_bytes()[..], &event].concat()
    };
    let line = |name: &str| {
        let object = format!(r#"{{"kind":"Pod","metadata":{{"name":"{name}"}}}}"#);
        format!("{{\"type\":\"ADDED\",\"object\":{object}}}\n")
    };
    let watch = [event(b"a\",\n"), event(b"b\xff")].concat();
    for size in 1..=watch.len() {
        let mut events = Events::default();
        let chunks = watch.chunks(size);
        let lines = Vec::from_iter(chunks.flat_map(|chunk| events.feed(chunk).unwrap()));
        let lines = String::from_utf8(lines).unwrap();
        assert_eq!(lines, line(r#"a\",\n"#) + &line("b\u{fffd}"));
    }
}

#[test]
fn an_empty_list_has_its_items() {
    let list = to_json(&envelope("PodList", b"")).unwrap();
    assert_eq!(list, br#"{"kind":"PodList","items":[]}"#);
}

#[test]
fn a_broken_reply_is_an_error_and_not_a_lesser_pod() {
    let pod = pod_named(b"whole");
    let json: serde_json::Value = serde_json::from_slice(&to_json(&pod).unwrap()).unwrap();
    assert_eq!(json["metadata"], json!({"name": "whole"}));
    assert!(matches!(
        to_json(&pod[..pod.len() - 1]),
        Err(Error::Malformed)
    ));
    assert!(matches!(to_json(b"{}"), Err(Error::Malformed)));
    assert!(matches!(to_json(&envelope("Node", b"")), Err(Error::Kind(kind)) if kind == "Node"));
    assert!(Events::default().feed(b"{\"type\"").is_err());
}

/// For each struct and field that is decoded, whether the schema has it in some place.
type Coverage = RefCell<BTreeMap<(&'static str, &'static str), bool>>;

/// Decodes a sample of a form, and notes which fields the type asks for.
#[derive(Clone, Copy)]
struct Probe<'a>(Form, &'a Coverage);

fn members(schema: Schema) -> Vec<(&'static str, Form)> {
    let own = schema.iter().flat_map(|&(_, name, form)| match form {
        Form::Inline(schema) => members(schema),
        _ => vec![(name, form)],
    });
    own.collect()
}

impl IntoDeserializer<'_> for Probe<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Mismatch;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        let Self(form, coverage) = self;
        match form {
            Form::Text | Form::ExactText | Form::Quantity => visitor.visit_str("1"),
            Form::Number => visitor.visit_i64(1),
            Form::Flag => visitor.visit_bool(true),
            Form::Time => visitor.visit_str("2026-01-01T00:00:00Z"),
            Form::Object(schema) | Form::Inline(schema) => {
                let members = members(schema).into_iter();
                let members = members.map(|(name, form)| (name, Probe(form, coverage)));
                visitor.visit_map(MapDeserializer::new(members))
            }
            Form::List(form) | Form::Items(form) => {
                visitor.visit_seq(SeqDeserializer::new([Probe(*form, coverage)].into_iter()))
            }
            Form::Map(form) => {
                let entry = ("key", Probe(*form, coverage));
                visitor.visit_map(MapDeserializer::new([entry].into_iter()))
            }
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        if let Form::Object(schema) = self.0 {
            let members = members(schema);
            for field in fields {
                let is_given = members.iter().any(|member| member.0 == *field);
                *self.1.borrow_mut().entry((name, field)).or_default() |= is_given;
            }
        }
        self.deserialize_any(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        visitor.visit_some(self)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

/// One that it lacked would be a constraint ignored in silence.
#[test]
fn the_schema_has_every_field_that_a_pod_is_read_for() {
    let coverage = Coverage::default();
    WirePod::deserialize(Probe(Form::Object(schema::POD), &coverage)).unwrap();
    let mut fields = coverage.into_inner();
    assert_eq!(fields.get(&("SpreadConstraint", "minDomains")), Some(&true));
    fields.retain(|_, is_given| !*is_given);
    assert_eq!(fields, BTreeMap::new());
}
