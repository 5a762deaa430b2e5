//! The part of the world that capacity adds: node groups with a cloud behind each, and requests.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem::discriminant;
use std::time::Duration;

use super::cloud::{Cloud, LISTING_LAG};
use super::world::{World, key};
use crate::engine::{Call, Effect, Event, Object, ObjectId, Provisioning};
use crate::model::{
    Acceptor, AffinityInfo, Copied, Ending, NodeGroup, NodeGroupReport, NodeSpec, NodeTemplate,
    ObservedPod, PodSet, ProviderChange, Request, RequestReport, Shape, Template, Time,
};
use crate::model::{NewPodSet, NewRequest};
use crate::planner::tests::builders::{GPU, labels, node, shape};
use crate::planner::{PlannerConfig, Profile};

pub const BOOT: Duration = Duration::from_secs(30);
pub const TIMEOUT: Duration = Duration::from_secs(300);
pub const SCALE_DOWN_AFTER: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Market {
    pub mode: Provisioning,
    pub config: PlannerConfig,
    pub profiles: Vec<Profile>,
    /// A scheduler name beside `muster`.
    pub other_name: Option<crate::model::Name>,
    pub reserve_after: Option<Duration>,
    pub groups: BTreeMap<String, NodeGroup>,
    pub clouds: BTreeMap<String, Cloud>,
    pub reports: BTreeMap<String, NodeGroupReport>,
    pub requests: BTreeMap<String, Request>,
    pub templates: BTreeMap<String, Template>,
    pub requests_made: usize,
    /// Nodes that died and came back, which Muster may not have heard.
    pub revived: BTreeSet<String>,
    pending: VecDeque<Effect>,
}

impl Market {
    pub fn queue(&mut self, effect: Effect) {
        self.pending.push_back(effect);
    }

    /// Lets an effect overtake the others, as one in a faster lane does. Those of a kind stay in order.
    pub fn hasten(&mut self, index: usize) {
        let Some(kind) = self.pending.get(index).map(discriminant) else {
            return;
        };
        let first = self
            .pending
            .iter()
            .position(|effect| discriminant(effect) == kind);
        self.pending.make_contiguous()[..=first.unwrap()].rotate_right(1);
    }

    /// An increase that was about to be made has been sent.
    pub fn crash(&mut self, now: Time) {
        for effect in std::mem::take(&mut self.pending) {
            if let Effect::Call(Call {
                group,
                change: Some(ProviderChange::Grow { to }),
                ..
            }) = effect
            {
                (self.clouds.get_mut(group.as_str()).into_iter())
                    .for_each(|it| it.grow_late(to, now));
            }
        }
    }

    pub fn objects(&self) -> Vec<Object> {
        (self
            .requests
            .values()
            .map(|request| Object::Request(Box::new(request.clone()))))
        .chain(
            self.templates
                .values()
                .map(|template| Object::Template(Box::new(template.clone()))),
        )
        .chain(
            self.groups
                .values()
                .map(|group| Object::NodeGroup(Box::new(group.clone()))),
        )
        .collect()
    }

    pub fn next_change(&self, now: Time) -> Option<Time> {
        self.clouds
            .values()
            .filter_map(|it| it.next_change(now))
            .min()
    }
}

impl World {
    /// A group of 8-GPU nodes, named `name.1`, `name.2` and so on.
    pub fn add_node_group(&mut self, name: &str, max_size: u32) {
        let group = NodeGroup {
            name: name.into(),
            uid: self.uid(),
            max_size,
            provision_timeout: TIMEOUT,
            scale_down_after: SCALE_DOWN_AFTER,
            template: NodeTemplate {
                allocatable: node("", &[(GPU, 8)]).allocatable,
                labels: labels(&[("kind", name)]),
                ..NodeTemplate::default()
            },
            ..NodeGroup::default()
        };
        self.market.groups.insert(name.into(), group);
        self.market.clouds.insert(name.into(), Cloud::awkward());
        self.edit_node_group(name, |_| {});
    }

    pub fn edit_node_group(&mut self, name: &str, edit: impl FnOnce(&mut NodeGroup)) {
        let group = self.market.groups.get_mut(name).unwrap();
        edit(group);
        group.generation += 1;
        let group = Box::new(group.clone());
        self.apply(Object::NodeGroup(group));
    }

    /// A cluster of only the group `a`.
    pub fn with_node_group(max_size: u32) -> Self {
        let mut world = Self::with_nodes(0);
        world.add_node_group("a", max_size);
        world
    }

    /// The same with `a.1` and so on, which the provider has listed. Each runs a pod, `on.1` and so on.
    pub fn with_busy_nodes(count: u32, max_size: u32) -> Self {
        let mut world = Self::with_node_group(max_size);
        world.cloud("a").size = count;
        world.wait(BOOT + 2 * LISTING_LAG);
        for index in 1..=count {
            let node = Some(format!("a.{index}").into());
            world.add_pod_with(&format!("on.{index}"), shape(&[(GPU, 8)]), |pod| {
                pod.node = node
            });
        }
        world
    }

    pub fn node_names(&self) -> Vec<&str> {
        self.nodes.keys().map(String::as_str).collect()
    }

    /// The reason why a group is not healthy, or nothing.
    pub fn health(&self, group: &str) -> &str {
        (self.market.reports[group].unhealthy.as_ref()).map_or("", |it| &it.reason)
    }

    pub fn cloud(&mut self, name: &str) -> &mut Cloud {
        self.market.clouds.get_mut(name).unwrap()
    }

    /// A request for so many pods of 8 GPUs.
    pub fn add_request(&mut self, name: &str, count: u32) {
        self.add_request_with(name, &[(shape(&[(GPU, 8)]), count)], |_| {});
    }

    /// Its templates are `name.0`, `name.1` and so on.
    pub fn add_request_with(
        &mut self,
        name: &str,
        sets: &[(Shape, u32)],
        edit: impl FnOnce(&mut Request),
    ) {
        self.now.0 += 1;
        let mut request = Request {
            key: key(name),
            uid: self.uid(),
            created: self.now,
            ..Request::default()
        };
        for (index, (shape, count)) in sets.iter().enumerate() {
            let template = Template {
                key: key(&format!("{name}.{index}")),
                uid: self.uid(),
                shape: shape.clone(),
                ..Template::default()
            };
            request.pod_sets.push(PodSet {
                template: template.key.name.clone(),
                count: *count,
            });
            self.put_template(template);
        }
        edit(&mut request);
        self.put_request(request);
    }

    pub fn put_request(&mut self, request: Request) {
        self.market
            .requests
            .insert(request.key.name.to_string(), request.clone());
        self.apply(Object::Request(Box::new(request)));
    }

    pub fn put_template(&mut self, template: Template) {
        self.market
            .templates
            .insert(template.key.name.to_string(), template.clone());
        self.apply(Object::Template(Box::new(template)));
    }

    pub fn delete_request(&mut self, name: &str) {
        self.market.requests.remove(name);
        self.tell(Event::Deleted(ObjectId::Request(key(name))));
    }

    pub fn delete_template(&mut self, name: &str) {
        self.market.templates.remove(name);
        self.tell(Event::Deleted(ObjectId::Template(key(name))));
    }

    /// The reason of a request's `Provisioned` condition, after running.
    pub fn progress(&mut self, request: &str) -> String {
        self.run();
        let stored = &self.market.requests[request].stored;
        stored
            .provisioned
            .as_ref()
            .map(|(status, _)| status.condition.reason.to_string())
            .unwrap_or_default()
    }

    pub fn ending(&mut self, request: &str) -> Option<(Ending, String)> {
        self.run();
        let ended = self.market.requests[request].stored.ended.as_ref();
        ended.map(|(ending, condition)| (*ending, condition.reason.to_string()))
    }

    /// Carries out one effect, or else lets the nodes catch up with the clouds.
    pub(super) fn step_market(&mut self) -> bool {
        let Some(effect) = self.market.pending.pop_front() else {
            return self.sync_nodes();
        };
        self.writes += usize::from(!matches!(
            effect,
            Effect::Call(Call { change: None, .. }) | Effect::Note(_)
        ));
        match effect {
            Effect::Call(call) => self.answer_call(call),
            Effect::ReportNodeGroup(report) => self.store_scaling(*report),
            Effect::ReportRequest(report) => self.store_status(*report),
            Effect::Mark(name, marks) => {
                if let Some(node) = self.nodes.get(name.as_str()) {
                    self.put_node(NodeSpec {
                        marks,
                        ..node.clone()
                    });
                }
            }
            Effect::CreateRequest(request) => self.create_request(*request),
            Effect::DeleteRequest(key, _) => self.delete_request(&key.name),
            Effect::DeleteTemplate(key, _) => self.delete_template(&key.name),
            _ => {}
        }
        true
    }

    fn store_scaling(&mut self, report: NodeGroupReport) {
        let Some(group) = self
            .market
            .groups
            .values_mut()
            .find(|group| group.uid == report.uid)
        else {
            return;
        };
        (group.stored, group.has_finalizer) = (report.scaling.clone(), report.finalizer);
        let group = Box::new(group.clone());
        self.market.reports.insert(group.name.to_string(), report);
        self.apply(Object::NodeGroup(group));
    }

    fn store_status(&mut self, report: RequestReport) {
        let Some(mut request) = self
            .market
            .requests
            .values()
            .find(|request| request.uid == report.uid)
            .cloned()
        else {
            return;
        };
        let stored = &mut request.stored;
        assert_ne!(stored.acceptor, Some(Acceptor::Other));
        let same = stored
            .provisioned
            .take()
            .filter(|(old, _)| old.holds == report.provisioned.holds);
        stored.provisioned = Some((
            report.provisioned,
            same.map_or(self.now, |(_, since)| since),
        ));
        (stored.acceptor, stored.ended, stored.booking) =
            (Some(Acceptor::Muster), report.ended, report.booking);
        self.put_request(request);
    }

    fn create_request(
        &mut self,
        NewRequest {
            key: request_key,
            class,
            origin,
            queue,
            pod_sets,
            ..
        }: NewRequest,
    ) {
        let mut request = Request {
            key: request_key.clone(),
            uid: self.uid(),
            created: self.now,
            class,
            origin,
            queue: super::queues::label(&queue),
            ..Request::default()
        };
        for (
            index,
            NewPodSet {
                example,
                template,
                count,
                domain,
            },
        ) in pod_sets.into_iter().enumerate()
        {
            let Some(observed) = self.pods.get(example.key.name.as_str()).cloned() else {
                return self.engine.handle(Event::RequestRefused {
                    request: request_key,
                    why: "the pod has gone".into(),
                });
            };
            let copied = Some(Copied {
                request: request_key.name.clone(),
                priority: observed.pod.priority,
            });
            let name = key(&format!("{}.{index}", request_key.name));
            request.pod_sets.push(PodSet {
                template: name.name.clone(),
                count,
            });
            let template = Template {
                key: name,
                uid: self.uid(),
                shape: (template
                    .as_ref()
                    .map_or(template_shape(&observed), |it| it.template.shape.clone()))
                .confined_to(&domain),
                claims: template.map_or(observed.pod.claims, |it| it.template.claims.clone()),
                copied,
                ..Template::default()
            };
            self.put_template(template);
        }
        self.market.requests_made += 1;
        self.put_request(request);
    }
}

/// As the watch reads a copy of the pod.
pub fn template_shape(ObservedPod { pod, shape }: &ObservedPod) -> Shape {
    let affinity = AffinityInfo {
        namespace: pod.key.namespace.clone(),
        labels: pod.labels.clone(),
        terms: shape
            .affinity
            .as_ref()
            .and_then(|affinity| affinity.terms.clone()),
        ..AffinityInfo::default()
    };
    shape.with_affinity(Some(affinity.into()))
}
