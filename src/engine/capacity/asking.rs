//! Reviews those who ask: what their gangs lack, and whether a request covers that.

use std::time::Duration;

use super::asker::{AskStatus, Asker, AskerKey, Want};
use super::booking::{BookedSet, Booking};
use super::making::MAX_POD_SETS;
use super::{Capacity, notices};
use crate::engine::Engine;
use crate::engine::gang::Gang;
use crate::model::{GangId, Labels, Name, ObjectKey, Wait};

/// Pods of one Deployment or Job arrive within this time of each other, and share a request. It is
/// shorter than a pod's condition lingers, so none of them is ever called `Unschedulable`.
const BATCH_WINDOW: Duration = Duration::from_millis(250);

impl Capacity {
    pub(super) fn wake_all_askers(&mut self) {
        self.stale_askers.extend(self.askers.keys().cloned());
    }

    pub(in crate::engine) fn ask_status(&self, gang: &Gang) -> Option<&AskStatus> {
        self.askers.get(gang.asker.as_ref()?)?.status.as_ref()
    }
}

impl Engine {
    /// Files a gang under its asker. A new asker is made only for a gang that has not found room.
    pub(in crate::engine) fn file_under_asker(&mut self, id: GangId) {
        let Some(gang) = self.gangs.get(id) else {
            return;
        };
        let needs_nodes = self.may_ask() && needs_nodes(gang);
        if gang.asker.is_none() && !needs_nodes && self.capacity.askers.is_empty() {
            return;
        }
        let key = self.asker_key_of(gang);
        // A gang that preempts withdraws what it has asked for, so that it does not get both.
        let preempts = matches!(gang.wait, Some(Wait::Preempting(_)));
        let key =
            key.filter(|key| !preempts && (needs_nodes || self.capacity.askers.contains_key(key)));
        let Some(gang) = self.gangs.get_mut(id) else {
            return;
        };
        let old = std::mem::replace(&mut gang.asker, key.clone());
        if let Some(old) = old.filter(|old| Some(old) != key.as_ref()) {
            self.capacity
                .askers
                .entry(old.clone())
                .or_default()
                .gangs
                .swap_remove(&id);
            self.review_asker_soon(old);
        }
        if let Some(key) = key {
            let asker = self.capacity.askers.entry(key.clone()).or_default();
            if asker.gangs.is_empty() && !key.is_gang() {
                asker.gathers_until = self.now + BATCH_WINDOW;
            }
            asker.gangs.insert(id);
            self.review_asker_soon(key);
        }
    }

    /// Whether the gang would ask for capacity if it found no room.
    pub(in crate::engine) fn could_ask(&self, gang: &Gang) -> bool {
        let is_pinned = matches!(&gang.wait, Some(Wait::NoRoom(shortfall)) if shortfall.pinned);
        self.may_ask() && !is_pinned && self.asker_key_of(gang).is_some()
    }

    /// Whether its members name a request that may yet bring them room.
    pub(in crate::engine) fn awaits_named_request(&self, gang: &Gang) -> bool {
        gang.members.pending_requests().any(|name| {
            let key = self
                .namespace_of(gang)
                .map(|namespace| ObjectKey::new(namespace, name.clone()));
            let booking = key.and_then(|key| self.capacity.bookings.named(&key));
            booking.is_some_and(|booking| booking.ending().is_none())
        })
    }

    pub(in crate::engine) fn ask_failed(&mut self, request: &ObjectKey, why: Name) {
        let mut askers = self.capacity.askers.iter_mut();
        if let Some((key, asker)) = askers.find(|(_, asker)| asker.is_creating(request)) {
            asker.creating = None;
            asker.fail(
                format!("cannot create a ProvisioningRequest: {why}"),
                self.now,
            );
            self.capacity.stale_askers.insert(key.clone());
        }
        self.suspect_templates(request);
    }

    pub(in crate::engine) fn wake_askers(&mut self) {
        let due =
            self.capacity.askers.iter_mut().filter_map(|(key, asker)| {
                asker.wake_at.take_if(|at| *at <= self.now).and(Some(key))
            });
        self.capacity.stale_askers.extend(due.cloned());
    }

    pub(in crate::engine) fn review_askers(&mut self) {
        for key in std::mem::take(&mut self.capacity.stale_askers) {
            let Some(mut asker) = self.capacity.askers.get_mut(&key).map(std::mem::take) else {
                continue;
            };
            let status = self.review_asker(&key, &mut asker);
            if std::mem::replace(&mut asker.status, status) != asker.status {
                self.stale.extend(asker.gangs.iter().copied());
            }
            if asker.gangs.is_empty() && asker.requests.is_empty() && asker.creating.is_none() {
                self.capacity.askers.swap_remove(&key);
            } else {
                self.capacity.askers.insert(key, asker);
            }
        }
        self.reap_templates();
    }

    /// Muster has begun or ceased to be the autoscaler.
    pub(super) fn mode_changed(&mut self) {
        self.capacity
            .stale_bookings
            .extend(self.capacity.bookings.iter().map(|booking| booking.id));
        self.capacity.wake_all_askers();
        self.stale.extend(self.queue.parked_gangs());
    }

    pub(super) fn gangs_of(&self, asker: &Asker) -> impl Iterator<Item = &Gang> {
        asker.gangs.iter().filter_map(|id| self.gangs.get(*id))
    }

    fn asker_key_of(&self, gang: &Gang) -> Option<AskerKey> {
        let namespace = self.namespace_of(gang)?;
        // Nobody asks again for the consumers of a booking that is over, so they ask themselves.
        let has_lapsed = |name: &Name| {
            let key = ObjectKey::new(namespace.clone(), name.clone());
            (self.capacity.bookings.named(&key)).is_some_and(Booking::has_lapsed)
        };
        AskerKey::of(gang, &namespace).filter(|_| gang.members.pending_requests().all(has_lapsed))
    }

    fn requests_of(&self, asker: &Asker) -> impl Iterator<Item = &Booking> {
        let bookings = &self.capacity.bookings;
        asker.requests.iter().filter_map(|id| bookings.get(*id))
    }

    fn review_asker_soon(&mut self, key: AskerKey) {
        match (&key, self.capacity.askers.get_mut(&key)) {
            (AskerKey::Pods { .. }, Some(asker)) => {
                asker.wake_at(self.now + BATCH_WINDOW, &mut self.timers)
            }
            _ => drop(self.capacity.stale_askers.insert(key)),
        }
    }

    fn review_asker(&mut self, key: &AskerKey, asker: &mut Asker) -> Option<AskStatus> {
        let now = self.now;
        if let Some(lost) = asker
            .creating
            .take_if(|creating| creating.give_up_at <= now)
        {
            asker.fail(
                format!("ProvisioningRequest {} never appeared", lost.key.name),
                now,
            );
            self.suspect_templates(&lost.key);
        }
        let mut wants = self.wants(key, asker);
        self.prune_requests(key, asker, &wants);
        if !self.may_ask() || asker.gangs.is_empty() {
            return None;
        }

        self.drop_covered(key, asker, &mut wants);
        let mut status = None;
        if now < asker.gathers_until {
            asker.wake_at(asker.gathers_until, &mut self.timers);
        } else if asker.creating.is_none() && !wants.is_empty() {
            status = self
                .ask(key, asker, wants)
                .err()
                .map(AskStatus::Unavailable);
        }
        if let Some(creating) = &asker.creating {
            status = Some(AskStatus::Requested {
                request: creating.key.name.clone(),
                progress: None,
                stuck: false,
            });
            asker.wake_at(creating.give_up_at, &mut self.timers);
        }
        self.requests_of(asker)
            .next()
            .map(notices::requested)
            .or(status)
    }

    /// What its gangs lack, of those that have tried and found no room.
    fn wants(&self, key: &AskerKey, asker: &Asker) -> Vec<Want> {
        let mut wants: Vec<Want> = Vec::new();
        let mut gangs: Vec<_> = self
            .gangs_of(asker)
            .filter(|gang| needs_nodes(gang))
            .collect();
        // Roles beyond the workload's minimum take what room there is, and buy none.
        if let Some(roles) = gangs
            .first()
            .map(|gang| self.roles_missing(gang))
            .filter(|roles| *roles > 0)
        {
            gangs.sort_by_key(|gang| (gang.missing(), gang.key.as_ref()));
            gangs.truncate(roles as usize);
        }
        for gang in gangs {
            let confined = gang.topology().map(|_| gang.id);

            let mut missing = if key.is_gang() && !gang.is_basic() {
                gang.missing().saturating_sub(gang.reserved.len() as u32)
            } else {
                u32::MAX
            };
            let ready = gang.members.ready().iter();
            for (shape, alike) in ready.filter(|(shape, _)| key.asks_for(shape)) {
                let shape = shape.before_extenders();
                let count = missing.min(alike.len() as u32);
                missing -= count;
                if let Some(want) = wants
                    .iter_mut()
                    .rev()
                    .take_while(|want| want.confined == confined)
                    .take(MAX_POD_SETS)
                    .find(|want| want.shape == *shape)
                {
                    want.count += count;
                } else if let Some(example) = alike.first().filter(|_| count > 0) {
                    let (shape, example) = (shape.clone(), example.clone());
                    wants.push(Want {
                        shape,
                        example,
                        confined,
                        domain: Labels::default(),
                        count,
                    });
                }
            }
        }
        wants
    }

    /// Takes off `wants` what the asker's requests are for.
    fn drop_covered(&self, key: &AskerKey, asker: &Asker, wants: &mut Vec<Want>) {
        for booking in self.requests_of(asker) {
            // A gang has one request at a time. And until a batch's has been planned, the offers
            // still show the room that it will take.
            if key.is_gang() || booking.awaits_turn() {
                return wants.clear();
            }
            for want in wants.iter_mut() {
                want.count = want.count.saturating_sub(booking.sum(BookedSet::remaining));
            }
        }
        wants.retain(|want| want.count > 0);
    }
}

fn needs_nodes(gang: &Gang) -> bool {
    matches!(&gang.wait, Some(Wait::NoRoom(shortfall)) if !shortfall.pinned)
}
