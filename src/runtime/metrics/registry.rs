//! Makes and registers a metric in one call.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::{Family, MetricConstructor};
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{self, Metric};

type Label = (&'static str, &'static str);
/// Label values come from closed sets or from the command line, except in the metrics of queues.
pub type Labels<const N: usize> = [(&'static str, String); N];
pub type Counters<const N: usize> = Family<[Label; N], Counter>;
pub type Histograms<const N: usize> = Family<Labels<N>, Histogram, Buckets>;

/// The first bound, the factor from each to the next, and their number.
#[derive(Clone, Debug)]
pub struct Buckets(pub f64, pub f64, pub u16);

impl MetricConstructor<Histogram> for Buckets {
    fn new_metric(&self) -> Histogram {
        Histogram::new(exponential_buckets(self.0, self.1, self.2))
    }
}

#[derive(Default)]
pub struct Registry(pub registry::Registry);

impl Registry {
    pub fn metric<M: Metric + Clone + Default>(&mut self, name: &str, help: &str) -> M {
        self.add(name, help, M::default())
    }

    pub fn gauges<const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        labels: [Label; N],
    ) -> [Gauge; N] {
        let family: Family<[Label; 1], Gauge> = self.metric(name, help);
        labels.map(|label| family.get_or_create(&[label]).clone())
    }

    pub fn histogram(&mut self, name: &str, help: &str, buckets: Buckets) -> Histogram {
        self.add(name, help, buckets.new_metric())
    }

    pub fn histograms<const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        buckets: Buckets,
    ) -> Histograms<N> {
        self.add(name, help, Family::new_with_constructor(buckets))
    }

    fn add<M: Metric + Clone>(&mut self, name: &str, help: &str, metric: M) -> M {
        self.0.register(name, help, metric.clone());
        metric
    }
}
