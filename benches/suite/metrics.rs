//! Reads Prometheus' text format.

use std::collections::BTreeMap;

use kube::Client;

use crate::error::Error;
use crate::wire;

pub type Labels = BTreeMap<String, String>;

pub struct Metrics(String);

#[derive(Default)]
pub struct Histogram {
    /// Each upper bound, with the count up to it.
    buckets: Vec<(f64, f64)>,
    sum: f64,
}

impl Metrics {
    pub async fn of(client: &Client) -> Result<Self, Error> {
        let text = wire::get(client, "/metrics", "text/plain").await?;
        Ok(Self(String::from_utf8_lossy(&text).into_owned()))
    }

    /// No label that is read here has a comma in its value.
    fn samples(&self, name: &str) -> impl Iterator<Item = (Labels, f64)> {
        self.0.lines().filter_map(move |line| {
            let (labels, value) = line.strip_prefix(name)?.rsplit_once(' ')?;
            let labels = match labels {
                "" => "",
                labels => labels.strip_prefix('{')?.strip_suffix('}')?,
            };
            let pairs = labels.split(',').filter_map(|pair| pair.split_once('='));
            let pairs = pairs.map(|(key, value)| (key.into(), value.trim_matches('"').into()));
            Some((pairs.collect(), value.parse().ok()?))
        })
    }

    /// Adds up every series of a metric. One that is absent is an error, not zero.
    pub fn total(&self, name: &'static str) -> Result<f64, Error> {
        let values = self.samples(name).map(|(_, value)| value);
        values.reduce(|a, b| a + b).ok_or(Error::NoMetric(name))
    }

    /// Adds up the series whose label has one of these values.
    pub fn total_of(&self, name: &str, label: &str, values: &[&str]) -> f64 {
        let wanted = |labels: &Labels| labels.get(label).is_some_and(|v| values.contains(&&**v));
        let samples = self.samples(name).filter(|(labels, _)| wanted(labels));
        samples.fold(0.0, |total, (_, value)| total + value)
    }

    /// The series of a histogram that have observed something.
    pub fn histograms(&self, name: &str) -> BTreeMap<Labels, Histogram> {
        let mut series = BTreeMap::<Labels, Histogram>::new();
        for (mut labels, count) in self.samples(&format!("{name}_bucket")) {
            if let Some(bound) = labels.remove("le").and_then(|bound| bound.parse().ok()) {
                (series.entry(labels).or_default().buckets).push((bound, count));
            }
        }
        for (labels, sum) in self.samples(&format!("{name}_sum")) {
            series.entry(labels).or_default().sum = sum;
        }
        series.retain(|_, histogram| histogram.count() > 0.0);
        series
    }
}

impl Histogram {
    fn count(&self) -> f64 {
        self.buckets.last().map_or(0.0, |(_, count)| *count)
    }

    pub fn mean(&self) -> f64 {
        self.sum / self.count()
    }

    /// Interpolates within a bucket, as Prometheus does.
    pub fn quantile(&self, share: f64) -> f64 {
        let (rank, mut floor, mut below) = (share * self.count(), 0.0, 0.0);
        for &(bound, count) in self.buckets.iter().filter(|(bound, _)| bound.is_finite()) {
            if count >= rank {
                return floor + (bound - floor) * (rank - below) / (count - below);
            }
            (floor, below) = (bound, count);
        }
        floor
    }
}
