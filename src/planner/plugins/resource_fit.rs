//! Requests must fit what is free.

use crate::model::{Amount, NodeId, NodeView, Rejection, Shape, ShapeRef, Trial, Usage};
use crate::planner::extension_points::{Reserve, RoomFilter};

pub struct ResourceFit;

/// How many pods each requested resource has room for. As in Kubernetes, a resource that the pod
/// does not request is not looked at, even on a node that is overcommitted in it.
fn room_by_resource<'a>(
    shape: &'a Shape,
    node: NodeView<'a>,
) -> impl Iterator<Item = (&'a str, u32)> {
    (shape.requests_of(node.spec))
        .map(move |(name, request)| (name, times(request, node.free(name))))
}

/// Dividing 128 bits takes a call, and nearly all amounts fit 64.
fn times(request: Amount, free: Amount) -> u32 {
    let times = match (u64::try_from(free), u64::try_from(request)) {
        (Ok(free), Ok(request)) => Amount::from(free / request),
        _ => free / request,
    };
    u32::try_from(times).unwrap_or(u32::MAX)
}

impl RoomFilter for ResourceFit {
    fn room(&self, shape: &Shape, node: NodeView<'_>) -> u32 {
        room_by_resource(shape, node)
            .map(|(_, room)| room)
            .min()
            .unwrap_or(u32::MAX)
    }

    fn room_when_empty(&self, shape: &Shape, node: NodeView<'_>) -> u32 {
        self.room(
            shape,
            NodeView {
                usage: &Usage::default(),
                ..node
            },
        )
    }

    fn explain(
        &self,
        shape: &Shape,
        node: NodeView<'_>,
        room: u32,
        report: &mut dyn FnMut(Rejection),
    ) {
        for (name, _) in room_by_resource(shape, node).filter(|(_, own)| *own <= room) {
            report(Rejection::Insufficient(name.into()));
        }
    }
}

impl Reserve for ResourceFit {
    fn reserve(&self, trial: &mut Trial<'_>, shape: &ShapeRef, node: NodeId) -> bool {
        trial.place(node, shape);
        true
    }
}
