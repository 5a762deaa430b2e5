//! Counts, for a required topology spread, the domains that have no node yet and could be bought.

use super::budget::Budget;
use super::{ExpansionOption, Purchase};
use crate::model::{Labels, Lifecycle, Name, Set, Trial};
use crate::planner::{Ask, Planner};

impl Planner {
    /// Places the pods as if each domain that can be bought had a node. `None`, with the trial as it was,
    /// if no domain is new, if the pods fit on usable nodes, or if they cannot be spread so widely.
    pub(super) fn spread_over_new_domains(
        &mut self,
        trial: &mut Trial<'_>,
        ask: &Ask,
        options: &[ExpansionOption],
    ) -> Option<Vec<Purchase>> {
        let affinities = ask
            .demands
            .iter()
            .filter_map(|it| it.shape.affinity.as_ref());
        let spreads = affinities.flat_map(|it| it.terms().required_spread());
        let keys = spreads.filter(|it| it.is_over_shared_domains());
        let keys = Set::from_iter(keys.map(|it| &it.term.key));
        let domains_of = |labels: &Labels| {
            Vec::from_iter(
                keys.iter()
                    .filter_map(|key| Some((*key, labels.get(key)?.clone()))),
            )
        };
        let nodes = trial.nodes().take_while(|_| !keys.is_empty());
        let mut known: Set<(&Name, Name)> =
            nodes.flat_map(|it| domains_of(&it.1.spec.labels)).collect();
        let is_new = |known: &Set<_>, option: &ExpansionOption| {
            let domains = option.node().map(|node| domains_of(&node.labels));
            !option.zero_or_max && domains.iter().flatten().any(|it| !known.contains(it))
        };
        if !options.iter().any(|it| is_new(&known, it)) || self.fits_on_usable_nodes(trial, ask) {
            return None;
        }

        let (start, budget) = (
            trial.checkpoint(),
            Budget::new(&self.config, trial, options),
        );
        let mut left = self.scarcest_first(trial, ask);
        let (packer, mut spent, mut first) = (self.packer(options), budget.clone(), Vec::new());
        while first.len() < ask.needed as usize
            && let Some(option) = packer.most_helpful(trial, &left, &spent, |it| is_new(&known, it))
            && packer
                .open_node(trial, option, &mut spent, &mut first)
                .is_some()
        {
            known.extend(
                options[option]
                    .node()
                    .into_iter()
                    .flat_map(|it| domains_of(&it.labels)),
            );
        }
        trial.roll_back(start);
        let first = Vec::from_iter(first.iter().map(|it| it.option));
        let bought = self.buy_with_affinity(trial, &mut left, options, &budget, &first);
        bought.inspect_err(|_| trial.roll_back(start)).ok()
    }

    fn fits_on_usable_nodes(&mut self, trial: &mut Trial<'_>, ask: &Ask) -> bool {
        let (start, before) = (trial.checkpoint(), trial.placements().count());
        let fits = self.plan(trial, ask).is_ok()
            && (trial.placements().skip(before)).all(|(node, _)| {
                (trial.node(node)).is_some_and(|it| it.spec.lifecycle == Lifecycle::Usable)
            });
        trial.roll_back(start);
        fits
    }
}
