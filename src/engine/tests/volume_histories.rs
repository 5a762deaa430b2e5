//! Random histories of restarts, lagging watches and failed writes around gangs with volumes.

use std::time::Duration;

use proptest::prelude::*;

use super::storage::{ZONE, at};
use super::world::World;
use crate::engine::ClaimOutcome;
use crate::model::StorageKind;
use crate::planner::tests::builders::seeded;

const SECOND: Duration = Duration::from_secs(1);

/// One step of the world. A binding may be in flight only if its whole gang has its volumes.
fn checked_step(world: &mut World) -> bool {
    world.decide();
    for binding in &world.in_flight {
        let (name, claims) = (binding.pod.key.name.as_str(), &world.store.claims);
        let mut gang = claims.iter().filter(|(claim, _)| claim[..1] == name[..1]);
        assert!(
            gang.all(|(_, claim)| claim.bound_to().is_some()),
            "{name} is early"
        );
        let volume = &world.store.volumes[claims[name].bound_to().unwrap().as_str()];
        assert!(
            volume.reaches(&world.nodes[binding.node.as_str()]),
            "{name} is misplaced"
        );
    }
    world.step()
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn gangs_start_whole_whatever_befalls_their_volumes(moves in prop::collection::vec(0..14usize, 0..60)) {
        let nodes = ["a1", "a2", "a3", "a4", "a5", "a6", "a7"];
        let mut world = World::with_storage(&nodes);
        (0..4).for_each(|index| world.add_volume(&format!("v{index}"), at(ZONE, "a"), |_| {}));
        for (name, size, class) in [("f", 2, "local"), ("g", 3, "disk"), ("h", 2, "local")] {
            world.add_gang_with_volumes(name, size, class);
        }
        for chosen in moves {
            let waiting = world.unprovisioned().pop();
            match (chosen, waiting) {
                (0, _) => world.restart(),
                (1, _) => world.lag(StorageKind::Claim),
                (2, _) => world.lag(StorageKind::Volume),
                (3, _) => world.catch_up(),
                (4, _) => world.now = world.now + 2 * SECOND,
                (5 | 6, _) => world.store.faults.push_back((ClaimOutcome::Unknown("lost".into()), chosen == 5)),
                (7, Some(claim)) => world.edit_volume_claim(&claim, |claim| claim.selected_node = None),
                (8, Some(claim)) => world.provision_in(&claim, "a"),
                _ => _ = checked_step(&mut world),
            }
        }
        world.catch_up();
        world.store.faults.clear();
        for _ in 0..5 {
            while checked_step(&mut world) {}
            world.unprovisioned().iter().for_each(|claim| world.provision_in(claim, "a"));
            world.now = world.now + 31 * SECOND;
        }
        prop_assert_eq!((world.bound(""), world.engine.cluster.hold_count()), (7, 0));
        prop_assert_eq!(world.store.volumes.values().filter(|volume| volume.claim.is_some()).count(), 7);
    }
}
