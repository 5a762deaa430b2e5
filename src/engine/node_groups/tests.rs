use super::NodeGroups;
use crate::engine::effect::Effect;
use crate::engine::event::CallOutcome;
use crate::engine::fixture::{Fixture, TIMEOUT, key, uid};
use crate::engine::provisioning_requests::ProvisioningRequests;
use crate::model::{NodeGroup, ProviderChange, ProviderStatus};
use crate::planner::Purchase;
use crate::planner::tests::builders::{GPU, node};

struct Rig {
    it: Fixture,
    requests: ProvisioningRequests,
    groups: NodeGroups,
    spec: NodeGroup,
    size: u32,
    /// Whether the API server takes the group's status.
    stores: bool,
}

impl Rig {
    /// Two nodes have been planned for the request `r`.
    fn with_an_order() -> Self {
        let mut it = Fixture::with_nodes(0);
        let (requests, id) = ProvisioningRequests::with_request(&mut it, 2);
        let mut spec = NodeGroup {
            name: "a".into(),
            uid: uid("a"),
            max_size: 8,
            provision_timeout: TIMEOUT,
            ..NodeGroup::default()
        };
        spec.template.allocatable = node("", &[(GPU, 8)]).allocatable;
        let mut rig = Self {
            it,
            requests,
            groups: NodeGroups::default(),
            spec,
            size: 0,
            stores: true,
        };
        assert_eq!(rig.run(), []);
        let template = rig.groups.template_node(&"a".into()).unwrap();
        let nodes = [(); 2].map(|()| rig.it.cluster.add_upcoming(template));
        rig.requests.book_on(&mut rig.it, id, &nodes);
        let request = &rig.requests.get(id).unwrap().request;
        (rig.groups).place_orders(
            &rig.it.ctx,
            request,
            &nodes.map(|node| Purchase { option: 0, node }),
        );
        rig
    }

    /// Plays the API server and the provider until all is quiet. Returns what the provider was asked to do.
    fn run(&mut self) -> Vec<ProviderChange> {
        let (Fixture { ctx, cluster, .. }, requests) = (&mut self.it, &mut self.requests);
        let mut changes = Vec::new();
        loop {
            (self.groups).set_node_group(
                (ctx, cluster, requests),
                &"a".into(),
                Some(self.spec.clone()),
            );
            self.groups.reconcile((ctx, cluster, requests));
            let effects = ctx.take_effects();
            if effects.is_empty() {
                return changes;
            }
            for effect in effects {
                match effect {
                    Effect::ReportNodeGroup(report) if self.stores => {
                        (self.spec.stored, self.spec.has_finalizer) =
                            (report.scaling, report.finalizer);
                    }
                    Effect::Call(call) => {
                        if let Some(ProviderChange::Grow { to } | ProviderChange::Shrink { to }) =
                            call.change
                        {
                            self.size = to;
                        }
                        changes.extend(call.change);
                        let provider_status = Ok(ProviderStatus {
                            size: self.size,
                            ..ProviderStatus::default()
                        });
                        let outcome = CallOutcome {
                            group: call.group,
                            uid: call.uid,
                            changed: Ok(()),
                            provider_status,
                        };
                        self.groups.call_done((ctx, cluster, requests), outcome);
                    }
                    _ => {}
                }
            }
        }
    }
}

#[test]
fn nothing_is_bought_until_the_order_is_stored() {
    let mut rig = Rig::with_an_order();
    rig.stores = false;
    assert_eq!(rig.run(), []);
    let group = &rig.groups.groups["a"];
    (rig.spec.stored, rig.spec.has_finalizer) = (group.scaling(), true);
    assert_eq!(rig.run(), [ProviderChange::Grow { to: 2 }]);
}

#[test]
fn an_order_is_given_back_when_its_request_goes() {
    let mut rig = Rig::with_an_order();
    assert_eq!((rig.run().len(), rig.groups.upcoming_count()), (1, 2));
    (rig.requests).set_request(&mut rig.it.ctx, &mut rig.it.cluster, &key("r"), None);
    assert_eq!(rig.run(), [ProviderChange::Shrink { to: 0 }]);
    assert_eq!(rig.it.cluster.nodes().count(), 0);
}

#[test]
fn an_order_that_is_late_is_given_back_and_closes_its_group() {
    let mut rig = Rig::with_an_order();
    rig.run();
    rig.it.ctx.now = rig.it.ctx.now + TIMEOUT;
    assert_eq!(rig.run(), [ProviderChange::Shrink { to: 0 }]);
    let why = rig.groups.options()[0].template_node.as_ref().unwrap_err();
    assert!(
        why.contains("0 of 2 nodes were usable after 600 s"),
        "{why}"
    );
}
