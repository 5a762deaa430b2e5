//! Makes the real API server refuse writes, by admission policy.

use k8s_openapi::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
};
use k8s_openapi::api::core::v1::{Binding, Secret};
use serde_json::Value;

use super::admission::DRY_RUN;
use super::cluster::unique_name;
use super::{
    Build, Cluster, Draft, Pod, PodGroup, SERVICE_ACCOUNT, block_on, eventually, eventually_eq,
    gang, json,
};

/// Makes a dry run of the refused write.
type Probe = dyn Fn(&Cluster) -> Option<kube::Error>;

/// An admission policy that is in force.
#[must_use]
pub struct Refusal {
    policy: String,
    message: &'static str,
    probe: Box<Probe>,
}

impl Refusal {
    /// What the API server says when it refuses.
    pub const MESSAGE: &str = "refused for the test";

    /// Waits until Muster has run into it.
    #[track_caller]
    pub fn await_use(&self, cluster: &Cluster) {
        eventually("Muster to be refused", || {
            cluster.latest_log().find(self.message)
        });
    }

    pub fn lift(self, cluster: &Cluster) {
        cluster.delete::<ValidatingAdmissionPolicyBinding>(&self.policy);
        eventually_eq(|| self.is_in_force(cluster), false);
    }

    fn is_in_force(&self, cluster: &Cluster) -> bool {
        (self.probe)(cluster).is_some_and(|error| error.to_string().contains(self.message))
    }

    fn once_in_force(self, cluster: &Cluster) -> Self {
        eventually_eq(|| self.is_in_force(cluster), true);
        self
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

    /// Refuses those of Muster's creations and updates of a resource that meet a CEL condition.
    pub fn refuse_muster(&self, resource: &str, condition: &str) -> Refusal {
        let rule = |resource| json!({"apiGroups": ["*"], "apiVersions": ["*"], "resources": [resource], "operations": ["CREATE", "UPDATE"]});
        // The probe is a Secret, which the same policy refuses from anyone.
        let allowed = format!(
            "request.kind.kind != 'Secret' && !(request.userInfo.username == '{SERVICE_ACCOUNT}' && ({condition}))"
        );
        let matching = json!({"resourceRules": [rule(resource), rule("secrets")]});
        self.enforce(matching, &allowed, |cluster| {
            let secret = Draft::<Secret>::new("probe").into_object();
            block_on(cluster.api::<Secret>().create(&DRY_RUN, &secret)).err()
        })
    }

    fn refuse(
        &self,
        api_group: &str,
        resource: &str,
        name: &str,
        probe: impl Fn(&Cluster) -> Option<kube::Error> + 'static,
    ) -> Refusal {
        // The API server may enforce a policy for a moment after the wipe, but only here.
        let here = json!({"matchLabels": {"kubernetes.io/metadata.name": self.namespace}});
        let matching = json!({"namespaceSelector": here, "resourceRules": [{
            "apiGroups": [api_group],
            "apiVersions": ["*"],
            "resources": [resource],
            "resourceNames": [name],
            "operations": ["CREATE"],
        }]});
        self.enforce(matching, "false", probe)
    }

    fn enforce(
        &self,
        matching: Value,
        allowed: &str,
        probe: impl Fn(&Cluster) -> Option<kube::Error> + 'static,
    ) -> Refusal {
        let policy = unique_name("refusal");
        self.create(
            Draft::<ValidatingAdmissionPolicy>::new(&policy).spec(json!({
                "matchConstraints": matching,
                "validations": [{"expression": allowed, "message": Refusal::MESSAGE}],
            })),
        );
        let binding = Draft::<ValidatingAdmissionPolicyBinding>::new(&policy);
        self.create(binding.spec(json!({"policyName": policy, "validationActions": ["Deny"]})));
        let refusal = Refusal {
            policy,
            message: Refusal::MESSAGE,
            probe: Box::new(probe),
        };
        refusal.once_in_force(self)
    }
}
