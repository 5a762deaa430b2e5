//! The planner against trying every node and volume.

use proptest::prelude::*;

use super::builders::{HOST, Scene, among, host, mounting, need, volume};
use crate::model::{Amount, Mounts, Source};
use crate::planner::tests::builders::seeded;

/// A volume's size, and a bit for each node that it reaches.
type Free = (Amount, u8);

/// Tries every node for each pod, and every volume for each of its claims. A node has CPUs and slots left.
fn can_place(pods: &[&Vec<Amount>], nodes: &mut [(Amount, u32)], free: &mut Vec<Free>) -> bool {
    fn bind(
        claims: &[Amount],
        node: usize,
        free: &mut Vec<Free>,
        then: &mut dyn FnMut(&mut Vec<Free>) -> bool,
    ) -> bool {
        let Some((size, rest)) = claims.split_first() else {
            return then(free);
        };
        (0..free.len()).any(|at| {
            let volume = free.remove(at);
            let works =
                volume.0 >= *size && volume.1 >> node & 1 == 1 && bind(rest, node, free, then);
            free.insert(at, volume);
            works
        })
    }
    let Some((claims, rest)) = pods.split_first() else {
        return true;
    };
    (0..nodes.len()).any(|node| {
        let (cpu, slots) = nodes[node];
        let Some(left) = slots.checked_sub(claims.len() as u32).filter(|_| cpu > 0) else {
            return false;
        };
        nodes[node] = (cpu - 1, left);
        let works = bind(claims, node, free, &mut |free| can_place(rest, nodes, free));
        nodes[node] = (cpu, slots);
        works
    })
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn a_gang_gets_volumes_exactly_if_some_choice_gives_it_them(
        mut nodes in prop::collection::vec((1..4i128, 1..5u32), 3),
        mut free in prop::collection::vec((1..4i128, 1..8u8), 2..7),
        members in prop::collection::btree_map(prop::collection::vec(1..4i128, 1..3), 1..3u32, 1..4),
    ) {
        let names = ["a0", "a1", "a2"];
        let volumes = free.iter().enumerate().map(|(index, (size, reach))| {
            let reached = Vec::from_iter((0..3).filter(|node| reach >> node & 1 == 1).map(|node| names[node]));
            volume(&index.to_string(), *size, among(HOST, &reached))
        });
        let mut scene = Scene::of(names.iter().zip(&nodes).map(|(name, (cpu, _))| host(name, *cpu)), volumes);
        for (name, (_, slots)) in names.iter().zip(&nodes) {
            scene.cluster.set_attach_limits(&(*name).into(), vec![("csi".into(), *slots)]);
        }
        let gang = Vec::from_iter(members.iter().map(|(sizes, count)| {
            let (needs, own) = (sizes.iter().copied().map(need).collect(), vec!["csi".into(); sizes.len()]);
            (mounting(Mounts { needs, own, ..Mounts::default() }), *count)
        }));
        let pods = Vec::from_iter(members.iter().flat_map(|(sizes, count)| vec![sizes; *count as usize]));
        let fits = can_place(&pods, &mut nodes, &mut free);

        let (ask, before) = (scene.ask(&gang), scene.cluster.snapshot());
        let mut trial = scene.cluster.trial();
        let outcome = scene.planner.plan(&mut trial, &ask);
        prop_assert_eq!(outcome.is_ok(), fits);
        prop_assert!(outcome.err().is_none_or(|shortfall| shortfall.proved));
        let mut taken = Vec::new();
        for (index, pick) in trial.volume_picks().iter().enumerate() {
            let ((node, need), Some(Source::Existing(volume))) = (trial.volume_need(index), &pick.source) else {
                panic!("{pick:?}");
            };
            let (size, reach) = free[volume.name.parse::<usize>().unwrap()];
            prop_assert!(size >= need.request.size && reach >> node.0 & 1 == 1 && !taken.contains(&volume));
            taken.push(volume);
        }
        prop_assert_eq!(taken.len(), if fits { pods.iter().map(|sizes| sizes.len()).sum() } else { 0 });
        drop(trial);
        prop_assert!(scene.cluster.snapshot() == before);
    }
}
