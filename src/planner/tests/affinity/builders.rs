//! Short ways to write terms, and random pods that have them.

use std::sync::Arc;

use proptest::prelude::*;
use proptest::sample::select;

use crate::model::{
    AffinityInfo, AffinityTerms, Amount, CPU, HOSTNAME_LABEL, Labels, NodeSpec, Operator, PodTerm,
    Requirement, Shape, Spread, Taint, Toleration,
};
use crate::planner::tests::builders::{labels, node, shape};

pub const HOST: &str = HOSTNAME_LABEL;
pub const ZONE: &str = "topology.kubernetes.io/zone";

/// The one namespace that has the label `team=x`. The other is `ns`.
pub const TEAM: &str = "team";

pub fn team_labels() -> Labels {
    labels(&[("team", "x")])
}

pub fn host(name: &str, zone: &str, cpu: Amount) -> NodeSpec {
    NodeSpec {
        labels: labels(&[(HOST, name), (ZONE, zone)]),
        ..node(name, &[(CPU, cpu)])
    }
}

pub fn is(key: &str, value: &str) -> Requirement {
    Requirement {
        key: key.into(),
        operator: Operator::In(vec![value.into()]),
    }
}

/// The pods of an app, in the namespace `ns`.
pub fn term(key: &str, app: &str) -> PodTerm {
    PodTerm {
        key: key.into(),
        labels: Some(vec![is("app", app)]),
        namespaces: vec!["ns".into()],
        namespace_labels: None,
    }
}

pub fn near(key: &str, app: &str) -> AffinityTerms {
    AffinityTerms {
        affinity: vec![term(key, app)],
        ..AffinityTerms::default()
    }
}

pub fn apart(key: &str, app: &str) -> AffinityTerms {
    AffinityTerms {
        anti_affinity: vec![term(key, app)],
        ..AffinityTerms::default()
    }
}

pub fn spread(key: &str, app: &str, edit: impl FnOnce(&mut Spread)) -> AffinityTerms {
    let mut spread = Spread {
        is_default: false,
        term: term(key, app),
        max_skew: 1,
        min_domains: 1,
        required: true,
        honors_affinity: true,
        honors_taints: false,
    };
    edit(&mut spread);
    AffinityTerms {
        spread: vec![spread],
        ..AffinityTerms::default()
    }
}

pub fn even(key: &str, app: &str) -> AffinityTerms {
    spread(key, app, |_| {})
}

/// A pod of one CPU in the namespace `ns`.
pub fn pod(app: &str, terms: AffinityTerms) -> Shape {
    shape(&[(CPU, 1)]).with_affinity(Some(Arc::new(AffinityInfo {
        namespace: "ns".into(),
        labels: labels(&[("app", app)]),
        terms: (terms != AffinityTerms::default()).then(|| terms.into()),
        ..AffinityInfo::default()
    })))
}

pub fn plain(app: &str) -> Shape {
    pod(app, AffinityTerms::default())
}

/// Named `n0`, `n1` and so on. A few lack a zone, or are tainted.
pub fn any_hosts(count: std::ops::Range<usize>) -> impl Strategy<Value = Vec<NodeSpec>> {
    let one = (
        select(&["a", "a", "a", "b", "b", "b", "c", ""][..]),
        select(&[1, 2, 2, 4][..]),
        0..8,
    );
    prop::collection::vec(one, count).prop_map(|nodes| {
        let build = |(index, (zone, cpu, taint)): (usize, (&str, Amount, i32))| {
            let mut node = host(&format!("n{index}"), zone, cpu);
            let labels = node.labels.iter().filter(|(_, value)| !value.is_empty());
            node.labels = labels.cloned().collect();
            node.taints
                .extend((taint == 0).then(|| Taint::no_schedule("special")));
            node
        };
        nodes.into_iter().enumerate().map(build).collect()
    })
}

fn any_term() -> impl Strategy<Value = PodTerm> {
    let (x, y) = (|| vec!["x".into()], || vec!["y".into()]);
    let operator = prop_oneof![
        6 => Just(Operator::In(x())),
        2 => Just(Operator::In(y())),
        2 => Just(Operator::Exists),
        1 => Just(Operator::NotIn(y())),
        1 => Just(Operator::DoesNotExist),
    ];
    (select(&[HOST, ZONE][..]), operator, 0..6).prop_map(|(key, operator, reach)| PodTerm {
        labels: Some(vec![Requirement {
            key: "app".into(),
            operator,
        }]),
        namespace_labels: (reach == 0).then(|| vec![is("team", "x")]),
        ..term(key, "")
    })
}

fn any_terms() -> impl Strategy<Value = AffinityTerms> {
    fn few<T: Strategy>(of: T) -> impl Strategy<Value = Vec<T::Value>> {
        let all = (
            prop::collection::vec(of, 2),
            select(&[0, 0, 0, 0, 1, 1, 1, 2][..]),
        );
        all.prop_map(|(all, kept)| all.into_iter().take(kept).collect())
    }
    let policies = (any::<bool>(), any::<bool>());
    let spread = (any_term(), 1..3u32, select(&[1, 1, 3][..]), 0..5, policies).prop_map(
        |(term, max_skew, min_domains, kind, (honors_affinity, honors_taints))| Spread {
            term: PodTerm {
                namespace_labels: None,
                ..term
            },
            max_skew,
            min_domains,
            required: kind > 0,
            honors_affinity,
            honors_taints,
            is_default: false,
        },
    );
    let preferred = few((-100..100, any_term()));
    (
        few(any_term()),
        few(any_term()),
        preferred,
        few(spread),
        0..3,
    )
        .prop_map(
            |(affinity, anti_affinity, preferred, spread, dropped)| AffinityTerms {
                // With both, most pods would fit nowhere.
                affinity: if dropped == 0 { Vec::new() } else { affinity },
                anti_affinity: if dropped == 1 {
                    Vec::new()
                } else {
                    anti_affinity
                },
                preferred,
                spread,
            },
        )
}

pub fn any_pod() -> impl Strategy<Value = Shape> {
    const APPS: &[&[(&str, &str)]] = &[
        &[("app", "x")],
        &[("app", "x")],
        &[("app", "y")],
        &[("app", "z")],
        &[],
    ];
    let app = select(APPS);
    (
        app,
        0..8,
        any_terms(),
        select(&[1, 1, 2][..]),
        0..8,
        any::<bool>(),
    )
        .prop_map(|(app, namespace, terms, cpu, zone, tolerates)| Shape {
            affinity: Some(Arc::new(AffinityInfo {
                namespace: if namespace == 0 { TEAM } else { "ns" }.into(),
                labels: labels(app),
                terms: (terms != AffinityTerms::default()).then(|| terms.into()),
                ..AffinityInfo::default()
            })),
            node_selector: labels(if zone == 0 { &[(ZONE, "a")] } else { &[] }),
            tolerations: Vec::from_iter(tolerates.then(|| Toleration {
                key: Some("special".into()),
                ..Toleration::default()
            })),
            ..shape(&[(CPU, cpu)])
        })
}
