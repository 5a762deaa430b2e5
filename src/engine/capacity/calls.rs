//! Brings a provider's size to the target, one call at a time, and only once the target is stored.

use std::cmp::{Ordering, Reverse};
use std::time::Duration;

use super::supply::{Owner, Progress, Supply};
use crate::engine::{Call, CallOutcome, Effect, Engine, ScalingEventKind, backoff};
use crate::model::{InstanceState, Name, ProviderChange, ProviderError, Set, Time};

/// How often a provider is asked for its state, to learn of failed instances and others' changes.
const LOOK_WHILE_BUSY: Duration = Duration::from_secs(10);
const LOOK_WHILE_IDLE: Duration = Duration::from_secs(60);

/// A change whose outcome is unknown may still land. The target stays in force this long after one,
/// so that a surplus is noticed and given back.
const LATE_EFFECT_WINDOW: Duration = Duration::from_secs(30);

const MAX_TRIES: u32 = 4;

#[derive(Default)]
pub struct Calls {
    /// `Some(None)` while the provider is only being asked for its state.
    in_flight: Option<Option<ProviderChange>>,
    answered_at: Option<Time>,
    /// Whether the fleet came in since the last review.
    just_looked: bool,
    look_soon: bool,
    /// Whether the fleet may be wrong about what is on its way, until a look that starts from now.
    in_doubt: bool,
    pub look_error: Option<Name>,
    failed_looks: u32,

    /// The latest change, while it has not shown its effect.
    last_change: Option<ProviderChange>,
    pub change_error: Option<ProviderError>,
    failed_changes: u32,
    retry_at: Time,
    may_land_until: Time,
}

impl Calls {
    pub fn has_answered(&self) -> bool {
        self.answered_at.is_some()
    }

    pub fn is_uncertain(&self) -> bool {
        self.in_doubt || !self.has_answered()
    }

    pub fn is_changing(&self) -> bool {
        matches!(self.in_flight, Some(Some(_)))
    }

    pub fn just_looked(&self) -> bool {
        self.just_looked
    }

    pub fn look_soon(&mut self) {
        self.look_soon = true;
    }

    pub fn doubt(&mut self) {
        (self.look_soon, self.in_doubt) = (true, self.look_error.is_none());
    }

    /// For a new spec, which may have cured what failed.
    pub fn start_over(&mut self) {
        self.look_soon = true;
        self.retry_at = Time::default();
    }

    fn change_failed(&mut self, error: ProviderError, now: Time) {
        if matches!(error, ProviderError::Unknown(_)) {
            self.may_land_until = now + LATE_EFFECT_WINDOW;
        }
        self.failed_changes = self.failed_changes.saturating_add(1);
        self.retry_at = now + backoff(self.failed_changes);
        (self.change_error, self.last_change) = (Some(error), None);
    }

    fn forget_failures(&mut self) {
        (self.change_error, self.last_change, self.failed_changes) = (None, None, 0);
    }
}

impl Engine {
    pub(in crate::engine) fn call_done(
        &mut self,
        CallOutcome {
            group,
            uid,
            changed,
            provider_status,
        }: CallOutcome,
    ) {
        let Some(mut supply) = self.capacity.supplies.remove(&group) else {
            return;
        };
        if supply.spec.uid == uid
            && let Some(change) = supply.calls.in_flight.take()
        {
            let calls = &mut supply.calls;
            calls.answered_at = Some(self.now);
            calls.in_doubt &= calls.look_soon && provider_status.is_ok();
            calls.just_looked = provider_status.is_ok();
            calls.look_error = provider_status
                .as_ref()
                .err()
                .map(|error| error.to_string().into());
            calls.failed_looks = if provider_status.is_ok() {
                0
            } else {
                calls.failed_looks.saturating_add(1)
            };
            if provider_status.is_err() {
                calls.retry_at = self.now + backoff(calls.failed_looks);
            }

            // What was planned on another size, or cannot be ordered now, is planned again.
            let resized = provider_status.as_ref().is_ok_and(|provider_status| {
                supply.target.is_none() && provider_status.size != supply.size()
            });
            if resized || provider_status.is_err() {
                self.cancel_orders(&mut supply, |order| order.progress == Progress::Planned);
            }
            if let Some(change) = change {
                self.change_done(&mut supply, change, changed);
            }
            supply.provider_status = provider_status.ok().or(supply.provider_status);
            self.capacity.stale_supplies.insert(group.clone());
        }
        self.capacity.supplies.insert(group, supply);
    }

    pub(super) fn call_provider(&mut self, supply: &mut Supply) {
        if supply.calls.in_flight.is_none() && self.is_due(supply, supply.calls.retry_at) {
            let change = self.next_change(supply);
            let interval = if supply.target.is_some() || !supply.orders.is_empty() {
                LOOK_WHILE_BUSY
            } else {
                LOOK_WHILE_IDLE
            };
            let next_look = supply
                .calls
                .answered_at
                .filter(|_| !supply.calls.look_soon && supply.calls.look_error.is_none());
            if change.is_some() || next_look.is_none_or(|at| self.is_due(supply, at + interval)) {
                supply.calls.look_soon = false;
                supply.calls.in_flight = Some(change.clone());
                self.effects.push(Effect::Call(Call {
                    group: supply.spec.name.clone(),
                    uid: supply.spec.uid.clone(),
                    change,
                }));
            }
        }
        supply.calls.just_looked = false;
    }

    fn change_done(
        &mut self,
        supply: &mut Supply,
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
            supply.calls.change_failed(error, self.now);
            if is_final {
                self.give_up_change(supply, &change);
            }
            return;
        }
        if let ProviderChange::Remove { instances } = &change {
            let ids: Set<_> = instances.iter().map(|instance| &instance.id).collect();
            let is_done = |name: &&Name| {
                supply
                    .instance(name)
                    .is_some_and(|instance| ids.contains(&instance.id))
            };
            supply.removed.extend(
                supply
                    .removing
                    .keys()
                    .filter(is_done)
                    .cloned()
                    .collect::<Vec<_>>(),
            );
            supply
                .removing
                .retain(|name, _| !supply.removed.contains(name));
        }
        supply.calls.last_change = Some(change);
    }

    fn next_change(&mut self, supply: &mut Supply) -> Option<ProviderChange> {
        supply.target?;
        // The size is read again before any retry.
        if (supply.calls.change_error.is_some() || supply.calls.look_error.is_some())
            && !supply.calls.just_looked
        {
            supply.calls.look_soon();
            return None;
        }
        let Some(change) = self.wanted_change(supply) else {
            supply.calls.forget_failures();
            self.close_ledger(supply);
            return None;
        };
        if !supply.is_stored() {
            return None;
        }
        if supply.calls.last_change.as_ref() == Some(&change) {
            let error = ProviderError::Unknown(Name::new_static(
                "the provider accepted a change and does not show it",
            ));
            supply.calls.change_failed(error, self.now);
            self.is_due(supply, supply.calls.retry_at);
            return None;
        }
        // Giving back is tried for as long as it may work, or the nodes would be paid for unseen.
        let grows = matches!(change, ProviderChange::Create | ProviderChange::Grow { .. });
        if supply.calls.failed_changes >= MAX_TRIES
            && (grows || matches!(supply.calls.change_error, Some(ProviderError::Refused(_))))
        {
            self.give_up_change(supply, &change);
            self.capacity
                .stale_supplies
                .insert(supply.spec.name.clone());
            return None;
        }
        Some(change)
    }

    fn wanted_change(&mut self, supply: &mut Supply) -> Option<ProviderChange> {
        let (size, target) = (supply.size(), supply.target?);
        if supply.provider_status.as_ref()?.absent {
            return (target > 0).then_some(ProviderChange::Create);
        }
        // Until they are done, the size does not say whether it includes the nodes being removed.
        if !supply.removing.is_empty() {
            // Size without instances goes first, or the cloud would fill it with what a removal frees.
            let to = (target.saturating_add(supply.removing.len() as u32))
                .max(supply.live_instances().count() as u32);
            if to < size && supply.calls.change_error.is_none() {
                return has_just_looked(supply).then_some(ProviderChange::Shrink { to });
            }
            let instances = self.ripe_removals(supply);
            return (!instances.is_empty()).then_some(ProviderChange::Remove { instances });
        }
        match size.cmp(&target) {
            Ordering::Less => Some(ProviderChange::Grow { to: target }),
            Ordering::Greater => self.shed_surplus(supply, size - target),
            Ordering::Equal => (supply.created && target == 0).then_some(ProviderChange::Destroy),
        }
    }

    /// Gives back what costs least to lose: failed instances, then size without instances, then
    /// instances without nodes, then the newest idle nodes.
    fn shed_surplus(&mut self, supply: &mut Supply, surplus: u32) -> Option<ProviderChange> {
        if !has_just_looked(supply) {
            return None;
        }
        let registered: Set<_> = supply.instance_of.values().collect();
        let live = supply.live_instances();
        let (size, instances) = (supply.size(), live.clone().count() as u32);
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
            self.remove_spare_nodes(supply, surplus);
            return None;
        }
        Some(ProviderChange::Remove { instances })
    }

    fn remove_spare_nodes(&mut self, supply: &mut Supply, surplus: u32) {
        let size = supply.size();
        let awaited = supply
            .orders
            .iter()
            .filter(|order| order.owner != Owner::Foreign)
            .flat_map(|order| &order.slots);
        let awaited: Set<_> = awaited.filter_map(|slot| slot.node.as_ref()).collect();
        let is_spare = |name: &&Name| {
            !awaited.contains(name)
                && supply.live_instance(name).is_some()
                && self.is_removable(name)
        };
        let mut spare: Vec<_> = supply.members.iter().filter(is_spare).cloned().collect();
        spare.sort_by_key(|name| {
            Reverse(self.cluster.find(name).map(|(_, node)| node.spec.created))
        });
        spare.truncate(surplus.min(size.saturating_sub(supply.min_size())) as usize);
        // What has work stays, and is left to scale-down.
        supply.target = Some(size);
        self.note(supply, ScalingEventKind::GivenBack, spare.len() as u32);
        self.cancel_orders(supply, |order| {
            order.owner == Owner::Foreign
                && order
                    .slots
                    .iter()
                    .any(|slot| slot.node.as_ref().is_some_and(|name| spare.contains(name)))
        });
        spare
            .into_iter()
            .for_each(|name| self.begin_removal(supply, name));
        self.capacity
            .stale_supplies
            .insert(supply.spec.name.clone());
    }

    /// Accepts that the provider will not make a change.
    fn give_up_change(&mut self, supply: &mut Supply, change: &ProviderChange) {
        let cause: Name = supply
            .calls
            .change_error
            .as_ref()
            .map(ProviderError::to_string)
            .unwrap_or_default()
            .into();
        supply.calls.forget_failures();
        match change {
            ProviderChange::Create | ProviderChange::Grow { .. } => {
                let unconfirmed = supply
                    .orders
                    .extract_if(.., |order| order.progress == Progress::Recorded);
                for order in unconfirmed.collect::<Vec<_>>() {
                    self.fail_order(
                        supply,
                        order,
                        format!("the provider did not add the nodes: {cause}").into(),
                    );
                }
                supply.target = supply.target.min(Some(supply.size()));
            }
            ProviderChange::Shrink { .. } | ProviderChange::Remove { .. } => {
                self.note(
                    supply,
                    ScalingEventKind::Failed(
                        format!("the provider did not remove the nodes: {cause}").into(),
                    ),
                    1,
                );
                for name in supply.removing.keys().cloned().collect::<Vec<_>>() {
                    self.call_off_removal(supply, &name);
                }
                supply.target = supply.target.max(Some(supply.size()));
            }
            ProviderChange::Destroy => supply.created = false,
        }
    }

    fn close_ledger(&mut self, supply: &mut Supply) {
        let is_quiet =
            supply.removing.is_empty() && !supply.orders.iter().any(|order| order.is_bought());
        if !(is_quiet
            && supply.target == Some(supply.size())
            && self.is_due(supply, supply.calls.may_land_until))
        {
            return;
        }
        if supply.calls.answered_at >= Some(supply.calls.may_land_until) {
            (supply.target, supply.created) = (None, false);
        } else {
            supply.calls.look_soon();
        }
    }
}

/// Whether the fleet is fresh enough to give something back. If not, has it read again.
fn has_just_looked(supply: &mut Supply) -> bool {
    // A look is wasted while nothing may follow from it.
    supply.calls.look_soon |= !supply.calls.just_looked && supply.is_stored();
    supply.calls.just_looked
}
