//! Finds room that is free now, or booked for the gang.

use super::commit::{Action, Plan};
use super::cycle::Cycle;
use super::{Components, FindRoom, Scheduler};
use crate::engine::nominator::Nomination;
use crate::model::{HoldId, Holder, Occupant, OrderedSet};

pub struct Allocate;

impl FindRoom for Allocate {
    type Cycle = Cycle;

    fn find_room(
        &self,
        _: &mut Scheduler,
        with: &mut Components<'_>,
        cycle: &mut Cycle,
    ) -> Option<Plan> {
        let namespace = (cycle.gangs(with.gangs)).find_map(|it| with.gangs.namespace_of(it))?;
        let booked =
            (with.scale_up).booked_holds(with.requests, cycle.gangs(with.gangs), &namespace);
        let yielding = holds_yielding_to(with, cycle, booked.clone());
        let (planner, mut trial) = with.cluster.plan();
        let nominated = (with.nominator.of_all(&cycle.gangs)).flat_map(Nomination::holds);
        (cycle.gathered(with.gangs).chain(nominated)).for_each(|hold| trial.release(hold));

        let mut outcome = planner.plan_with_booking(&mut trial, &cycle.gang_set, booked.clone());
        let overrides = outcome.is_err() && !yielding.is_empty();
        if overrides {
            (yielding.into_iter()).for_each(|hold| trial.suppose(Occupant::Hold(hold), false));
            outcome = planner.plan_with_booking(&mut trial, &cycle.gang_set, booked.clone());
        }
        drop(booked);
        let owners = outcome.map_err(|why| cycle.shortfall = Some(why)).ok()?;
        let taken = (trial.released()).filter_map(|(id, hold)| Some((id, hold.holder.booking()?)));
        let action = Action::Bind(taken.collect());
        let holds = cycle.keep(trial, &owners, Holder::Gang);
        let on_top = holds.iter().flatten().copied().take_while(|_| overrides);
        Some(Plan {
            displaced: with.nominator.displaced_by(with.cluster, on_top, |_| true),
            placements: cycle.placements(with, holds),
            action,
        })
    }
}

/// Holds that only wait for room give way to higher priority, and to room that the gang has already.
fn holds_yielding_to(
    with: &Components<'_>,
    cycle: &Cycle,
    booked: impl Iterator<Item = HoldId>,
) -> OrderedSet<HoldId> {
    let Components {
        cluster,
        gangs,
        nominator,
        ..
    } = with;
    if nominator.is_empty() {
        return OrderedSet::default();
    }
    let mut holds = nominator.yielding_to(cycle.entry.position.urgency, &cycle.entry.queued);
    let own = || nominator.of_all(&cycle.gangs);
    let cleared = own()
        .filter(|it| it.awaited.is_empty())
        .flat_map(Nomination::holds);
    let owned = cycle.gathered(gangs).chain(booked).chain(cleared);
    let nodes = owned.filter_map(|hold| cluster.held_node_id(hold));
    let beside = nodes.flat_map(|node| cluster.holds_on(node));
    holds.extend(beside.filter_map(|(id, hold)| hold.holder.waits_for_room().then_some(id)));
    (own().flat_map(Nomination::holds)).for_each(|own| _ = holds.swap_remove(&own));
    holds
}
