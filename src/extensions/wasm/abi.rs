//! Version 1 of what passes between Muster and a guest. `docs/plugins.md` specifies it.

use super::Fault;
use crate::model::{Amount, Name, NodeSpec, Resources};
use crate::planner::PodFacts;
use crate::plugin::whole;

pub const VERSION: u32 = 1;

/// In place of a value's length.
const ABSENT: u32 = u32::MAX;

/// Of a value from the guest.
const MAX_VALUE_BYTES: usize = 4096;

enum PodField {
    Name,
    Namespace,
    Label(Name),
    Request(Name),
}

enum NodeField {
    Name,
    Label(Name),
    Allocatable(Name),
    Requested(Name),
}

/// What a guest reads. It gets nothing else, so its answers can depend on nothing else.
#[derive(Default)]
pub struct Reads {
    pod: Vec<PodField>,
    node: Vec<NodeField>,
}

impl Reads {
    pub fn parse(text: &str) -> Result<Self, Fault> {
        let mut reads = Self::default();
        for word in text.split_whitespace() {
            let (pod, node) = (&mut reads.pod, &mut reads.node);
            match word.split_once(':').filter(|(_, key)| !key.is_empty()) {
                None if word == "pod.name" => pod.push(PodField::Name),
                None if word == "pod.namespace" => pod.push(PodField::Namespace),
                None if word == "node.name" => node.push(NodeField::Name),
                Some(("pod.label", key)) => pod.push(PodField::Label(key.into())),
                Some(("pod.request", key)) => pod.push(PodField::Request(key.into())),
                Some(("node.label", key)) => node.push(NodeField::Label(key.into())),
                Some(("node.allocatable", key)) => node.push(NodeField::Allocatable(key.into())),
                Some(("node.requested", key)) => node.push(NodeField::Requested(key.into())),
                _ => return Err(Fault::UnknownRead(word.into())),
            }
        }
        Ok(reads)
    }

    pub fn put_pod(&self, out: &mut Vec<u8>, pod: PodFacts<'_>) {
        for field in &self.pod {
            match field {
                PodField::Name => put_text(out, Some(&pod.key.name)),
                PodField::Namespace => put_text(out, Some(&pod.key.namespace)),
                PodField::Label(key) => put_text(out, pod.labels.get(key)),
                PodField::Request(name) => put_amount(out, Some(pod.requests.get(name))),
            }
        }
    }

    /// Only a score is told what is `requested`.
    pub fn put_node(&self, out: &mut Vec<u8>, node: &NodeSpec, requested: Option<&Resources>) {
        for field in &self.node {
            match field {
                NodeField::Name => put_text(out, Some(&node.name)),
                NodeField::Label(key) => put_text(out, node.labels.get(key)),
                NodeField::Allocatable(name) => put_amount(out, Some(node.allocatable.get(name))),
                NodeField::Requested(name) => put_amount(out, requested.map(|all| all.get(name))),
            }
        }
    }
}

pub fn put_number(out: &mut Vec<u8>, number: u32) {
    out.extend(number.to_le_bytes());
}

pub fn put_value(out: &mut Vec<u8>, bytes: &[u8]) {
    put_number(out, bytes.len() as u32);
    out.extend(bytes);
}

fn put_text(out: &mut Vec<u8>, text: Option<&Name>) {
    match text {
        Some(text) => put_value(out, text.as_bytes()),
        None => put_number(out, ABSENT),
    }
}

fn put_amount(out: &mut Vec<u8>, amount: Option<Amount>) {
    match amount {
        Some(amount) => put_value(out, &whole(amount).to_le_bytes()),
        None => put_number(out, ABSENT),
    }
}

/// The guest's memory, from where its answer begins.
pub struct Answer<'a>(pub &'a [u8]);

impl<'a> Answer<'a> {
    pub fn number(&mut self) -> Result<u32, Fault> {
        let (number, rest) = self.0.split_first_chunk().ok_or(Fault::OutOfBounds)?;
        self.0 = rest;
        Ok(u32::from_le_bytes(*number))
    }

    pub fn value(&mut self) -> Result<Option<&'a [u8]>, Fault> {
        let length = match self.number()? {
            ABSENT => return Ok(None),
            length if length as usize > MAX_VALUE_BYTES => {
                return Err(Fault::TooLong(length, MAX_VALUE_BYTES));
            }
            length => length as usize,
        };
        let value = self.0.split_off(..length).ok_or(Fault::OutOfBounds)?;
        Ok(Some(value))
    }

    pub fn text(&mut self) -> Result<Option<&'a str>, Fault> {
        let text = self.value()?.map(str::from_utf8);
        text.transpose().map_err(|_| Fault::NotText)
    }
}
