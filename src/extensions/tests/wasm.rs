//! Guests that keep the rules, and guests that break them.

use super::*;
use crate::model::{CPU, Class, Cluster, Labels, ObjectKey, Resources};
use crate::planner::tests::builders::{labels, node, shape};
use crate::planner::{Extension, PodFacts};

/// Its input goes to 4096, and 1024 is free for answers.
fn guest(reads: &str, rest: &str) -> String {
    format!(
        r#"(module {rest}
          (memory (export "memory") 1)
          (data (i32.const 0) "\{:02x}\00\00\00{reads}")
          (func (export "muster_abi") (result i32) (i32.const 1))
          (func (export "muster_reads") (result i32) (i32.const 0))
          (func (export "muster_buffer") (param i32) (result i32) (i32.const 4096)))"#,
        reads.len()
    )
}

fn hook(name: &str, body: &str) -> String {
    format!(
        r#"(func (export "muster_{name}") (param $in i32) (param $count i32) (result i32) {body})"#
    )
}

fn start(wat: &str, fields: &str) -> Result<Arc<dyn Extension>, String> {
    let profiles = profile_with(&format!("{{name: x, wasm: {{file: x.wat}}, {fields}}}"));
    let (profiles, _) = load(&profiles, &[("x.wat", wat)], &Registry::default())?;
    Ok(profiles[0].plugins[0].extension.clone())
}

/// Node `i` has the label `rack`, with the value `i / per_rack`.
fn cluster(nodes: usize, per_rack: usize) -> Cluster {
    let mut cluster = Cluster::default();
    for index in 0..nodes {
        let mut spec = node(&format!("n{index}"), &[(CPU, 77)]);
        spec.labels = labels(&[("rack", &(index / per_rack).to_string())]);
        cluster.put_node(spec);
    }
    cluster
}

fn scores(guest: &dyn Extension, class: &str, cluster: &Cluster) -> Result<Vec<u32>, String> {
    let (class, nodes) = (Class::from(class.as_bytes()), || {
        cluster.nodes().map(|own| own.1)
    });
    guest.prepare(&class, &mut nodes(), true)?;
    nodes().map(|node| guest.score(&class, node)).collect()
}

/// Scores each node with the number of the call, and traps on a class of one byte.
fn counter(reads: &str) -> Arc<dyn Extension> {
    let body = "(global.set $calls (i32.add (global.get $calls) (i32.const 1)))
        (if (i32.eq (i32.load (local.get $in)) (i32.const 1)) (then unreachable))
        (loop $next
          (i32.store offset=1020 (i32.mul (local.get $count) (i32.const 4)) (global.get $calls))
          (br_if $next (local.tee $count (i32.sub (local.get $count) (i32.const 1)))))
        (i32.const 1024)";
    let rest = format!(
        "(global $calls (mut i32) (i32.const 0)) {}",
        hook("score", body)
    );
    start(&guest(reads, &rest), "").unwrap()
}

#[test]
fn nodes_go_in_batches_and_none_is_asked_about_twice() {
    let (guest, cluster) = (counter("node.name"), cluster(600, 1));
    let calls = [[1; 256].as_slice(), &[2; 256], &[3; 88]].concat();
    assert_eq!(scores(&*guest, "first", &cluster), Ok(calls.clone()));
    assert_eq!(scores(&*guest, "first", &cluster), Ok(calls));
    assert_eq!(scores(&*guest, "second", &cluster).unwrap()[0], 4);
}

#[test]
fn nodes_that_are_alike_in_what_a_guest_reads_share_an_answer() {
    let (guest, mut cluster) = (counter("node.label:rack"), cluster(600, 40));
    assert_eq!(scores(&*guest, "class", &cluster), Ok(vec![1; 600]));
    cluster.occupy(&"n0".into(), &shape(&[(CPU, 5)]));
    assert_eq!(scores(&*guest, "class", &cluster), Ok(vec![1; 600]));
}

#[test]
fn a_score_follows_the_amounts_that_it_reads() {
    // After an empty class come two values of 4 + 8 bytes.
    let free = "(i32.store (i32.const 1024) (i32.wrap_i64 (i64.sub
        (i64.load offset=8 (local.get $in)) (i64.load offset=20 (local.get $in))))) (i32.const 1024)";
    let wat = guest(
        "node.allocatable:cpu node.requested:cpu",
        &hook("score", free),
    );
    let (guest, mut cluster) = (start(&wat, "").unwrap(), cluster(1, 1));
    assert_eq!(scores(&*guest, "", &cluster), Ok(vec![77]));
    cluster.occupy(&"n0".into(), &shape(&[(CPU, 5)]));
    assert_eq!(scores(&*guest, "", &cluster), Ok(vec![72]));
}

#[test]
fn without_a_classifier_the_class_is_what_it_reads_of_the_pod() {
    let guest = counter("pod.namespace pod.label:a pod.label:b pod.request:cpu");
    let labels: Labels = labels(&[("a", "x"), ("c", "y")]);
    let class = guest.classify(PodFacts {
        key: &ObjectKey::new("ns", "unread"),
        labels: &labels,
        requests: &Resources::from_iter([(CPU, 258)]),
    });
    let expected = b"\x02\0\0\0ns\x01\0\0\0x\xff\xff\xff\xff\x08\0\0\0\x02\x01\0\0\0\0\0\0";
    assert_eq!(class, Ok(Some(expected.as_slice().into())));
}

#[test]
fn a_guest_starts_afresh_after_a_fault() {
    let (guest, cluster) = (counter("node.name"), cluster(1, 1));
    assert_eq!(scores(&*guest, "first", &cluster), Ok(vec![1]));
    assert_fails(scores(&*guest, "!", &cluster), "it trapped");
    assert_eq!(scores(&*guest, "second", &cluster), Ok(vec![1]));
}

#[test]
fn each_way_of_breaking_the_rules_has_its_reason() {
    let answer = |word: u32| format!("(i32.store (i32.const 1024) (i32.const {word}))");
    let not_text = "(i64.store (i32.const 1024) (i64.const 0xff00000001))";
    for (name, body, complaint) in [
        ("score", "unreachable".into(), "it trapped"),
        ("score", "(loop $ever (br $ever))".into(), "ran out of fuel"),
        (
            "score",
            "(drop (memory.grow (i32.const 256)))".into(),
            "past its memoryMiB",
        ),
        (
            "score",
            "(drop (call 0 (i32.const 0) (i32.const 0)))".into(),
            "it trapped",
        ),
        (
            "score",
            "(return (i32.const 65534))".into(),
            "outside its memory",
        ),
        (
            "score",
            "(return (i32.const -1))".into(),
            "outside its memory",
        ),
        ("score", answer(101), "the score 101"),
        ("filter", answer(5000), "a value of 5000 bytes"),
        ("filter", not_text.into(), "not UTF-8"),
    ] {
        let wat = guest(
            "node.name",
            &hook(name, &format!("{body} (i32.const 1024)")),
        );
        let guest = start(&wat, "").unwrap();
        assert_fails(scores(&*guest, "class", &cluster(1, 1)), complaint);
    }
}

#[test]
fn a_guest_that_cannot_work_is_refused_at_the_start() {
    let score = hook("score", "(i32.const 1024)");
    let good = guest("node.name", &score);
    let beside = |more: &str| guest("", &format!("{more} {score}"));
    for (wat, complaint) in [
        ("(module".into(), "is no WebAssembly"),
        (
            beside(r#"(import "wasi" "fd_write" (func))"#),
            "imports wasi.fd_write",
        ),
        (
            beside("(func $spin (loop $ever (br $ever))) (start $spin)"),
            "out of fuel",
        ),
        (
            good.replace("(i32.const 1))", "(i32.const 2))"),
            "version 2 of the ABI",
        ),
        (
            good.replace("muster_buffer", "buffer"),
            "muster_buffer is missing",
        ),
        (
            good.replace("(param $count i32)", ""),
            "muster_score is missing, or of the wrong type",
        ),
        (good.replace(r#""memory") 1"#, r#""memory") 257"#), "memory"),
        (guest("node.taints", &score), r#"reads "node.taints""#),
        (guest("node.name", ""), "exports none of"),
    ] {
        assert_fails(start(&wat, ""), complaint);
    }
    assert_fails(
        start(&good, "args: {a: 1}"),
        "does not export muster_configure",
    );
    let echo = beside(&hook("configure", "(local.get $in)"));
    assert_fails(start(&echo, "args: {a: 1}"), r#"refuses its args: {"a":1}"#);
}
