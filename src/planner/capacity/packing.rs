//! Buys nodes shape by shape, each time from the groups that the expanders like best.

use super::budget::Budget;
use super::choice::Merit;
use super::{ExpansionOption, Obstacle, Purchase};
use crate::model::{Cluster, Name, NodeId, Shape, Trial};
use crate::planner::{Demand, Framework, PlannerConfig};

/// What adding a hypothetical node and removing it cost, in steps of the meter.
pub const NODE_STEPS: usize = 15;

pub struct Packer<'a> {
    pub framework: &'a Framework,
    pub config: &'a PlannerConfig,
    pub options: &'a [ExpansionOption],
}

impl Packer<'_> {
    /// Takes the pods that it places off `left`.
    pub fn buy(
        &self,
        trial: &mut Trial<'_>,
        left: &mut [Demand],
        mut budget: Budget,
    ) -> Result<Vec<Purchase>, Vec<(Name, Obstacle)>> {
        self.choosiest_first(trial, left);
        let mut purchases = Vec::new();
        while let Some(lead) = left.iter().position(|demand| demand.count > 0) {
            let left = &mut left[lead..];
            let pools = self.pools(trial, &left[0].shape, &budget);
            let rated = pools
                .iter()
                .map(|pool| (self.estimate(trial, pool, left, &budget), pool));
            let Some((_, best)) =
                rated.min_by(|a, b| a.0.compare(&b.0, &self.config.capacity.expanders))
            else {
                let of = |option| self.obstacle(trial, option, &left[0].shape, &budget);
                return Err(self.obstacles(of));
            };
            self.pack(trial, best, left, &mut budget, &mut purchases);
        }
        Ok(purchases)
    }

    /// The choosiest and largest pods pick the nodes, and the others fill what remains of them.
    pub fn choosiest_first(&self, cluster: &Cluster, left: &mut [Demand]) {
        left.sort_by_cached_key(|demand| {
            let rooms = self
                .options
                .iter()
                .filter_map(|option| option.room(self.framework, cluster, &demand.shape).ok());
            rooms.fold((0, 0), |(groups, most), room| (groups + 1, most.max(room)))
        });
    }

    /// `None` if the budget does not allow it.
    pub fn open_node(
        &self,
        trial: &mut Trial<'_>,
        option: usize,
        budget: &mut Budget,
        purchases: &mut Vec<Purchase>,
    ) -> Option<NodeId> {
        budget.headroom(option).ok()?;
        let template_node = self.options[option].template_node.as_ref().ok()?;
        let devices = template_node.slices.iter().map(|slice| slice.devices.len());
        let steps = NODE_STEPS * (1 + devices.sum::<usize>());
        self.framework.meter.allows(steps).then_some(())?;
        let node = trial.add_hypothetical(template_node);
        budget.spend(option);
        purchases.push(Purchase { option, node });
        Some(node)
    }

    /// Buys the rest of each group that grows only from zero to its maximum, and returns those nodes.
    pub fn complete_whole_groups(
        &self,
        trial: &mut Trial<'_>,
        budget: &mut Budget,
        purchases: &mut Vec<Purchase>,
    ) -> Vec<NodeId> {
        let mut added = Vec::new();
        for option in 0..self.options.len() {
            while budget.is_incomplete(option)
                && let Some(node) = self.open_node(trial, option, budget, purchases)
            {
                added.push(node);
            }
        }
        added
    }

    /// The expansion options that can take a pod of this shape, with similar ones together.
    pub fn pools(&self, cluster: &Cluster, shape: &Shape, budget: &Budget) -> Vec<Vec<usize>> {
        let mut pools: Vec<Vec<usize>> = Vec::new();
        for index in (0..self.options.len())
            .take_while(|_| !self.framework.meter.is_exhausted())
            .filter(|index| self.obstacle(cluster, *index, shape, budget).is_none())
        {
            self.framework.meter.spend(pools.len());
            match pools
                .iter_mut()
                .find(|pool| self.options[pool[0]].is_similar_to(&self.options[index]))
            {
                Some(pool) => pool.push(index),
                None => pools.push(vec![index]),
            }
        }
        pools
    }

    fn estimate(
        &self,
        trial: &mut Trial<'_>,
        pool: &[usize],
        left: &[Demand],
        budget: &Budget,
    ) -> Merit {
        let (start, mut after, mut purchases) = (trial.checkpoint(), left.to_vec(), Vec::new());
        self.pack(trial, pool, &mut after, &mut budget.clone(), &mut purchases);
        let merit = Merit::of(
            self.config,
            trial,
            &self.options[pool[0]],
            &purchases,
            left[0].count - after[0].count,
        );
        trial.roll_back(start);
        merit
    }

    /// Buys for the first of `left` until it is placed or the pool is spent. Each node comes from the
    /// smallest group, which keeps similar groups level.
    fn pack(
        &self,
        trial: &mut Trial<'_>,
        pool: &[usize],
        left: &mut [Demand],
        budget: &mut Budget,
        purchases: &mut Vec<Purchase>,
    ) {
        while left[0].count > 0 {
            self.framework.meter.spend(pool.len() / 4);
            let shape = &left[0].shape; // Volumes are not bought with a node, so they can run out.
            let has_volumes = |option: usize| {
                shape.volumes.is_none()
                    || self.options[option]
                        .room(self.framework, trial, shape)
                        .is_ok()
            };
            let open = pool
                .iter()
                .copied()
                .filter(|option| budget.headroom(*option).is_ok() && has_volumes(*option));
            let smallest = open.min_by_key(|option| budget.size(*option));
            let Some(node) =
                smallest.and_then(|option| self.open_node(trial, option, budget, purchases))
            else {
                break;
            };
            self.fill(trial, node, left);
        }
        for node in self.complete_whole_groups(trial, budget, purchases) {
            self.fill(trial, node, left);
        }
    }

    pub fn fill(&self, trial: &mut Trial<'_>, node: NodeId, left: &mut [Demand]) {
        for Demand { shape, count } in left {
            *count -= self.framework.fill_node(trial, shape, node, *count);
        }
    }

    pub fn obstacle(
        &self,
        cluster: &Cluster,
        option: usize,
        shape: &Shape,
        budget: &Budget,
    ) -> Option<Obstacle> {
        self.options[option]
            .room(self.framework, cluster, shape)
            .and_then(|_| budget.headroom(option))
            .err()
    }

    /// Each group that has an obstacle, with those that are easiest to remove first.
    pub fn obstacles(
        &self,
        mut of: impl FnMut(usize) -> Option<Obstacle>,
    ) -> Vec<(Name, Obstacle)> {
        let named =
            |(index, option): (usize, &ExpansionOption)| Some((option.group.clone(), of(index)?));
        let mut obstacles: Vec<_> = self.options.iter().enumerate().filter_map(named).collect();
        obstacles.sort_by(|a, b| a.1.cmp(&b.1));
        obstacles
    }
}
