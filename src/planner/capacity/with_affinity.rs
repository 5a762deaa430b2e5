//! Buys for pods that rules between pods can refuse a node.
//!
//! What a new node takes then depends on its domains and on every pod placed so far, and filling it can
//! open nodes that are there already. So nodes are bought one at a time, each where it helps.

use super::budget::Budget;
use super::choice::Merit;
use super::packing::Packer;
use super::{ExpansionOption, Obstacle, Purchase};
use crate::model::{Map, Name, NodeId, Set, ShapeRef, Trial};
use crate::planner::{Demand, Planner};

impl Planner {
    /// Takes the pods that it places off `left`, and returns the nodes that it has added for them. It
    /// begins with a node of each of the `first` options, and drops those that no pod goes to.
    pub(super) fn buy_with_affinity(
        &mut self,
        trial: &mut Trial<'_>,
        left: &mut [Demand],
        options: &[ExpansionOption],
        budget: &Budget,
        first: &[usize],
    ) -> Result<Vec<Purchase>, Vec<(Name, Obstacle)>> {
        let (start, placed_before) = (trial.checkpoint(), trial.placements().count());
        let affinities = left.iter().filter_map(|one| one.shape.affinity.as_ref());
        let is_spread = affinities
            .flat_map(|affinity| affinity.terms().required_spread())
            .count()
            > 0;
        let (mut purchases, mut spent) = (Vec::new(), budget.clone());
        for option in first {
            (self.packer(options)).open_node(trial, *option, &mut spent, &mut purchases);
        }
        let mut on_trial = Set::from_iter(purchases.iter().map(|it| it.node));
        loop {
            let had = purchases.len() - on_trial.len();
            self.place_greedily(trial, left, u32::MAX);
            self.packer(options).choosiest_first(trial, left);
            while let Some(option) = self
                .packer(options)
                .most_helpful(trial, left, &spent, |_| true)
            {
                let packer = self.packer(options);
                let node = packer.open_node(trial, option, &mut spent, &mut purchases);
                packer.complete_whole_groups(trial, &mut spent, &mut purchases);
                node.into_iter()
                    .for_each(|node| packer.fill(trial, node, left));
                self.place_greedily(trial, left, u32::MAX);
            }
            if !is_spread || purchases.len() == had {
                return match left.iter().find(|demand| demand.count > 0) {
                    None => Ok(purchases),
                    Some(stuck) => Err(self.packer(options).refusals(trial, &stuck.shape, &spent)),
                };
            }
            // The pods will find all the nodes there at once, and each empty one lowers the count that
            // skew is measured from. So they are placed again, with the nodes first.
            let placed = trial.placements().skip(placed_before);
            let placed: Vec<_> = placed.map(|(node, shape)| (node, shape.clone())).collect();
            placed
                .iter()
                .for_each(|(node, _)| _ = on_trial.remove(node));
            purchases.retain(|it| !on_trial.remove(&it.node));
            trial.roll_back(start);
            spent = budget.clone();
            let (packer, mut moved) = (self.packer(options), Map::default());
            for Purchase { option, node } in std::mem::take(&mut purchases) {
                let again = packer.open_node(trial, option, &mut spent, &mut purchases);
                moved.extend(again.map(|again| (node, again)));
            }
            let on_new_ids = |(node, shape)| (moved.get(&node).copied().unwrap_or(node), shape);
            for shape in self.place_again(trial, placed.into_iter().map(on_new_ids).collect()) {
                let demand = left.iter_mut().find(|demand| demand.shape == shape);
                demand.into_iter().for_each(|demand| demand.count += 1);
            }
        }
    }

    /// Makes these placements in any order that the rules allow, and returns those that none does.
    fn place_again(
        &self,
        trial: &mut Trial<'_>,
        mut waiting: Vec<(NodeId, ShapeRef)>,
    ) -> Vec<ShapeRef> {
        loop {
            let before = waiting.len();
            waiting.retain(|(node, shape)| self.framework.fill_node(trial, shape, *node, 1) == 0);
            if waiting.len() == before {
                return waiting.into_iter().map(|(_, shape)| shape).collect();
            }
        }
    }
}

impl Packer<'_> {
    /// The expansion option to buy one node from, for the first of `left` that any new node would take. Similar
    /// groups are kept level only as far as the rules allow.
    pub(super) fn most_helpful(
        &self,
        trial: &mut Trial<'_>,
        left: &[Demand],
        budget: &Budget,
        is_eligible: impl Fn(&ExpansionOption) -> bool,
    ) -> Option<usize> {
        let mut leads = (0..left.len()).filter(|lead| left[*lead].count > 0);
        leads.find_map(|lead| {
            let pools = self.pools(trial, &left[lead].shape, budget).into_iter();
            let rated = pools.filter_map(|mut pool| {
                pool.retain(|option| is_eligible(&self.options[*option]));
                pool.sort_by_key(|option| budget.size(*option));
                pool.into_iter().find_map(|option| {
                    let (start, mut after) = (trial.checkpoint(), left.to_vec());
                    let (mut spent, mut bought) = (budget.clone(), Vec::new());
                    let node = self.open_node(trial, option, &mut spent, &mut bought)?;
                    self.fill(trial, node, &mut after);
                    let pods = left[lead].count - after[lead].count;
                    let merit = Merit::of(self.config, trial, &self.options[option], &bought, pods);
                    trial.roll_back(start);
                    (pods > 0).then_some((merit, option))
                })
            });
            let best = rated.min_by(|a, b| a.0.compare(&b.0, &self.config.capacity.expanders));
            best.map(|(_, option)| option)
        })
    }

    /// What keeps each group from taking one more pod, the rules between pods included.
    fn refusals(
        &self,
        trial: &mut Trial<'_>,
        shape: &ShapeRef,
        budget: &Budget,
    ) -> Vec<(Name, Obstacle)> {
        self.obstacles(|option| {
            let start = trial.checkpoint();
            let template_node = self.options[option].template_node.as_ref().ok();
            let node = template_node.map(|new| trial.add_hypothetical(new));
            let node = node.and_then(|node| trial.node(node));
            let rejection = node.and_then(|node| self.framework.first_rejection(shape, node));
            trial.roll_back(start);
            let obstacle = rejection.map(Obstacle::Unsuitable);
            obstacle.or(self.obstacle(trial, option, shape, budget))
        })
    }
}
