//! The files of `examples/kueue`, which the scenarios vary.

use serde_json::Value;

use crate::support::*;

pub const QUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";
pub const PRIORITY_LABEL: &str = "kueue.x-k8s.io/priority-class";
pub const GROUP_LABEL: &str = "kueue.x-k8s.io/pod-group-name";
pub const GROUP_SIZE: &str = "kueue.x-k8s.io/pod-group-total-count";
pub const MANAGED: &str = "kueue.x-k8s.io/managed";
pub const CONSUMES: &str = "autoscaling.x-k8s.io/consume-provisioning-request";

/// The example's admission check, and one that waits for the test.
pub const CAPACITY: &str = "capacity";
pub const APPROVAL: &str = "approval";

const QUOTA: &str = "/spec/resourceGroups/0/flavors/0/resources/0/nominalQuota";
const CHECKS: &str = "/spec/admissionChecksStrategy/admissionChecks";

fn documents(file: &str) -> Vec<Value> {
    let yaml = std::fs::read_to_string(project_file("examples/kueue").join(file));
    serde_saphyr::from_multiple(&yaml.unwrap()).unwrap()
}

/// The objects of a file that has one kind.
pub fn example<K, const N: usize>(file: &str) -> [Draft<K>; N] {
    let drafts = documents(file).into_iter();
    let drafts = Vec::from_iter(drafts.map(|object| Draft::new("").with(object)));
    drafts.try_into().ok().unwrap()
}

/// Kueue's own objects.
#[derive(Clone)]
pub struct Queues(pub Vec<Value>);

impl Queues {
    /// The example, with one second between attempts.
    pub fn example() -> Self {
        let mut queues = Self(documents("queues.yaml"));
        for field in ["backoffBaseSeconds", "backoffMaxSeconds"] {
            queues.config_mut()["retryStrategy"][field] = 1.into();
        }
        queues
    }

    pub fn get(&self, kind: &str) -> &Value {
        self.0.iter().find(|object| object["kind"] == kind).unwrap()
    }

    fn get_mut(&mut self, kind: &str) -> &mut Value {
        let mut objects = self.0.iter_mut();
        objects.find(|object| object["kind"] == kind).unwrap()
    }

    pub fn config(&self) -> &Value {
        &self.get("ProvisioningRequestConfig")["spec"]
    }

    fn config_mut(&mut self) -> &mut Value {
        &mut self.get_mut("ProvisioningRequestConfig")["spec"]
    }

    pub fn quota(&self) -> u64 {
        let quota = self.get("ClusterQueue").pointer(QUOTA);
        quota.unwrap().as_u64().unwrap()
    }

    pub fn needs_approval(&self) -> bool {
        (self.0.iter()).any(|object| object["metadata"]["name"] == APPROVAL)
    }

    pub fn with_quota(mut self, gpus: u64) -> Self {
        *self.get_mut("ClusterQueue").pointer_mut(QUOTA).unwrap() = gpus.into();
        self
    }

    pub fn valid_for(mut self, seconds: u32) -> Self {
        self.config_mut()["parameters"]["ValidUntilSeconds"] = seconds.to_string().into();
        self
    }

    pub fn with_retries(mut self, count: u32) -> Self {
        self.config_mut()["retryStrategy"]["backoffLimitCount"] = count.into();
        self
    }

    pub fn with_approval(mut self) -> Self {
        let checks = self.get_mut("ClusterQueue").pointer_mut(CHECKS).unwrap();
        (checks.as_array_mut().unwrap()).push(json!({"name": APPROVAL}));
        self.0.push(json!({
            "apiVersion": "kueue.x-k8s.io/v1beta2",
            "kind": "AdmissionCheck",
            "metadata": {"name": APPROVAL},
            "spec": {"controllerName": "example.com/approval"},
        }));
        self
    }
}
