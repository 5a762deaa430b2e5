//! Places a gang on room that a booking holds for it.

use super::{Ask, Demand, GangSet, Planner};
use crate::model::{HoldId, Shape, Shortfall, Stage, Trial};

impl Planner {
    /// Like [`plan_gang_set`](Self::plan_gang_set), but the gang set may take the `booked` places, which the trial
    /// then releases.
    pub fn plan_with_booking(
        &mut self,
        trial: &mut Trial<'_>,
        gang_set: &GangSet,
        booked: impl Iterator<Item = HoldId> + Clone,
    ) -> Result<Vec<usize>, Shortfall> {
        if booked.clone().next().is_none() {
            return self.plan_gang_set(trial, gang_set);
        }
        let (start, first) = (trial.checkpoint(), trial.placements().count());
        if let [role] = gang_set.roles.as_slice()
            && role.topology.depth() == 0
        {
            if self.plan_place_by_place(trial, &role.ask, booked.clone()) {
                return Ok(vec![0; trial.placements().count() - first]);
            }
            trial.roll_back(start);
        }

        // The members are not cut as the booking was, or must agree on a domain, so they get its room as a whole.
        let is_usable = |id: &HoldId| {
            let node = trial.hold(*id).and_then(|hold| trial.node(hold.node));
            node.is_some_and(|node| node.spec.stage == Stage::Usable)
        };
        let usable: Vec<_> = booked.filter(is_usable).collect();
        usable.iter().for_each(|hold| trial.release(*hold));
        self.plan_gang_set(trial, gang_set)
            .inspect_err(|_| trial.roll_back(start))
    }

    fn plan_place_by_place(
        &mut self,
        trial: &mut Trial<'_>,
        ask: &Ask,
        booked: impl Iterator<Item = HoldId> + Clone,
    ) -> bool {
        let mut left = ask.demands.clone();
        // Like for like first, or a small member could take the place that a large one needs.
        let mut taken = self.take_places(trial, &mut left, booked.clone(), |place, member| {
            place.requests == member.requests
        });
        taken += self.take_places(trial, &mut left, booked, Shape::covers);
        left.retain(|demand| demand.count > 0);
        let rest = Ask {
            demands: left,
            needed: ask.needed.saturating_sub(taken),
        };
        self.plan(trial, &rest).is_ok()
    }

    /// Puts members on the places that `suits` them, takes them off `demands`, and returns how many.
    fn take_places(
        &self,
        trial: &mut Trial<'_>,
        demands: &mut [Demand],
        booked: impl Iterator<Item = HoldId>,
        suits: impl Fn(&Shape, &Shape) -> bool,
    ) -> u32 {
        let mut taken = 0;
        for id in booked {
            if demands.iter().all(|demand| demand.count == 0) {
                break;
            }
            let Some(place) = trial.hold(id).cloned() else {
                continue;
            };
            for demand in demands
                .iter_mut()
                .filter(|demand| demand.count > 0 && suits(&place.shape, &demand.shape))
            {
                let before = trial.checkpoint();
                trial.release(id);
                if self
                    .framework
                    .fill_node(trial, &demand.shape, place.node, 1)
                    == 1
                {
                    demand.count -= 1;
                    taken += 1;
                    break;
                }
                trial.roll_back(before);
            }
        }
        taken
    }
}
