//! What the volumes of other pods forbid: attach limits, inline disks and `ReadWriteOncePod`.

use crate::model::{Cluster, Disk, Mounts, Name, NodeView, Rejection, Shape, Storage, Usage};
use crate::planner::Framework;
use crate::planner::extension_points::RoomFilter;
use crate::planner::framework::HoldCheck;

pub struct VolumeLimits;

impl VolumeLimits {
    /// Whether these rules could refuse the pod on any node.
    pub fn apply_to(mounts: &Mounts, storage: &Storage) -> bool {
        let handles = storage.handles(mounts);
        let mut drivers = handles
            .iter()
            .map(|handle| &handle.driver)
            .chain(&mounts.own);
        !(mounts.exclusive.is_empty() && mounts.disks.is_empty())
            || drivers.any(|driver| storage.is_limited(driver))
    }
}

/// How many pods each rule leaves room for.
fn rooms(mounts: &Mounts, node: NodeView<'_>) -> [(Rejection, u32); 3] {
    [
        (Rejection::DiskConflict, room_by_disks(mounts, node)),
        (Rejection::VolumeInUse, room_by_claims(mounts, node.storage)),
        (Rejection::TooManyVolumes, room_by_limits(mounts, node)),
    ]
}

fn room_by_disks(mounts: &Mounts, node: NodeView<'_>) -> u32 {
    let room = |disk: &Disk| match node.usage.volumes.conflicts(disk) {
        0 if disk.conflicts_with(disk) => 1,
        0 => u32::MAX,
        _ => 0,
    };
    mounts.disks.iter().map(room).min().unwrap_or(u32::MAX)
}

/// This holds for the cluster as a whole.
fn room_by_claims(mounts: &Mounts, storage: &Storage) -> u32 {
    let room = |claim| u32::from(storage.placed_users(claim) == 0);
    mounts.exclusive.iter().map(room).min().unwrap_or(u32::MAX)
}

fn room_by_limits(mounts: &Mounts, node: NodeView<'_>) -> u32 {
    if node.spec.attach_limits.is_empty() {
        return u32::MAX;
    }
    let attached = &node.usage.volumes;
    let mut named = node.storage.handles(mounts);
    named.retain(|handle| !attached.uses(handle));
    let room = |(driver, limit): &(Name, u32)| {
        // The first pod brings the volumes that it names, and each brings its own.
        let once = named.iter().filter(|new| new.driver == *driver).count() as u32;
        let each = mounts.own.iter().filter(|own| *own == driver).count() as u32;
        let free = limit.saturating_sub(attached.in_use(driver) + attached.lingering(driver));
        (free.checked_sub(once)).map_or(0, |free| free.checked_div(each).unwrap_or(u32::MAX))
    };
    let rooms = node.spec.attach_limits.iter().map(room);
    rooms.min().unwrap_or(u32::MAX)
}

impl RoomFilter for VolumeLimits {
    fn room(&self, shape: &Shape, node: NodeView<'_>) -> u32 {
        shape.volumes.as_ref().map_or(u32::MAX, |mounts| {
            (rooms(mounts, node).iter()).fold(u32::MAX, |least, (_, room)| least.min(*room))
        })
    }

    fn room_when_empty(&self, shape: &Shape, node: NodeView<'_>) -> u32 {
        shape.volumes.as_ref().map_or(u32::MAX, |mounts| {
            let empty = NodeView {
                usage: &Usage::default(),
                ..node
            };
            room_by_disks(mounts, empty).min(room_by_limits(mounts, empty))
        })
    }

    fn total_room(&self, shape: &Shape, cluster: &Cluster) -> u64 {
        let mounts = shape
            .volumes
            .as_ref()
            .filter(|mounts| !mounts.exclusive.is_empty());
        mounts.map_or(u64::MAX, |mounts| {
            room_by_claims(mounts, cluster.storage()).into()
        })
    }

    fn explain(
        &self,
        shape: &Shape,
        node: NodeView<'_>,
        room: u32,
        report: &mut dyn FnMut(Rejection),
    ) {
        let rooms = shape.volumes.iter().flat_map(|mounts| rooms(mounts, node));
        rooms
            .filter(|(_, own)| *own <= room)
            .for_each(|(rejection, _)| report(rejection));
    }
}

impl HoldCheck for VolumeLimits {
    /// A volume that has yet to be detached is no reason to give a place up: it will be.
    fn allows(&self, _: &Framework, shape: &Shape, node: Option<NodeView<'_>>) -> bool {
        let Some((mounts, node)) = shape.volumes.as_ref().zip(node) else {
            return true;
        };
        let (attached, mut handles) = (&node.usage.volumes, node.storage.handles(mounts));
        // As for the filter, joining another pod's volume is allowed on a node that is over its limit.
        handles.retain(|handle| !attached.has_several_users(handle));
        let is_within = |(driver, limit): &(Name, u32)| {
            let is_used =
                mounts.own.contains(driver) || handles.iter().any(|own| own.driver == *driver);
            !is_used || attached.in_use(driver) <= *limit
        };
        let is_alone = |disk: &Disk| {
            let own = mounts.disks.iter().filter(|own| own.conflicts_with(disk));
            attached.conflicts(disk) as usize <= own.count()
        };
        node.spec.attach_limits.iter().all(is_within)
            && mounts.disks.iter().all(is_alone)
            && (mounts.exclusive.iter()).all(|claim| node.storage.placed_users(claim) <= 1)
    }
}
