//! What each queue uses, is promised and waits for.

use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, PoisonError};

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;

use super::registry::{Labels, Registry};
use crate::model::{Amount, CPU, QueueSnapshot};

type Gauges<const N: usize> = Family<Labels<N>, Gauge<f64, AtomicU64>>;

pub struct QueueMetrics {
    /// Series are made from it at a scrape, so that the engine's thread does not pay for them.
    latest: Mutex<Vec<QueueSnapshot>>,
    figures: [Gauges<2>; 6],
    by_namespace: Option<Gauges<3>>,
}

impl QueueMetrics {
    pub fn new(r: &mut Registry, by_namespace: bool) -> Self {
        let figures = [
            (
                "used",
                "What a queue's bound pods use, and the room that is held or on order for it",
            ),
            ("quota", "What a queue is guaranteed"),
            ("borrowed", "What a queue uses beyond its quota"),
            ("lent", "The part of a queue's quota that others use"),
            ("waiting", "What a queue's pods without a node ask for"),
            (
                "fair_share",
                "What a queue would have of a contended resource, if all were shared anew",
            ),
        ];
        Self {
            latest: Mutex::default(),
            figures: figures.map(|(name, help)| r.metric(&format!("muster_queue_{name}"), help)),
            by_namespace: by_namespace.then(|| {
                r.metric(
                    "muster_queue_namespace_used",
                    "What a namespace uses of a queue",
                )
            }),
        }
    }

    pub fn set(&self, queues: Vec<QueueSnapshot>) {
        *self.latest.lock().unwrap_or_else(PoisonError::into_inner) = queues;
    }

    /// Makes the series anew, so that those of a queue that has gone go too.
    pub(super) fn refresh(&self) {
        let queues = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        self.figures.iter().for_each(Family::clear);
        self.by_namespace.iter().for_each(Family::clear);
        for QueueSnapshot {
            queue,
            status,
            namespaces,
        } in queues.iter()
        {
            let name = || ("queue", queue.id.name.to_string());
            let figures = [
                &status.used,
                &queue.allotment.quota,
                &status.borrowed,
                &status.lent,
                &status.waiting,
                &status.fair_share,
            ];
            for (gauges, amounts) in self.figures.iter().zip(figures) {
                for (resource, amount) in amounts.iter().filter(is_plain) {
                    let labels = [name(), ("resource", resource.into())];
                    gauges
                        .get_or_create(&labels)
                        .set(in_units(resource, amount));
                }
            }
            let Some(gauges) = &self.by_namespace else {
                continue;
            };
            for (namespace, used) in namespaces {
                for (resource, amount) in used.iter().filter(is_plain) {
                    let namespace = ("namespace", namespace.to_string());
                    let labels = [name(), namespace, ("resource", resource.into())];
                    gauges
                        .get_or_create(&labels)
                        .set(in_units(resource, amount));
                }
            }
        }
    }
}

/// The encoder does not escape label values, and tenants choose the names of what they ask for.
fn is_plain((resource, _): &(&str, Amount)) -> bool {
    !resource.contains(['"', '\\', '\n'])
}

fn in_units(resource: &str, amount: Amount) -> f64 {
    amount as f64 / if resource == CPU { 1000.0 } else { 1.0 }
}
