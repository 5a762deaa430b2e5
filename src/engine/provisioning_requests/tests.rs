use super::{BookedSet, ProvisioningRequests, QueueState, RequestScope};
use crate::engine::context::Change;
use crate::engine::fixture::{Fixture, TIMEOUT, bound, key, uid};
use crate::model::{
    Acceptor, BookingId, Ending, HoldId, Holder, NodeId, Pod, PodSet, Request, Shape, Template,
};

impl ProvisioningRequests {
    /// The accepted request `r`, for so many pods that each fill a node.
    pub fn with_request(it: &mut Fixture, count: u32) -> (Self, BookingId) {
        let mut requests = Self::default();
        let template = Template {
            key: key("t"),
            shape: Shape::clone(&it.shape),
            ..Template::default()
        };
        requests.set_template(&mut it.cluster, &key("t"), Some(template));
        let pod_sets = vec![PodSet {
            template: "t".into(),
            count,
        }];
        let mut request = Request {
            key: key("r"),
            uid: uid("r"),
            pod_sets,
            ..Request::default()
        };
        request.stored.acceptor = Some(Acceptor::Muster);
        requests.set_request(&mut it.ctx, &mut it.cluster, &key("r"), Some(request));
        requests.settle(it);
        let id = requests.named(&key("r")).unwrap().id;
        (requests, id)
    }

    pub fn book_on(&mut self, it: &mut Fixture, id: BookingId, nodes: &[NodeId]) -> Vec<HoldId> {
        let mut trial = it.cluster.trial();
        (nodes.iter()).for_each(|node| trial.place(*node, &self.bookings[&id].sets[0].hold_shape));
        let holds = trial.keep(&Holder::Booking(id));
        self.book(&it.cluster, id, &holds, QueueState::Out);
        self.settle(it);
        holds
    }

    pub fn settle(&mut self, Fixture { ctx, cluster, .. }: &mut Fixture) {
        let (devices, volumes) = (&Default::default(), &Default::default());
        let mut scope = RequestScope {
            ctx,
            cluster,
            devices,
            volumes,
            is_autoscaler: true,
            replace_within: crate::engine::fixture::TIMEOUT,
        };
        while self.is_dirty() {
            (self.take_dirty().into_iter()).for_each(|id| self.reconcile(&mut scope, id));
        }
    }
}

fn provisioned() -> (Fixture, ProvisioningRequests, BookingId) {
    let mut it = Fixture::with_nodes(2);
    let (mut requests, id) = ProvisioningRequests::with_request(&mut it, 2);
    assert!(it.told(&Change::BookingLacksRoom(id)));
    requests.book_on(&mut it, id, &[NodeId(0), NodeId(1)]);
    assert!(it.told(&Change::BookingUsable(id, usize::MAX)));
    (it, requests, id)
}

#[test]
fn a_booking_shrinks_once_for_each_consumer_and_ends_with_the_last() {
    let (mut it, mut requests, id) = provisioned();
    for (name, node, holds) in [("p", 0, 1), ("p", 0, 1), ("q", 1, 0)] {
        let pod = Pod {
            request: Some("r".into()),
            ..bound(name, "n")
        };
        requests.put_pod(&it.ctx, &pod, Some(NodeId(node)), &it.shape);
        requests.settle(&mut it);
        assert_eq!(it.cluster.hold_count(), holds);
    }
    assert!(requests.get(id).unwrap().was_consumed());
}

#[test]
fn a_booking_that_loses_a_node_lacks_room_again() {
    let (mut it, mut requests, id) = provisioned();
    it.cluster.remove_node("n1");
    assert!(!requests.drop_lost_holds(&mut it.ctx, &mut it.cluster, NodeId(1)));
    requests.settle(&mut it);
    assert!(it.told(&Change::BookingLacksRoom(id)));
    assert_eq!(requests.get(id).unwrap().sum(BookedSet::missing), 1);
}

#[test]
fn a_booking_that_runs_out_frees_its_room() {
    let (mut it, mut requests, id) = provisioned();
    assert_eq!(it.ctx.next_timer(), Some(it.ctx.now + TIMEOUT));
    it.ctx.now = it.ctx.now + TIMEOUT;
    requests.retry(id);
    requests.settle(&mut it);
    assert_eq!(
        requests.get(id).unwrap().ending().unwrap().0,
        Ending::BookingExpired
    );
    assert_eq!(it.cluster.hold_count(), 0);
}
