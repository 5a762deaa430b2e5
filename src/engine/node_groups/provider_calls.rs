//! Brings a provider's size to the target, one call at a time, and only once the target is stored.

use std::cmp::Ordering;
use std::time::Duration;

use super::NodeGroupScope;
use super::order::OrderState;
use super::state::NodeGroupState;
use crate::engine::context::{Ctx, RETRY};
use crate::engine::effect::{Call, Effect, ScalingEventKind};
use crate::engine::event::CallOutcome;
use crate::model::{Name, ProviderChange, ProviderError, Set};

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
        // A group that was paused just before a change is not to blame for refusing it.
        let is_paused = status.as_ref().is_ok_and(|it| it.paused.is_some());
        let is_excused = is_paused && matches!(outcome.changed, Err(ProviderError::Refused(_)));
        if let Some(change) = change.filter(|_| !is_excused) {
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
            self.calls
                .change_failed(error, self.hazards(), scope.ctx.now);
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
            let done = self.removing.keys().filter(is_done);
            let done = Vec::from_iter(done.map(|name| (name.clone(), scope.ctx.now)));
            self.removed.extend(done);
            self.removing
                .retain(|name, _| !self.removed.contains_key(name));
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
        if !self.is_stored() || !self.is_safe_to_repeat(scope.ctx, &change) {
            return None;
        }
        if self.calls.last_change.as_ref() == Some(&change) {
            if matches!(change, ProviderChange::Grow { .. }) {
                self.calls.repeat_at = scope.ctx.now + self.hazards().listing_lag;
            }
            let error = ProviderError::Unknown(Name::new_static(
                "the provider accepted a change and does not show it",
            ));
            self.calls
                .change_failed(error, self.hazards(), scope.ctx.now);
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

    /// Whether an earlier change of unknown outcome can no longer be doubled by this one.
    fn is_safe_to_repeat(&mut self, ctx: &mut Ctx, change: &ProviderChange) -> bool {
        let expected = self
            .target
            .unwrap_or(0)
            .saturating_add(self.removing.len() as u32);
        let looks_done = self.size() < expected.max(self.live_instances().count() as u32);
        let safe_at = match change {
            ProviderChange::Remove { .. } if looks_done => {
                self.calls.repeat_at.max(self.calls.may_list_deleted_until)
            }
            _ => self.calls.repeat_at,
        };
        let is_safe = self.calls.answered_at >= Some(safe_at);
        if !is_safe && self.is_due(ctx, safe_at) {
            self.calls.look_soon();
        }
        is_safe
    }

    fn wanted_change(&mut self, scope: &mut NodeGroupScope<'_>) -> Option<ProviderChange> {
        let (size, target) = (
            self.size(),
            self.target.filter(|_| self.paused().is_none())?,
        );
        if self.provider_status.as_ref()?.absent {
            return (target > 0).then_some(ProviderChange::Create);
        }
        // Until they are done, the size does not say whether it includes the nodes being removed.
        if !self.removing.is_empty() {
            // Size without instances goes first, or the cloud would fill it with what a removal frees.
            let to = (target.saturating_add(self.removing.len() as u32))
                .max(self.live_instances().count() as u32);
            if to < size && self.calls.change_error.is_none() && self.is_decrease_safe(scope) {
                return self
                    .has_just_looked()
                    .then_some(ProviderChange::Shrink { to });
            }
            let instances = self.ripe_removals(scope);
            return (!instances.is_empty()).then_some(ProviderChange::Remove { instances });
        }
        if let Some(removal) = self.remove_condemned() {
            return self.has_just_looked().then_some(removal);
        }
        match size.cmp(&target) {
            Ordering::Less => Some(ProviderChange::Grow { to: target }),
            Ordering::Greater => self
                .give_back_surplus(scope)
                .filter(|_| self.has_just_looked()),
            Ordering::Equal => (self.created && target == 0).then_some(ProviderChange::Destroy),
        }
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
                self.condemned.clear();
                self.repair_after = scope.ctx.now + self.spec.provision_timeout;
            }
            ProviderChange::Destroy => self.created = false,
        }
    }

    fn drop_target(&mut self, ctx: &mut Ctx) {
        let is_quiet = self.removing.is_empty()
            && self.condemned.is_empty()
            && !self.orders.iter().any(|order| order.is_bought());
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
