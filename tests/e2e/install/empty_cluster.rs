//! The default install, from a cluster that has nothing. The steps share one control plane.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use muster::unstable::sandbox::{ControlPlane, Options, Process};
use serde_json::Value;

use crate::capacity::prelude::*;

struct Site(ControlPlane);

#[test]
fn one_apply_installs_a_muster_that_can_do_everything_but_make_nodes() {
    let options = Options {
        controller_manager: true,
        ..Options::default()
    };
    let site = Site(block_on(ControlPlane::start(options)).unwrap());
    site.install("manifests");
    site.kubectl("wait --for=condition=Established crd --all");
    the_pod_is_admitted_and_its_flags_exist(&site);
    modes_that_serve_no_request_install_no_crd(&site);
    two_leaders_install_the_crd_and_serve_a_request(&site);
    a_simulated_group_says_which_right_it_lacks(&site);
    an_apply_revokes_the_right_that_the_first_release_gave(&site);
    its_own_crd_is_kept_up_to_date(&site);
    anothers_crd_is_left_alone(&site);
}

fn the_pod_is_admitted_and_its_flags_exist(site: &Site) {
    // The pod exists only if it has passed the namespace's `restricted` Pod Security Standard.
    let pod: Pod = eventually("the Deployment's pod", || {
        serde_json::from_value(
            site.get("pods --namespace=muster-system")["items"]
                .get(0)?
                .clone(),
        )
        .ok()
    });
    let spec = pod.spec.unwrap();
    assert_eq!(spec.service_account_name.unwrap(), "muster");
    let arguments = spec.containers[0].args.clone().unwrap();
    let parsed = muster_command().args(arguments).arg("--help").output();
    assert!(parsed.as_ref().unwrap().status.success(), "{parsed:?}");
}

fn modes_that_serve_no_request_install_no_crd(site: &Site) {
    site.apply(&json!(node("a").into_object()));
    for mode in ["off", "external"] {
        let _muster = site.start_muster(&format!("--provisioning={mode}"));
        site.apply(&json!(pod(mode).into_object()));
        eventually_eq(
            || site.get(&format!("pod {mode}"))["spec"]["nodeName"].take(),
            "a",
        );
        assert!(!site.kubectl("get crd").contains(REQUEST_CRD));
    }
}

/// Instances that split a cluster lead at the same time.
fn two_leaders_install_the_crd_and_serve_a_request(site: &Site) {
    let musters = ["muster", "other"]
        .map(|name| site.start_muster(&format!("--provisioning=builtin --scheduler-name={name}")));
    for muster in &musters {
        eventually("the CRD to be seen to", || {
            let log = muster.log();
            log.find("installed the Prov").or(log.find("up to date"))
        });
    }
    site.kubectl("wait --for=condition=Established crd --all");
    site.apply(&json!(template(pod("worker")).into_object()));
    site.apply(&json!(request("r", 1).class(CHECK).into_object()));
    site.kubectl("wait --for=condition=Provisioned provreq/r --timeout=60s");
}

fn a_simulated_group_says_which_right_it_lacks(site: &Site) {
    assert!(!site.muster_may("create nodes") && !site.muster_may("delete nodes"));
    let _muster = site.start_muster("--provisioning=auto");
    site.apply(&json!(
        gpu_group("g", 1).spec(json!({"minSize": 1})).into_object()
    ));
    let status = || site.get("nodegroup g")["status"].take();
    let ready = eventually("the remedy", || {
        let ready = status()["conditions"].get(0)?.clone();
        let remedy = "`kubectl apply -k manifests/simulated`, or set the Helm value providers.simulated=true";
        ready["message"].as_str()?.contains(remedy).then_some(ready)
    });
    assert_eq!([&ready["type"], &ready["status"]], ["Ready", "False"]);
    site.install("manifests/simulated");
    eventually_eq(|| status()["usable"].take(), 1);
}

fn an_apply_revokes_the_right_that_the_first_release_gave(site: &Site) {
    site.kubectl("delete clusterrolebinding muster-simulated-nodes");
    eventually_eq(|| site.muster_may("delete nodes"), false);
    let role = std::fs::read_to_string(project_file("manifests/simulated/rbac.yaml")).unwrap();
    let released = role.replace("muster-simulated-nodes", "muster-simulated");
    block_on(site.0.apply(&released)).unwrap();
    eventually_eq(|| site.muster_may("delete nodes"), true);
    site.install("manifests");
    eventually_eq(|| site.muster_may("delete nodes"), false);
}

fn its_own_crd_is_kept_up_to_date(site: &Site) {
    let mut older = own_request_crd();
    older.spec.versions[0].additional_printer_columns = None;
    site.apply(&json!(older));
    site.run_muster_until("installed the ProvisioningRequest CRD");
    let updated = site.request_crd();
    assert_eq!(updated.spec.versions, own_request_crd().spec.versions);
    site.run_muster_until("CRD is up to date");
    assert_eq!(site.request_crd().spec, updated.spec);
    site.kubectl("get provreq/r");

    let hook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"url": "https://127.0.0.1:1/"}});
    let hooked = json!({"spec": {"conversion": {"strategy": "Webhook", "webhook": hook}}});
    assert_contains(&site.refuses_musters_patch(&hooked), "conversion webhook");
    assert!(!site.muster_may("create crd"));
    assert!(!site.muster_may("patch crd/podgroups.scheduling.muster.dev"));
    assert!(!site.muster_may(&format!("delete crd/{REQUEST_CRD}")));
}

/// It is applied over Muster's, as when Cluster Autoscaler is installed second.
fn anothers_crd_is_left_alone(site: &Site) {
    let mut anothers = json!(own_request_crd());
    for version in anothers["spec"]["versions"].as_array_mut().unwrap() {
        version["schema"]["openAPIV3Schema"] =
            json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    }
    site.apply(&anothers);
    let before = site.request_crd().spec;
    site.install("manifests");
    site.run_muster_until("CRD that another program installed");
    assert_eq!(site.request_crd().spec, before);
    let overwrite = json!({"spec": {"versions": own_request_crd().spec.versions}});
    assert_contains(&site.refuses_musters_patch(&overwrite), "another program");

    // Had it come between Muster's look and its write, the write would conflict.
    let own = project_file("crds/provisioningrequests.yaml");
    let apply = "apply --server-side --field-manager=muster --filename".split(' ');
    let late = block_on(site.0.run_kubectl(apply.chain(own.to_str())));
    assert_contains(&late.unwrap_err().to_string(), "conflict");
}

impl Site {
    #[track_caller]
    fn kubectl(&self, arguments: &str) -> String {
        block_on(self.0.run_kubectl(arguments.split(' '))).unwrap()
    }

    fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get {what} --output=json"))).unwrap()
    }

    fn request_crd(&self) -> CustomResourceDefinition {
        serde_json::from_value(self.get(&format!("crd {REQUEST_CRD}"))).unwrap()
    }

    #[track_caller]
    fn apply(&self, object: &Value) {
        block_on(self.0.apply(&object.to_string())).unwrap();
    }

    fn install(&self, directory: &str) {
        let directory = project_file(directory);
        let apply = ["apply", "--warnings-as-errors", "-k"].into_iter();
        block_on(self.0.run_kubectl(apply.chain(directory.to_str()))).unwrap();
    }

    fn muster_may(&self, request: &str) -> bool {
        let arguments = format!("auth can-i {request} --all-namespaces --as={SERVICE_ACCOUNT}");
        let answer = self.0.kubectl().args(arguments.split(' ')).output();
        match answer.unwrap() {
            answer if answer.stdout == b"yes\n" => true,
            answer if answer.stdout.starts_with(b"no") => false,
            answer => panic!("{answer:?}"),
        }
    }

    /// The API server's complaint.
    fn refuses_musters_patch(&self, patch: &Value) -> String {
        let mut config = self.0.config();
        config.auth_info.impersonate = Some(SERVICE_ACCOUNT.into());
        let refusal = block_on(async {
            let api = Api::<CustomResourceDefinition>::all(Client::try_from(config).unwrap());
            let dry_run = PatchParams::default().dry_run();
            api.patch(REQUEST_CRD, &dry_run, &Patch::Merge(patch)).await
        });
        refusal.unwrap_err().to_string()
    }

    fn start_muster(&self, flags: &str) -> Process {
        let account = (self.0).kubeconfig_for_service_account("muster-system", "muster");
        let mut command = muster_command();
        command
            .args([
                "run",
                "--listen=127.0.0.1:0",
                "--leader-elect-identity=test",
            ])
            .args([
                "--leader-elect-lease-duration=10m",
                "--leader-elect-renew-deadline=9m",
            ])
            .args(flags.split(' '))
            .arg("--kubeconfig")
            .arg(block_on(account).unwrap());
        self.0.spawn(command).unwrap()
    }

    #[track_caller]
    fn run_muster_until(&self, line: &str) {
        let muster = self.start_muster("--provisioning=auto");
        eventually(line, || muster.log().find(line));
    }
}
