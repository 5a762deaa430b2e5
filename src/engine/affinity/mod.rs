//! The engine's part in the rules between pods: shapes that show the right labels, and waking.

mod labels;
mod waking;

use std::sync::Arc;

pub use labels::Identity;

use super::{Engine, pods};
use crate::model::{
    AffinityInfo, AffinityTerms, Labels, Name, OrderedSet, Pod, PodPhase, Presence, Shape, ShapeRef,
};

#[derive(Default)]
pub struct Peers {
    pub labels: labels::LabelIndex,
    namespaces_changed: bool,
    /// The parked shapes whose sweep goes on while any node at all can take them.
    stirred: OrderedSet<ShapeRef>,
}

impl Peers {
    /// Gives the shape of an observed pod the labels that terms can tell apart.
    pub fn describe(&mut self, pod: &Pod, is_ours: bool, shape: &mut Shape) {
        let terms = terms_of(shape.affinity.take().as_ref());
        if pod.phase == PodPhase::Active && (is_ours || pod.node.is_some()) {
            let terms = terms.map(|terms| self.labels.watch(&terms));
            let (namespace, labels) = (&pod.key.namespace, pod.labels.iter());
            shape.affinity = self.labels.affinity(namespace, labels, pod.deleting, terms);
        }
    }

    /// The shape of a nominee's hold. It shows all labels, so that no new term outdates it.
    pub fn place_of(&mut self, nominee: &Pod, observed: &Shape) -> Shape {
        observed.with_affinity(Some(Arc::new(AffinityInfo {
            namespace: nominee.key.namespace.clone(),
            labels: nominee.labels.clone(),
            presence: Presence::Booked,
            terms: terms_of(observed.affinity.as_ref()).map(|terms| self.labels.watch(&terms)),
        })))
    }

    /// For the shape of a template or a DaemonSet, which keeps all its labels.
    pub fn watch_terms_of(&mut self, shape: &mut Shape) {
        if let Some(terms) = terms_of(shape.affinity.as_ref())
            && let Some(affinity) = &mut shape.affinity
        {
            Arc::make_mut(affinity).terms = Some(self.labels.watch(&terms));
        }
    }

    /// The peer that a template's pods will have.
    pub fn peer_of_pods(&self, template: &Shape) -> Option<Arc<AffinityInfo>> {
        let all = template.affinity.as_ref()?;
        (self.labels).affinity(&all.namespace, all.labels.iter(), false, all.terms.clone())
    }
}

impl Engine {
    pub(super) fn set_namespace(&mut self, name: Name, labels: Option<Labels>) {
        self.affinities.namespaces_changed |= self.cluster.set_namespace(name, labels);
    }

    /// Brings all shapes into line with the labels that terms now look at. Nothing may be planned or
    /// bound before.
    pub(super) fn relabel(&mut self) {
        let Some(outdated) = self.affinities.labels.take_outdated() else {
            return;
        };
        self.relabel_bookings();
        if outdated.is_empty() {
            return;
        }
        let changes: Vec<_> = pods::identities(&self.pods)
            .filter(|(_, identity, _)| outdated.includes(identity))
            .filter_map(|(uid, identity, shape)| {
                let terms = terms_of(shape.affinity.as_ref());
                let affinity = self.affinities.labels.peer_of(identity, terms);
                (affinity != shape.affinity).then(|| (uid.clone(), affinity))
            })
            .collect();
        for (uid, affinity) in changes {
            self.set_peer(&uid, affinity);
        }
    }
}

fn terms_of(affinity: Option<&Arc<AffinityInfo>>) -> Option<Arc<AffinityTerms>> {
    affinity?.terms.clone()
}
