//! The scheduler as a synchronous state machine: events in, effects out, time as an input.
//!
//! A driver feeds [`Engine::handle`], calls [`Engine::attempt_next`] until it returns `None`, and
//! carries out [`Engine::take_effects`]. Events only record facts and mark gangs for review, so a
//! burst of them costs one decision.

mod affinity;
mod attempt;
mod binding;
mod capacity;
mod derived;
mod devices;
mod dialects;
mod event;
mod extender_calls;
mod faults;
mod gang;
mod members;
mod notices;
mod objects;
mod pods;
mod publish;
mod queue;
mod review;
mod roles;
mod rollback;
mod run;
mod snapshot;
mod stakes;
mod start;
mod tenants;
#[cfg(test)]
mod tests;
mod volumes;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use crate::model::{
    GroupWrite, NewPodSet, NewRequest, PodRef, StorageId, StorageKind, StorageObject,
};
pub use attempt::Attempt;
pub use capacity::CapacityGauges;
pub use devices::{ClaimOutcome, DeviceEffect, DeviceWait, WaitEnd};
pub use event::{
    BindOutcome, Binding, Bound, Call, CallOutcome, Effect, Event, Eviction, Kind, Object,
    ObjectId, PodCondition, ScalingEvent, ScalingEventKind,
};
pub use extender_calls::{Answer, ExtenderCall};
pub use publish::Backlog;
pub use snapshot::{ClusterSnapshot, GangSnapshot};
pub use stakes::IdleGpus;
pub use volumes::VolumeEffect;

use crate::model::{
    Cluster, DeviceKey, GangId, Labels, Map, Name, NodeId, ObjectKey, OrderedSet, Requirement,
    Shapes, Time, Uid,
};
use crate::planner::{Planner, PlannerConfig, Profile, Stopwatch, Timing};

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The `schedulerName`s whose pods are ours.
    pub scheduler_names: Vec<Name>,
    /// How long a half-bound start may go without progress before it is rolled back. Zero is forever.
    pub partial_gang_timeout: Duration,
    /// Set if the instance has only a pool of the cluster's nodes.
    pub node_selector: Option<Vec<Requirement>>,
    pub provisioning: Provisioning,
    /// How long a provisioned request's room stays held.
    pub booking_duration: Duration,
    /// How long after its allocation a device may take to attach.
    pub device_binding_timeout: Duration,
    /// How long a gang's PersistentVolumeClaims may take to be bound.
    pub volume_binding_timeout: Duration,
    /// How long a gang waits before it reserves room. `None` is for ever.
    pub reserve_after: Option<Duration>,
    /// How long a reservation lasts without gaining room.
    pub reserve_timeout: Duration,
    pub planner: PlannerConfig,
    pub profiles: Vec<Profile>,
}

/// Muster's part in buying capacity.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Provisioning {
    /// `Builtin` while a NodeGroup exists, and otherwise `Off`.
    #[default]
    Auto,
    /// Gangs make requests, and Muster serves requests.
    Builtin,
    /// Gangs make requests, and another autoscaler serves them.
    External,
    Off,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    /// Give the gang or booking a fresh look.
    Gang(GangId),
    /// Send a Binding again that failed, or whose outcome is unknown.
    Rebind(Uid),
    /// Nodes changed, so the reasons that parked gangs show may be out of date.
    Rediagnose,
    Stake(GangId),
    /// Retry the gangs that may be able to preempt or reserve by now.
    Hopeful,
    Supply(Name),
    Node(NodeId),
    /// Review the askers whose time has come.
    Askers,
    Claim(ObjectKey),
    VolumeClaim(ObjectKey),
    Launch(devices::LaunchId),
    /// A device that failed may be tried again.
    Forgive(DeviceKey),
    /// Plugins that failed may be tried again.
    Pardon,
    /// Ask the extenders about the pod again.
    ExtenderResult(Uid),
    /// Nodes changed, so some may not have been offered to the extenders.
    AdviceOnNodes,
}

type Timers = BTreeSet<(Time, Timer)>;

pub struct Engine {
    settings: Settings,
    now: Time,
    cluster: Cluster,
    shapes: Shapes,
    planner: Planner,

    objects: objects::Objects,
    pods: Map<Uid, pods::Tracked>,
    affinities: affinity::Peers,
    gangs: gang::Gangs,
    derived: derived::Derived,
    /// Gangs whose facts changed since they were last reviewed.
    stale: OrderedSet<GangId>,
    /// Gangs whose minimum may follow a Job's remaining completions.
    following_jobs: OrderedSet<GangId>,
    queue: queue::Queue,
    binder: binding::Binder,
    stakes: stakes::Stakes,
    rollbacks: rollback::Rollbacks,
    backlog: Backlog,
    capacity: capacity::Capacity,
    devices: devices::Devices,
    volumes: volumes::Volumes,
    extender_calls: extender_calls::ExtenderCalls,

    timers: Timers,
    rediagnosis_due: bool,
    pardon_due: bool,
    effects: Vec<Effect>,
}

impl Engine {
    pub fn new(settings: Settings, now: Time) -> Self {
        Self {
            planner: Planner::with_profiles(&settings.planner, &settings.profiles),
            settings,
            now,
            cluster: Cluster::default(),
            shapes: Shapes::default(),
            objects: objects::Objects::default(),
            pods: Map::default(),
            affinities: affinity::Peers::default(),
            gangs: gang::Gangs::default(),
            derived: derived::Derived::default(),
            stale: OrderedSet::default(),
            following_jobs: OrderedSet::default(),
            queue: queue::Queue::default(),
            binder: binding::Binder::default(),
            stakes: stakes::Stakes::default(),
            rollbacks: rollback::Rollbacks::default(),
            backlog: Backlog::default(),
            capacity: capacity::Capacity::default(),
            devices: devices::Devices::default(),
            volumes: volumes::Volumes::default(),
            extender_calls: extender_calls::ExtenderCalls::default(),
            timers: BTreeSet::new(),
            rediagnosis_due: false,
            pardon_due: false,
            effects: Vec::new(),
        }
    }

    pub fn handle(&mut self, event: Event) {
        match event {
            Event::Listing(kind) => self.begin_listing(kind),
            Event::Listed(kind) => self.end_listing(kind, true),
            Event::Absent(kind) => {
                self.begin_listing(kind);
                self.end_listing(kind, false);
            }
            Event::EvictionRefused { pod } => {
                self.spare_from_rollback(&pod);
                self.eviction_refused(&pod);
            }
            Event::CallDone(outcome) => self.call_done(*outcome),
            Event::RequestRefused { request, why } => self.ask_failed(&request, why),
            Event::GroupRefused { group, why } => self.group_refused(&group, why),
            Event::ClaimDone { claim, outcome } => self.claim_done(&claim, outcome),
            Event::PrepareDone { pod, failure } => self.prepare_done(&pod, failure),
            Event::VolumeDone { claim, outcome } => self.volume_done(claim, outcome),
            Event::ExtenderDone { pod, answer } => self.take_advice(&pod, answer),
            Event::Applied(object) => self.apply(object),
            Event::Deleted(id) => self.delete(id),
            Event::BindDone { pod, outcome } => self.bind_done(&pod, outcome),
        }
    }

    /// Moves time forward and fires the timers that are due.
    pub fn advance(&mut self, now: Time) {
        self.now = self.now.max(now);
        while self.next_timer().is_some_and(|due| due <= self.now) {
            match self.timers.pop_first() {
                Some((_, Timer::Gang(gang))) => self.retry(gang),
                Some((_, Timer::Rebind(pod))) => self.binder.resend(pod),
                Some((_, Timer::Rediagnose)) => self.rediagnose(),
                Some((_, Timer::Supply(name))) => self.wake_supply(name),
                Some((_, Timer::Node(id))) => self.wake_node(id),
                Some((_, Timer::Stake(id))) => self.wake_stake(id),
                Some((_, Timer::Hopeful)) => self.look_again(),
                Some((_, Timer::Askers)) => self.wake_askers(),
                Some((_, Timer::Claim(key))) => self.wake_claim(key),
                Some((_, Timer::VolumeClaim(key))) => self.wake_volume_claim(key),
                Some((_, Timer::Launch(id))) => self.wake_launch(id),
                Some((_, Timer::Forgive(device))) => self.forgive_device(&device),
                Some((_, Timer::Pardon)) => self.pardon(),
                Some((_, Timer::ExtenderResult(pod))) => self.renew_advice(&pod),
                Some((_, Timer::AdviceOnNodes)) => self.renew_advice_on_nodes(),
                None => {}
            }
        }
    }

    /// When [`advance`](Self::advance) next has work.
    pub fn next_timer(&self) -> Option<Time> {
        self.timers.first().map(|(due, _)| *due)
    }

    /// Draws the consequences of the events so far, short of planning.
    pub fn settle(&mut self) {
        // While a watch lists, only bindings that are under way need the shapes to be right.
        if self.is_synced() || self.is_binding() {
            self.relabel();
        }
        self.send_bindings();
        if !self.is_synced() {
            return;
        }

        self.finish_evictions();
        loop {
            self.wake_for_peers();
            self.review_volumes();
            self.review_devices();
            self.send_bindings();
            self.review_capacity();
            self.review_derived();
            self.review_stale();
            self.review_askers();
            self.wake_for_opened_nodes();
            if self.stale.is_empty()
                && !self.cluster.has_moves()
                && !self.capacity_is_stale()
                && !self.devices.is_stale()
                && !self.volumes.is_stale()
            {
                break;
            }
        }
        self.follow_faults();
        self.send_consultations();
    }

    /// Gives the next gang its turn. `None` if none is ready, or enough bindings are under way.
    pub fn attempt_next(&mut self) -> Option<Attempt> {
        loop {
            self.settle();
            let claim_writes = self.devices.writes_in_flight() + self.volumes.writes_in_flight();
            if !self.is_synced() || !self.binder.wants_more(claim_writes) {
                return None;
            }
            let (cluster, framework) = (&self.cluster, self.planner.framework());
            let gang = self.queue.pop(|shape, id| {
                cluster
                    .node(id)
                    .is_some_and(|node| framework.fits(shape, node))
            })?;
            if self.gangs.get(gang).is_none() {
                self.serve_booking(gang);
            } else if let Some(attempt) = self.attempt(gang) {
                return Some(attempt);
            }
        }
    }

    /// Like [`attempt_next`](Self::attempt_next), and tells the stopwatch of each extension point.
    pub fn attempt_next_timed(&mut self, stopwatch: Arc<dyn Stopwatch>) -> Option<Attempt> {
        self.planner.set_timing(Timing(Some(stopwatch)));
        let attempt = self.attempt_next();
        self.planner.set_timing(Timing(None));
        attempt
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    /// Whether every watch has listed, so that decisions rest on a whole picture.
    pub fn is_synced(&self) -> bool {
        self.objects.is_synced()
    }

    /// Whether any member has been cleared for binding, and is not bound yet.
    pub fn is_binding(&self) -> bool {
        self.binder
            .held()
            .any(|pod| !self.devices.is_behind_barrier(pod))
    }

    pub fn labels_of(&self, node: &str) -> Option<&Labels> {
        Some(&self.cluster.find(node)?.1.spec.labels)
    }

    pub fn backlog(&self) -> Backlog {
        self.backlog
    }
}

/// One second, doubling with each failure up to half a minute.
fn backoff(failures: u32) -> Duration {
    Duration::from_secs(2u64.saturating_pow(failures.saturating_sub(1)).min(30))
}
