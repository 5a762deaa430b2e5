//! The state of those who ask for capacity.

use crate::engine::gang::Gang;
use crate::model::{
    GangId, Name, Notice, ObjectKey, OrderedSet, RequestClass, ShapeRef, Time, Uid,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum AskerKey {
    /// A gang, by its PodGroup. It asks for all that it lacks.
    Gang(Uid),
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
        let (shape, _) = gang
            .members
            .ready()
            .first()
            .filter(|_| gang.members.pending_requests().next().is_none())?;
        let class = match (&gang.key, gang.group.as_deref()) {
            (None, _) => RequestClass::AtomicScaleUp,
            (_, Some(group)) if group.basic => group.provisioning.clone()?,
            // Members beyond the minimum take what room there is, and buy none.
            (_, group) => {
                let group =
                    group.filter(|group| group.provisioning.is_some() && gang.missing() > 0)?;
                return Some(Self::Gang(group.uid.clone()));
            }
        };
        Some(Self::Pods {
            namespace: namespace.clone(),
            shape: shape.clone(),
            priority: gang.members.lowest_priority()?,
            class,
        })
    }
}

/// What those who wait are told.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AskStatus {
    Requested {
        request: Name,
        /// What its `Provisioned` condition says.
        progress: Option<Notice>,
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
    pub last_failure: Option<Name>,
    /// When it is next reviewed without cause.
    pub wake_at: Option<Time>,
    pub status: Option<AskStatus>,
}
