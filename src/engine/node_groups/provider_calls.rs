//! Brings a provider's size to the target, one call at a time, and only once the target is stored.

use std::cmp::{Ordering, Reverse};
use std::time::Duration;

use super::NodeGroupScope;
use super::order::{OrderOwner, OrderState};
use super::removal::is_removable;
use super::state::NodeGroupState;
use crate::engine::context::{Ctx, RETRY};
use crate::engine::effect::{Call, Effect, ScalingEventKind};
use crate::engine::event::CallOutcome;
use crate::model::{InstanceState, Name, ProviderChange, ProviderError, Set};

/// How often a provider is asked for its state, to learn of failed instances and others' changes.
const LOOK_WHILE_BUSY: Duration = Duration::from_secs(10);
const LOOK_WHILE_IDLE: Duration = Duration::from_secs(60);

const MAX_TRIES: u32 = 4;

impl NodeGroupState {
    /// Returns false if the outcome is not of this group's call.
    pub fn call_done(&mut self, scope: &mut NodeGroupScope<'_>, outcome: CallOutcome) -> bool {
        let (calls, status, now) = (&mut self.calls, outcome.provider_status, scope.ctx.now);
        let Some(change) = calls.in_flight.take_if(|_| self.spec.uid == outcome.uid) else {
            return false;
        };
        calls.answered_at = Some(now);
        calls.in_doubt &= calls.look_soon && status.is_ok();
        calls.just_looked = status.is_ok();
        calls.look_error = status.as_ref().err().map(|error| error.to_string().into());
        if status.is_ok() {
            calls.failed_looks = 0;
        } else {
            calls.failed_looks = calls.failed_looks.saturating_add(1);
            calls.retry_at = now + RETRY.after(calls.failed_looks);
        }
        // What was planned on another size, or cannot be ordered now, is planned again.
        if !(status.as_ref()).is_ok_and(|it| self.target.is_some() || it.size == self.size()) {
            self.cancel_orders(scope, |order| order.state == OrderState::Planned);
        }
        if let Some(change) = change {
            self.change_done(scope, change, outcome.changed);
        }
        self.provider_status = status.ok().or(self.provider_status.take());
        true
    }

    pub fn call_provider(&mut self, scope: &mut NodeGroupScope<'_>) {
        if self.calls.in_flight.is_none() && self.is_due(scope.ctx, self.calls.retry_at) {
            let change = self.next_change(scope);
            let interval = if self.target.is_some() || !self.orders.is_empty() {
                LOOK_WHILE_BUSY
            } else {
                LOOK_WHILE_IDLE
            };
            let next_look = self
                .calls
                .answered_at
                .filter(|_| !self.calls.look_soon && self.calls.look_error.is_none());
            if change.is_some() || next_look.is_none_or(|at| self.is_due(scope.ctx, at + interval))
            {
                self.calls.look_soon = false;
                self.calls.in_flight = Some(change.clone());
                scope.ctx.emit(Effect::Call(Call {
                    group: self.spec.name.clone(),
                    uid: self.spec.uid.clone(),
                    change,
                }));
            }
        }
        self.calls.just_looked = false;
    }

    fn change_done(
        &mut self,
        scope: &mut NodeGroupScope<'_>,
        change: ProviderChange,
        changed: Result<(), ProviderError>,
    ) {
        if let Err(error) = changed {
            let is_final = matches!(
                (&change, &error),
                (
                    ProviderChange::Create | ProviderChange::Grow { .. },
                    ProviderError::Refused(_)
                )
            );
            self.calls.change_failed(error, scope.ctx.now);
            if is_final {
                self.stop_retrying_change(scope, &change);
            }
            return;
        }
        if let ProviderChange::Remove { instances } = &change {
            let ids: Set<_> = instances.iter().map(|instance| &instance.id).collect();
            let is_done = |name: &&Name| {
                self.instance(name)
                    .is_some_and(|instance| ids.contains(&instance.id))
            };
            self.removed.extend(
                self.removing
                    .keys()
                    .filter(is_done)
                    .cloned()
                    .collect::<Vec<_>>(),
            );
            self.removing.retain(|name, _| !self.removed.contains(name));
        }
        self.calls.last_change = Some(change);
    }

    fn next_change(&mut self, scope: &mut NodeGroupScope<'_>) -> Option<ProviderChange> {
        self.target?;
        // The size is read again before any retry.
        if (self.calls.change_error.is_some() || self.calls.look_error.is_some())
            && !self.calls.just_looked
        {
            self.calls.look_soon();
            return None;
        }
        let Some(change) = self.wanted_change(scope) else {
            self.calls.forget_failures();
            self.drop_target(scope.ctx);
            return None;
        };
        if !self.is_stored() {
            return None;
        }
        if self.calls.last_change.as_ref() == Some(&change) {
            let error = ProviderError::Unknown(Name::new_static(
                "the provider accepted a change and does not show it",
            ));
            self.calls.change_failed(error, scope.ctx.now);
            self.is_due(scope.ctx, self.calls.retry_at);
            return None;
        }
        // Giving back is tried for as long as it may work, or the nodes would be paid for unseen.
        let grows = matches!(change, ProviderChange::Create | ProviderChange::Grow { .. });
        if self.calls.failed_changes >= MAX_TRIES
            && (grows || matches!(self.calls.change_error, Some(ProviderError::Refused(_))))
        {
            self.stop_retrying_change(scope, &change);
            scope.dirty.insert(self.spec.name.clone());
            return None;
        }
        Some(change)
    }

    fn wanted_change(&mut self, scope: &mut NodeGroupScope<'_>) -> Option<ProviderChange> {
        let (size, target) = (self.size(), self.target?);
        if self.provider_status.as_ref()?.absent {
            return (target > 0).then_some(ProviderChange::Create);
        }
        // Until they are done, the size does not say whether it includes the nodes being removed.
        if !self.removing.is_empty() {
            // Size without instances goes first, or the cloud would fill it with what a removal frees.
            let to = (target.saturating_add(self.removing.len() as u32))
                .max(self.live_instances().count() as u32);
            if to < size && self.calls.change_error.is_none() {
                return self
                    .has_just_looked()
                    .then_some(ProviderChange::Shrink { to });
            }
            let instances = self.ripe_removals(scope);
            return (!instances.is_empty()).then_some(ProviderChange::Remove { instances });
        }
        match size.cmp(&target) {
            Ordering::Less => Some(ProviderChange::Grow { to: target }),
            Ordering::Greater => self.decrease_size_or_delete(scope, size - target),
            Ordering::Equal => (self.created && target == 0).then_some(ProviderChange::Destroy),
        }
    }

    /// Gives back what costs least to lose: failed instances, then size without instances, then
    /// instances without nodes, then the newest idle nodes.
    fn decrease_size_or_delete(
        &mut self,
        scope: &mut NodeGroupScope<'_>,
        surplus: u32,
    ) -> Option<ProviderChange> {
        if !self.has_just_looked() {
            return None;
        }
        let registered: Set<_> = self.instance_of.values().collect();
        let live = self.live_instances();
        let (size, instances) = (self.size(), live.clone().count() as u32);
        let (failed, starting): (Vec<_>, Vec<_>) = live
            .rev()
            .filter(|(index, _)| !registered.contains(index))
            .map(|(_, instance)| instance.clone())
            .partition(|instance| matches!(instance.state, InstanceState::Failed(_)));
        if failed.is_empty() && size > instances {
            let to = instances.max(size - surplus);
            return Some(ProviderChange::Shrink { to });
        }
        let mut instances = if failed.is_empty() { starting } else { failed };
        instances.truncate(surplus as usize);
        if instances.is_empty() {
            self.remove_spare_nodes(scope, surplus);
            return None;
        }
        Some(ProviderChange::Remove { instances })
    }

    fn remove_spare_nodes(&mut self, scope: &mut NodeGroupScope<'_>, surplus: u32) {
        let size = self.size();
        let awaited = self
            .orders
            .iter()
            .filter(|order| order.owner != OrderOwner::Foreign)
            .flat_map(|order| &order.nodes);
        let awaited: Set<_> = awaited
            .filter_map(|ordered| ordered.node.as_ref())
            .collect();
        let is_spare = |name: &&Name| {
            !awaited.contains(name)
                && self.live_instance(name).is_some()
                && is_removable(scope.cluster, name)
        };
        let mut spare: Vec<_> = self.members.iter().filter(is_spare).cloned().collect();
        spare.sort_by_key(|name| {
            Reverse(scope.cluster.find(name).map(|(_, node)| node.spec.created))
        });
        spare.truncate(surplus.min(size.saturating_sub(self.min_size())) as usize);
        // What has work stays, and is left to scale-down.
        self.target = Some(size);
        self.note(scope.ctx, ScalingEventKind::GivenBack, spare.len() as u32);
        self.cancel_orders(scope, |order| {
            order.owner == OrderOwner::Foreign
                && order.nodes.iter().any(|ordered| {
                    ordered
                        .node
                        .as_ref()
                        .is_some_and(|name| spare.contains(name))
                })
        });
        spare
            .into_iter()
            .for_each(|name| self.begin_removal(scope.ctx, name));
        scope.dirty.insert(self.spec.name.clone());
    }

    /// Accepts that the provider will not make a change.
    fn stop_retrying_change(&mut self, scope: &mut NodeGroupScope<'_>, change: &ProviderChange) {
        let cause: Name = self
            .calls
            .change_error
            .as_ref()
            .map(ProviderError::to_string)
            .unwrap_or_default()
            .into();
        self.calls.forget_failures();
        match change {
            ProviderChange::Create | ProviderChange::Grow { .. } => {
                let unconfirmed = self
                    .orders
                    .extract_if(.., |order| order.state == OrderState::Recorded);
                for order in unconfirmed.collect::<Vec<_>>() {
                    self.fail_order(
                        scope,
                        order,
                        format!("the provider did not add the nodes: {cause}").into(),
                    );
                }
                self.target = self.target.min(Some(self.size()));
            }
            ProviderChange::Shrink { .. } | ProviderChange::Remove { .. } => {
                self.note(
                    scope.ctx,
                    ScalingEventKind::Failed(
                        format!("the provider did not remove the nodes: {cause}").into(),
                    ),
                    1,
                );
                for name in self.removing.keys().cloned().collect::<Vec<_>>() {
                    self.call_off_removal(scope, &name);
                }
                self.target = self.target.max(Some(self.size()));
            }
            ProviderChange::Destroy => self.created = false,
        }
    }

    fn drop_target(&mut self, ctx: &mut Ctx) {
        let is_quiet =
            self.removing.is_empty() && !self.orders.iter().any(|order| order.is_bought());
        if !(is_quiet
            && self.target == Some(self.size())
            && self.is_due(ctx, self.calls.may_land_until))
        {
            return;
        }
        if self.calls.answered_at >= Some(self.calls.may_land_until) {
            (self.target, self.created) = (None, false);
        } else {
            self.calls.look_soon();
        }
    }

    /// Whether the provider's status is fresh enough to give something back. If not, has it read again.
    fn has_just_looked(&mut self) -> bool {
        // A look is wasted while nothing may follow from it.
        self.calls.look_soon |= !self.calls.just_looked && self.is_stored();
        self.calls.just_looked
    }
}
