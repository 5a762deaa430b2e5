//! The free volumes or the capacities of one class, filed by the nodes that they may reach.
//!
//! Every node of a large cluster can have some of its own, so none must look at them all.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{StorageCapacity, Volume};
use crate::model::{Amount, Map, Name, NodeSpec, NodeTerm, Operator};

pub trait Shelved {
    /// Unique. Lower comes first.
    fn order(&self) -> (Amount, &Name);
    fn nodes(&self) -> Option<&[NodeTerm]>;
}

impl Shelved for Volume {
    fn order(&self) -> (Amount, &Name) {
        (self.size, &self.name)
    }

    fn nodes(&self) -> Option<&[NodeTerm]> {
        self.nodes.as_deref()
    }
}

impl Shelved for StorageCapacity {
    fn order(&self) -> (Amount, &Name) {
        (0, &self.uid.0)
    }

    fn nodes(&self) -> Option<&[NodeTerm]> {
        self.nodes.as_deref()
    }
}

/// Each list is in order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shelf<T> {
    all: Vec<Arc<T>>,
    /// By the key and the values of a label that their nodes must have.
    labelled: BTreeMap<Name, Map<Name, Vec<Arc<T>>>>,
    others: Vec<Arc<T>>,
}

impl<T: Shelved> Shelf<T> {
    pub fn all(&self) -> &[Arc<T>] {
        &self.all
    }

    pub fn has(&self, item: &T) -> bool {
        (self
            .all
            .binary_search_by(|other| other.order().cmp(&item.order())))
        .is_ok()
    }

    /// Lists that have, once each, all that reach the node, and maybe more.
    pub fn near<'a>(&'a self, node: &'a NodeSpec) -> impl Iterator<Item = &'a [Arc<T>]> {
        let labelled = self.labelled.iter();
        let labelled = labelled.filter_map(|(key, lists)| lists.get(node.labels.get(key)?));
        labelled.chain([&self.others]).map(Vec::as_slice)
    }

    /// An item must leave as it came.
    pub fn change(&mut self, item: &Arc<T>, arrives: bool) {
        let change = |list: &mut Vec<Arc<T>>| match list
            .binary_search_by(|other| other.order().cmp(&item.order()))
        {
            Err(at) if arrives => list.insert(at, item.clone()),
            Ok(at) if !arrives => drop(list.remove(at)),
            _ => {}
        };
        change(&mut self.all);
        let Some((key, values)) = item.nodes().and_then(required_label) else {
            return change(&mut self.others);
        };
        let lists = self.labelled.entry(key.clone()).or_default();
        for value in values {
            let list = lists.entry(value.clone()).or_default();
            change(list);
            if list.is_empty() {
                lists.remove(value);
            }
        }
        if lists.is_empty() {
            self.labelled.remove(key);
        }
    }
}

/// A label that every term requires, with the values that any allows. A zone narrows down least.
fn required_label(terms: &[NodeTerm]) -> Option<(&Name, Vec<&Name>)> {
    fn listed<'a>(term: &'a NodeTerm, key: &Name) -> Option<&'a Vec<Name>> {
        term.labels.iter().find_map(|test| match &test.operator {
            Operator::In(values) if test.key == *key => Some(values),
            _ => None,
        })
    }
    let keys = terms.first()?.labels.iter().map(|test| &test.key);
    let key = keys
        .filter(|key| terms.iter().all(|term| listed(term, key).is_some()))
        .min_by_key(|key| key.ends_with("/zone") || key.ends_with("/region"))?;
    let values = terms.iter().filter_map(|term| listed(term, key));
    Some((key, values.flatten().collect()))
}
