//! Dynamic resource allocation, with the real claim controller and a fake driver.

mod allocation;
mod apis;
mod extended;
mod matching;
mod others;
mod pre_bind;
mod restarts;
mod sharing;

use serde_json::Value;

use crate::support::*;

/// Muster runs with these flags. Each slice has a node with its name.
fn cluster_with_flags(flags: &[&str], slices: impl IntoIterator<Item = FakeSlice>) -> Cluster {
    let mut cluster = Cluster::without_muster();
    cluster.offer_devices();
    for slice in slices {
        add_node(&cluster, slice);
    }
    cluster.start_muster(flags);
    cluster
}

fn cluster_with(slices: impl IntoIterator<Item = FakeSlice>) -> Cluster {
    cluster_with_flags(&[], slices)
}

fn add_node(cluster: &Cluster, slice: FakeSlice) {
    cluster.create(node(&slice.clone().into_object().name_any()));
    cluster.create(slice);
}

fn gpus(node: &str, count: usize) -> FakeSlice {
    FakeSlice::on_node(node).gpus(count)
}

/// A node's one device, which needs attaching.
fn slow(node: &str) -> FakeSlice {
    gpus(node, 1).needing_attachment()
}

/// Creates a claim, and a pod with the same name that uses it.
fn submit(cluster: &Cluster, name: &str, devices: Value) {
    cluster.create(claim(name, devices));
    cluster.create(pod(name).claim(name));
}

/// Waits until the pod of [`submit`] is bound, and returns its devices.
#[track_caller]
fn await_devices(cluster: &Cluster, name: &str) -> Vec<String> {
    cluster.await_bound(name);
    cluster.devices(name)
}

#[track_caller]
fn await_no_devices(cluster: &Cluster, pod: &str) {
    cluster.await_message(pod, "Unschedulable", "cannot allocate all claims");
}

/// A member of [`await_pair`].
struct Waiter {
    pod: String,
    claim: String,
    device: String,
    node: String,
}

/// Submits the gang `pair`, and returns once both members wait for their devices.
#[track_caller]
fn await_pair(cluster: &Cluster) -> [Waiter; 2] {
    cluster.create(gang("pair", 2));
    let pods = [0, 1].map(|index| cluster.create(device_member("pair", index)).name_any());
    let waiters = pods.map(|pod| {
        let claim = cluster.claim_of(&pod);
        Waiter {
            device: cluster.await_allocated(&claim).remove(0),
            node: eventually("the nomination", || cluster.nomination(&pod)),
            pod,
            claim,
        }
    });
    cluster.await_phase("pair", Phase::AttachingDevices);
    waiters
}

impl Waiter {
    /// Waits until nothing is left of its attempt.
    #[track_caller]
    fn await_released(&self, cluster: &Cluster) {
        eventually_eq(|| cluster.claim_status(&self.claim), json!({}));
        eventually_eq(|| cluster.nomination(&self.pod), None);
    }

    /// Waits until its claim has another device, and returns that.
    #[track_caller]
    fn await_other_device(&self, cluster: &Cluster) -> String {
        eventually("another device", || {
            let device = cluster.devices(&self.claim).pop();
            device.filter(|device| *device != self.device)
        })
    }
}

/// How many waits for a device have ended in that way.
fn waits(cluster: &mut Cluster, status: &str) -> Option<f64> {
    let labels = [
        ("profile", "muster"),
        ("driver", FAKE_DRIVER),
        ("status", status),
    ];
    (cluster.muster()).metric("scheduler_dra_bindingconditions_allocations_total", &labels)
}
