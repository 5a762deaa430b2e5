//! Reviews a node group: brings its orders, its nodes and its provider into line, and reports.

use super::notices;
use super::supply::{Owner, Supply};
use crate::engine::{Effect, Engine, Timer, Timers};
use crate::model::{Name, NodeGroup, NodeGroupReport, NodeSpec, Shape, Stage, Time, Uid};
use crate::planner::ExpansionOption;

impl Engine {
    pub(in crate::engine) fn set_node_group(&mut self, name: &Name, group: Option<NodeGroup>) {
        let group = group.filter(|group| self.is_own_group(group));
        let was_autoscaler = self.is_autoscaler();
        let is_same = |old: &Supply| group.as_ref().is_some_and(|new| new.uid == old.spec.uid);
        if self
            .capacity
            .supplies
            .get(name)
            .is_some_and(|old| !is_same(old))
            && let Some(old) = self.capacity.supplies.remove(name)
        {
            self.drop_supply(old);
        }
        if let Some(group) = group {
            let supply = self.capacity.supplies.entry(name.clone()).or_default();
            if supply.spec.generation != group.generation {
                supply.calls.start_over();
            }
            supply.spec = group;
        }
        self.capacity.stale_supplies.insert(name.clone());
        if was_autoscaler != self.is_autoscaler() {
            self.mode_changed();
        }
    }

    pub(in crate::engine) fn set_daemon_set(&mut self, uid: Uid, mut shape: Option<Shape>) {
        if let Some(shape) = &mut shape {
            self.affinities.watch_terms_of(shape);
        }
        if self.capacity.daemons.get(&uid) != shape.as_ref() {
            match shape {
                Some(shape) => self.capacity.daemons.insert(uid, shape),
                None => self.capacity.daemons.remove(&uid),
            };
            self.capacity
                .stale_supplies
                .extend(self.capacity.supplies.keys().cloned());
        }
    }

    pub(in crate::engine) fn wake_supply(&mut self, name: Name) {
        self.capacity.stale_supplies.insert(name);
    }

    pub(super) fn review_supplies(&mut self) {
        if self.capacity.stale_supplies.is_empty() {
            return;
        }
        for name in std::mem::take(&mut self.capacity.stale_supplies) {
            // Out of the map, so that it and the engine can be changed side by side.
            if let Some(mut supply) = self.capacity.supplies.remove(&name) {
                self.review_supply(&mut supply);
                self.capacity.supplies.insert(name, supply);
            }
        }
        let supplies = self.capacity.supplies.values();
        let options: Vec<_> = supplies.clone().map(|supply| self.option(supply)).collect();
        let uncertain = supplies.clone().any(|supply| supply.calls.is_uncertain());
        if (&options, uncertain) != (&self.capacity.options, self.capacity.uncertain) {
            let may_help = !is_only_spent(&self.capacity.options, &options);
            let capacity = &mut self.capacity;
            if capacity.uncertain && !uncertain {
                capacity
                    .stale_askers
                    .extend(capacity.askers.keys().filter(|key| key.is_gang()).cloned());
            }
            (capacity.options, capacity.uncertain) = (options, uncertain);
            self.offers_changed(may_help);
        }
    }

    /// Has the supply reviewed at `at`, unless it will be before.
    pub(super) fn wake_supply_at(timers: &mut Timers, supply: &mut Supply, at: Time) {
        if supply.wake_at.is_none_or(|earlier| at < earlier) {
            let timer = Timer::Supply(supply.spec.name.clone());
            if let Some(later) = supply.wake_at.replace(at) {
                timers.remove(&(later, timer.clone()));
            }
            timers.insert((at, timer));
        }
    }

    /// Whether `deadline` has come. If it has not, the supply is reviewed when it does.
    pub(super) fn is_due(&mut self, supply: &mut Supply, deadline: Time) -> bool {
        if self.now < deadline {
            Self::wake_supply_at(&mut self.timers, supply, deadline);
        }
        deadline <= self.now
    }

    pub(super) fn option(&self, supply: &Supply) -> ExpansionOption {
        ExpansionOption {
            group: supply.spec.name.clone(),
            template_node: notices::why_closed(supply, self.now)
                .map_or_else(|| Ok(supply.template_node.clone()), |why| Err(why.message)),
            size: supply.committed(),
            max_size: supply.max_size(),
            zero_or_max: supply.is_zero_or_max(),
            priority: supply.spec.priority,
            price: supply.spec.price.or(supply
                .provider_status
                .as_ref()
                .and_then(|provider_status| provider_status.price)),
        }
    }

    fn review_supply(&mut self, supply: &mut Supply) {
        supply.wake_at.take_if(|at| *at <= self.now);
        supply.template_node = self.planner.framework().template_node(
            NodeSpec {
                attach_limits: self.attach_limits_of(supply),
                ..supply.new_node()
            },
            supply.new_slices(),
            self.capacity.daemons.values(),
        );
        self.match_instances(supply);
        if !supply.resumed && supply.provider_status.is_some() {
            self.resume_orders(supply);
        }
        self.follow_members(supply);
        if supply.resumed {
            supply
                .backoff
                .take_if(|backoff| backoff.generation != supply.spec.generation);
            if let Some(until) = supply.backoff.as_ref().map(|backoff| backoff.until) {
                self.is_due(supply, until);
            }
            self.take_delivery(supply);
            self.fail_orders(supply);
            self.settle_orders(supply);
            self.expect_foreign_nodes(supply);
            self.keep_minimum(supply);
            self.record_orders(supply);
            self.scale_down(supply);
            self.follow_removals(supply);
            self.keep_maximum(supply);
        }
        self.call_provider(supply);
        self.stage_members(supply);
        self.report_supply(supply);
    }

    fn report_supply(&mut self, supply: &mut Supply) {
        let is_usable = |name: &&Name| {
            self.cluster.find(name).is_some_and(|(_, node)| {
                node.spec.stage == Stage::Usable && supply.why_unusable(node).is_none()
            })
        };
        let scaling = supply.scaling();
        let finalizer = scaling.target.is_some()
            || supply
                .orders
                .iter()
                .any(|order| order.owner != Owner::Foreign);
        let report = NodeGroupReport {
            uid: supply.spec.uid.clone(),
            generation: supply.spec.generation,
            finalizer,
            urgent: finalizer && !supply.is_stored(),
            scaling,
            size: supply
                .provider_status
                .as_ref()
                .map(|provider_status| provider_status.size),
            registered: supply.members.len() as u32,
            usable: supply.members.iter().filter(is_usable).count() as u32,
            problem: notices::why_closed(supply, self.now)
                .or_else(|| notices::call_failure(supply)),
        };
        // Before the provider's first answer a report could only unsay what the last process wrote.
        if supply.calls.has_answered() && supply.reported.as_ref() != Some(&report) {
            self.effects
                .push(Effect::ReportNodeGroup(Box::new(report.clone())));
            supply.reported = Some(report);
        }
    }

    fn drop_supply(&mut self, supply: Supply) {
        for stand_in in supply.slots().filter_map(|slot| slot.stand_in) {
            self.drop_stand_in(stand_in);
        }
        self.capacity.stale_nodes.extend(
            supply
                .members
                .iter()
                .filter_map(|name| Some(self.cluster.find(name)?.0)),
        );
        self.effects.push(Effect::Forget(supply.spec.uid));
    }
}

/// Whether the offers are the same, except that some groups have grown.
fn is_only_spent(before: &[ExpansionOption], after: &[ExpansionOption]) -> bool {
    let has_only_grown = |(old, new): (&ExpansionOption, &ExpansionOption)| {
        old.size <= new.size
            && *new
                == ExpansionOption {
                    size: new.size,
                    ..old.clone()
                }
    };
    before.len() == after.len() && before.iter().zip(after).all(has_only_grown)
}
