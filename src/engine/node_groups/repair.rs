//! Removes machines that are dead or stuck, so that others can take their place.

use super::NodeGroupScope;
use super::node_index::NodeState;
use super::removal::is_removable;
use super::state::NodeGroupState;
use crate::engine::effect::ScalingEventKind;
use crate::engine::messages::condition;
use crate::model::{Condition, Name, Time};

/// With more than this share of the nodes not Ready, the fault is more likely the network's.
const MOST_UNREADY_PERCENT: usize = 45;

impl NodeGroupState {
    /// Returns how many dead or stuck machines stay only because the provider would fall below its own minimum.
    pub fn repair(&mut self, scope: &mut NodeGroupScope<'_>) -> u32 {
        let unready = Vec::from_iter(self.members.iter().filter_map(|name| {
            let since = self.unready_since(scope, scope.nodes.named(name)?)?;
            self.live_instance(name).map(|_| (name.clone(), since))
        }));
        let stuck = self.stuck_machines();
        let partition = (!unready.is_empty() || stuck > 0)
            .then(|| self.partition(scope, unready.len()))
            .flatten();
        self.unhealthy = partition
            .clone()
            .or_else(|| self.why_unhealthy(scope, &unready, stuck));
        let is_left_alone =
            self.spec.deleting || self.spec.invalid.is_some() || self.paused().is_some();
        if partition.is_some() {
            let doubtful = unready.iter().map(|(name, _)| name);
            let doubtful = doubtful
                .filter(|it| self.removing.contains_key(*it) && !is_removable(scope.cluster, it));
            for name in Vec::from_iter(doubtful.take_while(|_| !self.calls.is_changing())) {
                self.call_off_removal(scope, name);
            }
        }
        if partition.is_some() || is_left_alone || scope.ctx.now < self.repair_after {
            return 0;
        }
        let (ordered, timeout) = (self.ordered_names(), self.spec.provision_timeout);
        let mut dead = Vec::new();
        for (name, since) in unready {
            let is_free = !(ordered.contains(&name) || self.removing.contains_key(&name));
            if self.is_due(scope.ctx, since + timeout) && is_free && self.is_dead(scope, &name) {
                dead.push(name);
            }
        }
        if self.is_zero_or_max() {
            if stuck > 0 || !dead.is_empty() {
                self.remove_whole_group(scope);
            }
            return 0;
        }
        let floor = self.provider_status.as_ref().map_or(0, |it| it.min_size);
        let kept = self.size().saturating_sub(self.removing.len() as u32);
        let spare = kept.min(self.committed()).saturating_sub(floor);
        let blocked = dead.split_off(dead.len().min(spare as usize)).len() as u32;
        let is_sure = stuck > 0 && self.calls.just_looked() && self.knows_unregistered(scope);
        let stuck = stuck * u32::from(is_sure);
        let blocked = blocked + stuck.saturating_sub(spare - dead.len() as u32);
        let stuck = stuck.min(spare - dead.len() as u32);

        if (stuck > 0 || !dead.is_empty()) && self.open_target() {
            self.note(scope.ctx, replaced("stayed not Ready"), dead.len() as u32);
            self.note(scope.ctx, replaced("never registered"), stuck);
            (dead.into_iter()).for_each(|name| self.begin_removal(scope.ctx, name));
            self.move_target(-stuck.try_into().unwrap_or(i32::MAX));
            self.condemn(scope, stuck);
            self.overdue = self.overdue.saturating_sub(stuck);
        }
        blocked
    }

    /// Whether a node has been not Ready for as long as a new one gets to start, and nothing is lost with
    /// it. Its pods cannot end without their kubelet, but one that is not terminating is meant to wait.
    pub fn is_dead(
        &self,
        NodeGroupScope {
            ctx,
            cluster,
            nodes,
            ..
        }: &NodeGroupScope<'_>,
        name: &Name,
    ) -> bool {
        let since = nodes.named(name).and_then(|it| it.unready_since);
        since.is_some_and(|since| since + self.spec.provision_timeout <= ctx.now)
            && cluster.find(name).is_some_and(|(id, node)| {
                !(node.spec.exempt || node.spec.cordoned || cluster.has_lasting_work(id))
                    && cluster.holds_on(id).next().is_none()
            })
    }

    /// `None` also for a node that is starting, or that an administrator has taken out of service.
    fn unready_since(&self, scope: &NodeGroupScope<'_>, state: &NodeState) -> Option<Time> {
        let since = state.unready_since?;
        let node = scope.cluster.find(&state.name)?.1.spec;
        let is_starting =
            !state.has_been_ready && scope.ctx.now < node.created + self.spec.provision_timeout;
        (!is_starting && !node.cordoned).then_some(since)
    }

    /// Machines that someone else ordered and that have failed or not come in time. Those of Muster's
    /// own orders go with their order.
    fn stuck_machines(&self) -> u32 {
        let has_own = self
            .orders
            .iter()
            .any(|it| it.is_bought() && it.unfilled() > 0);
        let failed = self
            .unregistered()
            .filter(|it| !has_own && it.has_failed() && !self.condemned.contains(&it.id));
        self.overdue + (failed.count() as u32).saturating_sub(self.surplus())
    }

    /// Whether no instance that seems to have no node may have one after all.
    fn knows_unregistered(&self, scope: &NodeGroupScope<'_>) -> bool {
        self.certainly_unregistered(scope).len() == self.unregistered().count()
    }

    /// It is bought again whole if it is still needed.
    fn remove_whole_group(&mut self, scope: &mut NodeGroupScope<'_>) {
        let staying = Vec::from_iter(
            self.members
                .iter()
                .filter(|it| self.is_staying(it))
                .cloned(),
        );
        let can_go = |name: &Name| is_removable(scope.cluster, name) || self.is_dead(scope, name);
        let is_whole = self.orders.is_empty()
            && self.removing.is_empty()
            && self
                .provider_status
                .as_ref()
                .is_some_and(|it| it.min_size == 0);

        if is_whole
            && self.knows_unregistered(scope)
            && staying.iter().all(can_go)
            && self.open_target()
        {
            self.note(
                scope.ctx,
                replaced("belong to a zeroOrMax group that is not whole"),
                self.committed(),
            );
            (staying.into_iter()).for_each(|name| self.begin_removal(scope.ctx, name));
            (self.target, self.overdue) = (Some(0), 0);
        }
    }

    fn partition(&self, scope: &NodeGroupScope<'_>, unready: usize) -> Option<Condition> {
        let in_cluster = scope
            .nodes
            .unready()
            .filter_map(|it| self.unready_since(scope, it));
        let counts = [
            ("group", unready, self.members.len()),
            ("cluster", in_cluster.count(), scope.nodes.count()),
        ];
        let (whose, unready, all) = (counts.into_iter())
            .find(|(_, unready, all)| *unready > 1 && unready * 100 > all * MOST_UNREADY_PERCENT)?;
        let why = "which looks like a partition, so no machine is replaced";
        Some(condition(
            "TooManyUnreadyNodes",
            format!("{unready} of the {whose}'s {all} nodes are not Ready, {why}"),
        ))
    }

    fn why_unhealthy(
        &self,
        scope: &NodeGroupScope<'_>,
        unready: &[(Name, Time)],
        stuck: u32,
    ) -> Option<Condition> {
        let seconds = self.spec.provision_timeout.as_secs();
        let unlisted = self
            .size()
            .saturating_sub(self.live_instances().count() as u32);
        let kept = unlisted.min(self.surplus().saturating_sub(self.removing.len() as u32));
        if let Some(name) = unready.iter().map(|(name, _)| name).min() {
            let (more, rule) = (
                unready.len() - 1,
                "unless it has a pod that is not terminating, or scale-down is disabled for it",
            );
            let which = match more {
                0 => format!("node {name} is"),
                _ => format!("node {name} and {more} more are"),
            };
            Some(condition(
                "UnreadyNodes",
                format!("{which} not Ready; a node is removed after {seconds} s of that, {rule}"),
            ))
        } else if stuck > 0 {
            Some(condition(
                "UnregisteredMachines",
                format!(
                    "{stuck} of the provider's machines have failed, or have had no node with their provider ID for {seconds} s"
                ),
            ))
        } else if kept > 0 && !self.is_decrease_safe(scope) {
            let why = "a lower size could end a node that stays, so they are deleted by name when they come";
            Some(condition(
                "SurplusSize",
                format!(
                    "the provider's size includes {kept} unlisted machines that are no longer needed; {why}"
                ),
            ))
        } else {
            None
        }
    }
}

fn replaced(why: &'static str) -> ScalingEventKind {
    ScalingEventKind::Unhealthy(Name::new_static(why))
}
