//! Control planes with Muster's manifests applied, lent to one test at a time.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Condvar, Mutex};

use k8s_openapi::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, PodTemplate};
use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::api::resource::v1::{DeviceClass, ResourceClaim, ResourceSlice};
use k8s_openapi::api::resource::v1alpha3::DeviceTaintRule;
use k8s_openapi::api::scheduling::v1::PriorityClass;
use k8s_openapi::api::storage::v1::{
    CSIDriver, CSINode, CSIStorageCapacity, StorageClass, VolumeAttachment,
};
use kube::api::{ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams};
use kube::{Api, Client};
use muster::unstable::api::crds;
use muster::unstable::api::node_group::NodeGroup;
use muster::unstable::api::provisioning_request::ProvisioningRequest;
use muster::unstable::api::queue::Queue;
use muster::unstable::sandbox::{ControlPlane, Options};

use super::muster::sum_of_samples;
use super::{Node, Pod, PodGroup, ResourceExt, Workload, block_on, eventually, json, project_file};

/// Bounds the suite's memory on a machine with many cores.
const MOST_PLANES: usize = 4;

/// What the API server and the manifests create, as a field selector that leaves it out.
const MADE_BY_TESTS: &str = "metadata.namespace!=muster-system,\
    metadata.name!=system-cluster-critical,metadata.name!=system-node-critical,\
    metadata.name!=muster-own-marks,metadata.name!=muster-crd";

static POOL: Mutex<Pool> = Mutex::new(Pool {
    idle: Vec::new(),
    lent: 0,
});
static RETURNED: Condvar = Condvar::new();

struct Pool {
    idle: Vec<Plane>,
    lent: usize,
}

pub struct Plane {
    pub control: ControlPlane,
    pub client: Client,
    /// Holds a token of the manifests' ServiceAccount.
    pub muster_kubeconfig: PathBuf,
    /// How many requests RBAC has refused without a fault of Muster's.
    pub expected_refusals: f64,
}

/// The right to a control plane. Unless the plane is given back, the next test starts a new one.
pub struct Loan(());

pub fn borrow() -> (Loan, Plane) {
    let pool = POOL.lock().unwrap();
    let mut pool = RETURNED
        .wait_while(pool, |pool| pool.lent == MOST_PLANES)
        .unwrap();
    pool.lent += 1;
    let (loan, idle) = (Loan(()), pool.idle.pop());
    drop(pool);
    (loan, idle.unwrap_or_else(Plane::start))
}

impl Loan {
    pub fn give_back(&self, plane: Plane) {
        plane.forgetting_classes(|| plane.wipe());
        POOL.lock().unwrap().idle.push(plane);
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        POOL.lock().unwrap().lent -= 1;
        RETURNED.notify_one();
    }
}

impl Plane {
    fn start() -> Self {
        let starting = async {
            let control = ControlPlane::start(Options {
                controller_manager: true,
                crds: crds::all(),
                thrifty: true,
                ..Options::default()
            })
            .await?;
            let mut applied = String::new();
            for manifests in ["manifests", "manifests/simulated"].map(project_file) {
                let apply = ["apply".as_ref(), "-k".as_ref(), manifests.as_os_str()];
                applied += &control.run_kubectl(apply).await?;
            }
            // A test's kube-scheduler would put its pod on a node that is meant to be idle.
            let delete = "delete deployment/muster --namespace=muster-system --cascade=foreground";
            control.run_kubectl(delete.split(' ')).await?;
            let plane = Self {
                muster_kubeconfig: control
                    .kubeconfig_for_service_account("muster-system", "muster")
                    .await?,
                client: control.client(),
                expected_refusals: 0.0,
                control,
            };
            Ok((plane, applied))
        };
        let (plane, applied) =
            block_on(starting).unwrap_or_else(|error: muster::unstable::sandbox::Error| {
                panic!("{}", muster::unstable::api::with_causes(&error))
            });
        plane.await_applied("muster-system", &applied);
        plane
    }

    /// The sum of the API server's own samples of a metric that have all of `labels`.
    pub fn server_metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let request = http::Request::get("/metrics").body(Vec::new()).unwrap();
        let text = block_on(self.client.request_text(request)).unwrap();
        sum_of_samples(&text, name, labels).unwrap_or_default()
    }

    /// Removes every kind that could reach the next test from outside its namespace. Owners go
    /// first, so that nothing is made again.
    fn wipe(&self) {
        let kinds = [
            ApiResource::erase::<ValidatingAdmissionPolicyBinding>(&()),
            ApiResource::erase::<ValidatingAdmissionPolicy>(&()),
            ApiResource::erase::<Job>(&()),
            ApiResource::erase::<DaemonSet>(&()),
            ApiResource::erase::<Workload>(&()),
            ApiResource::erase::<PodGroup>(&()),
            ApiResource::erase::<ProvisioningRequest>(&()),
            ApiResource::erase::<NodeGroup>(&()),
            ApiResource::erase::<Queue>(&()),
            ApiResource::erase::<PodTemplate>(&()),
            ApiResource::erase::<RuntimeClass>(&()),
            ApiResource::erase::<Pod>(&()),
            ApiResource::erase::<ResourceClaim>(&()),
            ApiResource::erase::<ResourceSlice>(&()),
            ApiResource::erase::<DeviceClass>(&()),
            ApiResource::erase::<DeviceTaintRule>(&()),
            ApiResource::erase::<PersistentVolumeClaim>(&()),
            ApiResource::erase::<PersistentVolume>(&()),
            ApiResource::erase::<StorageClass>(&()),
            ApiResource::erase::<CSIDriver>(&()),
            ApiResource::erase::<CSINode>(&()),
            ApiResource::erase::<CSIStorageCapacity>(&()),
            ApiResource::erase::<VolumeAttachment>(&()),
            ApiResource::erase::<Node>(&()),
            ApiResource::erase::<PriorityClass>(&()),
        ];
        eventually("the control plane to be empty", || {
            let found: usize = kinds.iter().map(|k| block_on(self.delete_all(k))).sum();
            (found == 0).then_some(())
        });
    }

    /// Returns how many objects there were. Whatever a failed write leaves, the next pass finds.
    async fn delete_all(&self, kind: &ApiResource) -> usize {
        let api = |namespace: Option<String>| match namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), &namespace, kind),
            None => Api::<DynamicObject>::all_with(self.client.clone(), kind),
        };
        let selected = ListParams::default().fields(match kind.kind.as_str() {
            "Node" | "NodeGroup" | "Queue" | "ResourceSlice" | "PersistentVolume" => "",
            _ => MADE_BY_TESTS,
        });
        let objects = api(None).list(&selected).await.unwrap().items;
        let release = Patch::Merge(json!({"metadata": {"finalizers": null}}));
        for held in objects.iter().filter(|o| !o.finalizers().is_empty()) {
            let (api, params) = (api(held.namespace()), PatchParams::default());
            let _ = api.patch(&held.name_any(), &params, &release).await;
        }
        let now = DeleteParams::background().grace_period(0);
        for namespace in BTreeSet::from_iter(objects.iter().map(ResourceExt::namespace)) {
            let _ = api(namespace).delete_collection(&now, &selected).await;
        }
        objects.len()
    }
}
