//! Which lane each of the engine's effects for devices and volumes takes.

use tokio::time::Instant;

use super::Lanes;
use crate::api::writes::Target;
use crate::engine::{DeviceEffect, VolumeEffect};
use crate::runtime::writer::pre_bind_writes::PreBindWrite;
use crate::runtime::writer::retried_write::RetriedWrite;

impl Lanes {
    pub(super) fn accept_device_effect(&mut self, effect: DeviceEffect, now: Instant) {
        let pre_bind_writes = &mut self.pre_bind_writes;
        match effect {
            DeviceEffect::Write(write) => pre_bind_writes.add(PreBindWrite::Claim(write)),
            DeviceEffect::Create(claim) => pre_bind_writes.add(PreBindWrite::Create(claim)),
            DeviceEffect::Prepare(devices) => pre_bind_writes.add(PreBindWrite::Prepare(devices)),
            DeviceEffect::Unprepare(pod) => pre_bind_writes.add(PreBindWrite::Unprepare(pod)),
            DeviceEffect::Delete(key, uid) => {
                let write = RetriedWrite::UnprotectClaim(Target::claim(key, uid));
                self.retried.add(write, now);
            }
            DeviceEffect::Waiting(pod, node) => {
                let note = format!("waiting for the binding conditions of devices on node {node}");
                self.record_for_pod(&pod, false, "Scheduling", "BindingConditionsPending", note);
            }
            DeviceEffect::Waited(wait) => self.metrics.devices.waited(&wait),
        }
    }

    pub(super) fn accept_volume_effect(&mut self, effect: VolumeEffect) {
        match effect {
            VolumeEffect::Write(write) => self.pre_bind_writes.add(PreBindWrite::Volume(write)),
            VolumeEffect::Waiting(pod, node, claim) => {
                let note = format!(
                    "will run on node {node} once volumes are bound, such as PersistentVolumeClaim {claim}"
                );
                self.record_for_pod(&pod, false, "Scheduling", "BindingVolumes", note);
            }
        }
    }
}
