//! No two pods on a node open the same host port.

use crate::model::{NodeView, Rejection, Shape};
use crate::planner::extension_points::RoomFilter;

pub struct HostPorts;

impl RoomFilter for HostPorts {
    fn room(&self, shape: &Shape, node: NodeView<'_>) -> u32 {
        if shape.host_ports.is_empty() {
            return u32::MAX;
        }
        let taken = |port| {
            node.usage
                .host_ports
                .iter()
                .any(|used| used.conflicts_with(port))
        };
        u32::from(!shape.host_ports.iter().any(taken))
    }

    fn room_when_empty(&self, shape: &Shape, _: NodeView<'_>) -> u32 {
        if shape.host_ports.is_empty() {
            u32::MAX
        } else {
            1
        }
    }

    fn explain(
        &self,
        shape: &Shape,
        node: NodeView<'_>,
        room: u32,
        report: &mut dyn FnMut(Rejection),
    ) {
        if self.room(shape, node) <= room {
            report(Rejection::HostPorts);
        }
    }
}
