//! The Helm chart, the alert rules and the Grafana dashboard.

use std::collections::BTreeMap;
use std::process::Command;

use k8s_openapi::api::apps::v1::Deployment;
use kube::Api;
use muster::unstable::sandbox::{ControlPlane, Options};
use regex::Regex;
use serde_json::Value;

use crate::capacity::prelude::*;

fn read(path: &str) -> String {
    std::fs::read_to_string(project_file(path)).unwrap()
}

/// The output, or else the complaint.
fn run(command: &mut Command) -> Result<String, String> {
    let output = command.current_dir(project_file("")).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    match output.status.success() {
        true => Ok(text(output.stdout)),
        false => Err(text(output.stdout) + &text(output.stderr)),
    }
}

/// By kind and name, without what is only the tool's own way of doing the same.
fn objects(yaml: &str) -> BTreeMap<String, Value> {
    let yaml = Regex::new(r"name: muster-[0-9a-z]{10}\n")
        .unwrap()
        .replace_all(yaml, "name: hashed\n");
    let mut objects: Vec<Value> = serde_saphyr::from_multiple(&yaml).unwrap();
    objects.retain(|object| object["kind"] != "Namespace");
    for object in &mut objects {
        if let Some(config) = object.pointer_mut("/data/config.yaml") {
            *config = serde_saphyr::from_str(config.as_str().unwrap()).unwrap();
        }
        if object["kind"] == "CustomResourceDefinition" {
            object["metadata"]["annotations"].take();
        }
    }
    let name = |own: &Value| format!("{} {}", own["kind"], own["metadata"]["name"]);
    objects.into_iter().map(|own| (name(&own), own)).collect()
}

#[test]
#[ignore = "needs helm"]
fn with_tools_the_chart_is_the_manifests_and_installs_upgrades_and_uninstalls() {
    let plane = block_on(ControlPlane::start(Options::default())).unwrap();
    let kubectl = |arguments: &str| block_on(plane.run_kubectl(arguments.split(' '))).unwrap();
    let helm = |arguments: &str| {
        let mut helm = Command::new("helm");
        for variable in [
            "HELM_CACHE_HOME",
            "HELM_CONFIG_HOME",
            "HELM_DATA_HOME",
            "KUBECACHEDIR",
        ] {
            helm.env(variable, plane.directory().join("helm"));
        }
        run(helm
            .env("KUBECONFIG", plane.kubeconfig())
            .args(arguments.split(' ')))
    };
    let version = env!("CARGO_PKG_VERSION");
    assert_contains(
        &read("charts/muster/Chart.yaml"),
        &format!("appVersion: {version}\n"),
    );
    let monitored = "--set=monitoring.prometheus=true,monitoring.grafana=true";
    helm(&format!("lint --strict charts/muster {monitored}")).unwrap();
    assert_contains(
        &helm("template charts/muster --set=replica=1").unwrap_err(),
        "replica",
    );
    let all = objects(&helm(&format!("template charts/muster {monitored}")).unwrap());
    let rules: Value = serde_saphyr::from_str(&read("monitoring/alerts.yaml")).unwrap();
    assert_eq!(all[r#""PrometheusRule" "muster""#]["spec"], rules);

    let chart = objects(&helm("template charts/muster --namespace=muster-system").unwrap());
    let manifests = objects(&run(plane.kubectl().args(["kustomize", "manifests"])).unwrap());
    assert_eq!(
        Vec::from_iter(chart.keys()),
        Vec::from_iter(manifests.keys())
    );
    for (name, object) in &chart {
        assert_eq!(object, &manifests[name], "{name}");
    }

    // A package must hold the files that the chart only links to.
    let directory = plane.directory().display();
    helm(&format!("package charts/muster --destination={directory}")).unwrap();
    let release = format!("trial {directory}/muster-{version}.tgz --namespace=gangs");
    helm(&format!("install {release} --create-namespace")).unwrap();
    let as_muster = "--as=system:serviceaccount:gangs:muster";
    let patch_crd = format!("patch crd/{REQUEST_CRD} --all-namespaces");
    let may = |request: &str| {
        let arguments = format!("auth can-i {request} {as_muster}");
        run(plane.kubectl().args(arguments.split(' '))).is_ok()
    };
    eventually_eq(
        || ["update leases -n gangs", &patch_crd, "create nodes"].map(may),
        [true, true, false],
    );
    kubectl("create serviceaccount tenant");
    kubectl("create role pods --verb=create --resource=pods");
    kubectl("create rolebinding tenant --role=pods --serviceaccount=default:tenant");
    eventually("the policy to refuse a forged mark", || {
        let forge = "run p --image=i --dry-run=server --annotations=scheduling.muster.dev/start=1 \
                     --as=system:serviceaccount:default:tenant";
        let refusal = run(plane.kubectl().args(forge.split(' '))).err()?;
        refusal.find("only Muster may set")
    });
    // `kubectl auth can-i` cannot tell the group of a resource that is not served.
    let review = plane.directory().join("review.json");
    let access = json!({"group": "scheduling.muster.dev", "resource": "marks", "verb": "set"});
    let spec = json!({"user": "system:serviceaccount:gangs:muster", "resourceAttributes": access});
    let object = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec});
    std::fs::write(&review, object.to_string()).unwrap();
    let ask = format!(
        "create -f {} -ojsonpath={{.status.allowed}}",
        review.display()
    );
    assert_eq!(kubectl(&ask), "true");
    let pod = || {
        let deployments =
            Api::<Deployment>::namespaced(block_on(async { plane.client() }), "gangs");
        json!(block_on(deployments.get("muster")).unwrap())["spec"]["template"]["spec"].take()
    };
    let before = pod();

    let values = "--set=image=example.com/muster:1,extraArgs={--provisioning=off},config.scoring.packGpus=false \
                  --set=pod.tolerations[0].operator=Exists,container.resources.requests.cpu=2 \
                  --set=providers.simulated=true,providers.clusterApi=true,provisioningRequestCRD=true \
                  --set=monitoring.grafana=true";
    helm(&format!("upgrade {release} {values}")).unwrap();
    let after = pod();
    let container = &after["containers"][0];
    assert_eq!(container["image"], "example.com/muster:1");
    assert_eq!(
        container["args"].as_array().unwrap().last().unwrap(),
        "--provisioning=off"
    );
    assert_eq!(
        container["resources"]["requests"],
        json!({"cpu": "2", "memory": before["containers"][0]["resources"]["requests"]["memory"]})
    );
    assert_eq!(after["tolerations"], json!([{"operator": "Exists"}]));
    assert_ne!(after["volumes"], before["volumes"]);
    let config = after["volumes"][0]["configMap"]["name"].as_str().unwrap();
    assert_contains(
        &kubectl(&format!("get configmap {config} -n gangs -oyaml")),
        "packGpus: false",
    );
    eventually_eq(|| ["create nodes", &patch_crd].map(may), [true, false]);

    // As when Cluster Autoscaler's CRD has been put over the chart's.
    helm(&format!("upgrade {release} {values} --dry-run=server")).unwrap();
    let untitle = r#"[{"op":"remove","path":"/spec/versions/0/schema/openAPIV3Schema/title"}]"#;
    kubectl(&format!("patch crd/{REQUEST_CRD} --type=json -p={untitle}"));
    let definition = || kubectl(&format!("get crd/{REQUEST_CRD} -ojsonpath={{.spec}}"));
    let anothers = definition();
    let refusal = helm(&format!("upgrade {release} {values}")).unwrap_err();
    assert_contains(&refusal, "set provisioningRequestCRD=false");
    helm(&format!(
        "upgrade {release} --set=provisioningRequestCRD=false"
    ))
    .unwrap();
    assert_eq!(definition(), anothers);

    helm("uninstall trial --namespace=gangs").unwrap();
    assert!(!kubectl("get clusterroles -oname").contains("muster"));
    kubectl("get workloads,provisioningrequests");
}

/// The objects that the chart makes of these values.
fn rendered(values: &Value) -> Result<BTreeMap<String, Value>, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, values.to_string()).unwrap();
    let mut helm = Command::new("helm");
    helm.args(["template", "charts/muster", "--values"]);
    run(helm.arg(file.path())).map(|yaml| objects(&yaml))
}

fn pod_spec(values: Value) -> Value {
    let deployment = &rendered(&values).unwrap()[r#""Deployment" "muster""#];
    deployment["spec"]["template"]["spec"].clone()
}

#[test]
#[ignore = "needs helm"]
fn with_tools_new_limits_reach_the_running_pods_and_other_settings_restart_them() {
    let render = |config: &str| {
        run(Command::new("helm").args(["template", "charts/muster", "--set", config])).unwrap()
    };
    let name = Regex::new(r"name: muster-[0-9a-f]{10}\n").unwrap();
    let name = |config| name.find(&render(config)).unwrap().as_str().to_owned();
    let limits = "config.capacity.limits.gpus=64";
    assert_contains(&render(limits), "gpus: 64");
    assert_eq!(name(limits), name("replicas=2"));
    assert_ne!(
        name(limits),
        name("config.capacity.buyBeforePreempting=true")
    );
}

/// The JSON pointer of each list that is reached through objects alone.
fn lists(value: &Value, at: &str) -> Vec<String> {
    match value {
        Value::Array(_) => vec![at.into()],
        Value::Object(fields) => (fields.iter())
            .flat_map(|(name, field)| lists(field, &format!("{at}/{name}")))
            .collect(),
        _ => Vec::new(),
    }
}

#[test]
#[ignore = "needs helm"]
fn with_tools_no_list_value_drops_what_the_manifests_have() {
    let default = pod_spec(json!({}));
    let mut tried = 0;
    for (value, root) in [("pod", ""), ("container", "/containers/0")] {
        for list in lists(default.pointer(root).unwrap(), "") {
            let path = format!("{root}{list}");
            let own = default.pointer(&path).unwrap().as_array().unwrap();
            let extra = match own[0] {
                Value::String(_) => json!("extra"),
                _ => json!({"name": "extra", "mountPath": "/extra"}),
            };
            let with = |items: Value| {
                let nest = |inner, name: &str| json!({name: inner});
                pod_spec(json!({value: list[1..].rsplit('/').fold(items, nest)}))
            };
            let mut longer = default.clone();
            *longer.pointer_mut(&path).unwrap() = own.iter().chain([&extra]).cloned().collect();
            assert_eq!(with(json!([extra])), longer, "{path}");
            for same in [json!([]), json!(null), json!(own)] {
                assert_eq!(with(same), default, "{path}");
            }
            tried += 1;
        }
    }
    assert_eq!(tried, 8);
}

#[test]
#[ignore = "needs helm"]
fn with_tools_values_merge_by_key_and_may_be_false_zero_or_null() {
    let values = json!({
        "imagePullSecrets": [{"name": "a"}],
        "extraArgs": ["--listen", "[::]:8080", "--scheduler-name=b"],
        "container": {
            "args": ["run", "--log-format=text", "--scheduler-name=a"],
            "ports": [{"containerPort": 8080, "hostPort": 80}, {"name": "other", "containerPort": 8080}],
            "volumeMounts": [{"name": "config", "mountPath": "/again"}],
            "securityContext": {"readOnlyRootFilesystem": false},
        },
        "pod": {
            "imagePullSecrets": [{"name": "b"}, {"name": "a"}],
            "containers": [{"name": "muster", "env": [{"name": "POD_NAME", "value": "x"}]}],
            "volumes": [{"name": "config", "configMap": {"defaultMode": 256}}],
            "terminationGracePeriodSeconds": 0,
            "priorityClassName": "",
            "affinity": null,
        },
    });
    let mut pod = pod_spec(json!({}));
    pod["imagePullSecrets"] = json!([{"name": "a"}, {"name": "b"}]);
    pod["volumes"][0]["configMap"]["defaultMode"] = json!(256);
    pod["terminationGracePeriodSeconds"] = json!(0);
    pod["priorityClassName"] = json!("");
    pod.as_object_mut().unwrap().remove("affinity");
    let container = &mut pod["containers"][0];
    container["args"] = json!([
        "run",
        "--dashboard=127.0.0.1:8081",
        "--config=/etc/muster/config.yaml",
        "--leader-elect-identity=$(POD_NAME)",
        "--log-format=text",
        "--scheduler-name=a",
        "--listen",
        "[::]:8080",
        "--scheduler-name=b",
    ]);
    container["env"] = json!([{"name": "POD_NAME", "value": "x"}]);
    container["ports"] = json!([
        {"name": "http", "containerPort": 8080, "hostPort": 80},
        {"name": "other", "containerPort": 8080},
    ]);
    let mounts = container["volumeMounts"].as_array_mut().unwrap();
    mounts.push(json!({"name": "config", "mountPath": "/again"}));
    container["securityContext"]["readOnlyRootFilesystem"] = json!(false);
    assert_eq!(pod_spec(values), pod);

    let config = json!({"scoring": {"packGpus": false, "strategy": null}});
    let all = rendered(&json!({"replicas": 0, "config": config, "admissionPolicies": false}));
    let all = all.unwrap();
    assert_eq!(all[r#""Deployment" "muster""#]["spec"]["replicas"], 0);
    assert_eq!(
        all[r#""ConfigMap" "hashed""#]["data"]["config.yaml"],
        json!({"scoring": {"packGpus": false}})
    );
    assert!(!all.keys().any(|name| name.contains("Admission")));
    let misshapen = rendered(&json!({"pod": {"volumes": {"name": "v"}}}));
    assert_contains(&misshapen.unwrap_err(), "volumes must be a list");
}

#[test]
#[ignore = "needs promtool"]
fn with_tools_the_alerts_fire_and_they_and_the_dashboard_use_metrics_that_exist() {
    run(Command::new("promtool").args(["test", "rules", "tests/alerts.yaml"])).unwrap();
    let dashboard: Value = serde_json::from_str(&read("monitoring/grafana.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let queries = panels.flat_map(|panel| panel["targets"].as_array().unwrap());
    let rules = Vec::from_iter(queries.enumerate().map(|(index, query)| {
        let query = query["expr"]
            .as_str()
            .unwrap()
            .replace("$__rate_interval", "1m");
        json!({"record": format!("panel{index}"), "expr": query})
    }));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &file,
        json!({"groups": [{"name": "all", "rules": rules}]}).to_string(),
    )
    .unwrap();
    run(Command::new("promtool")
        .args(["check", "rules"])
        .arg(file.path()))
    .unwrap();

    // A family without samples is not served, so the documented ones count too.
    let served = Cluster::start().muster().get("/metrics").1;
    let documented = read("docs/configuration.md");
    let used = read("monitoring/alerts.yaml") + &dashboard.to_string();
    let metrics = Regex::new(r"\b((?:muster|scheduler)_\w+?)(?:_bucket)?\{").unwrap();
    let metrics = Vec::from_iter(
        metrics
            .captures_iter(&used)
            .map(|found| found.extract::<1>().1[0]),
    );
    assert!(metrics.len() > 20);
    for metric in metrics {
        let family = format!("# TYPE {} ", metric.trim_end_matches("_total"));
        assert!(
            served.contains(&family) || documented.contains(&format!("`{metric}`")),
            "{metric}"
        );
    }
}
