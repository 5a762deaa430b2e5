//! The API server admits, authorizes and routes by caches, which follow a write only after a moment.
//!
//! So a test's write of such an object returns once a probe shows its effect. Admission policies have
//! no probe in common, and are in [`super::faults`]. A namespace that is not cached yet is read from etcd.

use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use k8s_openapi::api::core::v1::LimitRange;
use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding};
use k8s_openapi::api::scheduling::v1::PriorityClass;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ListParams, PostParams};
use serde_json::Value;

use super::cluster::Kind;
use super::pool::Plane;
use super::{Build, Draft, Pod, ResourceExt, block_on, eventually, eventually_eq, json, pod};

pub(super) const DRY_RUN: PostParams = PostParams {
    dry_run: true,
    field_manager: None,
};

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl Plane {
    /// Waits for each object that kubectl's output reports as written.
    pub(super) fn await_applied(&self, namespace: &str, output: &str) {
        for line in output.lines() {
            if let Some((object, "created" | "configured" | "replaced")) = line.split_once(' ')
                && let Some((resource, name)) = object.split_once('/')
            {
                let kind = resource.split_once('.').map_or(resource, |(kind, _)| kind);
                self.await_in_force(namespace, kind, name);
            }
        }
    }

    /// Returns at once for a kind that the API server does not act on.
    pub(super) fn await_in_force(&self, namespace: &str, kind: &str, name: &str) {
        match kind.to_lowercase().as_str() {
            "priorityclass" => {
                let class = self.read::<PriorityClass>(namespace, name);
                let admitted = || {
                    let spec = self.admit(namespace, json!({"priorityClassName": name}))?;
                    Some(json!([spec["priority"], spec["preemptionPolicy"]]))
                };
                let expected = json!([class["value"], class["preemptionPolicy"]]);
                eventually_eq(admitted, Some(expected));
            }
            "runtimeclass" => {
                let overhead = self.read::<RuntimeClass>(namespace, name)["overhead"].take();
                let admitted = || {
                    let mut spec = self.admit(namespace, json!({"runtimeClassName": name}))?;
                    Some(spec["overhead"].take())
                };
                eventually_eq(admitted, Some(overhead["podFixed"].clone()));
            }
            "limitrange" => {
                let range = self.read::<LimitRange>(namespace, name);
                let admitted = || {
                    let spec = self.admit(namespace, json!({}))?;
                    Some(spec["containers"][0]["resources"]["requests"].clone())
                };
                let defaults = range["spec"]["limits"][0]["defaultRequest"].clone();
                eventually_eq(admitted, Some(defaults));
            }
            "rolebinding" => {
                self.await_granted(namespace, &self.read::<RoleBinding>(namespace, name));
            }
            "clusterrolebinding" => {
                self.await_granted("", &self.read::<ClusterRoleBinding>(namespace, name));
            }
            "clusterrole" => {
                for binding in self.list::<ClusterRoleBinding>() {
                    if binding.role_ref.name == name {
                        self.await_granted("", &json!(binding));
                    }
                }
            }
            "customresourcedefinition" => {
                self.await_served(&self.read::<CustomResourceDefinition>(namespace, name)["spec"]);
            }
            _ => {}
        }
    }

    /// Runs `deletion`, and waits until admission has forgotten the tests' priority classes. It could
    /// otherwise pass the next test's probe with a class of the same name that it is about to drop.
    pub(super) fn forgetting_classes(&self, deletion: impl FnOnce()) {
        let classes = self.list::<PriorityClass>();
        deletion();
        let names = classes.iter().map(ResourceExt::name_any);
        for name in names.filter(|name| !name.starts_with("system-")) {
            let admitted = || self.admit("default", json!({"priorityClassName": name}));
            eventually_eq(admitted, None::<Value>);
        }
    }

    /// The spec that a pod with these fields would be stored with, unless it would be refused.
    fn admit(&self, namespace: &str, fields: Value) -> Option<Value> {
        let probe = pod("admission-probe").spec(fields).into_object();
        let pods = <Pod as Kind>::api(self.client.clone(), namespace);
        Some(json!(block_on(pods.create(&DRY_RUN, &probe)).ok()?.spec))
    }

    /// Waits until the binding's first subject may do one thing of each rule. Unlike a request that
    /// is refused, a review does not count against [`super::Cluster`]'s check of RBAC.
    fn await_granted(&self, namespace: &str, binding: &Value) {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (subject, name) = (&binding["subjects"][0], text(&binding["roleRef"]["name"]));
        let user = match subject["kind"].as_str() {
            Some("User") => text(&subject["name"]),
            Some("ServiceAccount") => {
                let [home, account] = ["namespace", "name"].map(|field| text(&subject[field]));
                format!("system:serviceaccount:{home}:{account}")
            }
            _ => return,
        };
        let role = match binding["roleRef"]["kind"].as_str() {
            Some("Role") => self.read::<Role>(namespace, &name),
            _ => self.read::<ClusterRole>(namespace, &name),
        };
        let reviews = <SubjectAccessReview as Kind>::api(self.client.clone(), namespace);
        for rule in items(&role["rules"]).filter(|rule| rule["resources"].is_array()) {
            let path = text(&rule["resources"][0]);
            let (resource, subresource) = path.split_once('/').unwrap_or((&path, ""));
            let request = json!({
                "namespace": namespace,
                "verb": rule["verbs"][0],
                "group": rule["apiGroups"][0],
                "resource": resource,
                "subresource": subresource,
                "name": text(&rule["resourceNames"][0]),
            });
            let review = Draft::<SubjectAccessReview>::new("")
                .spec(json!({"user": user, "resourceAttributes": request}))
                .into_object();
            eventually(&format!("{user} to be allowed {request}"), || {
                let answer = block_on(reviews.create(&PostParams::default(), &review)).unwrap();
                answer.status?.allowed.then_some(())
            });
        }
    }

    /// Waits until discovery has the resource of a CRD's `spec`, and it can be listed.
    fn await_served(&self, spec: &Value) {
        let version = items(&spec["versions"]).find(|version| version["served"] == true);
        let names = [
            &spec["group"],
            &version.unwrap()["name"],
            &spec["names"]["plural"],
        ];
        let [group, version, plural] = names.map(|name| name.as_str().unwrap());
        let get = |path: &str| {
            let request = http::Request::get(format!("/apis/{group}/{version}{path}"));
            let request = request.body(Vec::new()).unwrap();
            block_on(self.client.request::<Value>(request)).ok()
        };
        eventually(&format!("{plural}.{group} to be served"), || {
            let discovered = get("")?;
            items(&discovered["resources"]).find(|resource| resource["name"] == plural)?;
            get(&format!("/{plural}"))
        });
    }

    fn read<K: Kind>(&self, namespace: &str, name: &str) -> Value {
        let api = K::api(self.client.clone(), namespace);
        json!(block_on(api.get(name)).unwrap())
    }

    /// For a kind without namespaces.
    fn list<K: Kind>(&self) -> Vec<K> {
        let api = K::api(self.client.clone(), "");
        block_on(api.list(&ListParams::default())).unwrap().items
    }
}
