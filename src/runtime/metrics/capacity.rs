//! Metrics of requests, orders and providers.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::{Histograms, gauges, register};
use crate::engine::{CapacityGauges, ScalingEvent, ScalingEventKind};

type Counters<const N: usize> = Family<[(&'static str, &'static str); N], Counter>;

const OUTCOMES: [&str; 3] = ["placed", "delivered", "failed"];
const NODE_CHANGES: [&str; 3] = ["ordered", "given_back", "scaled_down"];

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
            requests: gauges(
                r,
                "muster_provisioning_requests",
                "Requests that Muster serves and that have not ended, by state",
                ["waiting", "ordered", "provisioned"].map(|state| ("state", state)),
            ),
            places_held: register(
                r,
                "muster_booked_places",
                "Places for pods that requests hold",
                Gauge::default(),
            ),
            nodes_expected: register(
                r,
                "muster_expected_nodes",
                "Nodes that are on their way and not usable yet",
                Gauge::default(),
            ),
            orders: register(
                r,
                "muster_orders",
                "Orders of nodes from one group, by how far they came",
                Family::default(),
            ),
            nodes: register(
                r,
                "muster_node_changes",
                "Nodes that were ordered, given back or scaled down",
                Family::default(),
            ),
            time_to_usable: register(
                r,
                "muster_order_duration_seconds",
                "Time from an order until all its nodes are usable",
                Histogram::new(exponential_buckets(1.0, 2.0, 13)),
            ),
            calls: register(
                r,
                "muster_provider_calls",
                "Calls to providers, by method and result",
                Family::default(),
            ),
            call_duration: register(
                r,
                "muster_provider_call_duration_seconds",
                "Time that a provider took to answer",
                Histograms::new_with_constructor(|| {
                    Histogram::new(exponential_buckets(0.005, 2.0, 16))
                }),
            ),
        };
        // A rate needs the zero before the first increment.
        OUTCOMES
            .into_iter()
            .for_each(|outcome| metrics.count_orders(outcome, 0));
        NODE_CHANGES
            .into_iter()
            .for_each(|change| metrics.count_nodes(change, 0));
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
