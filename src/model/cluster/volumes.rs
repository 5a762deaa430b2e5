//! Changes to the cluster's storage, and the nodes that each concerns.

use std::sync::Arc;

use super::Cluster;
use crate::model::volumes::User;
use crate::model::{
    Handle, Hold, Name, NodeId, NodeTerm, ObjectKey, Shape, Source, Storage, StorageCapacity,
    Taker, Volume,
};

/// Beyond so many changes at once, redoing every node is cheaper than finding those concerned.
const MAX_CHANGES_TO_TRACE: usize = 8;

impl Cluster {
    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    /// Says what a claim's users count as, on whichever nodes they are.
    pub fn set_volume_claim(&mut self, key: &ObjectKey, handle: Option<Handle>, contended: bool) {
        let mut newly_contended = false;
        self.storage.change_claim(key, |used| {
            newly_contended = !std::mem::replace(&mut used.contended, contended) && contended;
            if used.handle == handle {
                return;
            }
            let old = std::mem::replace(&mut used.handle, handle);
            for &(node, user) in used.users.values() {
                let attached = &mut self.slots[node.0].usage.volumes;
                for _ in 0..used.users.count(&(node, user)) {
                    old.iter().for_each(|old| attached.count(old, user, false));
                    (used.handle.iter()).for_each(|new| attached.count(new, user, true));
                }
                self.journal.usage_changed(node);
                self.opened.extend(old.as_ref().and(Some(node)));
            }
        });
        if newly_contended {
            self.redo(None);
        }
    }

    /// Counts a VolumeAttachment against the node of that name, or stops counting it.
    pub fn count_attachment(&mut self, node: &Name, handle: &Handle, arrives: bool) {
        let id = self.slot_for(node);
        let attached = &mut self.slots[id.0].usage.volumes;
        let before = attached.lingering(&handle.driver);
        attached.count(handle, User::Attachment, arrives);
        if attached.lingering(&handle.driver) != before {
            self.journal.usage_changed(id);
            self.opened.extend((!arrives).then_some(id));
        }
        self.drop_if_unused(id);
    }

    /// Sets how many volumes each driver can attach to a node, and returns whether that is news.
    pub fn set_attach_limits(&mut self, node: &Name, limits: Vec<(Name, u32)>) -> bool {
        let storage = &mut self.storage;
        let old = storage.limits.remove(node).unwrap_or_default();
        for (limits, arrives) in [(&old, false), (&limits, true)] {
            (limits.iter()).for_each(|(driver, _)| storage.limited.change(driver, arrives));
        }
        if !limits.is_empty() {
            storage.limits.insert(node.clone(), limits.clone());
        }
        let is_news = old != limits;
        storage.revision += u64::from(is_news);
        if let Some((id, _)) = self.find(node).filter(|_| is_news) {
            self.slots[id.0].spec.attach_limits = limits;
            self.journal.usage_changed(id);
            self.opened.insert(id);
        }
        is_news
    }

    /// Offers a volume to claims, or withdraws it. [`announce_storage`](Self::announce_storage) must follow.
    pub fn count_free_volume(&mut self, volume: &Arc<Volume>, arrives: bool) {
        let shelf = self.storage.free.entry(volume.class.clone()).or_default();
        shelf.change(volume, arrives);
        if shelf.all().is_empty() {
            self.storage.free.remove(&volume.class);
        }
        self.storage_changed(&volume.nodes, arrives);
    }

    /// Likewise for a capacity.
    pub fn count_capacity(&mut self, capacity: &Arc<StorageCapacity>, arrives: bool) {
        let shelves = &mut self.storage.capacities;
        let shelf = shelves.entry(capacity.class.clone()).or_default();
        shelf.change(capacity, arrives);
        if shelf.all().is_empty() {
            shelves.remove(&capacity.class);
        }
        self.storage_changed(&capacity.nodes, arrives);
    }

    /// Has the nodes redone whose free volumes or capacities have changed. Returns whether any were added.
    pub fn announce_storage(&mut self) -> bool {
        let changes = std::mem::take(&mut self.storage_changes);
        for (nodes, arrived) in &changes {
            let nodes = self.redo(nodes.as_deref());
            self.opened.extend(nodes.into_iter().filter(|_| *arrived));
        }
        changes.iter().any(|(_, arrived)| *arrived)
    }

    pub(super) fn count_mounts(&mut self, id: NodeId, shape: &Shape, user: User, arrives: bool) {
        if let Some(mounts) = &shape.volumes {
            let attached = &mut self.slots[id.0].usage.volumes;
            self.storage.count(mounts, (id, attached), user, arrives);
            if user == User::Placed && self.storage.is_contended(mounts) {
                self.redo(None);
            }
        }
    }

    /// Opens the other nodes that a pod may have kept a volume from, now that it has left for good.
    pub(super) fn open_for_claims(&mut self, shape: &Shape) {
        if (shape.volumes.as_ref()).is_some_and(|mounts| self.storage.is_contended(mounts)) {
            self.open_all();
        }
    }

    pub(super) fn count_source(&mut self, source: &Source, taker: Taker, taken: bool) {
        self.storage.count_source(source, taker, taken);
    }

    /// Hands the volumes that a trial has picked over to the hold that is made of them.
    pub(super) fn keep_volume_picks(&mut self, hold: &Hold) {
        for source in hold.volumes.iter().filter_map(|pick| pick.source.as_ref()) {
            // Giving a pick up does not look at its index.
            self.storage.count_source(source, Taker::Trial(0), false);
        }
        self.count_volume_picks(hold, true);
    }

    /// Counts the volumes that a hold has picked, or stops counting them.
    pub(super) fn count_volume_picks(&mut self, hold: &Hold, taken: bool) {
        for source in hold.volumes.iter().filter_map(|pick| pick.source.as_ref()) {
            self.storage.count_source(source, Taker::Hold, taken);
            match source {
                Source::Existing(volume) => drop(self.redo(volume.nodes.as_deref())),
                Source::New(Some((from, _))) => drop(self.redo(from.nodes.as_deref())),
                Source::New(None) => {}
            }
        }
    }

    fn storage_changed(&mut self, nodes: &Option<Vec<NodeTerm>>, arrived: bool) {
        self.storage.revision += 1;
        let changes = &mut self.storage_changes;
        changes.push((nodes.clone(), arrived));
        if changes.len() > MAX_CHANGES_TO_TRACE {
            *changes = vec![(None, changes.iter().any(|(_, arrived)| *arrived))];
        }
    }
}
