//! The source keeps the shape that docs/architecture.md describes.
//!
//! Each rule is also shown a planted fault, so that a rule that has stopped seeing fails too.

mod imports;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use imports::{Segments, Source, Target};

/// What each of the lower layers may use. The rest only may not form a cycle.
const LAYERS: [(&str, &[&str]); 4] = [
    ("model", &[]),
    ("api", &["model"]),
    ("planner", &["model"]),
    ("engine", &["model", "planner"]),
];

const PURE_LAYERS: [&str; 3] = ["model", "planner", "engine"];

/// Clients, `async`, clocks and I/O.
const IMPURE: [&str; 16] = [
    "async",
    "eprintln",
    "futures",
    "hyper",
    "jiff::Timestamp::now",
    "kube",
    "println",
    "std::env",
    "std::fs",
    "std::io",
    "std::net",
    "std::process",
    "std::thread",
    "std::time::Instant",
    "std::time::SystemTime",
    "tokio",
];

/// The parts of `Engine` itself, which see every component.
const ROUTERS: [&str; 2] = ["routing", "snapshot"];

const PLANTED: [(&str, &str); 7] = [
    ("api/names.rs", "use crate::engine::Effect;"),
    ("model/time.rs", "fn f() { std::time::Instant::now(); }"),
    ("planner/gang.rs", "async fn f() {}"),
    ("engine/settings.rs", "fn f() { vec![kube::Api::all()]; }"),
    ("engine/gangs/gang.rs", "use crate::engine::binder::Binder;"),
    ("engine/gangs/gang.rs", "use crate::engine::Engine;"),
    ("engine/binder/mod.rs", "impl super::gangs::Gangs {}"),
];

#[track_caller]
fn check(rule: fn(&Source) -> Vec<String>, planted: &[&str]) {
    static SOURCE: LazyLock<Source> = LazyLock::new(|| Source::read(&[]));
    static FAULTY: LazyLock<Source> = LazyLock::new(|| Source::read(&PLANTED));
    let faults = rule(&SOURCE);
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
    let found = rule(&FAULTY);
    for fault in planted {
        assert!(found.iter().any(|it| it == fault), "{fault}: {found:#?}");
    }
}

fn segments(path: &str) -> Segments {
    path.split("::").map(String::from).collect()
}

fn describe((from, _, path): &(Segments, Target, String)) -> String {
    format!("{} uses {path}", from.join("::"))
}

fn breaks_layers(from: &[String], target: &Target) -> Option<bool> {
    let layer = from.first()?.as_str();
    Some(match target {
        Target::Module(to) => {
            let (_, below) = LAYERS.iter().find(|(name, _)| *name == layer)?;
            let used = to.first()?.as_str();
            used != layer && !below.contains(&used)
        }
        Target::Foreign(to) => {
            PURE_LAYERS.contains(&layer) && IMPURE.iter().any(|it| to.starts_with(&segments(it)))
        }
    })
}

#[test]
fn a_layer_uses_only_those_below_and_the_pure_ones_do_no_io() {
    let rule = |source: &Source| {
        let uses = source.uses.iter();
        let faults = uses.filter(|(from, to, _)| breaks_layers(from, to) == Some(true));
        faults.map(describe).collect()
    };
    let planted = [
        "api::names uses crate::engine::Effect",
        "model::time uses std::time::Instant::now",
        "planner::gang uses async",
        "engine::settings uses kube::Api::all",
    ];
    check(rule, &planted);
}

/// The two modules of one folder that the user and the used are in. There are none if a module uses
/// its parent's own items, as it does where a folder spreads one type's methods over its files.
fn siblings<'a>(from: &'a [String], target: &'a Target) -> Option<[&'a [String]; 2]> {
    let Target::Module(to) = target else {
        return None;
    };
    let fork = from.iter().zip(to).position(|(a, b)| a != b)?;
    Some([&from[..=fork], &to[..=fork]])
}

fn cycles(source: &Source) -> Vec<String> {
    let mut graph = BTreeMap::<&[String], BTreeSet<&[String]>>::new();
    for [from, to] in (source.uses.iter()).filter_map(|(from, to, _)| siblings(from, to)) {
        graph.entry(from).or_default().insert(to);
    }
    let leads_back = |[from, to]: [&[String]; 2]| {
        let (mut seen, mut next) = (BTreeSet::new(), vec![to]);
        while let Some(module) = next.pop() {
            let used = graph.get(module).into_iter().flatten().copied();
            next.extend(used.filter(|it| seen.insert(*it)));
        }
        seen.contains(from)
    };
    let uses = source.uses.iter();
    let faults = uses.filter(|(from, to, _)| siblings(from, to).is_some_and(leads_back));
    faults.map(describe).collect()
}

#[test]
fn no_modules_use_each_other_in_a_circle() {
    let planted = "engine::gangs::gang uses crate::engine::binder::Binder";
    check(cycles, &[planted]);
}

/// `Engine` would give a component all the others.
#[test]
fn no_component_uses_the_engine() {
    let rule = |source: &Source| {
        let engine = Target::Module(segments("engine"));
        let faults = source.uses.iter().filter(|(from, to, _)| match &from[..] {
            [layer, part, ..] if layer == "engine" => *to == engine && !ROUTERS.contains(&&**part),
            _ => false,
        });
        faults.map(describe).collect()
    };
    check(rule, &["engine::gangs::gang uses crate::engine::Engine"]);
}

/// A method call names no module, so methods that one component gave another's type would hide a
/// dependency from the other rules.
#[test]
fn a_component_has_all_its_methods() {
    let rule = |source: &Source| {
        let strays = (source.inherent_impls.iter()).filter(|(at, owner)| match &owner[..] {
            [layer, _, ..] if layer == "engine" => !at.starts_with(&owner[..2]),
            _ => false,
        });
        strays
            .map(|(at, owner)| format!("{} extends {}", at.join("::"), owner.join("::")))
            .collect()
    };
    check(rule, &["engine::binder extends engine::gangs"]);
}
