//! One gang's turn: plan it, then hold its places or park it.

use std::cmp::Reverse;
use std::time::Duration;

use super::members::Member;
use super::queue::Urgency;
use super::review::Terms;
use super::{Engine, Timer, pods};
use crate::model::{GangId, HoldId, Holder, Map, Name, OrderedMap, ShapeRef, Uid, Wait};
use crate::planner::{Ask, Demand};

/// A search that gave up is the costliest attempt there is, so it is not repeated at once.
const REST_AFTER_GIVING_UP: Duration = Duration::from_secs(1);

/// What came of a gang's turn.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attempt {
    pub scheduler: Name,
    /// How many members were given a place.
    pub placed: u32,
    /// How many were refused one.
    pub refused: u32,
}

impl Engine {
    /// `None` if the gang is backing off, so that nothing was tried.
    pub(super) fn attempt(&mut self, id: GangId) -> Option<Attempt> {
        let gang = self.gangs.get_mut(id)?;
        let terms = gang.terms?;
        let ready = gang.members.ready();
        let demands = ready.iter().map(|(shape, alike)| Demand {
            shape: shape.clone(),
            count: alike.len() as u32,
        });
        let ask = Ask {
            demands: demands.collect(),
            needed: terms.needed,
        };
        if self.now < gang.backoff_until {
            self.timers.insert((gang.backoff_until, Timer::Gang(id)));
            self.wait_for_room(id, terms, &ask);
            return None;
        }
        let first = &pods::member(&self.pods, ready.first()?.1.first()?)?.pod;
        let scheduler = first.scheduler.clone();
        gang.attempts = gang.attempts.saturating_add(1);

        let mut trial = self.cluster.trial();
        gang.reserved.iter().for_each(|hold| trial.release(*hold));
        let booked = self.capacity.places_for(gang, &first.key.namespace);
        match self.planner.plan_with_booking(&mut trial, &ask, booked) {
            Ok(()) => {
                let released = trial
                    .released()
                    .filter_map(|(id, hold)| Some((id, hold.holder.booking()?)))
                    .collect();
                let holds = trial.keep(&Holder::Gang(id));
                gang.reserved.clear();
                gang.terms = None;
                let placed = holds.len() as u32;
                let chosen = self.start_binding(id, holds, terms.needed);
                self.lend_places(released, &chosen);
                Some(Attempt {
                    scheduler,
                    placed,
                    refused: 0,
                })
            }
            Err(shortfall) => {
                drop(trial);
                let with_claims = gang
                    .members
                    .ready()
                    .iter()
                    .filter(|(shape, _)| !shape.needs.is_empty())
                    .flat_map(|(_, alike)| alike);
                if with_claims
                    .filter_map(|uid| pods::member(&self.pods, uid))
                    .any(Member::is_releasing)
                {
                    // Its own old devices are in the way. When they are free, its members change and it is queued.
                    return None;
                }
                if gang.members.keeping_devices().next().is_some() {
                    // They may be all that is in the way, so the gang plans again without them.
                    self.release_kept_devices(id);
                    self.retry(id);
                    return None;
                }
                if !shortfall.proved {
                    gang.backoff_until = self.now + REST_AFTER_GIVING_UP;
                }
                gang.set_wait(Some(Wait::NoRoom(shortfall)));
                let refused = gang.members.ready_count();
                self.file_under_asker(id);
                self.wait_for_room(id, terms, &ask);
                Some(Attempt {
                    scheduler,
                    placed: 0,
                    refused,
                })
            }
        }
    }

    /// Parks the gang. A half-bound one also gathers what room there is: it comes before all other
    /// work, which would otherwise take each node as it frees up.
    fn wait_for_room(&mut self, id: GangId, terms: Terms, ask: &Ask) {
        let half_bound = terms.position.urgency == Urgency::HalfBound;
        if !half_bound {
            self.release_kept_devices(id);
        }
        if let Some(end) = self
            .gangs
            .get(id)
            .and_then(|gang| self.precedence_ends(gang))
            .filter(|_| half_bound)
        {
            self.timers.insert((end, Timer::Gang(id)));
        }
        let Some(gang) = self.gangs.get_mut(id) else {
            return;
        };
        let mut trial = self.cluster.trial();
        gang.reserved.iter().for_each(|hold| trial.release(*hold));
        if half_bound {
            self.planner.fill(&mut trial, ask);
        }
        gang.reserved = trial.keep(&Holder::Gang(id));
        self.queue.park(
            terms.position,
            ask.demands
                .iter()
                .map(|demand| demand.shape.clone())
                .collect(),
        );
        self.publish(id);
    }

    /// Returns the members that it chose.
    fn start_binding(&mut self, id: GangId, holds: Vec<HoldId>, needed: u32) -> Vec<Uid> {
        let (chosen, holds): (Vec<Uid>, Vec<HoldId>) =
            self.choose_members(id, holds).into_iter().unzip();
        let Some(gang) = self.gangs.get_mut(id) else {
            return chosen;
        };
        let records = (gang.group.as_deref()).map(|group| {
            gang.run
                .record_start(group, &gang.members, &chosen, needed as usize, self.now)
        });
        let mut records = records.into_iter().flatten();
        let independent =
            gang.run.is_whole() || gang.group.as_deref().is_some_and(|group| group.basic);
        let places = || chosen.iter().zip(holds.iter().copied());
        let members =
            || places().filter_map(|(uid, hold)| Some((pods::member(&self.pods, uid)?, hold)));
        let has_claims = members().any(|(member, _)| member.resolved.is_some());
        let mut launch: Vec<_> = members()
            .filter(|_| has_claims)
            .map(|(member, hold)| (member.clone(), hold))
            .collect();
        launch.sort_by_key(|(_, hold)| *hold);

        for (uid, hold) in places() {
            self.binder
                .hold(uid.clone(), hold, records.next(), self.now);
            self.refile(uid);
            if !has_claims {
                self.binder.send(uid.clone());
            }
        }
        // Members that the gang does not need together do not wait for each other's devices.
        if independent && needed <= 1 {
            launch
                .into_iter()
                .for_each(|member| self.launch(id, vec![member]));
        } else if has_claims {
            self.launch(id, launch);
        }
        chosen
    }

    /// Gives each place to a member of its shape.
    fn choose_members(&self, id: GangId, holds: Vec<HoldId>) -> Vec<(Uid, HoldId)> {
        let mut by_shape: OrderedMap<&ShapeRef, Vec<HoldId>> = OrderedMap::default();
        for (id, hold) in holds
            .into_iter()
            .filter_map(|id| Some((id, self.cluster.hold(id)?)))
        {
            by_shape.entry(&hold.shape).or_default().push(id);
        }
        let ready = self.gangs.get(id).map(|gang| gang.members.ready());
        let choose = |(shape, holds): (&ShapeRef, Vec<HoldId>)| {
            let alike = ready
                .and_then(|ready| ready.get(shape))
                .into_iter()
                .flatten();
            first_in_line(&self.pods, alike, holds.len()).zip(holds)
        };
        by_shape.into_iter().flat_map(choose).collect()
    }
}

/// The best places, and the only ones if there are too few, go to the oldest, then the lowest ranks
/// (`worker-2` before `worker-10`). One whose binding was refused goes last.
fn first_in_line<'a>(
    pods: &'a Map<Uid, pods::Tracked>,
    alike: impl Iterator<Item = &'a Uid>,
    count: usize,
) -> impl Iterator<Item = Uid> {
    let mut members: Vec<&Member> = alike.filter_map(|uid| pods::member(pods, uid)).collect();
    fn rank<'m>(Member { pod, history, .. }: &&'m Member) -> impl Ord + use<'m> {
        (
            history.refusals,
            Reverse(pod.priority),
            pod.created,
            pod.key.name.len(),
            &pod.key.name,
        )
    }
    if count < members.len() {
        members.select_nth_unstable_by_key(count, rank);
        members.truncate(count);
    }
    members.sort_unstable_by_key(rank);
    members.into_iter().map(|member| member.pod.uid.clone())
}
