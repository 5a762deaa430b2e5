//! The state of those who ask for capacity.

use std::time::Duration;

use super::booking::Booking;
use crate::engine::gang::Gang;
use crate::engine::{Timer, Timers, backoff};
use crate::model::{
    Condition, GangId, Labels, Name, ObjectKey, OrderedSet, Origin, RequestClass, ShapeRef, Time,
    Uid,
};

/// A request or template that the watch has not shown by then is taken not to exist.
pub const CREATE_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum AskerKey {
    /// A gang, or the roles of a workload, as `Group::buyer` names them. They ask for all that they lack.
    Gang { namespace: Name, group: Uid },
    /// Like pods that do not wait for each other. They ask together, for as many as can be had.
    Pods {
        namespace: Name,
        shape: ShapeRef,
        priority: i32,
        class: RequestClass,
    },
}

impl AskerKey {
    /// `None` for a gang that has nothing to ask for, or does not ask.
    pub(super) fn of(gang: &Gang, namespace: &Name) -> Option<Self> {
        let (shape, _) = gang.members.ready().first()?;
        let class = match (&gang.key, gang.group.as_deref()) {
            (None, _) => RequestClass::AtomicScaleUp,
            (_, Some(group))
                if group.basic && gang.topology().is_none() && gang.role().is_none() =>
            {
                group.provisioning.clone()?
            }
            // Members beyond the minimum take what room there is, and buy none.
            (_, group) => {
                let group = group.filter(|group| {
                    group.provisioning.is_some() && (group.basic || gang.missing() > 0)
                })?;
                return Some(Self::Gang {
                    namespace: namespace.clone(),
                    group: group.buyer(),
                });
            }
        };
        Some(Self::Pods {
            namespace: namespace.clone(),
            shape: shape.before_extenders().clone(),
            priority: gang.members.lowest_priority()?,
            class,
        })
    }

    /// Whose request this is. `None` for a user's, and until its templates have been found.
    pub(super) fn of_request(booking: &Booking) -> Option<Self> {
        let (request, set) = (&booking.request, booking.sets.first()?);
        let namespace = request.key.namespace.clone();
        match &request.origin {
            Origin::User => None,
            Origin::Gang(group) => Some(Self::Gang {
                namespace,
                group: group.clone(),
            }),
            Origin::Pods => Some(Self::Pods {
                namespace,
                shape: set.shape.clone(),
                priority: set.pod_priority?,
                class: request.class.clone(),
            }),
        }
    }

    pub(super) fn is_gang(&self) -> bool {
        matches!(self, Self::Gang { .. })
    }

    pub(super) fn needs_volumes(&self) -> bool {
        matches!(self, Self::Pods { shape, .. } if !shape.volume_needs().is_empty())
    }

    pub(super) fn asks_for(&self, wanted: &ShapeRef) -> bool {
        !matches!(self, Self::Pods { shape, .. } if shape != wanted.before_extenders())
    }
}

/// What those who wait are told.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AskStatus {
    Requested {
        request: Name,
        /// What its `Provisioned` condition says.
        progress: Option<Condition>,
        /// Whether Muster has found that it cannot be met now.
        stuck: bool,
    },
    /// No request is made, for this reason.
    Unavailable(Name),
}

/// A request that is being created, and has not been seen yet.
pub struct Creating {
    pub key: ObjectKey,
    pub give_up_at: Time,
}

#[derive(Default)]
pub struct Asker {
    pub gangs: OrderedSet<GangId>,
    pub requests: OrderedSet<GangId>,
    pub creating: Option<Creating>,
    /// Requests that came to nothing. Each puts off the next for longer.
    pub failures: u32,
    pub not_before: Time,
    /// A new batch asks for nothing until its pods have had time to join.
    pub gathers_until: Time,
    pub last_failure: Option<Name>,
    /// When it is next reviewed without cause.
    pub wake_at: Option<Time>,
    pub status: Option<AskStatus>,
}

impl Asker {
    pub fn is_creating(&self, request: &ObjectKey) -> bool {
        self.creating
            .as_ref()
            .is_some_and(|creating| creating.key == *request)
    }

    pub fn fail(&mut self, why: String, now: Time) {
        self.failures = self.failures.saturating_add(1);
        (self.not_before, self.last_failure) = (now + backoff(self.failures), Some(why.into()));
    }

    pub(super) fn wake_at(&mut self, at: Time, timers: &mut Timers) {
        if self.wake_at.is_none_or(|earlier| at < earlier) {
            self.wake_at = Some(at);
            timers.insert((at, Timer::Askers));
        }
    }
}

/// Pending members of one shape, and one of them to copy.
pub struct Want {
    pub shape: ShapeRef,
    pub example: Uid,
    /// The gang, if it has a topology, and the labels of the domain chosen for it.
    pub confined: Option<GangId>,
    pub domain: Labels,
    pub count: u32,
}
