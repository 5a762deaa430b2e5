use std::time::Duration;

use super::{Membership, State};
use crate::engine::fixture::{Fixture, bound, key, pod, uid};
use crate::model::{Pod, PodPhase, Wait};

#[test]
fn counts_follow_members_and_only_finished_work_is_a_success() {
    let mut it = Fixture::with_nodes(3);
    let id = it.add_gang("g", 3);
    assert_eq!(
        (it.gang("g").missing(), it.gangs.take_dirty().contains(&id)),
        (3, true)
    );
    (0..3).for_each(|n| it.put_pod(bound(&format!("g-{n}"), &format!("n{n}")), None));
    assert_eq!(
        (
            it.gang("g").members.count(State::Bound),
            it.gang("g").missing()
        ),
        (3, 0)
    );

    let phase = PodPhase::Succeeded;
    it.put_pod(
        Pod {
            phase,
            ..bound("g-0", "n0")
        },
        None,
    );
    it.put_pod(
        Pod {
            phase,
            deleting: true,
            ..bound("g-1", "n1")
        },
        None,
    );
    assert_eq!(
        (it.gang("g").run.record.succeeded, it.gang("g").missing()),
        (1, 1)
    );
}

#[test]
fn a_gang_lasts_until_its_group_its_members_and_its_strays_have_gone() {
    let mut it = Fixture::with_nodes(0);
    let id = it.add_gang("g", 1);
    it.put_pod(
        Pod {
            scheduler: "other".into(),
            ..pod("g-stray")
        },
        None,
    );
    it.gangs.set_group(&mut it.ctx, &key("g"), None);
    for name in ["g-0", "g-stray"] {
        assert!(!it.gangs.remove_if_abandoned(id));
        (it.gangs).set_membership(&mut it.ctx, &uid(name), Membership::None);
    }
    assert!(it.gangs.remove_if_abandoned(id) && it.gangs.find(&key("g")).is_none());
}

#[test]
fn the_first_failure_of_a_round_stands_for_all() {
    let mut it = Fixture::with_nodes(0);
    let id = it.add_gang("g", 2);
    it.gangs.back_off(&it.ctx, id, "first".into());
    it.gangs.back_off(&it.ctx, id, "second".into());
    assert_eq!(it.gang("g").wait, Some(Wait::BindingFailed("first".into())));
    it.ctx.now = it.gang("g").backoff_until;
    it.gangs.back_off(&it.ctx, id, "again".into());
    assert_eq!(
        it.gang("g").backoff_until,
        it.ctx.now + Duration::from_secs(2)
    );
}
