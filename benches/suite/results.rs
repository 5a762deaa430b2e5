//! The figures of all runs, in the JSON of Kubernetes' scheduler_perf.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::contender::Contender;
use crate::error::Error;

pub const AVERAGE: &str = "Average";

/// One number of every run.
#[derive(Clone, Copy)]
pub struct Figure {
    pub metric: &'static str,
    pub statistic: &'static str,
    pub unit: &'static str,
    pub title: &'static str,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Results {
    version: String,
    data_items: Vec<Item>,
}

#[derive(Serialize, Deserialize)]
pub struct Item {
    data: BTreeMap<String, f64>,
    unit: String,
    pub labels: BTreeMap<String, String>,
}

impl Item {
    pub fn new(metric: &str, unit: &str, average: f64) -> Self {
        Self {
            data: [(AVERAGE.into(), average)].into(),
            unit: unit.into(),
            labels: [("Metric".into(), metric.into())].into(),
        }
    }

    pub fn with_percentiles(mut self, at: impl Fn(f64) -> Option<f64>) -> Self {
        for percent in [50, 90, 95, 99] {
            let value = at(f64::from(percent) / 100.0);
            (self.data).extend(value.map(|value| (format!("Perc{percent}"), value)));
        }
        self
    }
}

impl Default for Results {
    fn default() -> Self {
        Self {
            version: "v1".into(),
            data_items: Vec::new(),
        }
    }
}

impl Results {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let text = std::fs::read(path).map_err(|source| Error::File {
            path: path.into(),
            source,
        })?;
        serde_json::from_slice(&text).map_err(Error::decoding(&path.display().to_string()))
    }

    pub fn add_run(&mut self, case: &str, contender: Contender, items: Vec<Item>) {
        let run = self.values(case, contender, crate::figures::RATE).len() + 1;
        for mut item in items {
            item.labels.insert("Name".into(), name(case, contender));
            item.labels.insert("Run".into(), run.to_string());
            self.data_items.push(item);
        }
    }

    /// The figure of each run that has it.
    pub fn values(&self, case: &str, contender: Contender, figure: Figure) -> Vec<f64> {
        let name = name(case, contender);
        let has = |item: &Item, key, value| item.labels.get(key).is_some_and(|v| v == value);
        (self.data_items.iter())
            .filter(|item| has(item, "Name", &*name) && has(item, "Metric", figure.metric))
            .filter_map(|item| item.data.get(figure.statistic).copied())
            .collect()
    }
}

fn name(case: &str, contender: Contender) -> String {
    format!("BenchmarkPerfScheduling/{case}/{contender}")
}
