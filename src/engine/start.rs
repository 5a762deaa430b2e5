//! Gives a plan's places to members, and sends them on their way to being bound.

use std::cmp::Reverse;

use super::gang::Gang;
use super::members::Member;
use super::{Engine, pods};
use crate::model::{GangId, HoldId, Map, OrderedMap, ShapeRef, StartRecord, Uid};

/// The places that one gang of a cast has been given.
pub struct Share {
    pub gang: GangId,
    pub holds: Vec<HoldId>,
    /// How many of them it cannot do without.
    pub needed: u32,
}

impl Engine {
    /// Returns the members that it chose.
    pub(super) fn start_binding(&mut self, shares: &[Share]) -> Vec<Uid> {
        let chosen: Vec<_> = (shares.iter())
            .map(|share| self.choose_members(share.gang, &share.holds))
            .collect();
        let mut records = Vec::new();
        for (index, (share, places)) in shares.iter().zip(&chosen).enumerate() {
            let next_role = chosen[(index + 1) % chosen.len()]
                .first()
                .filter(|_| chosen.len() > 1);
            let mut own = self
                .record_start(share, places, next_role.map(|(uid, _)| uid))
                .into_iter();
            records.extend(places.iter().map(|_| own.next()));
        }
        let is_independent = matches!(shares, [only] if only.needed <= 1 && self.gangs.get(only.gang).is_some_and(|gang| {
            gang.run.is_whole() || gang.is_basic()
        }));

        let places = chosen.concat();
        let members = || {
            (places.iter()).filter_map(|(uid, hold)| Some((pods::member(&self.pods, uid)?, *hold)))
        };
        let has_claims = members().any(|(member, _)| member.resolved.is_some());
        let mut launch: Vec<_> = members()
            .filter(|_| has_claims)
            .map(|(member, hold)| (member.clone(), hold))
            .collect();
        launch.sort_by_key(|(_, hold)| *hold);

        for ((uid, hold), record) in places.iter().zip(records) {
            self.binder.hold(uid.clone(), *hold, record, self.now);
            self.refile(uid);
            if !has_claims {
                self.binder.send(uid.clone());
            }
        }
        // Members that the gang does not need together do not wait for each other's devices.
        if is_independent {
            launch
                .into_iter()
                .for_each(|member| self.launch(vec![member]));
        } else if has_claims {
            self.launch(launch);
        }
        places.into_iter().map(|(uid, _)| uid).collect()
    }

    /// What each member's Binding should say; nothing for a lone pod.
    fn record_start(
        &mut self,
        share: &Share,
        places: &[(Uid, HoldId)],
        next_role: Option<&Uid>,
    ) -> Vec<StartRecord> {
        let Some(Gang {
            group: Some(group),
            members,
            run,
            ..
        }) = self.gangs.get_mut(share.gang)
        else {
            return Vec::new();
        };
        let chosen: Vec<_> = places.iter().map(|(uid, _)| uid.clone()).collect();
        run.record_start(
            group,
            members,
            &chosen,
            share.needed as usize,
            next_role,
            self.now,
        )
    }

    /// Gives each place to a member of its shape.
    pub(super) fn choose_members(&self, id: GangId, holds: &[HoldId]) -> Vec<(Uid, HoldId)> {
        let mut by_shape: OrderedMap<&ShapeRef, Vec<HoldId>> = OrderedMap::default();
        for (id, hold) in holds
            .iter()
            .filter_map(|id| Some((*id, self.cluster.hold(*id)?)))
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
