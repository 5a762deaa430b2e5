//! Metrics of waits for binding conditions.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;

use super::registry::{Buckets, Histograms, Labels, Registry};
use crate::engine::{DeviceWait, WaitEnd};

/// As in kube-scheduler, each driver of the cluster is a label value.
pub struct DeviceMetrics {
    allocations: Family<Labels<3>, Counter>,
    wait_duration: Histograms<3>,
}

impl DeviceMetrics {
    pub fn new(r: &mut Registry) -> Self {
        Self {
            allocations: r.metric(
                "scheduler_dra_bindingconditions_allocations",
                "Allocated devices with binding conditions, by how the wait for them ended",
            ),
            wait_duration: r.histograms(
                "scheduler_dra_bindingconditions_wait_duration_seconds",
                "Time that a pod waited for binding conditions, once for each of its devices",
                Buckets(0.1, 2.0, 14),
            ),
        }
    }

    pub fn waited(&self, wait: &DeviceWait) {
        let status = match wait.end {
            WaitEnd::Success => "success",
            WaitEnd::Failure => "failure",
            WaitEnd::Timeout => "timeout",
            WaitEnd::Error => "error",
        };
        for (driver, has_conditions) in &wait.devices {
            let labels = [
                ("profile", wait.scheduler.to_string()),
                ("driver", driver.to_string()),
                ("status", status.into()),
            ];
            if *has_conditions {
                self.allocations.get_or_create(&labels).inc();
            }
            (self.wait_duration.get_or_create(&labels)).observe(wait.took.as_secs_f64());
        }
    }
}
