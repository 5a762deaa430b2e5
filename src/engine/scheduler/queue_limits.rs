//! Keeps every plan under the limits of its queue.
//!
//! The least that a gang can cost is checked before it is planned. What a plan really costs depends on
//! the members and the nodes that it chooses, so each plan is checked again before it is kept.

use super::Components;
use super::cycle::Cycle;
use crate::engine::queues::{Excess, Headroom, Queues};
use crate::model::{HoldId, Map, Name, ShapeRef, Trial, Uid};

/// A plan that passes a limit.
pub struct Overrun {
    pub excess: Box<Excess>,
    /// How many of each shape it had placed by then.
    pub within: Map<ShapeRef, u32>,
}

/// Checks what a trial places, given the holds that it releases and the pods that leave for it.
pub fn check_plan<'a>(
    queues: &Queues,
    queue: &Name,
    trial: &Trial<'_>,
    victims: impl Iterator<Item = (&'a Uid, crate::model::NodeId)>,
) -> Result<(), Overrun> {
    let Some(mut headroom) = queues.headroom(queue) else {
        return Ok(());
    };
    let labels = |node| trial.node(node).map(|it| &it.spec.labels);
    for (id, hold) in trial.released() {
        if let Some((queue, labels)) = queues.queue_of_hold(id).zip(labels(hold.node)) {
            headroom.give_held(queue, labels, hold);
        }
    }
    for (pod, node) in victims {
        if let Some(((account, _, amounts), labels)) = queues.charge_of(pod).zip(labels(node)) {
            headroom.give(&account.queue, labels, &amounts);
        }
    }
    let mut within = Map::default();
    for (node, shape) in trial.placements() {
        if let Err(excess) = headroom.take(labels(node), &shape.charge()) {
            return Err(Overrun {
                excess: Box::new(excess),
                within,
            });
        }
        *within.entry(shape.clone()).or_default() += 1;
    }
    Ok(())
}

impl Components<'_> {
    /// The holds that a plan for the cycle's gangs may take the place of.
    pub(super) fn holds_of(&self, cycle: &Cycle) -> Vec<HoldId> {
        let nominations = self.nominator.of_all(&cycle.gangs).chain(&cycle.previous);
        let mut holds = Vec::from_iter(nominations.flat_map(|it| it.holds()));
        holds.extend(&cycle.own_holds);
        holds.extend(
            cycle
                .gangs(self.gangs)
                .flat_map(|it| self.stages.holds_for(it)),
        );
        let bookings = (self.scale_up).bookings_for(
            self.requests,
            cycle.gangs(self.gangs),
            &cycle.turn.account.namespace,
        );
        holds.extend(bookings.into_iter().flat_map(|it| it.holds.keys()));
        holds.sort_unstable();
        holds.dedup();
        holds
    }

    /// What is left for the cycle's gangs, with the room that they have already. `None` without a limit.
    pub(super) fn headroom_for(&self, cycle: &Cycle) -> Option<Headroom<'_>> {
        let mut headroom = self.queues.headroom(&cycle.turn.account.queue)?;
        for id in self.holds_of(cycle) {
            let hold = self.cluster.hold(id).zip(self.cluster.held_node(id));
            if let Some((queue, (hold, node))) = self.queues.queue_of_hold(id).zip(hold) {
                headroom.give_held(queue, &node.labels, hold);
            }
        }
        Some(headroom)
    }

    pub(super) fn excess_of(&self, cycle: &Cycle) -> Option<Excess> {
        let headroom = self.headroom_for(cycle)?;
        (self.queues).excess(self.ctx.now, &headroom, cycle.entry.position, &cycle.cost)
    }

    pub(super) fn wait_for_limit(&mut self, cycle: &Cycle, excess: &Excess) {
        let starves_at = (self.ctx.settings.reserve_after).map(|it| cycle.entry.queued.since + it);
        let class = (cycle.turn.account.clone(), cycle.cost.clone());
        (self.queues).wait_for_limit(excess, cycle.entry.position, class, starves_at);
    }
}
