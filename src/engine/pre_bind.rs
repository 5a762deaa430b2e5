//! PreBind: what must be true of a plan's members before any of them is bound.
//!
//! Devices and volumes are its steps, in that order. A step's writes may begin at once if they can
//! be undone, and otherwise only once the steps before it are done.

use std::time::Duration;

use super::cluster_state::ClusterState;
use super::context::{Ctx, RETRY};
use super::event::ClaimOutcome;
use super::gangs::{Gangs, Member};
use crate::model::{DeviceKey, HoldId, Map, Name, ObjectKey, PreBindId, Set, Time, Uid, Wait};

/// After a conflict the watch normally shows the newer version at once. This is in case it does not.
const CONFLICT_PAUSE: Duration = Duration::from_secs(1);
const MAX_TRIES: u32 = 5;

/// Members that are bound together, once every step is done for all of them.
pub struct PreBind {
    pub id: PreBindId,
    pub members: Vec<Uid>,
    pub began: Time,
    /// When it began to wait for more than its own writes.
    pub waiting_since: Option<Time>,
}

pub trait PreBindStep {
    /// Ties a member to what the planner picked for its hold. Returns whether to undo that is costly,
    /// so that its Binding deserves patience.
    fn reserve(
        &mut self,
        ctx: &mut Ctx,
        cluster: &mut ClusterState,
        pre_bind: PreBindId,
        member: (&Member, HoldId),
    ) -> bool;

    /// Adds what can no longer come right to `failure`.
    fn check(
        &self,
        ctx: &Ctx,
        cluster: &ClusterState,
        pre_bind: &PreBind,
        failure: &mut Failure,
    ) -> Progress;

    /// The earlier steps are done, and this one is waiting. It may be called again.
    fn proceed(&mut self, _ctx: &Ctx, _pre_bind: &PreBind) {}

    /// The PreBind has passed or failed.
    fn finish(
        &mut self,
        _ctx: &mut Ctx,
        _cluster: &mut ClusterState,
        _gangs: &Gangs,
        _outcome: (&PreBind, Option<&Failure>),
    ) {
    }

    /// Undoes what a member of a failed PreBind should not keep for its next plan.
    fn undo(&mut self, _ctx: &mut Ctx, _member: &Member, _failure: &mut Failure) {}

    /// A member is no longer held. Unless it has `gone`, what has been written for it stays, for the
    /// pod that is now bound or for its next plan.
    fn unreserve(&mut self, pod: &Uid, gone: bool);
}

#[derive(Debug, PartialEq)]
pub enum Progress {
    Writing,
    /// Until this time.
    Waiting(Wait, Time),
    Done,
}

#[derive(Debug, Default)]
pub struct Failure {
    pub timed_out: bool,
    /// Whether someone has cleared, taken or deleted a claim, or the members are no longer enough.
    pub is_void: bool,
    /// The ResourceClaims that cannot stay as they are, each with whether it is being cleared.
    pub claims: Map<ObjectKey, bool>,
    pub devices: Vec<DeviceKey>,
    /// Members that have gone, or lost their hold.
    pub members: Set<Uid>,
    /// For a device that failed, in words.
    pub cause: Option<Name>,
    pub refusal: Option<Name>,
}

impl Failure {
    pub fn is_any(&self) -> bool {
        self.refusal.is_some()
            || self.is_void
            || !self.members.is_empty()
            || !self.claims.is_empty()
    }

    /// Why the next attempt would fail as well, if it would. A claim that running pods share cannot be cleared.
    pub fn lasting_cause(&self) -> Option<&Name> {
        let is_stuck = self.claims.values().any(|cleared| !cleared);
        (self.refusal.as_ref()).or(self.cause.as_ref().filter(|_| is_stuck))
    }
}

/// Paces the writes to one object: one at a time, each to the version last seen.
#[derive(Default)]
pub struct WritePacing {
    in_flight: bool,
    tried_version: u64,
    /// A later version than the one tried ends the pause.
    paused_until: Option<Time>,
    pub failures: u32,
}

impl WritePacing {
    pub fn is_in_flight(&self) -> bool {
        self.in_flight
    }

    pub fn may_write(&self, now: Time, version: u64) -> bool {
        let is_paused = self.paused_until.is_some_and(|until| now < until);
        !(self.in_flight || (is_paused && version <= self.tried_version))
    }

    pub fn sent(&mut self, version: u64) {
        (self.in_flight, self.tried_version, self.paused_until) = (true, version, None);
    }

    /// Returns when to try again, if at all. An error says why the write is given up.
    pub fn answered<T>(
        &mut self,
        now: Time,
        outcome: &ClaimOutcome<T>,
    ) -> Result<Option<Time>, Name> {
        self.in_flight = false;
        match outcome {
            ClaimOutcome::Written(_) => Ok(None),
            ClaimOutcome::Outdated => Ok(Some(self.pause(now + CONFLICT_PAUSE))),
            ClaimOutcome::Unknown(_) if self.failures + 1 < MAX_TRIES => {
                self.failures += 1;
                Ok(Some(self.pause(now + RETRY.after(self.failures) / 4)))
            }
            ClaimOutcome::Refused(why) | ClaimOutcome::Unknown(why) => Err(why.clone()),
        }
    }

    pub fn pause(&mut self, until: Time) -> Time {
        *self.paused_until.insert(until)
    }
}
