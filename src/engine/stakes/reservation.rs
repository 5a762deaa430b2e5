//! Keeps smaller work from starving a gang that has waited long.

use super::{Purpose, Stake};
use crate::engine::attempt::Turn;
use crate::engine::capacity::AskStatus;
use crate::engine::gang::Gang;
use crate::engine::review::Terms;
use crate::engine::{Engine, Timer};
use crate::model::{GangId, Name, OrderedSet, Shape, Time, Uid};
use crate::planner::GangSet;

/// The pause after a lapse is the timeout, doubled for each earlier lapse up to this many.
const MAX_DOUBLINGS: u32 = 3;

#[derive(Default)]
pub struct Pause {
    lapses: u32,
    until: Time,
    /// The pods that it last waited for in vain. Its next reservation avoids them if it can.
    pub lingerers: OrderedSet<Uid>,
}

impl Engine {
    pub(super) fn may_reserve(&self, gang: &Gang, terms: &Terms) -> bool {
        let is_ordered = matches!(
            self.capacity.ask_status(gang),
            Some(AskStatus::Requested { stuck: false, .. })
        );
        self.reserves_from(gang, terms)
            .is_some_and(|from| from <= self.now)
            && (gang.missing() > 0 || gang.is_basic())
            && !is_ordered
            && !self.awaits_named_request(gang)
            && !self.is_behind_a_reservation(gang, terms)
    }

    pub(super) fn reserve(&mut self, turn: &Turn, gang_set: &GangSet, old: Option<&Stake>) -> bool {
        let (lead, timeout) = (turn.gangs[0], self.settings.reserve_timeout);
        let old_reservation = old.filter(|old| old.purpose == Purpose::Reservation);
        if let Some(lapsed) = old_reservation.filter(|old| old.deadline <= self.now) {
            for gang in &turn.gangs {
                let pause = self.stakes.pauses.entry(*gang).or_default();
                pause.until =
                    self.now + timeout.saturating_mul(1 << pause.lapses.min(MAX_DOUBLINGS));
                pause.lapses = pause.lapses.saturating_add(1);
                pause.lingerers.clone_from(&lapsed.awaited);
            }
        }
        let from = self
            .gangs
            .get(lead)
            .and_then(|gang| self.reserves_from(gang, &turn.terms));
        self.timers.extend(
            from.filter(|from| self.now < *from)
                .map(|from| (from, Timer::Gang(lead))),
        );
        let is_due = self
            .gangs
            .of(&turn.gangs)
            .all(|gang| self.may_reserve(gang, &turn.terms))
            && self.is_allowed(&turn.gangs, gang_set);
        let Some((id, mut stake)) = is_due
            .then(|| self.plan_stake(Purpose::Reservation, turn, gang_set, old, None))
            .flatten()
        else {
            return false;
        };
        let no_gain = old_reservation.filter(|old| old.awaited.len() <= stake.awaited.len());
        stake.deadline = no_gain.map_or(self.now + timeout, |old| old.deadline);
        self.put_stake(id, stake);
        true
    }

    /// The places that are reserved for the namespace's gangs.
    pub(in crate::engine) fn reserved_in(&self, namespace: &Name) -> impl Iterator<Item = &Shape> {
        let own = self.stakes.by_id.values().filter(move |stake| {
            stake.purpose == Purpose::Reservation
                && self.tenant_of(&stake.gangs).as_ref() == Some(namespace)
        });
        (own.flat_map(Stake::holds)).filter_map(|hold| Some(&*self.cluster.hold(hold)?.shape))
    }

    /// Whether the namespace's caps leave room for the cast, whichever of its members are chosen.
    fn is_allowed(&self, gangs: &[GangId], gang_set: &GangSet) -> bool {
        let wanted = gang_set.roles.iter().flat_map(|role| {
            let demands = role.ask.demands.iter();
            demands.map(|demand| (&*demand.shape, demand.count.min(role.ask.needed)))
        });
        (self
            .tenant_of(gangs)
            .and_then(|namespace| self.allowance(&namespace)))
        .is_none_or(|mut allowance| allowance.spend(wanted).is_none())
    }

    fn tenant_of(&self, gangs: &[GangId]) -> Option<Name> {
        self.namespace_of(self.gangs.of(gangs).next()?)
    }

    fn reserves_from(&self, gang: &Gang, terms: &Terms) -> Option<Time> {
        let pause = self.stakes.pauses.get(&gang.id).map(|pause| pause.until);
        Some((terms.queued.since + self.settings.reserve_after?).max(pause.unwrap_or_default()))
    }

    /// Only the first of the gangs that could use the same nodes reserves.
    fn is_behind_a_reservation(&self, gang: &Gang, terms: &Terms) -> bool {
        let framework = self.planner.framework();
        let is_earlier = |other: &&Stake| {
            other.purpose == Purpose::Reservation && other.terms.position < terms.position
        };
        let nodes = self
            .stakes
            .by_id
            .values()
            .filter(is_earlier)
            .flat_map(|other| other.nodes(&self.cluster));
        nodes
            .filter_map(|node| self.cluster.node(node))
            .any(|node| {
                (gang.members.ready().keys())
                    .any(|shape| framework.room_when_empty(shape, node) > 0)
            })
    }
}
