//! In `simulate`.

use std::path::Path;

use muster::unstable::sandbox::FakeNode;

use super::*;

/// What `simulate -o json` says, with the example's config file or with these profiles.
fn simulate(program: &Path, profile: Option<Value>, objects: &[Value]) -> Value {
    let directory = tempfile::tempdir().unwrap();
    let example = std::fs::read_to_string(project_file("examples/plugins/config.yaml")).unwrap();
    let wat = project_file("examples/plugins/same_digit.wat");
    let example = (example.replace("http://127.0.0.1:8888", &start_extender()))
        .replace("same_digit.wat", &json!(wat).to_string());
    let config = profile.map_or(example, |own| json!({"profiles": [own]}).to_string());
    let input = json!({"kind": "List", "items": objects}).to_string();
    std::fs::write(directory.path().join("config"), config).unwrap();
    std::fs::write(directory.path().join("in.json"), input).unwrap();
    let mut command = Command::new(program);
    command.args(["simulate", "--config=config", "-f", "in.json", "-o", "json"]);
    command
        .args(["rust", "wasm", "extender", "muster"].map(|own| format!("--scheduler-name={own}")));
    let output = command.current_dir(&directory).output().unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr);
    serde_json::from_slice(&output.stdout).expect(&complaint)
}

fn muster() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_muster"))
}

/// More nodes than one batch, and more pods of some digits than their nodes take.
fn crowd(scheduler: &str) -> Vec<Value> {
    let names = (0..280).map(|index| format!("node-{}-{}", index / 7, index % 7));
    let names = names.chain((0..10).map(|digit| format!("spare-{digit}")));
    let nodes = names.map(|name| json!(FakeNode::new(name).cpu(1).build()));
    let pods = (0..100).map(|index| format!("pod-{index}"));
    let pods = pods
        .chain((0..40).map(|index| format!("more-{index}-3")))
        .chain(["lone".into()]);
    let spec = json!({"schedulerName": scheduler});
    Vec::from_iter(
        nodes.chain(pods.map(|name| json!(pod(&name).cpu(1).spec(spec.clone()).into_object()))),
    )
}

/// A gang that any of three racks holds, and whose first member ends in 0.
fn racks(scheduler: &str) -> Vec<Value> {
    let nodes = ["a1", "a2", "b3", "b4", "b0", "c5", "c6"];
    let nodes =
        nodes.map(|name| json!(FakeNode::new(name).cpu(1).label("rack", &name[..1]).build()));
    let topology = json!({"schedulingConstraints": {"topology": [{"key": "rack"}]}});
    let spec = json!({"schedulerName": scheduler});
    let pods = ["g-10", "g-20"]
        .map(|name| json!(pod(name).group("g").cpu(1).spec(spec.clone()).into_object()));
    [
        &nodes[..],
        &pods,
        &[json!(gang("g", 2).spec(topology).into_object())],
    ]
    .concat()
}

fn places(outcome: &Value) -> Vec<(&str, &str)> {
    let all = outcome["placements"].as_array().unwrap().iter();
    let mut places = Vec::from_iter(
        all.map(|own| (own["pod"].as_str().unwrap(), own["node"].as_str().unwrap())),
    );
    places.sort_unstable();
    places
}

#[test]
fn rust_wasm_and_the_extender_place_alike() {
    let program = example_scheduler();
    let [rust, wasm, extender, plain] =
        ["rust", "wasm", "extender", "muster"].map(|own| simulate(&program, None, &crowd(own)));
    let placed = places(&rust);
    assert_eq!(placed.len(), 141);
    assert_eq!(placed, places(&wasm));
    assert_eq!(placed, places(&extender));
    assert_ne!(placed, places(&plain));
    for (pod, node) in placed.iter().filter(|(pod, _)| pod.starts_with("pod")) {
        let digit = pod.chars().last().unwrap();
        assert!(
            node.starts_with("node") && (digit > '6' || node.ends_with(digit)),
            "{pod} on {node}"
        );
    }

    for (scheduler, rack) in [("rust", 'b'), ("wasm", 'b'), ("muster", 'a')] {
        let outcome = simulate(&program, None, &racks(scheduler));
        assert!(places(&outcome)[0].1.starts_with(rack), "{outcome}");
    }
}

/// Two groups that could take the pod, of which the filter refuses the preferred one.
pub(super) fn groups() -> [Value; 2] {
    [("spare", 10), ("usual", 0)].map(|(name, priority)| {
        json!({
            "apiVersion": "scheduling.muster.dev/v1alpha1",
            "kind": "NodeGroup",
            "metadata": {"name": name},
            "spec": {
                "maxSize": 1,
                "priority": priority,
                "template": {"allocatable": {"cpu": "4", "pods": "9"}},
                "provider": {"simulated": {"bootSeconds": 0}},
            },
        })
    })
}

#[test]
fn a_guests_filter_decides_what_is_bought_and_an_extender_is_asked_once_it_is_there() {
    let program = example_scheduler();
    for (scheduler, pod_name, group) in [
        ("wasm", "pod-1", "usual"),
        ("rust", "pod-1", "usual"),
        ("extender", "lone", "spare"),
    ] {
        let pod = pod(pod_name)
            .cpu(1)
            .spec(json!({"schedulerName": scheduler}));
        let outcome = simulate(
            &program,
            None,
            &[&groups()[..], &[json!(pod.into_object())]].concat(),
        );
        assert_eq!(
            outcome["purchases"].as_array().unwrap().len(),
            1,
            "{outcome}"
        );
        assert_eq!(outcome["purchases"][0]["nodeGroup"], group, "{outcome}");
        assert_eq!(places(&outcome).len(), 1, "{outcome}");
    }
}

#[test]
#[ignore = "needs clang and lld"]
fn with_tools_the_guest_in_c_places_as_the_one_in_wat_does() {
    let directory = tempfile::tempdir().unwrap();
    let built = directory.path().join("same_digit.wasm");
    let mut clang = Command::new("clang");
    clang.args([
        "--target=wasm32",
        "-O2",
        "-nostdlib",
        "-mbulk-memory",
        "-Wl,--no-entry",
        "-o",
    ]);
    let status = clang
        .arg(&built)
        .arg(project_file("examples/plugins/same_digit.c"))
        .status();
    assert!(status.unwrap().success());
    for objects in [crowd("wasm"), racks("wasm")] {
        let [c, wat] = [
            built.clone(),
            project_file("examples/plugins/same_digit.wat"),
        ]
        .map(|file| simulate(muster(), Some(wasm_profile("wasm", file)), &objects));
        assert!(!places(&c).is_empty());
        assert_eq!(c, wat);
    }
}
