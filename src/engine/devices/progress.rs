//! Judges a launch from its claims, devices and places as they are now.

use super::claims::{ClaimState, Trouble};
use super::launch::Launch;
use crate::engine::Engine;
use crate::engine::gang::Gang;
use crate::engine::members::State;
use crate::engine::volumes::Standing;
use crate::model::{Attachment, DeviceKey, Name, ObjectKey, Set, Time, Uid};

pub enum Progress {
    Writing,
    /// For this device among others, until this time.
    Attaching(DeviceKey, Time),
    /// For nothing but volumes: this claim among others, until this time.
    BindingVolumes(Name, Time),
    Ready,
    Failed(Failure),
}

#[derive(Default)]
pub struct Failure {
    pub timed_out: bool,
    /// Whether someone has cleared, taken or deleted a claim, or the members are no longer enough.
    pub is_void: bool,
    /// The claims that cannot stay as they are, and the devices to blame.
    pub claims: Set<ObjectKey>,
    pub devices: Vec<DeviceKey>,
    /// Members that have gone, or lost their place.
    pub members: Set<Uid>,
    /// For a device that failed, in words.
    pub cause: Option<Name>,
    pub refusal: Option<Name>,
}

impl Engine {
    pub(super) fn progress(&mut self, launch: &Launch) -> Progress {
        let mut failure = Failure {
            refusal: launch.refusal.clone(),
            is_void: (self.gangs.of(&launch.gangs)).any(|gang| self.starts_short(gang)),
            ..Failure::default()
        };
        failure.members.extend(
            launch
                .members
                .iter()
                .filter(|member| !self.still_has_place(member))
                .cloned(),
        );
        let (mut writing, mut attaching) =
            (!launch.unprepared.is_empty(), None::<(Time, &DeviceKey)>);
        for key in &launch.claims {
            let Some(state) = self.devices.claims.get(key) else {
                continue;
            };
            let attachment = state
                .claim
                .as_ref()
                .filter(|_| state.written)
                .map(|claim| &claim.attachment);
            let pending = match (&state.trouble, attachment) {
                (Some(Trouble::Refused(why)), _) => {
                    failure.refusal = Some(why.clone());
                    continue;
                }
                (None, Some(Attachment::Failed(devices))) => {
                    failure.cause = devices
                        .first()
                        .map(|(device, why)| format!("device {device} failed: {why}").into());
                    failure
                        .devices
                        .extend(devices.iter().map(|(device, _)| device.clone()));
                    None
                }
                (None, Some(Attachment::Pending(devices))) => Some(devices.as_slice()),
                (None, _) => Some(&[][..]),
                (Some(Trouble::Lost), _) => {
                    failure.is_void = true;
                    continue;
                }
            };
            let Some(pending) = pending.filter(|pending| self.devices_stand(state, pending)) else {
                failure.cause.get_or_insert_with(|| {
                    format!(
                        "a device of ResourceClaim {} has gone or is allocated twice",
                        key.name
                    )
                    .into()
                });
                failure.claims.insert(key.clone());
                continue;
            };
            writing |= !state.is_settled();
            let Some(device) = pending.first() else {
                continue;
            };
            let allocated_at = state
                .claim
                .as_ref()
                .and_then(|claim| claim.allocation.as_ref()?.at);
            let deadline =
                allocated_at.unwrap_or(launch.began) + self.settings.device_binding_timeout;
            if deadline <= self.now {
                (failure.timed_out, failure.cause) = (
                    true,
                    Some(format!("device {device} did not attach in time").into()),
                );
                failure.devices.extend(pending.iter().cloned());
                failure.claims.insert(key.clone());
            }
            attaching =
                Some(attaching.map_or((deadline, device), |first| first.min((deadline, device))));
        }
        let volumes = self.standing_of_volumes(&launch.members);
        // A member that has lost its place explains whatever is wrong with its volumes.
        if let Standing::Failed(why) = &volumes
            && failure.members.is_empty()
        {
            failure.refusal.get_or_insert_with(|| why.clone());
        }
        match attaching {
            _ if failure.refusal.is_some()
                || failure.is_void
                || !(failure.members.is_empty() && failure.claims.is_empty()) =>
            {
                Progress::Failed(failure)
            }
            Some((deadline, device)) => Progress::Attaching(device.clone(), deadline),
            None if writing => Progress::Writing,
            None if let Standing::Waiting(claim, deadline) = volumes => {
                Progress::BindingVolumes(claim, deadline)
            }
            None => Progress::Ready,
        }
    }

    /// Whether none of the gang runs as a whole, and opening one barrier would not make it so.
    pub(in crate::engine) fn starts_short(&self, gang: &Gang) -> bool {
        let has_ended = gang.members.count(State::Bound) == 0 && gang.run.record.succeeded == 0;
        let is_split = has_ended && gang.launches.len() > 1 && gang.min_count() > 1;
        gang.key.is_some()
            && (has_ended || !gang.run.is_whole())
            && (is_split
                || gang.group.is_none()
                || gang.missing() > 0
                || self.roles_missing(gang) > 0)
    }

    /// Whether the claim's devices still exist, and no other scheduler has allocated one too. A device
    /// that has attached may leave its pool for the node's, so its absence says nothing.
    fn devices_stand(&self, state: &ClaimState, pending: &[DeviceKey]) -> bool {
        let inventory = self.cluster.devices();
        let mut devices = state
            .plan
            .iter()
            .filter(|_| state.ours || !pending.is_empty())
            .flat_map(|plan| &plan.devices);
        devices.all(|device| {
            let has_attached = state.written
                && !device.binding_conditions.is_empty()
                && !pending.contains(&device.key);
            let is_doubled = state.written && !device.admin && inventory.is_contested(&device.key);
            !is_doubled && (has_attached || !inventory.has_vanished(&device.key))
        })
    }
}
