//! Who may preempt, and what follows from a plan that does.

use std::collections::BTreeSet;
use std::time::Duration;

use super::claiming::{Claim, demands_of};
use super::residents::Fate;
use super::{Purpose, Stake};
use crate::engine::attempt::Turn;
use crate::engine::capacity::AskStatus;
use crate::engine::gang::Gang;
use crate::engine::members::State;
use crate::engine::notices::condition;
use crate::engine::{Effect, Engine, Eviction, PodRef, Timer, pods};
use crate::model::{Map, Name, Uid, Wait};
use crate::planner::GangSet;

/// A gang whose bindings admission keeps refusing would evict for nothing, again and again.
const MAX_REFUSALS: u32 = 2;
/// Admission may relent, so it tries again this long after the last refusal.
const PAUSE_AFTER_REFUSALS: Duration = Duration::from_secs(1800);
/// How long a pod whose deletion was refused is left alone, and how long its preemptor pauses.
const PROTECTED_FOR: Duration = Duration::from_secs(300);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(30);

impl Engine {
    /// Whether the gang's policy allows it, some pod has a lower priority, and nothing is being bought for it.
    pub(in crate::engine) fn may_preempt(&self, gang: &Gang, priority: i32) -> bool {
        let has_begun = gang.members.has_nominees()
            || self
                .stakes
                .of(gang.id)
                .is_some_and(|stake| stake.purpose == Purpose::Preemption);
        (has_begun || self.has_prey(priority))
            && !self.never_preempts(gang)
            // Members beyond the minimum take what room there is, and evict nobody.
            && (gang.missing() > 0 || gang.is_basic())
            && !self.awaits_named_request(gang)
            && match self.capacity.ask_status(gang) {
                Some(AskStatus::Requested { stuck, .. }) => *stuck,
                Some(AskStatus::Unavailable(_)) => true,
                None => has_begun || !self.settings.planner.capacity.buy_before_preempting || !self.could_ask(gang),
            }
    }

    /// A plan stands while its victims are on their way out. Returns how many are.
    pub(super) fn keep_preempting(&mut self, turn: &Turn, gang_set: &GangSet) -> Option<u32> {
        let stake = self.stakes.of(*turn.gangs.first()?)?;
        let framework = self.planner.framework();
        let suits = |hold| {
            let hold = self.cluster.hold(hold);
            hold.is_some_and(|hold| {
                (self.cluster.node(hold.node))
                    .is_some_and(|node| framework.filter(&hold.shape, node.spec).is_ok())
            })
        };
        let is_pending = |uid| {
            pods::member(&self.pods, uid).is_some_and(|member| member.state == State::Pending)
        };
        let stands = stake.purpose == Purpose::Preemption
            && self.now < stake.deadline
            && (&stake.gangs, stake.terms.needed, &stake.demands)
                == (&turn.gangs, turn.terms.needed, &demands_of(gang_set))
            && stake.holds().all(suits)
            && stake.nominations.keys().all(is_pending);
        Some(stake.awaited.len() as u32).filter(|awaited| stands && *awaited > 0)
    }

    pub(super) fn preempt(
        &mut self,
        turn: &Turn,
        gang_set: &GangSet,
        old: Option<&Stake>,
        claim: &mut Claim,
    ) -> bool {
        let members = || {
            let uids = self
                .gangs
                .of(&turn.gangs)
                .flat_map(|gang| gang.members.ready().values().flatten());
            uids.filter_map(|uid| pods::member(&self.pods, uid))
        };
        let refused = members().filter(|member| member.history.refusals >= MAX_REFUSALS);
        let resumes = refused.map(|member| member.history.refused_at + PAUSE_AFTER_REFUSALS);
        if let Some(at) = resumes.max().filter(|at| self.now < *at) {
            self.timers.insert((at, Timer::Gang(turn.gangs[0])));
            return false;
        }
        let Some(first) = members().next() else {
            return false;
        };
        let (scheduler, preemptor) = (
            first.pod.scheduler.clone(),
            self.describe_preemptor(turn, &first.pod.uid),
        );
        // Where it was nominated goes first, so that a restart finds its room again and evicts nobody.
        let nominated = members()
            .filter_map(|member| Some(self.cluster.find(member.pod.nominated.as_ref()?)?.0));
        let held = old
            .filter(|old| old.purpose == Purpose::Preemption)
            .into_iter()
            .flat_map(|old| old.nodes(&self.cluster));
        let before: BTreeSet<_> = nominated.chain(held).collect();
        let scope = (!before.is_empty()).then(|| before.into_iter().collect());
        let again = scope.and_then(|scope| {
            self.plan_stake(Purpose::Preemption, turn, gang_set, old, Some(scope))
        });
        let afresh = |engine: &mut Self| {
            // The members of a basic group do not wait for each other, but need not take turns at evicting.
            let sizes = std::iter::successors(Some(engine.most_at_once(turn)), |size| {
                (*size > 1).then_some(size / 2)
            });
            (sizes.map(|size| {
                if size > 1 {
                    turn.gang_set.with_needed(size)
                } else {
                    gang_set.clone()
                }
            }))
            .find_map(|gang_set| engine.plan_stake(Purpose::Preemption, turn, &gang_set, old, None))
        };
        let Some((id, mut stake)) = again.or_else(|| afresh(self)) else {
            return false;
        };
        stake.demands = demands_of(gang_set);
        stake.nominations = self.nominations(&stake);
        let evictions = stake
            .awaited
            .iter()
            .filter_map(|uid| self.condemn(uid, &scheduler, &preemptor));
        claim.evictions = evictions.collect();
        claim.awaited = Some(stake.awaited.len() as u32);
        let overdue = stake
            .awaited
            .iter()
            .filter_map(|uid| self.stakes.residents.get(uid)?.fate.overdue_at());
        stake.deadline = overdue
            .min()
            .or(old.map(|old| old.deadline))
            .unwrap_or(self.now);
        self.put_stake(id, stake);
        true
    }

    pub(in crate::engine) fn eviction_refused(&mut self, pod: &Uid) {
        if let Some(resident) = self.stakes.residents.get_mut(pod) {
            resident.fate = Fate::Protected(self.now + PROTECTED_FOR);
        }
        let stakes = self.stakes.by_id.values();
        let foiled = stakes
            .filter(|stake| stake.purpose == Purpose::Preemption && stake.awaited.contains(pod));
        let gangs: Vec<_> = foiled.flat_map(|stake| stake.gangs.clone()).collect();
        let until = self.now + PAUSE_AFTER_REFUSAL;
        self.change_gangs(&gangs, |gang| {
            (gang.wait, gang.backoff_until) = (Some(Wait::EvictionRefused), until)
        });
        for gang in gangs {
            self.give_up_stake(gang);
            self.timers.insert((until, Timer::Gang(gang)));
            self.retry(gang);
        }
    }

    /// Muster may have stopped after marking a gang's members and deleting only some.
    pub(in crate::engine) fn finish_evictions(&mut self) {
        for uid in std::mem::take(&mut self.stakes.marked) {
            let member = pods::member(&self.pods, &uid);
            let is_begun = |gang| {
                self.gangs
                    .roles_with(gang)
                    .any(|role| role.members.count(State::Terminating) > 0)
            };
            if let Some(member) =
                member.filter(|member| self.gangs.get(member.gang).is_some_and(is_begun))
            {
                let scheduler = member.pod.scheduler.clone();
                let eviction = self.condemn(&uid, &scheduler, "a gang");
                self.effects
                    .extend(eviction.map(Box::new).map(Effect::Evict));
            }
        }
    }

    fn has_prey(&self, priority: i32) -> bool {
        let classes = self
            .gangs
            .priority_classes()
            .filter_map(|class| self.objects.priority_classes.get(class));
        (self.stakes.priorities.values().next())
            .is_some_and(|lowest| classes.chain([lowest]).any(|own| *own < priority))
    }

    fn never_preempts(&self, gang: &Gang) -> bool {
        gang.members.any_never_preempts()
            || gang
                .group
                .as_ref()
                .is_some_and(|group| group.never_preempts)
            || gang
                .priority_class()
                .is_some_and(|class| self.objects.patient_classes.contains(class))
    }

    fn most_at_once(&self, turn: &Turn) -> u32 {
        match (
            turn.gang_set.roles.as_slice(),
            self.gangs.of(&turn.gangs).all(Gang::is_basic),
        ) {
            ([role], true) => role.pending(),
            _ => 1,
        }
    }

    /// By UID, since the victim's owner may have no right to know the name.
    fn describe_preemptor(&self, turn: &Turn, member: &Uid) -> String {
        match self
            .gangs
            .of(&turn.gangs)
            .find_map(|gang| gang.group.as_deref())
        {
            Some(group) => format!("PodGroup {}", group.uid.0),
            None => format!("pod {}", member.0),
        }
    }

    fn nominations(&self, stake: &Stake) -> Map<Uid, Name> {
        let places = (stake.gangs.iter().zip(&stake.holds))
            .flat_map(|(gang, holds)| self.choose_members(*gang, holds));
        let node = |hold| self.cluster.name_of(self.cluster.hold(hold)?.node).cloned();
        places
            .filter_map(|(member, hold)| Some((member, node(hold)?)))
            .collect()
    }

    /// `None` if the pod is leaving already.
    fn condemn(&mut self, uid: &Uid, scheduler: &Name, preemptor: &str) -> Option<Eviction> {
        let resident = self
            .stakes
            .residents
            .get_mut(uid)
            .filter(|resident| !resident.fate.is_leaving(self.now))?;
        resident.fate = Fate::Evicted(self.now);
        let (key, node) = (resident.key.clone(), resident.node);
        // Their controller takes a moment to count this, and the next preemptor may not.
        let budgets = self
            .stakes
            .budgets
            .get_mut(&key.namespace)
            .into_iter()
            .flat_map(|budgets| budgets.values_mut());
        for budget in budgets.filter(|budget| pods::is_covered(&self.pods, uid, &key.name, budget))
        {
            budget.allowed = budget.allowed.saturating_sub(1);
        }
        let node = self.cluster.name_of(node)?;
        Some(Eviction {
            pod: PodRef {
                key,
                uid: uid.clone(),
                scheduler: scheduler.clone(),
            },
            condition: condition(
                "PreemptionByScheduler",
                format!("{scheduler}: preempting to accommodate a higher priority pod"),
            ),
            event: condition(
                "Preempted",
                format!("Preempted by {preemptor} on node {node}"),
            ),
        })
    }
}
