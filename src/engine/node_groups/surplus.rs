//! Gives back the part of a provider's size that is above the target, without ending a node that stays.

use std::cmp::Reverse;

use super::NodeGroupScope;

use super::removal::is_removable;
use super::state::NodeGroupState;
use crate::engine::effect::ScalingEventKind;
use crate::model::{Instance, InstanceState, Name, ProviderChange, Set, canonical_id};

impl NodeGroupState {
    /// Gives back what costs least to lose: failed instances, then size without instances, then instances
    /// without nodes. Size that cannot safely be lowered stays until it has instances, which are then
    /// deleted by name.
    pub fn give_back_surplus(&self, scope: &NodeGroupScope<'_>) -> Option<ProviderChange> {
        let (size, surplus) = (self.size(), self.surplus());
        let deletable = self.certainly_unregistered(scope).into_iter().rev();
        let (failed, starting): (Vec<_>, Vec<_>) = deletable.partition(|it| it.has_failed());
        if !failed.is_empty() {
            return remove(failed.into_iter().take(surplus as usize));
        }
        let spare = (starting.len() as u32).saturating_sub(self.awaited());
        let removal = remove(starting.into_iter().take(surplus.min(spare) as usize));
        let unlisted = size.saturating_sub(self.live_instances().count() as u32);
        // On some clouds a decrease does nothing, which must not keep instances running.
        let has_failed = self.calls.change_error.is_some() && removal.is_some();
        if unlisted > 0 && !has_failed && self.is_decrease_safe(scope) {
            return Some(ProviderChange::Shrink {
                to: size - unlisted.min(surplus),
            });
        }
        removal
    }

    /// Picks so many instances without nodes to be deleted, failed ones first and then the oldest. They go
    /// even if a new order has raised the target again, since they would never fill it.
    pub fn condemn(&mut self, scope: &NodeGroupScope<'_>, count: u32) {
        let since = |it: &Instance| self.unregistered_since.get(&it.id).copied();
        let is_old = |since| since + self.spec.provision_timeout / 2 <= scope.ctx.now;
        let mut stuck = self.certainly_unregistered(scope);
        stuck.retain(|it| {
            !self.condemned.contains(&it.id) && (it.has_failed() || since(it).is_some_and(is_old))
        });
        stuck.sort_by_key(|it| (!it.has_failed(), since(it)));
        let ids = Vec::from_iter(
            stuck
                .into_iter()
                .take(count as usize)
                .map(|it| it.id.clone()),
        );
        self.condemned.extend(ids);
    }

    pub fn remove_condemned(&self) -> Option<ProviderChange> {
        remove(
            self.unregistered()
                .filter(|it| self.condemned.contains(&it.id)),
        )
    }

    /// Begins to remove the newest idle nodes if more have registered than the target has room for. One that
    /// has work stays, and is left to scale-down. No node may hide in the surplus, where the next order
    /// would take it for a machine that is still to come.
    pub fn remove_spare_nodes(&mut self, scope: &mut NodeGroupScope<'_>) {
        let surplus = self.surplus().saturating_sub(self.removing.len() as u32);
        if surplus == 0 || self.calls.is_changing() {
            return;
        }
        if self.must_stay_whole(scope.cluster) {
            self.target = self.target.max(Some(self.size()));
            return self.condemned.clear();
        }
        let present = (self.members.iter()).filter(|it| self.is_part_of_size(scope.cluster, it));
        let wanted = self.target.unwrap_or(0).saturating_sub(self.awaited());
        let excess = surplus.min((present.clone().count() as u32).saturating_sub(wanted));
        if excess == 0 {
            return;
        }
        let own = self.orders.iter().filter(|order| !order.is_foreign());
        let awaited = Set::from_iter(
            own.flat_map(|it| &it.nodes)
                .filter_map(|it| it.node.as_ref()),
        );
        let is_spare = |name: &&Name| !awaited.contains(name) && is_removable(scope.cluster, name);
        let mut spare = Vec::from_iter(present.filter(is_spare).cloned());
        spare.sort_by_key(|name| {
            Reverse(scope.cluster.find(name).map(|(_, node)| node.spec.created))
        });
        self.move_target(excess.try_into().unwrap_or(i32::MAX));
        spare.truncate(excess.min(self.committed().saturating_sub(self.min_size())) as usize);
        self.note(scope.ctx, ScalingEventKind::GivenBack, spare.len() as u32);
        self.cancel_orders(scope, |order| {
            let mut names = order.nodes.iter().filter_map(|it| it.node.as_ref());
            order.is_foreign() && names.any(|name| spare.contains(name))
        });
        (spare.into_iter()).for_each(|name| self.begin_removal(scope.ctx, name));
    }

    /// How many nodes Muster's own orders wait for.
    fn awaited(&self) -> u32 {
        let bought = self.orders.iter().filter(|it| it.is_bought());
        bought.map(|order| order.unfilled()).sum()
    }

    /// Where the cloud chooses what a lower size ends, there must be nothing left that is wanted: no
    /// order, no node, and no new node that could turn out to be the group's.
    pub fn is_decrease_safe(&self, scope: &NodeGroupScope<'_>) -> bool {
        let hazards = self.hazards();
        let has_gone = |name| {
            self.instance(name)
                .is_some_and(|it| it.state == InstanceState::Deleting)
                || self.removed.contains_key(name)
        };
        let could_be_unlisted = |name: &Name| {
            let node = scope.cluster.find(name);
            node.is_some_and(|(_, node)| self.may_be_unlisted(node.spec))
        };
        !hazards.decrease_may_end_instance
            || (self.target == Some(0)
                && self.members.iter().all(has_gone)
                && !scope
                    .nodes
                    .outsiders()
                    .any(|it| could_be_unlisted(&it.name)))
    }

    /// The instances that are part of the size and have no node, oldest first.
    pub fn unregistered(&self) -> impl Iterator<Item = &Instance> {
        let registered = Set::from_iter(self.instance_of.values());
        let live = self.live_instances();
        live.filter(move |(index, _)| !registered.contains(index))
            .map(|(_, it)| it)
    }

    /// The same, without those that may have a node which Muster fails to match with them.
    pub fn certainly_unregistered(&self, scope: &NodeGroupScope<'_>) -> Vec<&Instance> {
        let is_unmatched = |name: &Name| {
            let node = scope
                .cluster
                .find(name)
                .filter(|_| self.instance(name).is_none());
            node.is_some_and(|(id, _)| scope.cluster.has_lasting_work(id))
        };
        if self.unregistered().next().is_none() || self.members.iter().any(is_unmatched) {
            return Vec::new();
        }
        let outsiders = scope
            .nodes
            .outsiders()
            .filter_map(|it| it.provider_id.as_ref());
        let outsiders = Set::from_iter(outsiders.map(|id| canonical_id(id)));
        let is_certain = |it: &&Instance| {
            (it.provider_id.as_ref()).is_none_or(|id| !outsiders.contains(&canonical_id(id)))
        };
        self.unregistered().filter(is_certain).collect()
    }
}

fn remove<'a>(instances: impl Iterator<Item = &'a Instance>) -> Option<ProviderChange> {
    let instances = Vec::from_iter(instances.cloned());
    (!instances.is_empty()).then_some(ProviderChange::Remove { instances })
}
