//! Room that a waiting gang holds while it is still occupied.
//!
//! A *stake* is a complete plan, held on top of the pods that it waits for. Others see those nodes as
//! full, so room goes to the gang as it frees up. A preemptor evicts the pods that it waits for, and a
//! starving gang lets them finish. Each stake is planned around the others, so none waits for another.

mod candidates;
mod claiming;
mod idle;
mod preemption;
mod reservation;
mod residents;

use std::time::Duration;

pub use idle::IdleGpus;

use super::queue::{Position, Urgency};
use super::review::Terms;
use super::{Engine, ObjectId, Timer};
use crate::model::{
    Cluster, DisruptionBudget, GangId, HoldId, Map, Name, NodeId, ObjectKey, Occupant, OrderedMap,
    OrderedSet, Presence, Set, ShapeRef, Tally, Time, Uid,
};

/// Gangs that could not stake a claim try again this long after something has changed.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(1);
/// And this long after some pods were spared only for the time being: no one event ends that.
const LOOK_AGAIN_LATER: Duration = Duration::from_secs(10);
/// And later by this for each pod that was looked at, which keeps the looking to a small share of the time.
const REST_PER_POD: Duration = Duration::from_micros(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Purpose {
    Preemption,
    Reservation,
}

struct Stake {
    purpose: Purpose,
    gangs: Vec<GangId>,
    /// Those of the turn that made it.
    terms: Terms,
    /// The id of each shape that it was planned for, and how many.
    demands: Vec<(u64, u32)>,
    /// For each gang.
    holds: Vec<Vec<HoldId>>,
    nominations: Map<Uid, Name>,
    awaited: OrderedSet<Uid>,
    /// Awaited pods that have gone. Their devices are freed a moment later.
    departed: Set<Uid>,
    /// When a victim is overdue, or a reservation lapses.
    deadline: Time,
}

impl Stake {
    fn holds(&self) -> impl Iterator<Item = HoldId> {
        self.holds.iter().flatten().copied()
    }

    fn nodes<'a>(&'a self, cluster: &'a Cluster) -> impl Iterator<Item = NodeId> {
        self.holds()
            .filter_map(|hold| Some(cluster.hold(hold)?.node))
    }

    fn yields_to(&self, urgency: Urgency, priority: i32, replacing: bool) -> bool {
        let own = self.terms.queued.priority;
        self.purpose == Purpose::Reservation
            && (urgency == Urgency::HalfBound || priority > own || (replacing && priority == own))
    }
}

#[derive(Default)]
pub struct Stakes {
    by_id: OrderedMap<GangId, Stake>,
    of_gang: Map<GangId, GangId>,
    /// Gangs whose reservation has lapsed.
    pauses: Map<GangId, reservation::Pause>,

    residents: OrderedMap<Uid, residents::Resident>,
    priorities: Tally<i32>,
    /// Residents that were found marked as preempted, and not yet deleted.
    marked: Vec<Uid>,
    /// Other schedulers' nominated pods, each with its priority.
    nominees: OrderedMap<Uid, (i32, HoldId)>,
    /// By namespace and name.
    budgets: Map<Name, OrderedMap<Name, DisruptionBudget>>,

    /// Parked gangs that would fit an empty cluster.
    hopeful: OrderedSet<GangId>,
    is_look_due: bool,
    later_look: Time,
    /// How many pods have been looked at since the last look.
    effort: u32,
    /// Lone pods for which nothing could be staked since then: their priority, and their shape's id.
    futile: Set<(Purpose, i32, u64)>,
}

impl Stakes {
    /// For when nodes or devices have changed, so that what was futile may no longer be.
    pub(super) fn forget_futility(&mut self) {
        self.futile.clear();
    }

    /// Whether the pod is on its way out, perhaps as a victim that the watch does not show yet.
    pub(super) fn is_leaving(&self, pod: &Uid, now: Time) -> bool {
        (self.residents.get(pod)).is_some_and(|resident| resident.fate.is_leaving(now))
    }

    /// The room of every pod that is on its way out.
    pub(super) fn leaving(&self, now: Time) -> Vec<Occupant> {
        (self.residents.values())
            .filter(|resident| resident.fate.is_leaving(now))
            .map(|resident| Occupant::Pod(resident.node, resident.shape.clone()))
            .collect()
    }

    pub fn known(&self) -> impl Iterator<Item = ObjectId> {
        let budgets = self.budgets.values().flat_map(|budgets| budgets.values());
        (budgets.map(|budget| ObjectId::Budget(budget.key.clone())))
            .chain(self.nominees.keys().cloned().map(ObjectId::Pod))
    }

    pub fn set_budget(&mut self, key: &ObjectKey, budget: Option<DisruptionBudget>) {
        let budgets = self.budgets.entry(key.namespace.clone()).or_default();
        match budget {
            Some(budget) => budgets.insert(key.name.clone(), budget),
            None => budgets.swap_remove(&key.name),
        };
        if budgets.is_empty() {
            self.budgets.remove(&key.namespace);
        }
    }

    pub fn reshape_resident(&mut self, uid: &Uid, shape: &ShapeRef) {
        if let Some(resident) = self.residents.get_mut(uid) {
            resident.shape = shape.clone();
        }
    }

    pub fn nomination(&self, gang: GangId, member: &Uid) -> Option<&Name> {
        self.of(gang)?.nominations.get(member)
    }

    /// The first of the gangs that a stake is for.
    pub fn lead_of(&self, stake: GangId) -> Option<GangId> {
        self.by_id.get(&stake)?.gangs.first().copied()
    }

    pub fn is_reserving(&self, gang: GangId) -> bool {
        self.of(gang)
            .is_some_and(|stake| stake.purpose == Purpose::Reservation)
    }

    /// The holds of these gangs' stakes.
    pub fn holds_of(&self, gangs: &[GangId]) -> Vec<HoldId> {
        self.ids_of(gangs)
            .into_iter()
            .flat_map(|id| self.by_id[&id].holds())
            .collect()
    }

    /// Those of all stakes and nominees.
    pub fn holds(&self) -> impl Iterator<Item = HoldId> {
        let nominees = self.nominees.values().map(|(_, hold)| *hold);
        self.by_id.values().flat_map(Stake::holds).chain(nominees)
    }

    /// The holds that give way to work of this standing.
    pub fn yielding_to(
        &self,
        urgency: Urgency,
        priority: i32,
        replacing: bool,
    ) -> OrderedSet<HoldId> {
        let stakes = self
            .by_id
            .values()
            .filter(|stake| stake.yields_to(urgency, priority, replacing));
        let nominees = self.nominees.values().filter(|(own, _)| *own < priority);
        (stakes
            .flat_map(Stake::holds)
            .chain(nominees.map(|(_, hold)| *hold)))
        .collect()
    }

    /// The holds of these gangs' stakes that wait for nothing any more.
    pub fn cleared_holds_of(&self, gangs: &[GangId]) -> Vec<HoldId> {
        let stakes = self.ids_of(gangs).into_iter().map(|id| &self.by_id[&id]);
        stakes
            .filter(|stake| stake.awaited.is_empty())
            .flat_map(Stake::holds)
            .collect()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty() && self.nominees.is_empty()
    }

    fn of(&self, gang: GangId) -> Option<&Stake> {
        self.by_id.get(self.of_gang.get(&gang)?)
    }

    fn ids_of(&self, gangs: &[GangId]) -> OrderedSet<GangId> {
        gangs
            .iter()
            .filter_map(|gang| self.of_gang.get(gang))
            .copied()
            .collect()
    }
}

impl Engine {
    /// For a gang that no longer waits for room.
    pub(super) fn give_up_stake(&mut self, gang: GangId) {
        self.stakes.hopeful.swap_remove(&gang);
        self.stakes.pauses.remove(&gang);
        if let Some(stake) = self.take_stake(gang) {
            self.end_stake(&stake);
            stake
                .gangs
                .into_iter()
                .filter(|other| *other != gang)
                .for_each(|other| self.retry(other));
        }
    }

    /// Has the stakes planned anew that have yielded room on the nodes of these holds.
    pub(super) fn displace_stakes(
        &mut self,
        holds: &[HoldId],
        has_yielded: impl Fn(HoldId) -> bool,
    ) {
        let nodes = holds
            .iter()
            .filter_map(|hold| Some(self.cluster.hold(*hold)?.node));
        let beside = nodes.flat_map(|node| self.cluster.holds_on(node));
        let displaced =
            beside.filter_map(|(id, hold)| hold.holder.stake().filter(|_| has_yielded(id)));
        for id in Vec::from_iter(displaced) {
            self.wake_stake(id);
        }
    }

    /// Held room hides what has opened from the queue, so those whom it concerns are woken here.
    pub(super) fn wake_stakes(&mut self, opened: &[NodeId]) {
        self.look_again_soon();
        if self.stakes.is_empty() {
            return;
        }
        let waiting = opened.iter().flat_map(|node| self.cluster.holds_on(*node));
        let waiting: Vec<_> = waiting
            .filter(|(_, hold)| hold.holder.waits_for_room())
            .map(|(_, hold)| hold.holder.clone())
            .collect();
        let stakes: OrderedSet<_> = waiting.iter().filter_map(|holder| holder.stake()).collect();
        let lowest_nominee = waiting.iter().filter_map(|holder| holder.nominee()).min();
        let stakes = || stakes.iter().filter_map(|id| self.stakes.by_id.get(id));
        let mut woken: Vec<_> = stakes()
            .filter(|stake| stake.awaited.is_empty())
            .map(|stake| stake.gangs[0])
            .collect();
        if lowest_nominee.is_some() || stakes().any(|stake| stake.purpose == Purpose::Reservation) {
            let overrides = |Terms {
                                 position: Position { urgency, .. },
                                 queued,
                                 ..
                             }: Terms| {
                lowest_nominee.is_some_and(|lowest| lowest < queued.priority)
                    || stakes()
                        .any(|stake| stake.yields_to(urgency, queued.priority, queued.replacing))
            };
            let parked = self.queue.parked_gangs().into_iter();
            woken.extend(parked.filter(|id| {
                self.gangs
                    .get(*id)
                    .is_none_or(|gang| gang.terms.is_some_and(overrides))
            }));
        }
        woken.into_iter().for_each(|gang| self.retry(gang));
    }

    pub(super) fn wake_stake(&mut self, id: GangId) {
        if let Some(gang) = self.stakes.lead_of(id) {
            self.retry(gang);
        }
    }

    /// Retries the gangs that may be able to stake a claim by now.
    pub(super) fn look_again(&mut self) {
        (self.stakes.is_look_due, self.stakes.effort) = (false, 0);
        self.stakes.futile.clear();
        let has_a_chance = |id: &&GangId| {
            let gang = self.gangs.get(**id);
            gang.and_then(|gang| Some((gang, gang.terms?)))
                .is_some_and(|(gang, terms)| match self.stakes.of(gang.id) {
                    Some(stake) if stake.purpose == Purpose::Preemption => false,
                    stake => {
                        self.may_preempt(gang, terms.queued.priority)
                            || (stake.is_none() && self.may_reserve(gang, &terms))
                    }
                })
        };
        let gangs: Vec<_> = self
            .stakes
            .hopeful
            .iter()
            .filter(has_a_chance)
            .copied()
            .collect();
        self.stakes.effort = gangs.len() as u32;
        gangs.into_iter().for_each(|gang| self.retry(gang));
    }

    fn look_again_soon(&mut self) {
        if !self.stakes.hopeful.is_empty() && !std::mem::replace(&mut self.stakes.is_look_due, true)
        {
            let rest = REST_PER_POD.saturating_mul(self.stakes.effort);
            self.timers
                .insert((self.now + LOOK_AGAIN_AFTER.max(rest), Timer::Hopeful));
        }
        if self.stakes.hopeful.is_empty() {
            self.stakes.futile.clear();
        }
    }

    fn look_again_later(&mut self) {
        let rest = LOOK_AGAIN_LATER.max(REST_PER_POD.saturating_mul(self.stakes.effort));
        if self.stakes.later_look <= self.now {
            self.stakes.later_look = self.now + rest;
            self.timers.insert((self.stakes.later_look, Timer::Hopeful));
        }
    }

    /// Its holds stay in the cluster, for the caller to end or to plan with.
    fn take_stake(&mut self, gang: GangId) -> Option<Stake> {
        let id = *self.stakes.of_gang.get(&gang)?;
        let stake = self.stakes.by_id.swap_remove(&id)?;
        self.timers.remove(&(stake.deadline, Timer::Stake(id)));
        for gang in &stake.gangs {
            self.stakes.of_gang.remove(gang);
        }
        self.recheck_nominations(&stake);
        // As they were planned, so that planning the same again frees nothing and wakes nobody.
        self.set_presence(&stake, Presence::Live);
        Some(stake)
    }

    /// From here on its holds no longer have their members' shapes.
    fn put_stake(&mut self, id: GangId, stake: Stake) {
        self.set_presence(&stake, Presence::Booked);
        self.timers.insert((stake.deadline, Timer::Stake(id)));
        self.stakes
            .of_gang
            .extend(stake.gangs.iter().map(|gang| (*gang, id)));
        self.recheck_nominations(&stake);
        self.stakes.by_id.insert(id, stake);
    }

    fn set_presence(&mut self, stake: &Stake, presence: Presence) {
        for hold in stake.holds() {
            self.cluster
                .reshape_hold(hold, |shape| match &shape.affinity {
                    Some(affinity) => (self.shapes)
                        .intern(shape.with_affinity(Some(affinity.with_presence(presence)))),
                    None => shape.clone(),
                });
        }
    }

    fn end_stake(&mut self, stake: &Stake) {
        stake
            .holds()
            .for_each(|hold| self.cluster.release(hold, None));
    }

    fn recheck_nominations(&mut self, stake: &Stake) {
        self.change_gangs(&stake.gangs, |gang| {
            stake
                .nominations
                .keys()
                .for_each(|member| gang.published.look_at(member.clone()));
        });
    }
}
