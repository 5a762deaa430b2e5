//! How many more nodes a plan may buy: within each group's maximum, and the cluster's limits.

use super::{ExpansionOption, Obstacle};
use crate::model::{Amount, Cluster, Lifecycle, NodeSpec};
use crate::planner::PlannerConfig;

/// Nodes, CPU, memory and GPUs.
type Totals = [Amount; 4];

/// Each limit's name in the config, and its unit in the model's.
const LIMITS: [(&str, Amount); 4] = [
    ("nodes", 1),
    ("cpu", 1000),
    ("memoryGiB", 1 << 30),
    ("gpus", 1),
];

#[derive(Clone)]
struct Line {
    size: u32,
    bought: u32,
    max_size: u32,
    zero_or_max: bool,
    per_node: Totals,
}

#[derive(Clone)]
pub struct Budget {
    caps: [Option<u64>; 4],
    used: Totals,
    /// One for each expansion option.
    lines: Vec<Line>,
}

impl Budget {
    pub fn new(config: &PlannerConfig, cluster: &Cluster, options: &[ExpansionOption]) -> Self {
        let totals = |node: &NodeSpec| {
            let gpus = config
                .gpu_resources
                .iter()
                .map(|gpu| node.allocatable.get(gpu))
                .sum();
            [1, node.allocatable.cpu, node.allocatable.memory, gpus]
        };
        let limits = config.capacity.limits;
        let caps = [limits.nodes, limits.cpu, limits.memory_gib, limits.gpus];
        let mut used = Totals::default();
        if caps.iter().any(Option::is_some) {
            // A node that is starting is counted through its upcoming node, which shows the GPUs to come.
            for (_, node) in cluster
                .nodes()
                .filter(|(_, node)| node.spec.lifecycle != Lifecycle::Starting)
            {
                add(&mut used, totals(node.spec));
            }
        }
        let line = |option: &ExpansionOption| Line {
            size: option.size,
            bought: 0,
            max_size: option.max_size,
            zero_or_max: option.zero_or_max,
            per_node: option.node().map(totals).unwrap_or_default(),
        };
        Self {
            caps,
            used,
            lines: options.iter().map(line).collect(),
        }
    }

    /// How many more nodes of this expansion option may be bought; at least one.
    pub fn headroom(&self, option: usize) -> Result<u32, Obstacle> {
        let line = &self.lines[option];
        let mut headroom = line.max_size.saturating_sub(self.size(option));
        if headroom == 0 {
            return Err(Obstacle::MaxSize(line.max_size));
        }

        // A whole group was charged with its first node.
        if line.zero_or_max && line.bought > 0 {
            return Ok(headroom);
        }
        let at_least = if line.zero_or_max { headroom } else { 1 };
        for (index, (name, unit)) in LIMITS.into_iter().enumerate() {
            let Some(cap) = self.caps[index].filter(|_| line.per_node[index] > 0) else {
                continue;
            };
            let nodes = (Amount::from(cap) * unit - self.used[index]).max(0) / line.per_node[index];
            headroom = headroom.min(u32::try_from(nodes).unwrap_or(u32::MAX));
            if headroom < at_least {
                return Err(Obstacle::Cap(name, cap));
            }
        }
        Ok(headroom)
    }

    /// Buys one node, for which there must be headroom.
    pub fn spend(&mut self, option: usize) {
        let line = &mut self.lines[option];
        let charged = match (line.zero_or_max, line.bought) {
            (false, _) => 1,
            (true, 0) => line.max_size.saturating_sub(line.size),
            (true, _) => 0,
        };
        line.bought += 1;
        add(
            &mut self.used,
            line.per_node.map(|amount| amount * Amount::from(charged)),
        );
    }

    pub fn size(&self, option: usize) -> u32 {
        self.lines[option]
            .size
            .saturating_add(self.lines[option].bought)
    }

    /// Whether the plan has begun on a group that must be bought whole, and not finished.
    pub fn is_incomplete(&self, option: usize) -> bool {
        let line = &self.lines[option];
        line.zero_or_max && line.bought > 0 && self.size(option) < line.max_size
    }
}

fn add(totals: &mut Totals, more: Totals) {
    totals
        .iter_mut()
        .zip(more)
        .for_each(|(total, more)| *total += more);
}
