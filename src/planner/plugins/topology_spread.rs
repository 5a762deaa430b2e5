//! Topology spread constraints.

use std::sync::Arc;

use super::node_affinity::NodeAffinity;
use super::taints::TaintToleration;
use crate::model::{AffinityInfo, Lifecycle, NodeSpec, Presence, Shape, Spread};
use crate::planner::clause::{Clause, Covers, Selected, Test};
use crate::planner::extension_points::{AffinityRule, NodeFilter};

pub struct TopologySpread;

impl AffinityRule for TopologySpread {
    fn clauses(&self, shape: &Shape, pod: &Arc<AffinityInfo>, _: &Selected) -> Vec<Clause> {
        let clause = |spread: &Spread| {
            let (own, term) = (pod.clone(), spread.term.clone());
            let Spread {
                max_skew,
                min_domains,
                ..
            } = *spread;
            Clause {
                key: term.key.clone(),
                test: match spread.required {
                    true => Test::Even {
                        max_skew,
                        min_domains,
                    },
                    false => Test::Scatter {
                        max_skew,
                        needs_label: !spread.is_default,
                    },
                },
                covers: Some(covers(shape, pod, spread)),
                weigh: Box::new(move |other, namespaces| {
                    let stays = other.presence != Presence::Terminating && own.can_rely_on(other);
                    (stays && term.selects(other, namespaces)).into()
                }),
            }
        };
        let all = pod.terms().spread.iter();
        all.filter(|_| pod.presence != Presence::Unschedulable)
            .map(clause)
            .collect()
    }
}

/// A node counts if the constraint's policies include it, and it has the labels of all the pod's
/// constraints that are as strict.
fn covers(shape: &Shape, pod: &AffinityInfo, spread: &Spread) -> Covers {
    let all = pod.terms().spread.iter();
    let alike = all.filter(|other| other.required == spread.required && !other.is_default);
    let keys: Vec<_> = alike.map(|other| other.term.key.clone()).collect();
    let (honors_affinity, honors_taints) = (spread.honors_affinity, spread.honors_taints);
    let can_wait = shape.can_wait;
    // Or the first node of an order would take the pods that the others were bought for.
    let counts_upcoming = spread.is_over_shared_domains();
    // Without the nodes that its claims allow, which are no part of its node affinity.
    let own = Shape {
        node_selector: shape.node_selector.clone(),
        required_nodes: shape.required_nodes.clone(),
        tolerations: shape.tolerations.clone(),
        ..Shape::default()
    };
    Box::new(move |node: &NodeSpec| {
        // A booking is planned for when its nodes have come, and one that is starting has an upcoming node.
        let exists = match can_wait {
            true => node.lifecycle != Lifecycle::Starting,
            false => {
                node.lifecycle.is_real()
                    || (counts_upcoming && node.lifecycle == Lifecycle::Upcoming)
            }
        };
        exists
            && keys.iter().all(|key| node.labels.get(key).is_some())
            && (!honors_affinity || NodeAffinity.check(&own, node).is_ok())
            && (!honors_taints || TaintToleration.check(&own, node).is_ok())
    })
}
