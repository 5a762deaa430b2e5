//! Removing nodes, to give back an order or to scale down: taint, look again, then delete.

use std::time::Duration;

use super::orders::open_ledger;
use super::supply::{Removal, Supply};
use crate::engine::{Engine, ScalingEventKind};
use crate::model::{Instance, Name};

/// Another scheduler may have chosen the node just before the taint, and its binding takes a moment.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(2);

/// A removal keeps the group from growing, so it does not wait for its taint forever.
const TAINT_TIMEOUT: Duration = Duration::from_secs(60);

impl Engine {
    pub(super) fn scale_down(&mut self, supply: &mut Supply) {
        if supply.spec.deleting
            || supply.spec.invalid.is_some()
            || supply.committed() <= supply.min_size()
        {
            return;
        }
        let slotted = supply.slotted();
        let staying = supply.members.iter().filter(|name| supply.is_staying(name));
        let idle_since = |name: &Name| {
            let since = self.capacity.nodes.idle_since(self.cluster.find(name)?.0)?;
            (self.is_removable(name) && !slotted.contains(name)).then(|| (since, name.clone()))
        };
        let candidates: Vec<_> = staying.map(idle_since).collect();
        let mut idle: Vec<_> = candidates.iter().flatten().cloned().collect();
        idle.sort();

        let after = supply.spec.scale_down_after;
        let spare = (supply.committed() - supply.min_size()) as usize;
        if supply.is_zero_or_max() {
            let all_idle =
                idle.len() == candidates.len() && supply.orders.is_empty() && idle.len() <= spare;
            if !(all_idle
                && idle
                    .last()
                    .is_some_and(|(since, _)| self.is_due(supply, *since + after)))
            {
                return;
            }
        }
        let due: Vec<_> = idle
            .into_iter()
            .take(spare)
            .take_while(|(since, _)| self.is_due(supply, *since + after))
            .collect();
        if !due.is_empty() && open_ledger(supply) {
            self.note(supply, ScalingEventKind::ScaledDown, due.len() as u32);
            due.into_iter()
                .for_each(|(_, name)| self.begin_removal(supply, name));
        }
    }

    /// Whether the node has nothing but DaemonSet and mirror pods, no hold, and no exemption.
    pub(super) fn is_removable(&self, name: &Name) -> bool {
        self.cluster
            .find(name)
            .is_some_and(|(id, node)| !node.spec.exempt && self.is_idle(id))
    }

    pub(super) fn begin_removal(&mut self, supply: &mut Supply, name: Name) {
        supply.removing.insert(name, Removal::new(self.now));
        supply.move_target(-1);
    }

    /// Ends the removals that are done, and calls off those whose node has found work.
    pub(super) fn follow_removals(&mut self, supply: &mut Supply) {
        if supply.calls.is_changing() {
            return;
        }
        let mut called_off = Vec::new();
        for (name, mut removal) in std::mem::take(&mut supply.removing) {
            let node = self.cluster.find(&name).map(|(_, node)| node.spec);
            if node.is_some_and(|node| node.marks.removing) {
                removal.tainted_at.get_or_insert(self.now);
            }
            if node.is_none()
                || (supply.calls.just_looked() && supply.live_instance(&name).is_none())
            {
                supply.removed.insert(name);
                continue;
            }
            let stuck = removal.tainted_at.is_none()
                && self.is_due(supply, removal.begun_at + TAINT_TIMEOUT);
            if stuck || !self.is_removable(&name) {
                called_off.push(name.clone());
            }
            supply.removing.insert(name, removal);
        }
        if supply.is_zero_or_max() && !called_off.is_empty() {
            called_off = supply.removing.keys().cloned().collect();
        }
        called_off
            .iter()
            .for_each(|name| self.call_off_removal(supply, name));
    }

    pub(super) fn call_off_removal(&mut self, supply: &mut Supply, name: &Name) {
        supply.removing.shift_remove(name);
        supply.move_target(1);
        if let Some((id, _)) = self.cluster.find(name) {
            self.capacity.nodes.restart_idle_time(id, self.now);
        }
    }

    /// The instances to delete now: of nodes that have been tainted for long enough, and are idle.
    pub(super) fn ripe_removals(&mut self, supply: &mut Supply) -> Vec<Instance> {
        let tainted: Vec<_> = supply
            .removing
            .iter()
            .filter_map(|(name, removal)| Some((name.clone(), removal.tainted_at?)))
            .collect();
        let ripe: Vec<_> = tainted
            .into_iter()
            .filter(|(_, at)| self.is_due(supply, *at + LOOK_AGAIN_AFTER))
            .collect();
        if supply.is_zero_or_max() && ripe.len() < supply.removing.len() {
            return Vec::new();
        }
        if ripe
            .iter()
            .any(|(name, _)| supply.live_instance(name).is_none())
        {
            supply.calls.look_soon();
        }
        // Some providers know an instance only by its id, and need its Node to delete it.
        let with_node = |(name, _): (Name, _)| {
            let instance = supply.live_instance(&name)?.clone();
            Some(Instance {
                node: Some(name),
                ..instance
            })
        };
        ripe.into_iter().filter_map(with_node).collect()
    }
}
