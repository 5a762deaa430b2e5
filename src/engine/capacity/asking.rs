//! Makes requests for gangs that do not fit, and withdraws them when they are no longer needed.

use std::hash::BuildHasher;
use std::time::Duration;

use super::asker::{AskStatus, Asker, AskerKey, Creating};
use super::booking::{BookedSet, Booking, Turn};
use super::{Capacity, notices};
use crate::engine::gang::Gang;
use crate::engine::{Effect, Engine, NewRequest, Timer, backoff, pods};
use crate::model::{
    GangId, Name, ObjectKey, Origin, Provisioned, RequestClass, Shape, ShapeRef, Time, Uid, Wait,
};
use crate::planner::{Ask, Demand};

/// Pods of one Deployment or Job arrive within this time of each other, and share a request. It is
/// shorter than a pod's condition lingers, so none of them is ever called `Unschedulable`.
const BATCH_WINDOW: Duration = Duration::from_millis(250);

/// A request that the watch has not shown by then is taken to have failed.
const CREATE_TIMEOUT: Duration = Duration::from_secs(120);

/// The API's limit.
const MAX_POD_SETS: usize = 32;
const MAX_OWNERS: usize = 32;

/// Pending members of one shape, and one of them to copy.
struct Want {
    shape: ShapeRef,
    example: Uid,
    count: u32,
}

impl Capacity {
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
        let key = self
            .namespace_of(gang)
            .and_then(|namespace| AskerKey::of(gang, &namespace));
        let key = key.filter(|key| needs_nodes || self.capacity.askers.contains_key(key));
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
            self.capacity
                .askers
                .entry(key.clone())
                .or_default()
                .gangs
                .insert(id);
            self.review_asker_soon(key);
        }
    }

    pub(in crate::engine) fn ask_failed(&mut self, request: &ObjectKey, why: Name) {
        let is_creating = |asker: &Asker| {
            asker
                .creating
                .as_ref()
                .is_some_and(|creating| creating.key == *request)
        };
        if let Some((key, asker)) = self
            .capacity
            .askers
            .iter_mut()
            .find(|(_, asker)| is_creating(asker))
        {
            asker.creating = None;
            asker.fail(
                format!("cannot create a ProvisioningRequest: {why}").into(),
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
        self.capacity
            .stale_askers
            .extend(self.capacity.askers.keys().cloned());
        self.stale.extend(self.queue.parked_gangs());
    }

    /// Links one of Muster's own requests to its asker, and has that reviewed if there is news.
    pub(super) fn tell_asker(&mut self, id: GangId, before: &(Provisioned, bool)) {
        let Some(booking) = self
            .capacity
            .bookings
            .get_mut(id)
            .filter(|booking| !booking.withdrawn)
        else {
            return;
        };
        let request = &booking.request;
        if request.origin != Origin::User && notices::was_consumed(booking.ended.as_ref()) {
            // It stays for a while, for people to see what was bought.
            let until = booking.provisioned_at.unwrap_or(self.now) + self.settings.booking_duration;
            self.capacity.stale_askers.extend(booking.asker.take());
            return if until <= self.now {
                self.withdraw(id)
            } else {
                self.set_booking_timer(id, Some(until))
            };
        }
        let key = match (&request.origin, booking.sets.first()) {
            (Origin::User, _) => return,
            (Origin::Gang(group), _) => AskerKey::Gang(group.clone()),
            (
                Origin::Pods,
                Some(BookedSet {
                    shape,
                    pod_priority: Some(priority),
                    ..
                }),
            ) => {
                let (namespace, class) = (request.key.namespace.clone(), request.class.clone());
                AskerKey::Pods {
                    namespace,
                    shape: shape.clone(),
                    priority: *priority,
                    class,
                }
            }
            // Its template is made first, so if that does not show soon it has been deleted.
            (Origin::Pods, _) if request.created + CREATE_TIMEOUT <= self.now => {
                return self.withdraw(id);
            }
            (Origin::Pods, _) => {
                let deadline = request.created + CREATE_TIMEOUT;
                return self.set_booking_timer(id, Some(deadline));
            }
        };
        let is_new_asker = !self.capacity.askers.contains_key(&key);
        let asker = self.capacity.askers.entry(key.clone()).or_default();
        asker
            .creating
            .take_if(|creating| creating.key == request.key);
        let is_news = !booking.served
            || *before != (booking.status.clone(), booking.ended.is_some())
            || booking.turn == Turn::Refused;
        if asker.requests.insert(id) || is_news {
            self.capacity.stale_askers.insert(key.clone());
        }
        booking.asker = Some(key);
        if is_new_asker {
            self.stale.extend(self.queue.parked_gangs());
        }
    }

    pub(super) fn suspect_templates(&mut self, request: &ObjectKey) {
        let made_for = |copied: &crate::model::Copied| copied.request == request.name;
        let templates = self.capacity.templates.values();
        let suspects = templates.filter(|template| {
            template.key.namespace == request.namespace
                && template.copied.as_ref().is_some_and(made_for)
        });
        self.capacity
            .stale_templates
            .extend(suspects.map(|template| template.key.clone()));
    }

    /// Deletes Muster's own templates whose request has gone, or never came to be.
    fn reap_templates(&mut self) {
        for key in std::mem::take(&mut self.capacity.stale_templates) {
            let Some(template) = self.capacity.templates.get(&key) else {
                continue;
            };
            let Some(copied) = &template.copied else {
                continue;
            };
            let request = ObjectKey::new(key.namespace.clone(), copied.request.clone());
            let mut creating = self
                .capacity
                .askers
                .values()
                .filter_map(|asker| asker.creating.as_ref());
            if self.capacity.bookings.named(&request).is_none()
                && !creating.any(|creating| creating.key == request)
            {
                self.effects
                    .push(Effect::DeleteTemplate(key, template.uid.clone()));
            }
        }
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
        if let Some(lost) = asker
            .creating
            .take_if(|creating| creating.give_up_at <= self.now)
        {
            asker.fail(
                format!("ProvisioningRequest {} never appeared", lost.key.name).into(),
                self.now,
            );
            self.suspect_templates(&lost.key);
        }
        let mut wants = self.wants(key, asker);
        self.prune_requests(key, asker, &wants);
        if !self.may_ask() || asker.gangs.is_empty() {
            return None;
        }

        let requests = || {
            asker
                .requests
                .iter()
                .filter_map(|id| self.capacity.bookings.get(*id))
        };
        let requested = requests().next().map(notices::requested);
        let covered: u32 = requests()
            .map(|booking| booking.sum(BookedSet::remaining))
            .sum();
        match key {
            AskerKey::Gang(_) if requested.is_some() => wants.clear(),
            AskerKey::Gang(_) => {}
            // Until a request has been planned, the offers still show the room that it will take.
            AskerKey::Pods { .. } if requests().any(Booking::awaits_turn) => wants.clear(),
            AskerKey::Pods { .. } => wants
                .iter_mut()
                .for_each(|want| want.count = want.count.saturating_sub(covered)),
        }
        wants.retain(|want| want.count > 0);
        let obstacle = (asker.creating.is_none() && !wants.is_empty())
            .then(|| self.ask(key, asker, wants).err())
            .flatten();

        let creating = asker.creating.as_ref();
        if let Some(at) = creating.map(|creating| creating.give_up_at) {
            asker.wake_at(at, &mut self.timers);
        }
        let creating = asker
            .creating
            .as_ref()
            .map(|creating| creating.key.name.clone());
        let creating = creating.map(|request| AskStatus::Requested {
            request,
            progress: None,
            stuck: false,
        });
        requested
            .or(creating)
            .or(obstacle.map(AskStatus::Unavailable))
    }

    /// What its gangs lack, of those that have tried and found no room.
    fn wants(&self, key: &AskerKey, asker: &Asker) -> Vec<Want> {
        let gangs = asker
            .gangs
            .iter()
            .filter_map(|id| self.gangs.get(*id))
            .filter(|gang| needs_nodes(gang));
        let mut wants: Vec<Want> = Vec::new();
        for gang in gangs {
            let mut missing = if matches!(key, AskerKey::Gang(_)) {
                gang.missing().saturating_sub(gang.reserved.len() as u32)
            } else {
                u32::MAX
            };
            for (shape, alike) in gang
                .members
                .ready()
                .iter()
                .filter(|(shape, _)| key.asks_for(shape))
            {
                let count = missing.min(alike.len() as u32);
                missing -= count;
                match (
                    wants.last_mut().filter(|want| want.shape == *shape),
                    alike.first(),
                ) {
                    (Some(want), _) => want.count += count,
                    (None, Some(example)) if count > 0 => wants.push(Want {
                        shape: shape.clone(),
                        example: example.clone(),
                        count,
                    }),
                    _ => {}
                }
            }
        }
        wants
    }

    /// Withdraws the requests that are over or no longer suit, and trims those that are too large.
    fn prune_requests(&mut self, key: &AskerKey, asker: &mut Asker, wants: &[Want]) {
        let gangs: Vec<_> = asker
            .gangs
            .iter()
            .filter_map(|id| self.gangs.get(*id))
            .collect();
        let pending = |shape: &ShapeRef| {
            gangs
                .iter()
                .filter_map(|gang| gang.members.ready().get(shape))
                .map(|alike| alike.len() as u32)
                .sum()
        };
        let wanted: u32 = wants.iter().map(|want| want.count).sum();
        let (mut kept, mut withdrawn, mut trimmed) = (0u32, Vec::new(), Vec::new());
        for id in std::mem::take(&mut asker.requests) {
            let Some(booking) = self
                .capacity
                .bookings
                .get(id)
                .filter(|booking| booking.asker.is_some())
            else {
                continue;
            };
            let remaining = booking.sum(BookedSet::remaining);
            let usable: u32 = booking
                .sets
                .iter()
                .map(|set| set.remaining().min(pending(&set.shape)))
                .sum();
            let is_being_consumed = booking.is_open() && !booking.sets.is_empty() && remaining == 0;
            let ended = if booking.served {
                booking.ended.as_ref()
            } else {
                booking.request.stored.ended.as_ref()
            };
            let keep = match key {
                _ if ended.is_some() => false,
                _ if is_being_consumed => true,
                _ if !self.may_ask() || gangs.is_empty() => false,
                AskerKey::Gang(_) => kept == 0 && (wanted == 0 || suits(booking, wanted, usable)),
                AskerKey::Pods { shape, .. } => {
                    let excess = kept
                        .saturating_add(remaining)
                        .saturating_sub(pending(shape));
                    trimmed.extend(
                        (booking.served && (1..remaining).contains(&excess))
                            .then_some((id, excess)),
                    );
                    // One that cannot be met whole is made again, for as many as can.
                    excess < remaining && booking.turn != Turn::Refused
                }
            };
            if keep {
                kept =
                    kept.saturating_add(remaining.max(u32::from(matches!(key, AskerKey::Gang(_)))));
                asker.requests.insert(id);
            } else {
                let why = ended.map_or(&booking.status.notice, |(_, notice)| notice);
                asker.fail(
                    format!(
                        "ProvisioningRequest {} was withdrawn: {}",
                        booking.request.key.name, why.message
                    )
                    .into(),
                    self.now,
                );
                withdrawn.push(id);
            }
        }
        withdrawn.into_iter().for_each(|id| self.withdraw(id));
        trimmed
            .into_iter()
            .for_each(|(id, excess)| self.trim(id, excess));
    }

    fn withdraw(&mut self, id: GangId) {
        let Some(booking) = self.capacity.bookings.get_mut(id) else {
            return;
        };
        (booking.withdrawn, booking.asker) = (true, None);
        self.effects.push(Effect::DeleteRequest(
            booking.request.key.clone(),
            booking.request.uid.clone(),
        ));
        self.capacity.stale_bookings.insert(id);
    }

    /// Gives up places of a batch whose pods have gone or found room, those on nodes to come first.
    fn trim(&mut self, id: GangId, excess: u32) {
        let Some(booking) = self.capacity.bookings.get_mut(id) else {
            return;
        };
        let Some(set) = booking.sets.first_mut() else {
            return;
        };
        set.consumed += excess;
        let surplus = set.held.saturating_sub(set.remaining()) as usize;
        let mut places: Vec<_> = booking.holds.keys().copied().collect();
        let is_real = |place| {
            self.cluster
                .hold(place)
                .and_then(|hold| self.cluster.node(hold.node))
                .map(|node| node.spec.stage.is_real())
        };
        places.sort_by_key(|place| (is_real(*place), std::cmp::Reverse(*place)));
        places
            .into_iter()
            .take(surplus)
            .for_each(|place| self.drop_place(place));
        self.retry_booking(id);
    }

    /// Makes a request, or says why not.
    fn ask(&mut self, key: &AskerKey, asker: &mut Asker, mut wants: Vec<Want>) -> Result<(), Name> {
        if self.capacity.requests_absent {
            return Err(Name::new_static(
                "the ProvisioningRequest CRD is not installed, so no capacity can be requested",
            ));
        }
        if wants.len() > MAX_POD_SETS {
            return Err(format!("a ProvisioningRequest takes {MAX_POD_SETS} kinds of pod at most, and the gang has {}", wants.len()).into());
        }
        if let (
            AskerKey::Pods {
                class: RequestClass::AtomicScaleUp,
                ..
            },
            [want],
        ) = (key, wants.as_mut_slice())
            && self.is_autoscaler()
        {
            want.count = self.obtainable(want)?;
        }
        if self.now < asker.not_before {
            asker.wake_at(asker.not_before, &mut self.timers);
            return Err(asker.last_failure.clone().unwrap_or_default());
        }
        let request = self
            .new_request(key, asker, &wants)
            .ok_or_else(Name::default)?;
        asker.creating = Some(Creating {
            key: request.key.clone(),
            give_up_at: self.now + CREATE_TIMEOUT,
        });
        self.effects.push(Effect::Ask(Box::new(request)));
        Ok(())
    }

    /// How many of the pods a request could be met for now; at least one.
    fn obtainable(&mut self, want: &Want) -> Result<u32, Name> {
        let shape = self.shapes.intern(Shape {
            can_wait: true,
            ..Shape::clone(&want.shape)
        });
        let ask = Ask {
            demands: vec![Demand {
                shape,
                count: want.count,
            }],
            needed: want.count,
        };
        match self
            .planner
            .provision(&mut self.cluster.trial(), &ask, &self.capacity.offers)
        {
            Ok(_) => Ok(want.count),
            Err(unmet) if unmet.fit > 0 => Ok(unmet.fit),
            Err(unmet) => Err(notices::obstacles(&unmet).into()),
        }
    }

    fn new_request(&mut self, key: &AskerKey, asker: &Asker, wants: &[Want]) -> Option<NewRequest> {
        let example = |want: &Want| {
            Some((
                (&pods::member(&self.pods, &want.example)?.pod).into(),
                want.count,
            ))
        };
        let pod_sets: Vec<(crate::engine::PodRef, u32)> =
            wants.iter().map(example).collect::<Option<_>>()?;
        let mut gangs = asker.gangs.iter().filter_map(|id| self.gangs.get(*id));
        let (origin, class, owners): (_, _, Vec<_>) = match key {
            AskerKey::Gang(uid) => {
                let group = gangs.next()?.group.as_deref()?;
                (
                    Origin::Gang(uid.clone()),
                    group.provisioning.clone()?,
                    vec![(group.key.name.clone(), uid.clone())],
                )
            }
            AskerKey::Pods { shape, class, .. } => {
                let members = gangs
                    .filter_map(|gang| gang.members.ready().get(shape))
                    .flatten();
                let owners = members.filter_map(|uid| {
                    Some((
                        pods::member(&self.pods, uid)?.pod.key.name.clone(),
                        uid.clone(),
                    ))
                });
                (
                    Origin::Pods,
                    class.clone(),
                    owners.take(MAX_OWNERS).collect(),
                )
            }
        };
        self.capacity.requests_made += 1;
        let name = request_name(owners.first()?, self.now, self.capacity.requests_made);
        Some(NewRequest {
            key: ObjectKey::new(pod_sets.first()?.0.key.namespace.clone(), name),
            class,
            origin,
            owners,
            pod_sets,
        })
    }
}

impl Asker {
    fn fail(&mut self, why: Name, now: Time) {
        self.failures = self.failures.saturating_add(1);
        (self.not_before, self.last_failure) = (now + backoff(self.failures), Some(why));
    }

    fn wake_at(&mut self, at: Time, timers: &mut crate::engine::Timers) {
        if self.wake_at.is_none_or(|earlier| at < earlier) {
            self.wake_at = Some(at);
            timers.insert((at, Timer::Askers));
        }
    }
}

impl AskerKey {
    fn asks_for(&self, wanted: &ShapeRef) -> bool {
        !matches!(self, Self::Pods { shape, .. } if shape != wanted)
    }
}

fn needs_nodes(gang: &Gang) -> bool {
    matches!(&gang.wait, Some(Wait::NoRoom(shortfall)) if !shortfall.pinned)
}

/// Whether a gang's request is worth keeping, now that it lacks `wanted` members, of which the
/// request has places for `usable`. A request cannot be changed, and one whose nodes are on their way
/// is let be: the next finds them there, where replacing it now would give them back.
fn suits(booking: &Booking, wanted: u32, usable: u32) -> bool {
    let is_ordered = booking.usable < booking.holds.len() || booking.awaits_turn();
    let is_exact = booking.sum(BookedSet::remaining) == wanted || booking.status.holds;
    booking.sets.is_empty() || is_ordered || (usable >= wanted && is_exact)
}

/// Named after its first owner, and never twice the same.
fn request_name((owner, uid): &(Name, Uid), now: Time, serial: u64) -> String {
    let suffix = foldhash::quality::FixedState::default().hash_one((uid, now, serial)) as u32;
    format!(
        "{}-{suffix:08x}",
        owner[..owner.floor_char_boundary(40)].trim_end_matches(['-', '.'])
    )
}
