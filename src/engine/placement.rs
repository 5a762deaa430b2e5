//! Translates between gangs and the planner, which knows only shapes: what a gang asks for, and
//! which member goes where.

use std::cmp::Reverse;

use super::cluster_state::ClusterState;
use super::gangs::{Gang, Gangs, Member, State};
use crate::model::{GangId, HoldId, OrderedMap, ShapeRef, Uid};
use crate::planner::{Ask, Demand, Role};

/// One gang's part of a plan.
#[derive(Clone, Debug)]
pub struct Placement {
    pub gang: GangId,
    /// In the order in which they were planned.
    pub holds: Vec<HoldId>,
    /// Which member each hold is for.
    pub members: Vec<(Uid, HoldId)>,
    /// How many of them the gang cannot do without.
    pub needed: u32,
}

impl Placement {
    /// Gives each hold to a member of its shape.
    pub fn new(cluster: &ClusterState, gangs: &Gangs, gang: &Gang, holds: Vec<HoldId>) -> Self {
        let mut by_shape: OrderedMap<&ShapeRef, Vec<HoldId>> = OrderedMap::default();
        for (id, hold) in holds
            .iter()
            .filter_map(|id| Some((*id, cluster.hold(*id)?)))
        {
            by_shape.entry(&hold.shape).or_default().push(id);
        }
        let members = by_shape.into_iter().flat_map(|(shape, holds)| {
            let alike = gang.members.ready().get(shape).into_iter().flatten();
            let alike = alike.filter_map(|pod| gangs.member(pod));
            first_in_line(alike.collect(), holds.len()).zip(holds)
        });
        Self {
            gang: gang.id,
            members: members.collect(),
            holds,
            needed: gang.entry.map_or(0, |entry| entry.needed),
        }
    }
}

/// What the gang's ready members ask of the planner.
pub fn role_of(cluster: &ClusterState, gangs: &Gangs, gang: &Gang, needed: u32) -> Role {
    let demands = gang.members.ready().iter().map(|(shape, alike)| Demand {
        shape: shape.clone(),
        count: alike.len() as u32,
    });
    let node_of = |member: &Member| match member.state {
        State::Bound => cluster.node_id(member.pod.node.as_ref()?),
        _ => cluster.held_node_id(member.hold?),
    };
    let members = gang
        .topology()
        .into_iter()
        .flat_map(|_| gangs.members_of(gang));
    Role {
        name: (gang.key.as_ref().map(|key| key.name.clone())).unwrap_or_default(),
        ask: Ask {
            demands: demands.collect(),
            needed,
        },
        placed_on: members.filter_map(node_of).collect(),
        topology: gang.topology().cloned().unwrap_or_default(),
    }
}

/// The best holds, and the only ones if there are too few, go to the oldest, then the lowest ranks
/// (`worker-2` before `worker-10`). One whose binding was refused goes last.
fn first_in_line(mut members: Vec<&Member>, count: usize) -> impl Iterator<Item = Uid> {
    fn rank<'m>(Member { pod, history, .. }: &&'m Member) -> impl Ord + use<'m> {
        let name = (pod.key.name.len(), &pod.key.name);
        (history.refusals, Reverse(pod.priority), pod.created, name)
    }
    if count < members.len() {
        members.select_nth_unstable_by_key(count, rank);
        members.truncate(count);
    }
    members.sort_unstable_by_key(rank);
    members.into_iter().map(|member| member.pod.uid.clone())
}
