//! Kueue itself, with its CRDs and webhooks, on loopback.

use std::path::{Path, PathBuf};
use std::process::Command;

use k8s_openapi::api::core::v1::Secret;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client};
use muster::unstable::sandbox::{Process, free_port};
use serde::Deserialize;
use serde_json::Value;

use super::manifests::{APPROVAL, CAPACITY, Queues};
use super::rig::{Check, Kueue, Status, is_of};
use crate::capacity::prelude::*;

const MANAGER: &str = "bin/manager";
const NAMESPACE: &str = "kueue-system";
const SERVICE: &str = "kueue-webhook-service";
const SECRET: &str = "kueue-webhook-server-cert";

struct Manager {
    process: Process,
    workloads: Api<DynamicObject>,
}

pub fn checkout() -> PathBuf {
    let checkout = std::env::var_os("MUSTER_KUEUE").map(PathBuf::from);
    let checkout = checkout.filter(|checkout| checkout.join(MANAGER).is_file());
    checkout.expect("MUSTER_KUEUE must name a checkout of Kueue that has its program, bin/manager")
}

pub fn start(market: &mut Market, checkout: &Path) -> Box<dyn Kueue> {
    market.never_reuse();
    let port = free_port().unwrap();
    install(market, &checkout.join("config/components"), port);

    let plane = market.control_plane();
    let certificates = plane.directory().join("kueue-certificates");
    let config = json!({
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "namespace": NAMESPACE,
        // By default each of its four servers listens on every address.
        "webhook": {"host": "127.0.0.1", "port": port, "certDir": certificates},
        "health": {"healthProbeBindAddress": "0"},
        "metrics": {"bindAddress": "0"},
        "featureGates": {"VisibilityOnDemand": false},
        "leaderElection": {"leaderElect": false},
        "integrations": {"frameworks": ["batch/job", "pod"]},
    });
    let config = plane.write("kueue", "yaml", config.to_string()).unwrap();
    let mut command = Command::new(checkout.join(MANAGER));
    command.env_clear().env("KUBECONFIG", plane.kubeconfig());
    command.arg("--zap-log-level=2").arg("--config").arg(config);
    let kind = GroupVersionKind::gvk("kueue.x-k8s.io", "v1beta2", "Workload");
    let kind = ApiResource::from_gvk(&kind);
    let client = market.api::<Node>().into_client();
    let mut manager = Manager {
        process: plane.spawn(command).unwrap(),
        workloads: Api::namespaced_with(client.clone(), &market.namespace, &kind),
    };
    manager.mount_certificate(client, &certificates);
    let listens = |_: &Process| async move {
        let connection = tokio::net::TcpStream::connect(("127.0.0.1", port));
        connection.await.is_ok()
    };
    block_on(manager.process.wait_until_ready(listens)).unwrap();
    Box::new(manager)
}

/// Creates what Kueue's own install does, but for a Service that leads to `port` on loopback.
fn install(market: &Market, components: &Path, port: u16) {
    let create = |yaml: &str| {
        let mut kubectl = market.control_plane().kubectl();
        let file = market.control_plane().write("kueue", "yaml", yaml).unwrap();
        let output = (kubectl.args(["create", "--validate=false", "--filename"]))
            .arg(file)
            .output()
            .unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{complaint}");
    };
    let service = |path: &Value| json!({"service": {"namespace": NAMESPACE, "name": SERVICE, "port": port, "path": path}});

    // Kueue does not start until it has put its authority into the conversion webhooks. The
    // definitions end with their spec, and are too large to be worth parsing here.
    let conversion = json!({"strategy": "Webhook", "webhook": {
        "clientConfig": service(&json!("/convert")),
        "conversionReviewVersions": ["v1"],
    }});
    let definitions = std::fs::read_dir(components.join("crd/bases")).unwrap();
    let definitions =
        definitions.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap());
    create(&String::from_iter(
        definitions.map(|yaml| format!("{yaml}  conversion: {conversion}\n")),
    ));

    let webhooks = std::fs::read_to_string(components.join("webhook/manifests.yaml")).unwrap();
    let mut objects: Vec<Value> = serde_saphyr::from_multiple(&webhooks).unwrap();
    for object in &mut objects {
        let name = object["metadata"]["name"].as_str().unwrap();
        object["metadata"]["name"] = format!("kueue-{name}").into();
        for webhook in object["webhooks"].as_array_mut().unwrap() {
            webhook["clientConfig"] = service(&webhook["clientConfig"]["service"]["path"]);
        }
    }
    let named = |name| json!({"namespace": NAMESPACE, "name": name});
    objects.extend([
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}),
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": named(SECRET)}),
        json!({
            "apiVersion": "v1", "kind": "Service", "metadata": named(SERVICE),
            "spec": {"type": "ExternalName", "externalName": "127.0.0.1"},
        }),
    ]);
    create(&list(&objects));
}

fn list(objects: &[Value]) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()
}

/// Merges fields into a status, where each of Kueue's lists is keyed.
fn apply_status(market: &Market, kind: &str, name: &str, status: Value) {
    let object = json!({
        "apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind,
        "metadata": {"name": name}, "status": status,
    });
    let apply = "apply --server-side --force-conflicts --subresource=status --filename=-";
    let apply = Vec::from_iter(apply.split(' '));
    market.try_kubectl(&apply, &object.to_string()).unwrap();
}

impl Manager {
    /// Does for the Secret that Kueue fills what its kubelet would.
    fn mount_certificate(&mut self, client: Client, directory: &Path) {
        let secrets = Api::<Secret>::namespaced(client, NAMESPACE);
        let files = eventually("Kueue's certificate", || {
            self.process.check_running().unwrap();
            block_on(secrets.get(SECRET)).unwrap().data
        });
        std::fs::create_dir(directory).unwrap();
        for name in ["tls.key", "tls.crt"] {
            std::fs::write(directory.join(name), &files[name].0).unwrap();
        }
    }

    fn workloads(&self) -> Vec<DynamicObject> {
        let list = block_on(self.workloads.list(&ListParams::default()));
        list.unwrap().items
    }

    fn workload(&self, job: &str) -> Option<DynamicObject> {
        let mut workloads = self.workloads().into_iter();
        workloads.find(|workload| is_of(&workload.name_any(), job))
    }
}

impl Kueue for Manager {
    fn configure(&self, market: &Market, queues: &Queues) {
        // It listens before it has registered every webhook.
        eventually("Kueue to admit its queues", || {
            let outcome = market.apply(&list(&queues.0));
            outcome.inspect_err(|error| eprintln!("{error}")).ok()
        });
        if queues.needs_approval() {
            let active = json!({
                "type": "Active", "status": "True", "reason": "Active", "message": "",
                "lastTransitionTime": jiff::Timestamp::now(),
            });
            let status = json!({"conditions": [active]});
            apply_status(market, "AdmissionCheck", APPROVAL, status);
        }
        market.kubectl(&[
            "wait",
            "--for=condition=Active",
            "--timeout=2m",
            "clusterqueue/training",
        ]);
    }

    fn mutate(&self, _: &mut Value) {}

    fn status(&self, job: &str) -> Option<Status> {
        let workload = self.workload(job)?.data;
        let find = |list: &str, key: &str, value: &str| {
            let mut entries = workload["status"][list].as_array()?.iter();
            entries.find(|entry| entry[key] == value)
        };
        let check = find("admissionChecks", "name", CAPACITY)?;
        Some(Status {
            admitted: find("conditions", "type", "Admitted")
                .is_some_and(|it| it["status"] == "True"),
            deactivated: workload["spec"]["active"] == false,
            check: Check::deserialize(&check["state"]).unwrap(),
            message: check["message"].as_str().unwrap().into(),
            retries: check["retryCount"].as_u64().unwrap_or(0),
        })
    }

    fn approve(&self, market: &Market, job: &str) {
        let ready = json!({
            "name": APPROVAL, "state": "Ready", "message": "",
            "lastTransitionTime": jiff::Timestamp::now(),
        });
        let name = self.workload(job).unwrap().name_any();
        apply_status(
            market,
            "Workload",
            &name,
            json!({"admissionChecks": [ready]}),
        );
    }
}

impl Drop for Manager {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- log of Kueue\n{}", self.process.log());
        }
    }
}
