//! Makes the real API server refuse writes, by admission policy.

use k8s_openapi::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
};
use k8s_openapi::api::core::v1::Binding;
use kube::api::PostParams;
use serde_json::Value;

use super::cluster::unique_name;
use super::{Build, Cluster, Draft, Pod, PodGroup, block_on, eventually_eq, gang, json};

const DRY_RUN: PostParams = PostParams {
    dry_run: true,
    field_manager: None,
};

/// Makes a dry run of the refused write.
type Probe = dyn Fn(&Cluster) -> Option<kube::Error>;

/// An admission policy that is in force.
#[must_use]
pub struct Refusal {
    policy: String,
    probe: Box<Probe>,
}

impl Refusal {
    /// What the API server says when it refuses.
    pub const MESSAGE: &str = "refused for the test";

    pub fn lift(self, cluster: &Cluster) {
        cluster.delete::<ValidatingAdmissionPolicyBinding>(&self.policy);
        eventually_eq(|| self.is_in_force(cluster), false);
    }

    fn is_in_force(&self, cluster: &Cluster) -> bool {
        (self.probe)(cluster).is_some_and(|error| error.to_string().contains(Self::MESSAGE))
    }
}

impl Cluster {
    /// Refuses to bind the pod of that name, which need not exist yet.
    pub fn refuse_binding(&self, pod: &'static str) -> Refusal {
        self.refuse("", "pods/binding", pod, move |cluster| {
            let binding = Draft::<Binding>::new(pod).with(json!({"target": {"name": "any"}}));
            let (pods, binding) = (cluster.api::<Pod>(), binding.into_object());
            block_on(pods.create_subresource::<_, Value>("binding", pod, &DRY_RUN, &binding)).err()
        })
    }

    /// Refuses to create the PodGroup of that name.
    pub fn refuse_pod_group(&self, name: &'static str) -> Refusal {
        self.refuse("scheduling.muster.dev", "podgroups", name, move |cluster| {
            let group = gang(name, 1).into_object();
            block_on(cluster.api::<PodGroup>().create(&DRY_RUN, &group)).err()
        })
    }

    fn refuse(
        &self,
        api_group: &str,
        resource: &str,
        name: &str,
        probe: impl Fn(&Cluster) -> Option<kube::Error> + 'static,
    ) -> Refusal {
        let policy = unique_name("refusal");
        // The API server may enforce a policy for a moment after the wipe, but only here.
        let here = json!({"matchLabels": {"kubernetes.io/metadata.name": self.namespace}});
        self.create(
            Draft::<ValidatingAdmissionPolicy>::new(&policy).spec(json!({
                "matchConstraints": {"namespaceSelector": here, "resourceRules": [{
                    "apiGroups": [api_group],
                    "apiVersions": ["*"],
                    "resources": [resource],
                    "resourceNames": [name],
                    "operations": ["CREATE"],
                }]},
                "validations": [{"expression": "false", "message": Refusal::MESSAGE}],
            })),
        );
        let binding = Draft::<ValidatingAdmissionPolicyBinding>::new(&policy);
        self.create(binding.spec(json!({"policyName": policy, "validationActions": ["Deny"]})));
        let refusal = Refusal {
            policy,
            probe: Box::new(probe),
        };
        eventually_eq(|| refusal.is_in_force(self), true);
        refusal
    }
}
