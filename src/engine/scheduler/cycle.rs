//! The state of a gang's scheduling cycle, which every way to find room is given.

use super::Components;
use crate::engine::gangs::{Gang, Gangs, Member, QueueEntry};
use crate::engine::nominator::Nomination;
use crate::engine::placement::{Placement, role_of};
use crate::engine::scheduling_queue::Urgency;
use crate::model::{GangId, HoldId, Holder, Shortfall, Trial};
use crate::planner::GangSet;

pub struct Cycle {
    /// One for each role of the gang set.
    pub gangs: Vec<GangId>,
    pub gang_set: GangSet,
    /// That of the gang that the queue chose.
    pub entry: QueueEntry,
    /// Why there is no free room, once that is known.
    pub shortfall: Option<Shortfall>,
    pub may_preempt: bool,
    /// The nomination that the gangs had. A new one may use its room.
    pub previous: Option<Nomination>,
}

impl Cycle {
    pub fn of(Components { cluster, gangs, .. }: &Components<'_>, id: GangId) -> Option<Self> {
        let (gang, entry) = gangs.get(id).and_then(|gang| Some((gang, gang.entry?)))?;
        let roles = match entry.roles_needed {
            0 => vec![(gang, entry)],
            _ => (gangs.roles_with(gang))
                .filter_map(|role| Some((role, role.entry.filter(|it| it.roles_needed > 0)?)))
                .collect(),
        };
        let asks = (roles.iter()).map(|(role, entry)| role_of(cluster, gangs, role, entry.needed));
        Some(Self {
            gangs: roles.iter().map(|(role, _)| role.id).collect(),
            gang_set: GangSet {
                roles: asks.collect(),
                needed: entry.roles_needed.max(1) as usize,
            },
            entry,
            shortfall: None,
            may_preempt: false,
            previous: None,
        })
    }

    pub fn gangs<'a>(&'a self, all: &'a Gangs) -> impl Iterator<Item = &'a Gang> + Clone {
        all.of(&self.gangs)
    }

    pub fn ready_members<'a>(&'a self, all: &'a Gangs) -> impl Iterator<Item = &'a Member> {
        let pods = self
            .gangs(all)
            .flat_map(|it| it.members.ready().values().flatten());
        pods.filter_map(|pod| all.member(pod))
    }

    pub fn gathered<'a>(&'a self, all: &'a Gangs) -> impl Iterator<Item = HoldId> {
        self.gangs(all).flat_map(|it| it.gathered.iter().copied())
    }

    pub fn is_half_bound(&self) -> bool {
        self.entry.position.urgency == Urgency::HalfBound
    }

    /// Keeps a trial whose placements are of these roles, and returns each gang's holds.
    pub fn keep(
        &self,
        trial: Trial<'_>,
        owners: &[usize],
        holder: impl Fn(GangId) -> Holder,
    ) -> Vec<Vec<HoldId>> {
        let mut shares = vec![Vec::new(); self.gangs.len()];
        let holds = trial.keep_for(|placement| holder(self.gangs[owners[placement]]));
        for (hold, owner) in holds.into_iter().zip(owners) {
            shares[*owner].push(hold);
        }
        shares
    }

    pub fn placements(&self, with: &Components<'_>, holds: Vec<Vec<HoldId>>) -> Vec<Placement> {
        let placement = |(gang, holds)| Placement::new(with.cluster, with.gangs, gang, holds);
        self.gangs(with.gangs).zip(holds).map(placement).collect()
    }
}
