//! Applies each scheduler name's own scores and plugins, and contains the plugins' faults.
//!
//! Only a shape with a [`PluginState`] ever gets here.

mod extension;

use std::cell::RefCell;
use std::sync::Arc;

pub use extension::{Enabled, ExtenderTerms, Extension, PodFacts, Profile, TOP_SCORE, tidy};

use super::Meter;
use super::extension_points::{Placement, Scorers};
use crate::model::{
    Class, ExtenderResult, Labels, Map, Name, NodeSpec, NodeView, ObjectKey, PluginState,
    Rejection, Shape,
};

/// What one question to a plugin costs, besides the work that it reports.
const CALL_STEPS: usize = 2;

/// By profile, plugin and class. A plugin is not asked again about a class on which it has failed.
#[derive(Clone, Debug, Default)]
pub struct Faults(Map<(usize, usize, Class), Name>);

pub struct Profiles {
    all: Vec<(Profile, Scorers)>,
    faults: RefCell<Faults>,
    meter: Meter,
}

/// A plugin, and the class in which it has put a pod.
struct Engaged<'a> {
    profile: usize,
    index: usize,
    plugin: &'a Enabled,
    class: &'a Class,
}

impl Engaged<'_> {
    fn key(&self) -> (usize, usize, Class) {
        (self.profile, self.index, self.class.clone())
    }
}

impl Profiles {
    pub(super) fn new(all: Vec<(Profile, Scorers)>, meter: &Meter) -> Self {
        Self {
            all,
            faults: RefCell::default(),
            meter: meter.clone(),
        }
    }

    pub(super) fn definitions(&self) -> Vec<Profile> {
        self.all
            .iter()
            .map(|(profile, _)| profile.clone())
            .collect()
    }

    pub fn faults(&self) -> Faults {
        self.faults.borrow().clone()
    }

    pub fn add_faults(&self, more: Faults) {
        self.faults.borrow_mut().0.extend(more.0);
    }

    /// Gives the shape of a pod that waits for `scheduler` its plugin state, if that has a profile.
    pub fn set_plugin_state(
        &self,
        scheduler: &Name,
        key: &ObjectKey,
        labels: &Labels,
        shape: &mut Shape,
    ) {
        let mut profiles = self.all.iter().map(|(profile, _)| profile).enumerate();
        let Some((index, profile)) = profiles.find(|(_, own)| own.scheduler == *scheduler) else {
            return;
        };
        let requests = &shape.requests;
        let pod = PodFacts {
            key,
            labels,
            requests,
        };
        let mut fault = None;
        let classify = |plugin: &Enabled| {
            plugin.extension.classify(pod).unwrap_or_else(|why| {
                fault.get_or_insert(failure(plugin, &why));
                None
            })
        };
        let classes = profile.plugins.iter().map(classify).collect();
        let interested = profile.extenders.iter().filter(|extender| {
            extender.managed.is_empty() || extender.managed.iter().any(|own| requests.get(own) > 0)
        });
        shape.plugin_state = Some(Arc::new(PluginState {
            profile: index,
            classes,
            extenders: interested.map(|extender| extender.id).collect(),
            extender_result: None,

            fault,
        }));
        for resource in profile.extenders.iter().flat_map(|own| &own.ignored) {
            shape.requests.set(resource, 0);
        }
    }

    pub fn has_faults(&self) -> bool {
        !self.faults.borrow().0.is_empty()
    }

    /// Why no plan can be trusted for pods that are so treated.
    pub(super) fn fault(&self, plugin_state: &PluginState) -> Option<Name> {
        let faults = &self.faults.borrow().0;
        if plugin_state.fault.is_some() || faults.is_empty() {
            return plugin_state.fault.clone();
        }
        (self.engaged(plugin_state)).find_map(|one| faults.get(&one.key()).cloned())
    }

    pub(super) fn prepare<'a, I: Iterator<Item = NodeView<'a>>>(
        &self,
        plugin_state: &PluginState,
        nodes: impl Fn() -> I,
    ) {
        for one in self.engaged(plugin_state) {
            let will_score = one.plugin.weight > 0;
            let _kept_as_fault =
                self.call(&one, |own| own.prepare(one.class, &mut nodes(), will_score));
        }
    }

    pub(super) fn filter(
        &self,
        plugin_state: &PluginState,
        node: &NodeSpec,
    ) -> Result<(), Rejection> {
        if let Some(fault) = self.fault(plugin_state) {
            return Err(Rejection::PluginFault(fault));
        }
        for one in self.engaged(plugin_state) {
            let refusal = self.call(&one, |own| own.filter(one.class, node));
            if let Some(why) = refusal.map_err(Rejection::PluginFault)? {
                let why = format!("{} ({})", tidy(&why), one.plugin.name);
                return Err(Rejection::Plugin(why.into()));
            }
        }
        match plugin_state
            .extender_result
            .as_ref()
            .map(|own| own.on(&node.name))
        {
            None | Some(Some(Ok(_))) => Ok(()),
            Some(Some(Err(why))) => Err(Rejection::Plugin(why.clone())),
            Some(None) => Err(Rejection::Plugin(Name::new_static(
                "node(s) had not been offered to the extenders",
            ))),
        }
    }

    /// That of all its scores together, the built-in ones too.
    pub(super) fn weight(&self, plugin_state: &PluginState) -> f64 {
        let (profile, scorers) = &self.all[plugin_state.profile];
        let plugins = profile.plugins.iter().map(|plugin| plugin.weight);
        let extenders = profile.extenders.iter().map(|extender| extender.weight);
        scorers.node_weight() + plugins.chain(extenders).map(f64::from).sum::<f64>()
    }

    /// From 0 to 1.
    pub(super) fn score(
        &self,
        plugin_state: &PluginState,
        shape: &Shape,
        node: NodeView<'_>,
    ) -> f64 {
        let scorers = &self.all[plugin_state.profile].1;
        let built_in = scorers.node(shape, node) * scorers.node_weight();
        let plugins = self.sum(plugin_state, |own, class| own.score(class, node));
        let extender_score = (plugin_state.extender_result.as_ref())
            .and_then(|extender_result| extender_result.on(&node.spec.name)?.as_ref().ok())
            .map_or(0.0, |points| {
                *points as f64 / ExtenderResult::TOP_SCORE as f64
            });
        (built_in + plugins + extender_score) / self.weight(plugin_state).max(1.0)
    }

    /// Only for comparison with other placements of the same gang.
    pub(super) fn score_placement(
        &self,
        plugin_state: &PluginState,
        placement: &Placement,
        nodes: &[(&NodeSpec, u32)],
    ) -> f64 {
        let scorers = &self.all[plugin_state.profile].1;
        scorers.placement(placement) * scorers.placement_weight()
            + self.sum(plugin_state, |own, class| {
                own.score_placement(class, placement, nodes)
            })
    }

    /// Of each plugin's score, from 0 to 1, times its weight.
    fn sum(
        &self,
        plugin_state: &PluginState,
        score: impl Fn(&dyn Extension, &Class) -> Result<u32, String>,
    ) -> f64 {
        let weighted = |one: Engaged<'_>| {
            let checked = self.call(&one, |own| match score(own, one.class)? {
                score @ ..=TOP_SCORE => Ok(score),
                score => Err(format!(
                    "it gave the score {score}, and {TOP_SCORE} is the highest"
                )),
            });
            f64::from(one.plugin.weight) * f64::from(checked.unwrap_or(0)) / f64::from(TOP_SCORE)
        };
        let scoring = self
            .engaged(plugin_state)
            .filter(|one| one.plugin.weight > 0);
        scoring.map(weighted).sum()
    }

    fn engaged<'a>(&'a self, plugin_state: &'a PluginState) -> impl Iterator<Item = Engaged<'a>> {
        let plugins = self.all[plugin_state.profile].0.plugins.iter();
        (plugins.zip(&plugin_state.classes).enumerate()).filter_map(|(index, (plugin, class))| {
            Some(Engaged {
                profile: plugin_state.profile,
                index,
                plugin,
                class: class.as_ref()?,
            })
        })
    }

    fn call<T>(
        &self,
        one: &Engaged<'_>,
        call: impl FnOnce(&dyn Extension) -> Result<T, String>,
    ) -> Result<T, Name> {
        let faults = &mut self.faults.borrow_mut().0;
        if !faults.is_empty()
            && let Some(fault) = faults.get(&one.key())
        {
            return Err(fault.clone());
        }
        let extension = &*one.plugin.extension;
        let (before, outcome) = (extension.steps_taken(), call(extension));
        (self.meter).spend(CALL_STEPS + extension.steps_taken().saturating_sub(before) as usize);
        outcome.map_err(|why| {
            let fault = failure(one.plugin, &why);
            faults.insert(one.key(), fault.clone());
            fault
        })
    }
}

fn failure(plugin: &Enabled, why: &str) -> Name {
    format!("plugin {} failed: {}", plugin.name, tidy(why)).into()
}
