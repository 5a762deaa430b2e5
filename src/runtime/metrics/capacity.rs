//! Metrics of requests, orders and providers.

use std::time::Duration;

use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;

use super::registry::{Buckets, Counters, Histograms, Registry};
use crate::engine::{CapacityGauges, ScalingEvent, ScalingEventKind};

pub struct CapacityMetrics {
    requests: [Gauge; 3],
    places_held: Gauge,
    nodes_expected: Gauge,
    orders: Counters<1>,
    nodes: Counters<1>,
    time_to_usable: Histogram,
    calls: Counters<2>,
    call_duration: Histograms<1>,
}

impl CapacityMetrics {
    pub fn new(r: &mut Registry) -> Self {
        let metrics = Self {
            requests: r.gauges(
                "muster_provisioning_requests",
                "Requests that Muster serves and that have not ended, by state",
                ["waiting", "ordered", "provisioned"].map(|state| ("state", state)),
            ),
            places_held: r.metric("muster_booked_places", "Places for pods that requests hold"),
            nodes_expected: r.metric(
                "muster_expected_nodes",
                "Nodes that are on their way and not usable yet",
            ),
            orders: r.metric(
                "muster_orders",
                "Orders of nodes from one group, by how far they came",
            ),
            nodes: r.metric(
                "muster_node_changes",
                "Nodes that were ordered, given back or scaled down",
            ),
            time_to_usable: r.histogram(
                "muster_order_duration_seconds",
                "Time from an order until all its nodes are usable",
                Buckets(1.0, 2.0, 13),
            ),
            calls: r.metric(
                "muster_provider_calls",
                "Calls to providers, by method and result",
            ),
            call_duration: r.histograms(
                "muster_provider_call_duration_seconds",
                "Time that a provider took to answer",
                Buckets(0.005, 2.0, 16),
            ),
        };
        // A rate needs the zero before the first increment.
        for outcome in ["placed", "delivered", "failed"] {
            metrics.count_orders(outcome, 0);
        }
        for change in ["ordered", "given_back", "scaled_down", "unhealthy"] {
            metrics.count_nodes(change, 0);
        }
        metrics
    }

    fn count_orders(&self, outcome: &'static str, orders: u64) {
        self.orders
            .get_or_create(&[("outcome", outcome)])
            .inc_by(orders);
    }

    fn count_nodes(&self, change: &'static str, nodes: u32) {
        self.nodes
            .get_or_create(&[("change", change)])
            .inc_by(nodes.into());
    }

    pub fn set_gauges(&self, now: CapacityGauges) {
        let requests = [
            now.requests_waiting,
            now.requests_ordered,
            now.requests_provisioned,
        ];
        for (gauge, count) in self.requests.iter().zip(requests) {
            gauge.set(count.into());
        }
        self.places_held.set(now.places_held.into());
        self.nodes_expected.set(now.nodes_expected.into());
    }

    pub fn reached(&self, ScalingEvent { kind, nodes, .. }: &ScalingEvent) {
        match kind {
            ScalingEventKind::Ordered => {
                self.count_orders("placed", 1);
                self.count_nodes("ordered", *nodes);
            }
            ScalingEventKind::Delivered(took) => {
                self.count_orders("delivered", 1);
                self.time_to_usable.observe(took.as_secs_f64());
            }
            ScalingEventKind::Failed(_) => self.count_orders("failed", 1),
            ScalingEventKind::Unhealthy(_) => self.count_nodes("unhealthy", *nodes),
            ScalingEventKind::GivenBack => self.count_nodes("given_back", *nodes),
            ScalingEventKind::ScaledDown => self.count_nodes("scaled_down", *nodes),
        }
    }

    pub fn called(&self, method: &'static str, result: &'static str, took: Duration) {
        self.calls
            .get_or_create(&[("method", method), ("result", result)])
            .inc();
        self.call_duration
            .get_or_create(&[("method", method.into())])
            .observe(took.as_secs_f64());
    }
}
