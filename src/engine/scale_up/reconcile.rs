//! Reconciles a demand: what its gangs lack, and whether a request covers that.

use std::time::Duration;

use super::choose::choose;
use super::demand::{DemandKey, DemandStatus, ScaleUpDemand};
use super::wants::{Want, wants};
use super::{ScaleUp, ScaleUpScope};
use crate::engine::context::Change;
use crate::engine::leaving_room::LeavingRoom;
use crate::engine::planning::{Asker, Standing};
use crate::planner::Ask;

/// Demands that find the budget spent wait so long, which lets the driver take in events.
const AFTER_A_PAUSE: Duration = Duration::from_millis(1);

impl ScaleUp {
    pub fn reconcile(&mut self, scope: &mut ScaleUpScope<'_>) {
        let budget = scope.ctx.settings.planner.cycle_budget;
        let end = scope.planning.spent().saturating_add(budget);
        for key in std::mem::take(&mut self.dirty) {
            let Some(mut demand) = self.demands.get_mut(&key).map(std::mem::take) else {
                continue;
            };
            let asker = Asker::Demand(*demand.serial.get_or_insert_with(|| {
                self.demands_made += 1;
                self.demands_made
            }));
            if scope.planning.spent() > end && !scope.planning.expects(asker) {
                demand.reconcile_by(scope.ctx, scope.ctx.now + AFTER_A_PAUSE);
                self.demands.insert(key, demand);
                continue;
            }
            let standing = Standing {
                asker,
                namespace: key.namespace().clone(),
                queued: None,
                fellows: Vec::new(),
                members: 0,
            };
            (scope.planning).begin(scope.ctx, scope.cluster.id_bound(), standing);
            let status = self.reconcile_demand(scope, &key, &mut demand);
            scope.planning.end(scope.ctx, demand.creating.is_some());
            if std::mem::replace(&mut demand.status, status) != demand.status {
                (demand.gangs.iter()).for_each(|it| scope.ctx.tell(Change::GangOutdated(*it)));
            }
            if demand.gangs.is_empty() && demand.requests.is_empty() && demand.creating.is_none() {
                self.demands.swap_remove(&key);
                scope.planning.cancel(scope.ctx, asker);
            } else {
                self.demands.insert(key, demand);
            }
        }
        let is_creating = |request: &_| self.demands.values().any(|it| it.is_creating(request));
        (scope.requests).delete_orphan_templates(scope.ctx, is_creating);
    }

    fn reconcile_demand(
        &mut self,
        scope: &mut ScaleUpScope<'_>,
        key: &DemandKey,
        demand: &mut ScaleUpDemand,
    ) -> Option<DemandStatus> {
        let now = scope.ctx.now;
        if let Some(lost) = demand.creating.take_if(|it| it.give_up_at <= now) {
            demand.fail(
                format!("ProvisioningRequest {} never appeared", lost.key.name),
                now,
            );
            scope.requests.suspect_templates_of(&lost.key);
        }
        let mut wants = wants(scope, key, demand);
        self.prune_requests(scope, key, demand, &wants);
        if !scope.node_groups.takes_requests(scope.ctx) || demand.gangs.is_empty() {
            return None;
        }
        let covered = demand
            .bookings(scope.requests)
            .fold(0u32, |covered, booking| {
                // A gang has one request at a time. And until a batch's has been planned, the expansion
                // options still show the room that it will take.
                match key.is_gang() || booking.awaits_cycle() {
                    true => u32::MAX,
                    false => covered.saturating_add(demand.cover_of(scope.gangs, booking, covered)),
                }
            });
        (wants.iter_mut()).for_each(|want| want.count = want.count.saturating_sub(covered));
        wants.retain(|want| want.count > 0);
        let (mut status, wants_nothing) = (None, wants.is_empty());
        if now < demand.gathers_until {
            demand.reconcile_by(scope.ctx, demand.gathers_until);
        } else if demand.creating.is_some() || wants.is_empty() {
            demand.leaving_room = None;
        } else if waits_for_terminating(scope, demand, &wants) {
            status = Some(DemandStatus::BeingFreed);
        } else if !scope.planning.has_yielded() {
            let mut obstacle = None;
            if key.is_gang() {
                let chosen = choose(scope, key, demand).unwrap_or_default();
                (wants, obstacle) = (chosen.wants, chosen.obstacle);
                wants.retain(|want| want.count > 0);
            }
            let refusal = if wants.is_empty() {
                obstacle
            } else {
                self.make_request(scope, key, demand, wants).err()
            };
            status = refusal.map(DemandStatus::Unavailable);
        }
        // What was found last stays on show until the plan has been made.
        if scope.planning.has_yielded() && !wants_nothing {
            status =
                (demand.status.clone()).filter(|it| !matches!(it, DemandStatus::Requested { .. }));
        }
        if let Some(creating) = &demand.creating {
            let (request, give_up_at) = (creating.key.name.clone(), creating.give_up_at);
            status = Some(DemandStatus::Requested {
                request,
                progress: None,
                stuck: false,
            });
            demand.reconcile_by(scope.ctx, give_up_at);
        }
        (demand.bookings(scope.requests).next().map(DemandStatus::of)).or(status)
    }
}

/// Another autoscaler would buy at once, so it is not asked for room that is about to be free. Muster's
/// own bookings wait by themselves.
fn waits_for_terminating(
    scope: &mut ScaleUpScope<'_>,
    demand: &mut ScaleUpDemand,
    wants: &[Want],
) -> bool {
    if scope.node_groups.is_autoscaler(scope.ctx) {
        return false;
    }
    let now = scope.ctx.now;
    let ask = Ask::all(
        wants
            .iter()
            .map(|it| (scope.cluster.intern(it.shape.booked(true)), it.count)),
    );
    let room = (demand.leaving_room).get_or_insert_with(|| LeavingRoom::new(now, now));
    let parts = (&mut *scope.cluster, scope.evictor, scope.devices);
    let next = room.is_worth_waiting_for(now, parts, scope.planning, &ask, &[]);
    match next {
        Some(next) => demand.reconcile_by(scope.ctx, next),
        None if scope.planning.has_yielded() => {}
        None => demand.leaving_room = None,
    }
    next.is_some()
}
