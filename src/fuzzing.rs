//! What must hold of each parser for any input. `just fuzz` looks for inputs that break it, and a
//! test replays those in `fuzz/inputs`.

use bytes::Bytes;
use serde_json::{Value, json};

use crate::api::{booking, protobuf, start};
use crate::cli::{default_settings, selector};
use crate::model::quantity::parse_millis;
use crate::model::{Attribute, Capacity, DeviceFacts};
use crate::planner::cel::{COST_LIMIT, Program};
use crate::providers::cluster_api::template;
use crate::runtime::nesting::Trimmer;
use crate::simulate::Simulation;

/// Panics if a parser mishandles the input.
pub type Check = fn(&[u8]);

/// Each with the name of its folder of inputs.
pub const PARSERS: [(&str, Check); 7] = [
    ("quantity", |input| as_text(input, quantity)),
    ("label-selector", |input| as_text(input, label_selector)),
    ("device-selector", |input| as_text(input, device_selector)),
    ("annotations", |input| as_text(input, annotations)),
    ("reply", reply),
    ("protobuf", pod_in_protobuf),
    ("manifests", manifests),
];

fn as_text(input: &[u8], check: fn(&str)) {
    std::str::from_utf8(input).into_iter().for_each(check);
}

fn quantity(text: &str) {
    let Ok(millis) = parse_millis(text) else {
        return;
    };
    assert_eq!(parse_millis(&format!("{millis}m")), Ok(millis));
    if let Ok(units) = text.parse::<f64>() {
        let error = (millis as f64 - units * 1000.0).abs();
        assert!(error <= 1.0 + units * 1e-9, "{text} is not {millis}m");
    }
}

fn label_selector(text: &str) {
    if let Ok(once) = selector::parse(text) {
        let twice = selector::parse(&format!("{text},{text}")).map(|own| own.requirements);
        assert_eq!(
            twice,
            Ok([&once.requirements[..], &once.requirements[..]].concat())
        );
    }
}

fn device_selector(text: &str) {
    let attributes = vec![
        ("s".into(), Attribute::Text("H100".into())),
        ("i".into(), Attribute::Int(3)),
        ("b".into(), Attribute::Bool(true)),
        ("v".into(), Attribute::Version("1.10.2".into())),
    ];
    let memory = Capacity {
        name: "m".into(),
        amount: 80_000 << 30,
        policy: None,
    };
    let device = DeviceFacts::new("d".into(), attributes, &[memory], false);
    if let Ok(program) = Program::compile(text) {
        assert!(program.evaluate(&device).1 <= COST_LIMIT);
    }
}

/// The text as a start record, as a booking, and as one of Cluster API's annotations on each line.
fn annotations(text: &str) {
    if let Some(record) = start::decode(text) {
        assert_eq!(start::decode(&start::encode(&record)), Some(record));
    }

    let keys = ["places", "consumed"].map(|key| format!("scheduling.muster.dev/{key}"));
    let record = booking::decode(&keys.map(|key| (key, text.to_owned())).into());
    let mut details = booking::Details::new();
    booking::encode(&record, &mut details);
    assert!(record.places.starts_with(&booking::decode(&details).places));

    let pairs = text.lines().filter_map(|line| line.split_once(' '));
    let pairs = pairs.map(|(key, value)| (format!("{}{key}", template::PREFIX), value));
    let owner = json!({"metadata": {"annotations": Value::from_iter(pairs)}});
    if let Ok(owner) = serde_json::from_value(owner) {
        drop(template::of(&owner, template::Infrastructure::default()));
    }
}

fn reply(input: &[u8]) {
    let trimmed = |size: usize| {
        let mut trimmer = Trimmer::default();
        let chunks = input.chunks(size.max(1)).map(Bytes::copy_from_slice);
        Vec::from_iter(chunks.flat_map(|chunk| trimmer.trim(chunk)))
    };
    let whole = trimmed(input.len());
    assert_eq!(trimmed(3), whole);
    let is_json = |text| serde_json::from_slice::<serde::de::IgnoredAny>(text).is_ok();
    if is_json(input) {
        let error = serde_json::from_slice::<Value>(&whole).err();
        assert!(is_json(&whole) && error.is_none_or(|why| !why.to_string().contains("recursion")));
    }
}

fn pod_in_protobuf(input: &[u8]) {
    drop(protobuf::Events::default().feed(input));
    if let Ok(json) = protobuf::to_json(input) {
        assert!(serde_json::from_slice::<Value>(&json).is_ok());
    }
}

/// This reaches the decoding of every watched kind, and the engine behind it.
fn manifests(input: &[u8]) {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    runtime.expect("a runtime").block_on(async {
        let defaults = default_settings(vec!["muster".into()], None, &Default::default());
        let (settings, extenders) = defaults.expect("the defaults");
        let mut simulation = Simulation::new("default").await;
        if simulation.read_bytes(input).is_ok() {
            drop(simulation.run(settings, extenders).await);
        }
    });
}

#[test]
fn each_parser_handles_the_inputs_that_are_kept_for_it() {
    for (name, check) in PARSERS {
        let folder = format!("{}/fuzz/inputs/{name}", env!("CARGO_MANIFEST_DIR"));
        for file in std::fs::read_dir(folder).unwrap() {
            let path = file.unwrap().path();
            println!("{}", path.display());
            check(&std::fs::read(path).unwrap());
        }
    }
}
