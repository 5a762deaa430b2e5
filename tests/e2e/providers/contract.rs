//! What every provider promises.

use muster::unstable::model::ProviderChange::{self, Create, Destroy, Grow, Shrink};
use muster::unstable::model::{Instance, InstanceState};
use serde_json::Value;

use super::rig::{Group, Rig, assert_refused, assert_unknown, remove};

/// `backend` makes an empty group of that name, which never has more instances than the stock, and
/// gives its `spec.provider`.
pub fn check(rig: &Rig, backend: impl Fn(&str, usize) -> Value) {
    let group = |stock| rig.group(|name| backend(name, stock));
    growing_is_absolute(group(10));
    shrinking_costs_no_instance(group(2));
    removal_takes_exactly_those_named(group(10));
    removal_works_during_a_stockout(group(3));
    a_stranger_is_never_removed(group(10), group(10));
    a_group_that_is_not_made_on_demand_stays(group(10));

    cut_short_at_each_write(rig, group, 2, |_| Grow { to: 6 }, 6);
    cut_short_at_each_write(rig, group, 2, |_| Shrink { to: 2 }, 2);
    cut_short_at_each_write(rig, group, 4, |all| remove(&all[2..]), 2);
    cut_short_at_each_write(rig, group, 2, |all| remove(&all[1..]), 3);
}

fn growing_is_absolute(mut group: Group) {
    let status = group.inspect();
    assert_eq!(
        (status.absent, status.size, status.instances),
        (false, 0, vec![])
    );
    assert_eq!(status.template.unwrap().allocatable.cpu, 4000);
    for to in [3, 3, 1, 0] {
        group.change(Grow { to }).unwrap();
        assert_eq!(group.inspect().size, 3);
    }
    let instances = group.settled(3);
    group.restart();
    assert_eq!(group.grown(3, 3), instances);

    let beyond = group.inspect().max_size.unwrap() + 1;
    assert_refused(group.change(Grow { to: beyond }), "maximum");
    assert_eq!(group.inspect().size, 3);
}

fn shrinking_costs_no_instance(mut group: Group) {
    let instances = group.grown(5, 2);
    for (to, size) in [(7, 5), (3, 3), (3, 3), (2, 2)] {
        group.change(Shrink { to }).unwrap();
        assert_eq!(group.inspect().size, size);
        assert_refused(group.change(Shrink { to: 1 }), "would cost");
        assert_eq!(group.inspect().size, size);
    }
    assert_eq!(group.settled(2), instances);
}

fn removal_takes_exactly_those_named(mut group: Group) {
    let all = group.grown(4, 4);
    let twice = [&all[1..3], &all[1..2]].concat();
    for _ in 0..2 {
        group.change(remove(&twice)).unwrap();
        assert_removed(&mut group, &twice, 2);
    }
    assert_eq!(group.settled(2), [all[0].clone(), all[3].clone()]);

    // Two of the four are gone by now, and newcomers must not be taken for them.
    let later = group.grown(4, 4);
    group.change(remove(&all)).unwrap();
    assert_removed(&mut group, &all, 2);
    group.settled(2);

    group.change(remove(&later)).unwrap();
    assert_removed(&mut group, &later, 0);
    group.settled(0);
}

fn removal_works_during_a_stockout(mut group: Group) {
    let all = group.grown(4, 3);
    group.change(remove(&all[..1])).unwrap();
    assert_removed(&mut group, &all[..1], 3);
    let left = group.settled(3);
    assert!(all[1..].iter().all(|kept| left.contains(kept)), "{left:?}");
}

fn a_stranger_is_never_removed(mut group: Group, mut other: Group) {
    let (own, foreign) = (group.grown(1, 1), other.grown(1, 1));
    let both = [own.clone(), foreign.clone()].concat();
    assert_refused(group.change(remove(&both)), "not an instance of this group");
    assert_eq!((group.inspect().size, other.inspect().size), (1, 1));
    assert_eq!((group.settled(1), other.settled(1)), (own, foreign));
}

fn a_group_that_is_not_made_on_demand_stays(mut group: Group) {
    for change in [Create, Destroy] {
        assert_refused(group.change(change), "neither creates nor deletes");
    }
    assert!(!group.inspect().absent);
}

/// From a size of 4, the caller dies after the first write of a change, in another group after the
/// second, and so on. Each time its successor repeats the change.
fn cut_short_at_each_write<'a>(
    rig: &Rig,
    new_group: impl Fn(usize) -> Group<'a>,
    stock: usize,
    change: impl Fn(&[Instance]) -> ProviderChange,
    size: u32,
) {
    for writes in 1.. {
        let mut group = new_group(stock);
        let before = group.grown(4, stock);
        let change = change(&before);
        rig.fuse.set(writes);
        let outcome = group.change(change.clone());
        group.kill();
        rig.fuse.set(i64::MAX);

        group.restart();
        group.change(change.clone()).unwrap();
        let removed = match change {
            ProviderChange::Remove { instances } => instances,
            _ => Vec::new(),
        };
        assert_removed(&mut group, &removed, size);
        let after = group.settled(stock.min(size as usize));
        for instance in &before {
            assert_ne!(
                after.contains(instance),
                removed.contains(instance),
                "{instance:?}"
            );
        }

        if outcome.is_ok() {
            return assert!(writes > 1, "nothing was cut short");
        }
        assert_unknown(outcome, "the connection broke");
    }
}

#[track_caller]
fn assert_removed(group: &mut Group, removed: &[Instance], size: u32) {
    let status = group.inspect();
    assert_eq!(status.size, size);
    for instance in status.instances {
        let was_removed = removed.iter().any(|removed| removed.id == instance.id);
        assert!(
            !was_removed || instance.state == InstanceState::Deleting,
            "{instance:?}"
        );
    }
}
