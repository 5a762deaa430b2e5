//! Reconciles a demand: what its gangs lack, and whether a request covers that.

use super::demand::{DemandKey, DemandStatus, ScaleUpDemand, Want};
use super::new_request::MAX_POD_SETS;
use super::{ScaleUp, ScaleUpScope, needs_nodes};
use crate::engine::context::Change;
use crate::engine::gangs::Gangs;
use crate::engine::provisioning_requests::BookedSet;
use crate::model::Labels;

impl ScaleUp {
    pub fn reconcile(&mut self, scope: &mut ScaleUpScope<'_>) {
        for key in std::mem::take(&mut self.dirty) {
            let Some(mut demand) = self.demands.get_mut(&key).map(std::mem::take) else {
                continue;
            };
            let status = self.reconcile_demand(scope, &key, &mut demand);
            if std::mem::replace(&mut demand.status, status) != demand.status {
                (demand.gangs.iter()).for_each(|it| scope.ctx.tell(Change::GangOutdated(*it)));
            }
            if demand.gangs.is_empty() && demand.requests.is_empty() && demand.creating.is_none() {
                self.demands.swap_remove(&key);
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
        let mut wants = wants(scope.gangs, key, demand);
        self.prune_requests(scope, key, demand, &wants);
        if !scope.node_groups.takes_requests(scope.ctx) || demand.gangs.is_empty() {
            return None;
        }
        for booking in demand.bookings(scope.requests) {
            // A gang has one request at a time. And until a batch's has been planned, the expansion
            // options still show the room that it will take.
            let covers_all = key.is_gang() || booking.awaits_cycle();
            let covered = if covers_all {
                u32::MAX
            } else {
                booking.sum(BookedSet::remaining)
            };
            (wants.iter_mut()).for_each(|want| want.count = want.count.saturating_sub(covered));
        }
        wants.retain(|want| want.count > 0);
        let mut status = None;
        if now < demand.gathers_until {
            demand.reconcile_by(scope.ctx, demand.gathers_until);
        } else if demand.creating.is_none() && !wants.is_empty() {
            status =
                (self.make_request(scope, key, demand, wants).err()).map(DemandStatus::Unavailable);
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

/// What its gangs lack, of those that have tried and found no room.
fn wants(all: &Gangs, key: &DemandKey, demand: &ScaleUpDemand) -> Vec<Want> {
    let mut gangs = Vec::from_iter(demand.gangs(all).filter(|gang| needs_nodes(gang)));
    // Roles beyond the workload's minimum take what room there is, and buy none.
    if let Some(roles @ 1..) = gangs.first().map(|gang| all.roles_missing(gang)) {
        gangs.sort_by_key(|gang| (gang.missing(), gang.key.as_ref()));
        gangs.truncate(roles as usize);
    }
    let mut wants: Vec<Want> = Vec::new();
    for gang in gangs {
        let confined = gang.topology().map(|_| gang.id);
        let mut missing = match key.is_gang() && !gang.is_basic() {
            true => gang.missing().saturating_sub(gang.gathered.len() as u32),
            false => u32::MAX,
        };
        for (shape, alike) in (gang.members.ready().iter()).filter(|it| key.asks_for(it.0)) {
            let (shape, count) = (shape.before_extenders(), missing.min(alike.len() as u32));
            missing -= count;
            let own = wants
                .iter_mut()
                .rev()
                .take_while(|it| it.confined == confined);
            if let Some(want) = own.take(MAX_POD_SETS).find(|want| want.shape == *shape) {
                want.count += count;
            } else if let Some(example) = alike.first().filter(|_| count > 0) {
                let (shape, example, domain) = (shape.clone(), example.clone(), Labels::default());
                wants.push(Want {
                    shape,
                    example,
                    confined,
                    domain,
                    count,
                });
            }
        }
    }
    wants
}
