//! The allocator against brute force.

use proptest::prelude::*;

use super::builders::{cluster, cores, kinds, memory, plan, pod};
use crate::model::{
    Amount, Attribute, Capacity, Count, Device, DeviceFacts, DeviceOption, Pick, Reach, Slice,
};
use crate::planner::tests::builders::{DRIVER, device, need, seeded, slice};

/// A device of the random cases: its node, its kind, the cores it takes of its pool's 4, and whether
/// it is shared out in parts of 4.
type Spec = (Option<usize>, i64, Amount, bool);

/// A member of the random cases: the kinds it accepts, how many devices, and what part of a shared one.
type Want = (Vec<i64>, u32, Amount);

fn is_sound(devices: &[Spec], uses: &[(usize, Amount)]) -> bool {
    let uses_of = |device| uses.iter().filter(move |(own, _)| *own == device);
    let is_within = |(index, (.., shared)): (usize, &Spec)| {
        if *shared {
            uses_of(index).map(|(_, part)| part).sum::<Amount>() <= 4
        } else {
            uses_of(index).count() <= 1
        }
    };
    let cores = |home| {
        devices
            .iter()
            .enumerate()
            .filter(|(index, spec)| spec.0 == home && uses_of(*index).count() > 0)
            .map(|(_, spec)| spec.2)
            .sum::<Amount>()
    };
    devices.iter().enumerate().all(is_within)
        && [None, Some(0), Some(1)]
            .into_iter()
            .all(|home| cores(home) <= 4)
}

fn can_all_be_served(devices: &[Spec], wants: &[Want], uses: &[(usize, Amount)]) -> bool {
    let Some(((kinds, count, part), rest)) = wants.split_first() else {
        return true;
    };
    let sets = (0u32..1 << devices.len()).filter(|set| set.count_ones() == *count);
    sets.map(|set| {
        (0..devices.len())
            .filter(|index| set & (1 << index) != 0)
            .collect::<Vec<_>>()
    })
    .any(|set| {
        let on = |node| {
            set.iter().all(|index| {
                devices[*index].0.is_none_or(|home| home == node)
                    && kinds.contains(&devices[*index].1)
            })
        };
        let uses: Vec<_> = uses
            .iter()
            .copied()
            .chain(set.iter().map(|index| (*index, *part)))
            .collect();
        (on(0) || on(1)) && is_sound(devices, &uses) && can_all_be_served(devices, rest, &uses)
    })
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn nothing_is_over_allocated_and_a_gang_is_served_exactly_when_it_can_be(
        devices in prop::collection::vec((prop::option::weighted(0.7, 0..2usize), 0..3i64, 0..3i128, prop::bool::weighted(0.2)), 2..8),
        wants in prop::collection::vec((prop::collection::vec(0..3i64, 1..4), 1..3u32, 1..4i128), 1..4),
    ) {
        let build = |(index, (_, kind, amount, shared)): (usize, &Spec)| {
            let capacities = vec![Capacity { name: "memory".into(), amount: 4, policy: None }];
            let facts = DeviceFacts::new(DRIVER.into(), vec![("kind".into(), Attribute::Int(*kind))], &capacities, *shared);
            Device { facts, capacities, counters: vec![cores(*amount)], ..device(&index.to_string()) }
        };
        let pool = |(home, name): (Option<usize>, Option<&str>)| {
            let own = devices.iter().enumerate().filter(|(_, spec)| spec.0 == home).map(build);
            Slice { counters: vec![cores(4)], ..slice(name.unwrap_or("net"), name, own) }
        };
        let mut cluster = cluster([(None, None), (Some(0), Some("a")), (Some(1), Some("b"))].map(pool));
        let member = |(accepted, count, part): &Want| {
            let list = accepted.iter().map(i64::to_string).collect::<Vec<_>>().join(", ");
            pod([need(DeviceOption { count: Count::Exactly(*count), capacity: memory(*part).capacity, ..kinds(&list) })])
        };
        let placed = plan(&mut cluster, &wants.iter().map(member).collect::<Vec<_>>());
        prop_assert_eq!(placed.is_ok(), can_all_be_served(&devices, &wants, &[]));

        let mut uses = Vec::new();
        for (node, picks) in placed.iter().flatten() {
            for Pick { allocated, device } in picks {
                prop_assert!(device.reach == Reach::All || device.reach == Reach::Node(node.into()));
                uses.push((device.name.parse().unwrap(), allocated.share.as_ref().map_or(0, |share| share[0].1)));
            }
        }
        prop_assert!(is_sound(&devices, &uses));
        prop_assert!(placed.is_err() || uses.len() == wants.iter().map(|(_, count, _)| *count as usize).sum::<usize>());
    }
}
