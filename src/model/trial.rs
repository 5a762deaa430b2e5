//! Tentative changes to the cluster, with an undo log.

use std::ops::Deref;

use super::{Cluster, Hold, HoldId, Holder, NodeId, ShapeRef, Tally};

/// One change, with all that is needed to undo it. Undoing cannot fail.
enum Step {
    Placed(NodeId, ShapeRef),
    Released(HoldId, Hold),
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
        if let Some(hold) = self.cluster.holds_mut().remove(&id) {
            self.cluster.remove_usage(hold.node, &hold.shape);
            self.log.push(Step::Released(id, hold));
        }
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
                    self.cluster.holds_mut().insert(id, hold);
                }
            }
        }
    }

    /// The pods placed so far, in order.
    pub fn placements(&self) -> impl Iterator<Item = (NodeId, &ShapeRef)> {
        self.log.iter().filter_map(|step| match step {
            Step::Placed(node, shape) => Some((*node, shape)),
            Step::Released(..) => None,
        })
    }

    /// Makes the changes real. Each placement becomes a hold, in order.
    pub fn keep(mut self, holder: &Holder) -> Vec<HoldId> {
        let mut holds = Vec::with_capacity(self.log.len());
        // Room that is released and taken again opens nothing, so it must wake nobody.
        let mut freed = Tally::default();
        for step in std::mem::take(&mut self.log) {
            match step {
                Step::Released(_, hold) => {
                    freed.add((hold.node, hold.shape.id()));
                }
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
