//! What clouds, their machines and their administrators do.

use std::time::Duration;

use super::History;
use super::cluster::is_running;
use crate::engine::tests::cloud::Cloud;
use crate::engine::tests::storage::{HOST, ZONE};
use crate::model::{CPU, NodeSpec, ProviderError, Shape};
use crate::planner::tests::builders::{GPU, labels, node, shape};

pub const NODE_GROUPS: [&str; 2] = ["a", "b"];
pub const MAX_SIZE: u32 = 3;
/// By the template. A real node has less, so two pods of half as much do not share it.
pub const CPUS: i128 = 8000;

/// A group may turn once to replace what the faults left, and once for the pods that then get their turn.
const MOST_REVERSALS: u32 = 2;

impl History {
    pub(super) fn add_node_groups(&mut self) {
        for name in NODE_GROUPS {
            self.world.add_node_group(name, MAX_SIZE);
            (self.world).edit_node_group(name, |it| {
                it.template.allocatable.cpu = CPUS;
                it.template.labels = it.template.labels.with(ZONE, name.into());
            });
        }
        let (kind, unlabelled) = (self.dice.below(4), self.dice.one_in(2));
        let cloud = self.world.cloud("b");
        match kind {
            0 => *cloud = Cloud::default(),
            1 => cloud.ignores_decreases = true,
            2 => cloud.reports_stockouts = true,
            _ => cloud.gpus_after = Duration::from_secs(15),
        }
        cloud.unlabelled = unlabelled;
    }

    /// It may need a label that comes late, or more CPU than a node turns out to have.
    pub(super) fn any_shape_to_buy_for(&mut self) -> Shape {
        let gpus = self.dice.of(&[4, 8]);
        let cpu = self
            .dice
            .of(&[0, 0, 0, CPUS / 2, CPUS / 2, CPUS * gpus / 8]);
        let selects = self
            .dice
            .one_in(6)
            .then(|| ("kind", self.dice.of(&NODE_GROUPS)));
        Shape {
            node_selector: labels(selects.as_slice()),
            ..shape(&[(GPU, gpus), (CPU, cpu)])
        }
    }

    pub(super) fn disturb_cloud(&mut self) -> Option<()> {
        let (group, choice) = (self.dice.of(&NODE_GROUPS), self.dice.below(11));
        let (stock, lands) = (self.dice.below(3) as u32, self.dice.one_in(2));
        self.note(format_args!(
            "cloud {group}: fault {choice}, {stock}, {lands}"
        ));
        let cloud = self.world.cloud(group);
        match choice {
            0 | 1 => cloud.stock = Some(stock),
            2 => cloud.stock = None,
            3 => (cloud.faults).push_back((ProviderError::Refused("no".into()), false)),
            4 => (cloud.faults).push_back((ProviderError::Unknown("?".into()), lands)),
            5 => cloud.unreachable ^= true,
            6 => cloud.paused ^= true,
            7 => {
                // The next machine never registers, and someone else may have ordered it.
                cloud.silent.push(format!("{group}.{}", cloud.started + 1));
                cloud.size += u32::from(lands && cloud.size < MAX_SIZE);
            }
            8 => self.cordon(group)?,
            _ => self.kill_or_revive(group)?,
        }
        Some(())
    }

    fn any_node_of(&mut self, group: &str) -> Option<NodeSpec> {
        let nodes = self.world.nodes.values();
        let own = nodes.filter(|it| it.name.starts_with(&format!("{group}.")));
        let node = self.dice.pick(own)?.clone();
        self.judge.excuse(&node.name, None);
        Some(node)
    }

    fn cordon(&mut self, group: &str) -> Option<()> {
        let mut node = self.any_node_of(group)?;
        node.cordoned ^= true;
        self.note(format_args!("{} is cordoned: {}", node.name, node.cordoned));
        self.world.put_node(node);
        Some(())
    }

    fn kill_or_revive(&mut self, group: &str) -> Option<()> {
        let (name, now) = (self.any_node_of(group)?.name.to_string(), self.world.now);
        if self.world.cloud(group).is_dead(&name) {
            self.revive(group, &name);
        } else {
            self.note(format_args!("{name} dies"));
            self.world.cloud(group).dead.push((name, now));
            while self.evict_from_dead_node() {}
        }
        Some(())
    }

    fn revive(&mut self, group: &str, name: &str) {
        self.note(format_args!("{name} comes back"));
        self.world.cloud(group).dead.retain(|it| it.0 != name);
        self.world.market.revived.insert(name.into());
    }

    pub(super) fn is_dead(&self, node: &str) -> bool {
        self.world.market.clouds.values().any(|it| it.is_dead(node))
    }

    /// The node controller tells one pod of a dead node to stop. It cannot, until the node has gone.
    pub(super) fn evict_from_dead_node(&mut self) -> bool {
        let mut pods = self.world.pods.values().map(|it| &it.pod);
        let victim = pods.find(|it| {
            is_running(it) && !it.deleting && it.node.iter().any(|node| self.is_dead(node))
        });
        let Some(name) = victim.map(|it| it.key.name.clone()) else {
            return false;
        };
        self.note(format_args!("{name} is evicted from its dead node"));
        let ends = Some(self.world.now + Duration::from_secs(30));
        (self.world).edit_pod(&name, |pod| (pod.deleting, pod.grace_ends) = (true, ends));
        true
    }

    /// One dead node and the machines that never registered are left for Muster to remove.
    pub(super) fn calm_clouds(&mut self) {
        let mut dead = Vec::new();
        for (group, cloud) in &mut self.world.market.clouds {
            (cloud.stock, cloud.unreachable, cloud.paused) = (None, false, false);
            cloud.faults.clear();
            cloud.reversals = 0;
            cloud
                .silent
                .retain(|name| cloud.machines.iter().any(|it| it.0 == *name));
            dead.extend(cloud.dead.iter().map(|it| (group.clone(), it.0.clone())));
        }
        (dead.iter().skip(1)).for_each(|(group, name)| self.revive(group, name));
        for node in self
            .world
            .nodes
            .clone()
            .into_values()
            .filter(|it| it.cordoned && it.provider_id.is_some())
        {
            self.world.put_node(NodeSpec {
                cordoned: false,
                ..node
            });
        }
    }

    /// The nodes that could still be bought, as they would really be.
    pub(super) fn nodes_to_buy(&self) -> impl Iterator<Item = NodeSpec> {
        self.world.market.clouds.iter().flat_map(|(name, cloud)| {
            let template = &self.world.market.groups[name].template;
            (cloud.size..MAX_SIZE).map(move |index| NodeSpec {
                allocatable: cloud.amounts(template),
                labels: template
                    .labels
                    .with(HOST, format!("new.{name}.{index}").into()),
                ..node("new", &[])
            })
        })
    }

    /// Promise 5, long after the faults have stopped.
    pub(super) fn check_groups_have_settled(&self) {
        for (name, cloud) in &self.world.market.clouds {
            assert!(
                cloud.reversals <= MOST_REVERSALS,
                "{name} flaps: it has grown again {} times",
                cloud.reversals
            );
            assert_eq!(cloud.size as usize, cloud.machines.len());
            for (machine, _) in &cloud.machines {
                let node = self.world.nodes.get(machine);
                assert!(
                    node.is_some_and(|it| it.ready),
                    "{machine} is paid for and does not work"
                );
            }
        }
    }
}
