//! Places the groups that start together. A gang on its own is a gang set of one role.

use super::{Ask, Planner, Role};
use crate::model::{ShapeRef, Shortfall, Trial};

/// As many as there are ways of choosing among a Workload's eight groups.
const MAX_SELECTIONS: usize = 70;
/// So many ways of choosing among the roles' spare members are searched.
const MAX_LINE_UPS: usize = 256;

#[derive(Clone, Debug, PartialEq)]
pub struct GangSet {
    pub roles: Vec<Role>,
    /// How many roles must be placed together. Others are placed, each whole, as room allows.
    pub needed: usize,
}

impl GangSet {
    pub fn of(role: Role) -> Self {
        Self {
            roles: vec![role],
            needed: 1,
        }
    }

    pub fn at_minimum(&self) -> Self {
        Self {
            roles: self.roles.iter().map(Role::at_minimum).collect(),
            needed: self.needed,
        }
    }

    /// With each role needing so many of its members.
    pub fn with_needed(&self, needed: u32) -> Self {
        let mut gang_set = self.clone();
        gang_set
            .roles
            .iter_mut()
            .for_each(|role| role.ask.needed = needed);
        gang_set.at_minimum()
    }

    pub fn shapes(&self) -> impl Iterator<Item = &ShapeRef> {
        (self.roles.iter().flat_map(|role| &role.ask.demands)).map(|demand| &demand.shape)
    }
}

/// Roles that are planned in one go, each with its index in the gang set.
type Part = Vec<(usize, Role)>;

impl Planner {
    /// Returns the index of each new placement's role. On failure the trial is as it was.
    pub fn plan_gang_set(
        &mut self,
        trial: &mut Trial<'_>,
        gang_set: &GangSet,
    ) -> Result<Vec<usize>, Shortfall> {
        let first = trial.placements().count();
        if let [role] = gang_set.roles.as_slice() {
            self.plan_role(trial, role)?;
            return Ok(vec![0; trial.placements().count() - first]);
        }
        let mut selections = selections(gang_set.roles.len(), gang_set.needed);
        let (mut refusal, mut proved) = (None, true);
        for selection in selections.by_ref().take(MAX_SELECTIONS) {
            let chosen = |cut: fn(&Role) -> Role| -> Part {
                selection
                    .iter()
                    .map(|&index| (index, cut(&gang_set.roles[index])))
                    .collect()
            };
            // With all its members, a role chooses a domain that has room for all.
            let has_extras =
                |&index: &usize| gang_set.roles[index].pending() > gang_set.roles[index].ask.needed;
            let in_full = selection
                .iter()
                .any(has_extras)
                .then(|| self.plan_together(trial, chosen(Role::in_full)).ok());
            match in_full
                .flatten()
                .map_or_else(|| self.plan_together(trial, chosen(Role::at_minimum)), Ok)
            {
                Ok(owners) => return Ok(self.plan_the_rest(trial, gang_set, first, owners)),
                Err(shortfall) => {
                    proved &= shortfall.proved;
                    refusal.get_or_insert(shortfall);
                }
            }
        }
        Err(Shortfall {
            proved: proved && selections.next().is_none(),
            ..refusal.unwrap_or_default()
        })
    }

    /// Places as many of the needed members as the greedy order can, and returns each one's role.
    pub fn fill_gang_set(&mut self, trial: &mut Trial<'_>, gang_set: &GangSet) -> Vec<usize> {
        let mut owners = Vec::new();
        for (index, role) in gang_set.roles.iter().enumerate() {
            owners.extend(std::iter::repeat_n(
                index,
                self.fill_role(trial, role) as usize,
            ));
        }
        owners
    }

    /// A role with members to spare is first planned on its own. If it is then in the others' way, each
    /// choice of its members is searched together with them.
    fn plan_together(
        &mut self,
        trial: &mut Trial<'_>,
        roles: Part,
    ) -> Result<Vec<usize>, Shortfall> {
        let refusal = match self.plan_part_by_part(trial, roles.clone()) {
            Err(refusal) if !refusal.proved && !self.meter().is_exhausted() => refusal,
            outcome => return outcome,
        };
        let Some(line_ups) = line_ups(&roles) else {
            return Err(refusal);
        };
        let (start, was_probing) = (
            trial.checkpoint(),
            std::mem::replace(&mut trial.probing, true),
        );
        let mut proved = true;
        let found = line_ups.into_iter().find(|line_up| {
            let outcome = self.plan_part_by_part(trial, line_up.clone());
            trial.roll_back(start);
            outcome
                .map_err(|shortfall| proved &= shortfall.proved)
                .is_ok()
        });
        trial.probing = was_probing;
        match found {
            Some(line_up) => self.plan_part_by_part(trial, line_up),
            None => Err(Shortfall { proved, ..refusal }),
        }
    }

    /// Plain roles are searched as one gang. Each other role is planned on its own, and one that finds
    /// no room goes first in the next try.
    fn plan_part_by_part(
        &mut self,
        trial: &mut Trial<'_>,
        roles: Part,
    ) -> Result<Vec<usize>, Shortfall> {
        let (plain, others): (Part, Part) =
            roles.iter().cloned().partition(|(_, role)| role.is_plain());
        let mut parts: Vec<Part> = others.into_iter().map(|role| vec![role]).collect();
        parts.extend((!plain.is_empty()).then_some(plain));
        let start = trial.checkpoint();
        let mut refusal = Shortfall::default();
        for _ in 0..parts.len() {
            let mut owners = Vec::new();
            let outcome = (parts.iter().enumerate()).try_for_each(|(position, part)| {
                self.plan_part(trial, part, &mut owners)
                    .map_err(|shortfall| (position, shortfall))
            });
            let Err((position, shortfall)) = outcome else {
                return Ok(owners);
            };
            trial.roll_back(start);
            let mut demands = parts[0].iter().flat_map(|(_, role)| &role.ask.demands);
            match position {
                // Its terms may hold only once the other roles are there.
                0 if parts.len() > 1 && demands.any(|it| it.shape.needs_company()) => {
                    parts.rotate_left(1)
                }
                0 => return Err(shortfall),
                _ => parts[..=position].rotate_right(1),
            }
            refusal = shortfall;
        }
        // Only the roles' competition is left to blame, which is proved if they lack room even pooled.
        let pooled = self.plan(trial, &pool(&roles).ask);
        trial.roll_back(start);
        Err(Shortfall {
            proved: pooled.is_err_and(|shortfall| shortfall.proved),
            ..refusal
        })
    }

    fn plan_part(
        &mut self,
        trial: &mut Trial<'_>,
        part: &Part,
        owners: &mut Vec<usize>,
    ) -> Result<(), Shortfall> {
        let first = trial.placements().count();
        let role = match part.as_slice() {
            [(_, only)] => only,
            _ => &pool(part),
        };
        (self.plan_role(trial, role)).map_err(|shortfall| Shortfall {
            roles: Some(role.name.clone()),
            ..shortfall
        })?;
        let demands: usize = part.iter().map(|(_, role)| role.ask.demands.len()).sum();
        if !self
            .meter()
            .allows((trial.placements().count() - first) * demands / 32)
        {
            return Err(Shortfall::default());
        }
        let mut left = part.clone();
        for (node, shape) in trial.placements().skip(first) {
            let owner =
                (left.iter_mut()).find_map(|(at, role)| role.take(node, shape).then_some(*at));
            // What comes afterwards is in no ask, and its role is planned alone.
            owners.extend(owner.or(part.first().map(|(index, _)| *index)));
        }
        Ok(())
    }

    /// Adds the roles that were not needed, and then the members that were not.
    fn plan_the_rest(
        &mut self,
        trial: &mut Trial<'_>,
        gang_set: &GangSet,
        first: usize,
        mut owners: Vec<usize>,
    ) -> Vec<usize> {
        for (index, role) in gang_set.roles.iter().enumerate() {
            if !owners.contains(&index) {
                let _may_not_fit =
                    self.plan_part(trial, &vec![(index, role.at_minimum())], &mut owners);
            }
        }
        let mut left = gang_set.roles.clone();
        for ((node, shape), owner) in trial.placements().skip(first).zip(&owners) {
            left[*owner].take(node, shape);
        }
        for (index, mut role) in left.into_iter().enumerate() {
            role.afterwards.clear();
            if role.ask.needed == 0 && role.pending() > 0 {
                let _may_not_fit = self.plan_part(trial, &vec![(index, role)], &mut owners);
            }
        }
        owners
    }
}

/// Each way in which the roles that could be pooled can do without their spare members. `None` if they
/// have none, or if there are too many ways.
fn line_ups(roles: &Part) -> Option<Vec<Part>> {
    let (mut line_ups, mut has_spares) = (vec![Part::new()], false);
    for (index, role) in roles {
        let asks = match role.stands_apart() || role.is_plain() {
            true => vec![role.ask.clone()],
            false => {
                has_spares = true;
                role.ask
                    .exact_choices(MAX_LINE_UPS / line_ups.len().max(1))?
            }
        };
        let with = |earlier: &Part, ask: &Ask| {
            let own = (
                *index,
                Role {
                    ask: ask.clone(),
                    ..role.clone()
                },
            );
            Vec::from_iter(earlier.iter().cloned().chain([own]))
        };
        line_ups = (line_ups.iter())
            .flat_map(|earlier| asks.iter().map(|ask| with(earlier, ask)))
            .collect();
    }
    Some(line_ups).filter(|_| has_spares)
}

/// The roles as one, without their topologies.
fn pool(roles: &Part) -> Role {
    let demands = roles.iter().flat_map(|(_, role)| &role.ask.demands);
    let names: Vec<_> = roles.iter().map(|(_, role)| role.name.as_str()).collect();
    Role {
        name: names.join(", ").into(),
        ..Role::of(Ask {
            needed: roles.iter().map(|(_, role)| role.ask.needed).sum(),
            ..Ask::all(demands.map(|demand| (demand.shape.clone(), demand.count)))
        })
    }
}

/// Every way of choosing `count` indexes below `total`, in order.
fn selections(total: usize, count: usize) -> impl Iterator<Item = Vec<usize>> {
    let first = (count <= total).then(|| (0..count).collect());
    std::iter::successors(first, move |last: &Vec<usize>| {
        let at = (0..count).rfind(|&at| last[at] < total - count + at)?;
        Some(
            last[..at]
                .iter()
                .copied()
                .chain(last[at] + 1..)
                .take(count)
                .collect(),
        )
    })
}
