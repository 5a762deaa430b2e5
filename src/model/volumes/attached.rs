//! The volumes on one node.

use std::collections::BTreeMap;

use super::{Disk, Handle};
use crate::model::collections::count_one;
use crate::model::{Name, Tally};

/// Why a volume is on a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::model) enum User {
    /// A pod that is bound, held or placed in a trial.
    Placed,
    /// A bound pod, which is also `Placed` unless a trial has taken it away. Its volume's attachment
    /// would go with it, and so does not count.
    Bound,
    /// A VolumeAttachment, which can outlast the pod.
    Attachment,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Attached {
    /// How many of each kind of [`User`] a volume has.
    users: BTreeMap<Handle, [u32; 3]>,
    /// By driver, the distinct volumes that pods use.
    in_use: Tally<Name>,
    /// By driver, those that no pod uses and that have yet to be detached.
    lingering: Tally<Name>,
    disks: Tally<Disk>,
}

impl Attached {
    pub fn in_use(&self, driver: &Name) -> u32 {
        self.in_use.count(driver)
    }

    pub fn lingering(&self, driver: &Name) -> u32 {
        self.lingering.count(driver)
    }

    pub fn uses(&self, handle: &Handle) -> bool {
        (self.users.get(handle)).is_some_and(|users| users[User::Placed as usize] > 0)
    }

    pub fn has_several_users(&self, handle: &Handle) -> bool {
        (self.users.get(handle)).is_some_and(|users| users[User::Placed as usize] > 1)
    }

    /// How many mounts on the node conflict with this one.
    pub fn conflicts(&self, disk: &Disk) -> u32 {
        let others = self
            .disks
            .values()
            .filter(|other| other.conflicts_with(disk));
        others.map(|other| self.disks.count(other)).sum()
    }

    pub(in crate::model) fn count(&mut self, handle: &Handle, user: User, arrives: bool) {
        let users = self.users.entry(handle.clone()).or_default();
        let before = *users;
        count_one(&mut users[user as usize], arrives);
        let after = *users;
        if after == [0; 3] {
            self.users.remove(handle);
        }
        for (users, arrives) in [(after, true), (before, false)] {
            match users {
                [0, 0, 0] => {}
                [0, 0, _] => self.lingering.change(&handle.driver, arrives),
                [0, _, _] => {}
                _ => self.in_use.change(&handle.driver, arrives),
            }
        }
    }

    pub(super) fn count_own(&mut self, driver: &Name, arrives: bool) {
        self.in_use.change(driver, arrives);
    }

    pub(super) fn count_disk(&mut self, disk: &Disk, arrives: bool) {
        self.disks.change(disk, arrives);
    }
}
