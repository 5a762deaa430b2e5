use super::{BATCH_WINDOW, DemandStatus, ScaleUp, ScaleUpScope};
use crate::engine::effect::Effect;
use crate::engine::fixture::{Fixture, pod, uid};
use crate::engine::settings::Provisioning;
use crate::model::{GangId, NewRequest, Shortfall};

/// Tells of gangs that have found no room, and returns the requests that follow.
fn requests_for(
    it: &mut Fixture,
    scale_up: &mut ScaleUp,
    unschedulable: &[GangId],
) -> Vec<NewRequest> {
    let Fixture {
        ctx,
        cluster,
        gangs,
        ..
    } = it;
    ctx.settings.provisioning = Provisioning::External;
    (unschedulable.iter()).for_each(|id| gangs.set_account(*id, Default::default()));
    (unschedulable.iter()).for_each(|id| gangs.found_no_room(ctx, *id, &Shortfall::default()));
    let (nominator, requests, node_groups) = (
        &Default::default(),
        &mut Default::default(),
        &Default::default(),
    );
    let mut scope = ScaleUpScope {
        queues: &Default::default(),
        planning: &mut Default::default(),
        stages: &Default::default(),
        evictor: &Default::default(),
        devices: &Default::default(),
        ctx,
        cluster,
        gangs,
        nominator,
        requests,
        node_groups,
    };
    (unschedulable.iter()).for_each(|id| scale_up.put_gang(&mut scope, *id));
    scale_up.mark_due(scope.ctx);
    scale_up.reconcile(&mut scope);
    let new = |effect| match effect {
        Effect::CreateRequest(request) => Some(*request),
        _ => None,
    };
    ctx.take_effects().into_iter().filter_map(new).collect()
}

fn counts(requests: &[NewRequest]) -> Vec<u32> {
    (requests
        .iter()
        .flat_map(|it| &it.pod_sets)
        .map(|it| it.count))
    .collect()
}

#[test]
fn a_gang_asks_once_for_all_that_it_lacks_and_backs_off_if_that_is_refused() {
    let (mut it, mut scale_up) = (Fixture::with_nodes(0), ScaleUp::default());
    let id = it.add_gang("g", 3);
    let made = requests_for(&mut it, &mut scale_up, &[id]);
    assert_eq!(
        (counts(&made), scale_up.is_provisioning(id)),
        (vec![3], true)
    );
    assert_eq!(requests_for(&mut it, &mut scale_up, &[id]), []);

    scale_up.request_refused(&it.ctx, &made[0].key, "forbidden".into());
    assert_eq!(requests_for(&mut it, &mut scale_up, &[]), []);
    assert!(
        matches!(scale_up.status_of(id), Some(DemandStatus::Unavailable(why)) if why.ends_with("forbidden"))
    );
}

#[test]
fn like_pods_that_come_together_share_a_request() {
    let (mut it, mut scale_up) = (Fixture::with_nodes(0), ScaleUp::default());
    for name in ["p", "q"] {
        it.put_pod(pod(name), None);
        let gang = it.gangs.member(&uid(name)).unwrap().gang;
        assert_eq!(requests_for(&mut it, &mut scale_up, &[gang]), []);
    }
    it.ctx.now = it.ctx.now + BATCH_WINDOW;
    assert_eq!(counts(&requests_for(&mut it, &mut scale_up, &[])), [2]);
}
