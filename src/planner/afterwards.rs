//! Places the pods that come once others have ended, on top of those.

use std::sync::Arc;

use super::{Planner, Role};
use crate::model::{Occupant, Set, Shortfall, Trial};

impl Planner {
    /// Like [`plan`](Self::plan), within the role's topology and with what comes afterwards.
    pub(super) fn plan_role(
        &mut self,
        trial: &mut Trial<'_>,
        role: &Role,
    ) -> Result<(), Shortfall> {
        if role.afterwards.is_empty() {
            return self.plan_in_topology(trial, role);
        }
        let start = trial.checkpoint();
        if role.topology.required_depth() == 0 || !role.placed_on.is_empty() {
            return (self.plan_in_turn(trial, role)).inspect_err(|_| trial.roll_back(start));
        }
        // The first pods settle the domain, and may be much the smallest.
        let mut refusal = None;
        for domain in self.allowed_domains(trial, role) {
            match self.within(trial, &domain.nodes, |it, trial| {
                it.plan_in_turn(trial, role)
            }) {
                Ok(()) => return Ok(()),
                Err(shortfall) => _ = refusal.get_or_insert(shortfall),
            }
            trial.roll_back(start);
            if self.meter().is_exhausted() {
                break;
            }
        }
        refusal.map_or_else(|| self.plan_in_topology(trial, role), Err)
    }

    /// On failure the trial is left in no particular state.
    fn plan_in_turn(&mut self, trial: &mut Trial<'_>, role: &Role) -> Result<(), Shortfall> {
        let first = trial.placements().count();
        self.plan_in_topology(trial, role)?;
        let (mut ended, mut gone) = (Set::default(), Vec::new());
        for step in &role.afterwards {
            let before = gone.len();
            let running = step.running_ended.iter().cloned();
            gone.extend(running.map(|(node, shape)| Occupant::Pod(node, shape)));
            for (shape, count) in &step.planned_ended {
                let own = trial.placements().enumerate().skip(first);
                let own = own.filter(|(at, it)| it.1 == shape && ended.insert(*at));
                for (at, (node, shape)) in own.take(*count as usize) {
                    gone.push(Occupant::Pod(node, shape.clone()));
                    let grants = trial.grants().iter().filter(|it| it.0.placement == at);
                    let picks = grants.flat_map(|(grant, _)| &grant.picks);
                    gone.extend(picks.map(|it| Occupant::Device(Arc::new(it.allocated.clone()))));
                }
            }
            (gone[before..].iter()).for_each(|it| trial.suppose(it.clone(), false));
            let planned = trial.placements().skip(first).map(|(node, _)| node);
            let next = Role {
                topology: role.topology.clone(),
                placed_on: role.placed_on.iter().copied().chain(planned).collect(),
                ..Role::of(step.ask.clone())
            };
            (self.plan_in_topology(trial, &next)).map_err(|shortfall| Shortfall {
                later: Some("all of which come in a later stage".into()),
                ..shortfall
            })?;
        }
        gone.into_iter().for_each(|it| trial.suppose(it, true));
        Ok(())
    }
}
