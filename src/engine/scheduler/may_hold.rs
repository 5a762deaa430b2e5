//! Whether a namespace may hold room for pods that do not exist: by its caps, its quotas and its record.

use super::Components;
use crate::engine::gangs::{Gang, State};
use crate::engine::messages::condition;
use crate::engine::provisioning_requests::Booking;
use crate::engine::resource_quotas::HeldPods;
use crate::engine::stages::{LaterPods, StagedJob};
use crate::model::{BookingId, Condition, GangId, HoldKind, Map, Name, Origin, Set};

/// Who asks to hold room.
#[derive(Clone, Copy, PartialEq)]
enum Asking {
    Booking(BookingId),
    LaterPodsOf(GangId),
}

impl Components<'_> {
    /// For a request that holds nothing yet.
    pub(super) fn why_not_book(&self, booking: &Booking) -> Option<Condition> {
        let (request, namespace) = (&booking.request, &booking.request.key.namespace);
        let wanted = booking
            .sets
            .iter()
            .map(|set| (&*set.shape, set.remaining()));
        if let Some(limit) = self
            .allowance(namespace)
            .and_then(|mut it| it.spend(wanted))
        {
            let why = format!(
                "more {limit} would be held for this namespace than heldPerNamespace allows"
            );
            return Some(condition("NamespaceLimitExceeded", why));
        }
        if let Some(why) = self.exceeded_quota(namespace, Asking::Booking(booking.id)) {
            return Some(condition("ResourceQuotaExceeded", why));
        }
        let is_overdrawn = self
            .unused
            .is_overdrawn(self.ctx, namespace, HoldKind::Booking);
        (is_overdrawn && request.origin == Origin::User).then(|| {
            let why = "this namespace's bookings have gone unused for too much of the time, so it pauses before it books again";
            condition("TooManyUnusedBookings", why)
        })
    }

    /// For a job that has just been given room for its later pods.
    pub(super) fn why_not_hold(&self, job: &StagedJob) -> Option<String> {
        let namespace = &job.key.namespace;
        if let Some(limit) = self.allowance(namespace).and_then(|mut it| it.spend([])) {
            return Some(format!(
                "its namespace would hold more than heldPerNamespace allows of {limit}"
            ));
        }
        let is_overdrawn = self
            .unused
            .is_overdrawn(self.ctx, namespace, HoldKind::Stages);
        (self.exceeded_quota(namespace, Asking::LaterPodsOf(job.gang)))
            .or_else(|| is_overdrawn.then(|| "the room held for its namespace's jobs has gone unused for too much of the time".into()))
    }

    /// Muster's own requests are for pods that a quota counts already, except a job's later ones.
    fn exceeded_quota(&self, namespace: &Name, asking: Asking) -> Option<String> {
        self.quotas.of(namespace).next()?;
        let (classes, mut held) = (self.cluster.priority_classes(), Vec::new());
        let is_new = |booking: &Booking| asking == Asking::Booking(booking.id);
        let bookings = (self.requests.iter()).filter(|it| {
            it.request.key.namespace == *namespace && it.is_open() && (it.is_begun() || is_new(it))
        });
        let bookings = Vec::from_iter(bookings);
        for booking in bookings
            .iter()
            .filter(|it| it.request.origin == Origin::User)
        {
            held.extend(booking.sets.iter().map(|set| HeldPods {
                shape: &set.shape,
                count: set.remaining(),
                priority_class: classes.or_default(set.priority_class.as_ref()),
                priority: classes.of_template(set.priority_class.as_ref()),
                is_new: is_new(booking),
                may_exist: true,
            }));
        }
        let starting = self.stages.starts().filter_map(|(id, later)| {
            let group = self
                .gangs
                .get(id)?
                .group
                .as_deref()
                .filter(|it| it.key.namespace == *namespace)?;
            let booking = bookings
                .iter()
                .find(|it| it.request.origin == Origin::Gang(group.buyer()));
            let asks = asking == Asking::LaterPodsOf(id);
            (asks || booking.is_some())
                .then(|| (id, later, asks || booking.is_some_and(|it| is_new(it))))
        });
        let mut jobs: Vec<(GangId, &LaterPods, bool)> = starting.collect();
        let counted = Set::from_iter(jobs.iter().map(|it| it.0));
        let started = (self.stages.open_jobs())
            .filter(|it| it.key.namespace == *namespace && !counted.contains(&it.gang));
        jobs.extend(
            started.map(|it| (it.gang, &it.wanted, asking == Asking::LaterPodsOf(it.gang))),
        );
        for (gang, later, is_new) in jobs {
            let (gang, mut pending) = (self.gangs.get(gang), Map::default());
            let is_starting = gang.is_some_and(|it| counted.contains(&it.id));
            held.extend(later.pods.iter().filter(|it| it.round == 0).map(|pods| {
                let own =
                    (pods.template.as_ref()).and_then(|it| it.template.priority_class.as_ref());
                let class = own.or_else(|| gang?.priority_class());
                // A stage is wanted until it is placed, and the quota counts its pods once they exist.
                let exist = pending.entry(&pods.group).or_insert_with(|| {
                    let stage = gang.and_then(|it| self.gangs.beside(it, &pods.group));
                    let is_counted =
                        |it: &&Gang| !is_starting || gang.is_some_and(|own| own.id != it.id);
                    stage
                        .filter(is_counted)
                        .map_or(0, |it| it.members.count(State::Pending))
                });
                let existing = pods.count.min(*exist);
                *exist -= existing;
                HeldPods {
                    shape: &pods.shape,
                    count: pods.count - existing,
                    priority_class: classes.or_default(class),
                    priority: classes.of_template(class),
                    is_new,
                    may_exist: false,
                }
            }));
        }

        let (quota, resource) = self.quotas.exceeded_by(namespace, held)?;
        Some(format!(
            "ResourceQuota {quota} has too little {resource} left for the pods that are yet to be created"
        ))
    }
}
