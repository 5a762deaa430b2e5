//! Tentative changes to the cluster, with an undo log.

use std::ops::Deref;

use super::{Blueprint, Cluster, Hold, HoldId, Holder, NodeId, ShapeRef, Stage, Tally};

/// One change, with all that is needed to undo it. Undoing cannot fail.
enum Step {
    Placed(NodeId, ShapeRef),
    Released(HoldId, Hold),
    Imagined(NodeId),
}

/// A point in a trial to roll back to.
#[derive(Clone, Copy, Debug)]
pub struct Checkpoint(usize);

/// The cluster with changes that vanish on drop, unless they are kept.
pub struct Trial<'a> {
    cluster: &'a mut Cluster,
    log: Vec<Step>,
}

impl<'a> Trial<'a> {
    pub(super) fn new(cluster: &'a mut Cluster) -> Self {
        Self {
            cluster,
            log: Vec::new(),
        }
    }

    /// Takes room for one pod on a node that exists. Whether it fits is the planner's concern.
    pub fn place(&mut self, node: NodeId, shape: &ShapeRef) {
        self.cluster.add_usage(node, shape);
        self.log.push(Step::Placed(node, shape.clone()));
    }

    /// Frees held room, so that its holder can plan with it again.
    pub fn release(&mut self, id: HoldId) {
        if let Some(hold) = self.cluster.take_hold(id) {
            self.cluster.remove_usage(hold.node, &hold.shape);
            self.log.push(Step::Released(id, hold));
        }
    }

    /// Adds a node that could be bought.
    pub fn imagine(&mut self, blueprint: &Blueprint) -> NodeId {
        let node = self.cluster.imagine(blueprint);
        self.log.push(Step::Imagined(node));
        node
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint(self.log.len())
    }

    pub fn roll_back(&mut self, to: Checkpoint) {
        for step in self.log.drain(to.0..).rev() {
            match step {
                Step::Placed(node, shape) => self.cluster.remove_usage(node, &shape),
                Step::Released(id, hold) => {
                    self.cluster.add_usage(hold.node, &hold.shape);
                    self.cluster.put_hold(id, hold);
                }
                Step::Imagined(node) => self.cluster.forget(node),
            }
        }
    }

    /// The pods placed so far, in order.
    pub fn placements(&self) -> impl Iterator<Item = (NodeId, &ShapeRef)> {
        self.log.iter().filter_map(|step| match step {
            Step::Placed(node, shape) => Some((*node, shape)),
            Step::Released(..) | Step::Imagined(_) => None,
        })
    }

    /// The holds released so far, in order.
    pub fn released(&self) -> impl Iterator<Item = (HoldId, &Hold)> {
        self.log.iter().filter_map(|step| match step {
            Step::Released(id, hold) => Some((*id, hold)),
            Step::Placed(..) | Step::Imagined(_) => None,
        })
    }

    /// Makes the changes real. Each placement becomes a hold, in order, and each imagined node
    /// an expected one.
    pub fn keep(mut self, holder: &Holder) -> Vec<HoldId> {
        let mut holds = Vec::with_capacity(self.log.len());
        // Room that is released and taken again opens nothing, so it must wake nobody.
        let mut freed = Tally::default();
        for step in std::mem::take(&mut self.log) {
            match step {
                Step::Released(_, hold) => {
                    freed.add((hold.node, hold.shape.id()));
                }
                Step::Imagined(node) => self.cluster.set_stage(node, Stage::Expected),
                Step::Placed(node, shape) => {
                    freed.remove(&(node, shape.id()));
                    holds.push(self.cluster.register(Hold {
                        holder: holder.clone(),
                        node,
                        shape,
                    }));
                }
            }
        }
        for &(node, _) in freed.values() {
            self.cluster.open(node);
        }
        holds
    }
}

impl Deref for Trial<'_> {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        self.cluster
    }
}

impl Drop for Trial<'_> {
    fn drop(&mut self) {
        self.roll_back(Checkpoint(0));
    }
}
