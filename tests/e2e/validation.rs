//! What `kubectl apply` refuses, and what it lets through.

use serde_json::Value;

use crate::support::*;

fn object(kind: &str, name: &str, spec: Value) -> String {
    let api_version = "scheduling.muster.dev/v1alpha1";
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
        .to_string()
}

/// The same group spec as a PodGroup and as a template, since the same rules hold for both.
fn as_both_kinds(name: &str, spec: Value) -> [String; 2] {
    let mut template = spec.clone();
    template["name"] = "t".into();
    [
        object("PodGroup", name, spec),
        object("Workload", name, json!({"podGroupTemplates": [template]})),
    ]
}

fn with_class(mut spec: Value, class: &str) -> Value {
    spec["priorityClassName"] = class.into();
    spec
}

#[track_caller]
fn assert_refused(cluster: &Cluster, yaml: &str, complaint: &str) {
    assert_contains(&cluster.apply(yaml).expect_err(yaml), complaint);
}

#[test]
fn nonsense_in_a_group_or_a_template_is_refused() {
    let cluster = Cluster::without_muster();
    let policy = |policy| json!({"schedulingPolicy": policy});
    let provisioning = |rule| json!({"schedulingPolicy": {"basic": {}}, "provisioning": rule});
    let one_policy = "set exactly one of basic and gang";
    let too_few = "minCount in body should be greater than or equal to 1";
    for (spec, complaint) in [
        (json!({}), "schedulingPolicy: Required value"),
        (
            provisioning(json!({"className": "Not A Name"})),
            "className in body should match",
        ),
        (
            provisioning(json!({"enabled": false, "className": "a"})),
            "className has no use",
        ),
        (policy(json!({})), one_policy),
        (policy(json!({"gang": null})), one_policy),
        (
            policy(json!({"basic": {}, "gang": {"minCount": 1}})),
            one_policy,
        ),
        (policy(json!({"gang": {}})), "minCount: Required value"),
        (gang_spec(0), too_few),
        (policy(json!({"gang": {"minCount": -1}})), too_few),
        (
            gang_spec(1 << 31),
            "minCount in body should be less than or equal to",
        ),
        (policy(json!({"gang": {"minMember": 2}})), "unknown field"),
        (
            with_class(gang_spec(1), "Not A Name"),
            "priorityClassName in body should match",
        ),
        (
            with_class(gang_spec(1), &"p".repeat(254)),
            "priorityClassName: Too long",
        ),
    ] {
        for yaml in as_both_kinds("bad", spec) {
            assert_refused(&cluster, &yaml, complaint);
        }
    }
}

#[test]
fn a_workload_has_one_to_eight_templates_with_distinct_dns_labels() {
    let cluster = Cluster::without_muster();
    let nine = ["a", "b", "c", "d", "e", "f", "g", "h", "i"].map(|name| (name, 1));
    let with = |gangs: &[_]| object("Workload", "w", workload_spec(gangs));
    assert_refused(&cluster, &with(&[]), "should have at least 1 items");
    assert_refused(&cluster, &with(&nine), "must have at most 8 items");
    assert_refused(&cluster, &with(&[("a", 1), ("a", 2)]), "Duplicate value");
    for name in ["", "Upper", "dotted.name", "dash-"] {
        assert_refused(&cluster, &with(&[(name, 1)]), "name in body should match");
    }
    cluster.apply(&with(&nine[..8])).unwrap();
}

#[test]
fn a_group_name_must_fit_a_label() {
    let cluster = Cluster::without_muster();
    let group = |length| object("PodGroup", &"g".repeat(length), gang_spec(1));
    assert_refused(&cluster, &group(64), "at most 63 characters");
    cluster.apply(&group(63)).unwrap();

    let templates = workload_spec(&[("a", 1), ("workers", 1)]);
    let workload = |length| object("Workload", &"w".repeat(length), templates.clone());
    assert_refused(&cluster, &workload(56), "at most 63 characters");
    cluster.apply(&workload(55)).unwrap();
}

#[test]
fn only_the_minimum_may_change() {
    let cluster = Cluster::without_muster();
    let basic = json!({"schedulingPolicy": {"basic": {}}});
    let high = |min_count| with_class(gang_spec(min_count), "high");
    let accepted = [
        ("plain", gang_spec(2)),
        ("basic", basic.clone()),
        ("high", high(2)),
        ("plain", gang_spec(5)),
        ("high", high(1)),
    ];
    for (name, spec) in accepted {
        cluster
            .apply(&as_both_kinds(name, spec).join("\n"))
            .unwrap();
    }
    let (fixed_policy, fixed_class) = ("cannot change between", "priorityClassName is immutable");
    for (name, spec, complaint) in [
        ("plain", basic, fixed_policy),
        ("basic", gang_spec(2), fixed_policy),
        ("plain", high(5), fixed_class),
        ("high", gang_spec(1), fixed_class),
        ("high", with_class(gang_spec(1), "low"), fixed_class),
    ] {
        for yaml in as_both_kinds(name, spec) {
            assert_refused(&cluster, &yaml, complaint);
        }
    }
}

#[test]
fn status_has_no_defaults_and_one_condition_of_each_type() {
    let cluster = Cluster::without_muster();
    cluster.create(gang("g", 1));
    cluster.patch_status::<PodGroup>("g", json!({"phase": "Waiting"}));
    let status = cluster.kubectl(&["get", "mpg/g", "--output=jsonpath={.status}"]);
    assert_eq!(status, r#"{"phase":"Waiting"}"#);

    let condition = json!({
        "type": "PodGroupScheduled",
        "status": "True",
        "reason": "Scheduled",
        "message": "",
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    });
    let twice = json!({"status": {"conditions": [condition, condition]}}).to_string();
    let patch = [
        "patch",
        "mpg/g",
        "--subresource=status",
        "--type=merge",
        "-p",
        &twice,
    ];
    assert_contains(
        &cluster.try_kubectl(&patch, "").unwrap_err(),
        "Duplicate value",
    );
}

#[test]
fn kubectl_knows_the_short_names_the_category_and_the_fields() {
    let cluster = Cluster::without_muster();
    cluster.create(gang("g", 3));
    cluster.create(workload("w", &[("t", 1)]));
    assert_eq!(
        cluster.kubectl(&["get", "muster", "--output=name"]),
        cluster.kubectl(&["get", "mpg,mwl", "--output=name"]),
    );
    assert_eq!(
        cluster
            .kubectl(&["get", "muster", "--output=name"])
            .lines()
            .count(),
        2
    );
    assert_contains(
        &cluster.kubectl(&[
            "explain",
            "mwl.spec.podGroupTemplates.schedulingPolicy.gang",
        ]),
        "How many members must have room",
    );
}

#[test]
fn a_group_has_up_to_four_claims_each_with_one_source_and_they_never_change() {
    let cluster = Cluster::without_muster();
    let with = |claims: &[Value]| {
        let mut spec = gang_spec(1);
        spec["resourceClaims"] = claims.into();
        as_both_kinds("g", spec)
    };
    let named = |name| json!({"name": name, "resourceClaimName": "c"});
    let both = json!({"name": "a", "resourceClaimName": "c", "resourceClaimTemplateName": "t"});
    let five = ["a", "b", "c", "d", "e"].map(named);
    let refuses = |yamls: [String; 2], complaint| {
        yamls
            .iter()
            .for_each(|yaml| assert_refused(&cluster, yaml, complaint));
    };
    refuses(with(&five), "must have at most 4 items");
    refuses(with(&[named("a"), named("a")]), "Duplicate value");
    refuses(with(&[named("a.b")]), "name in body should match");
    refuses(with(&[json!({"name": "a"})]), "set exactly one");
    refuses(with(&[both]), "set exactly one");

    cluster.apply(&with(&five[..4]).join("\n")).unwrap();
    refuses(with(&five[1..]), "resourceClaims is immutable");
    refuses(
        as_both_kinds("g", gang_spec(1)),
        "resourceClaims is immutable",
    );
}

#[test]
fn topology_disruption_and_roles_are_checked() {
    let cluster = Cluster::without_muster();
    let with = |field: &str, value: Value| {
        let mut spec = gang_spec(1);
        spec[field] = value;
        as_both_kinds("g", spec)
    };
    let levels = |keys: &[&str]| {
        let levels = keys.iter().map(|key| json!({"key": key}));
        with(
            "schedulingConstraints",
            json!({"topology": Vec::from_iter(levels)}),
        )
    };
    cluster
        .apply(&levels(&["example.com/zone", "b", "c", "D_d"]).join("\n"))
        .unwrap();
    for (yamls, complaint) in [
        (
            levels(&["a", "b", "c", "d", "e"]),
            "must have at most 4 items",
        ),
        (levels(&["a", "a"]), "a key may be given only once"),
        (levels(&["not a label"]), "key in body should match"),
        (levels(&["a"]), "schedulingConstraints is immutable"),
        (
            with(
                "schedulingConstraints",
                json!({"topology": [{"key": "a", "mode": "Soft"}]}),
            ),
            "Unsupported value",
        ),
        (
            with("disruptionMode", json!({"single": {}, "all": {}})),
            "set exactly one of single and all",
        ),
        (
            with("preemptionPolicy", json!("Sometimes")),
            "Unsupported value",
        ),
    ] {
        yamls
            .iter()
            .for_each(|yaml| assert_refused(&cluster, yaml, complaint));
    }

    let mut spec = workload_spec(&[("a", 1), ("b", 1)]);
    spec["schedulingPolicy"] = json!({"gang": {"minGroupCount": 3}});
    assert_refused(
        &cluster,
        &object("Workload", "w", spec.clone()),
        "exceeds the number of podGroupTemplates",
    );
    spec["schedulingPolicy"]["gang"]["minGroupCount"] = 2.into();
    cluster
        .apply(&object("Workload", "w", spec.clone()))
        .unwrap();
    spec["podGroupTemplates"][1]["provisioning"] = json!({"enabled": false});
    assert_refused(
        &cluster,
        &object("Workload", "w", spec),
        "must have the same provisioning",
    );
}
