//! Providers whose nodes are usable the moment that they are ordered.

use std::sync::Arc;

use super::{Decision, DryRun};
use crate::engine::{Call, CallOutcome, Engine, Event, Object, ObjectId};
use crate::model::{
    Device, HOSTNAME_LABEL, Instance, InstanceState, Lifecycle, Name, NodeGroupReport, NodeMarks,
    NodeSpec, ObservedPod, Pod, ProviderChange, ProviderStatus, Reach, Slice, TemplateNode,
};

impl DryRun {
    pub(super) fn store_scaling(&mut self, report: NodeGroupReport) {
        let found = self.objects.values().find_map(|object| match object {
            Object::NodeGroup(group) if group.uid == report.uid => Some(group.clone()),
            _ => None,
        });
        if let Some(mut group) = found {
            (group.stored, group.has_finalizer) = (report.scaling, report.finalizer);
            self.put(Object::NodeGroup(group));
        }
    }

    pub(super) fn mark(&mut self, node: Name, marks: NodeMarks) {
        self.edit(&ObjectId::Node(node), |object| {
            if let Object::Node(node) = object {
                node.marks = marks;
            }
        });
    }

    pub(super) fn answer_call(&mut self, Call { group, uid, change }: Call, engine: &Engine) {
        match change {
            Some(ProviderChange::Grow { to }) => {
                let lacking = (to as usize).saturating_sub(self.members(&group).count());
                if let Some(template_node) = engine.template_node(&group).filter(|_| lacking > 0) {
                    let nodes = (0..lacking)
                        .map(|_| self.deliver(&group, template_node))
                        .collect();
                    let group = group.clone();
                    self.decisions.push(Decision::Buy { group, nodes });
                }
            }
            Some(ProviderChange::Remove { instances }) => {
                let nodes = Vec::from_iter(instances.into_iter().map(|instance| instance.id));
                for node in &nodes {
                    self.send(Event::Deleted(ObjectId::Node(node.clone())));
                }
                let group = group.clone();
                self.decisions.push(Decision::Remove { group, nodes });
            }
            // Every group exists, and has no size beyond its nodes.
            Some(
                ProviderChange::Create | ProviderChange::Destroy | ProviderChange::Shrink { .. },
            )
            | None => {}
        }
        let provider_status = Ok(self.provider_status(&group));
        self.send(Event::CallDone(Box::new(CallOutcome {
            group,
            uid,
            changed: Ok(()),
            provider_status,
        })));
    }

    fn members(&self, group: &Name) -> impl Iterator<Item = &NodeSpec> {
        self.objects
            .values()
            .filter_map(move |object| match object {
                Object::Node(node) if node.marks.group.as_ref() == Some(group) => Some(&**node),
                _ => None,
            })
    }

    fn provider_status(&self, group: &Name) -> ProviderStatus {
        let instances = Vec::from_iter(self.members(group).map(|node| Instance {
            id: node.name.clone(),
            provider_id: node.provider_id.clone(),
            node: Some(node.name.clone()),
            state: InstanceState::Running,
        }));

        ProviderStatus {
            size: instances.len() as u32,
            instances,
            ..ProviderStatus::default()
        }
    }

    /// Adds a node with its devices, and one pod for all its DaemonSets.
    fn deliver(&mut self, group: &Name, template_node: &TemplateNode) -> Name {
        let mut number = self.members(group).count();
        let name = loop {
            number += 1;
            let name = Name::from(format!("{group}-new-{number}"));
            if !self.objects.contains_key(&ObjectId::Node(name.clone())) {
                break name;
            }
        };
        let hostname = std::iter::once((HOSTNAME_LABEL.into(), name.clone()));
        let node = NodeSpec {
            name: name.clone(),
            labels: hostname
                .chain(template_node.node.labels.iter().cloned())
                .collect(),
            lifecycle: Lifecycle::default(),
            ready: true,
            created: self.now,
            marks: NodeMarks {
                group: Some(group.clone()),
                ..NodeMarks::default()
            },
            ..template_node.node.clone()
        };
        self.put(Object::Node(Box::new(node)));
        for slice in &template_node.slices {
            let on_node = |device: &Arc<Device>| {
                let reach = Reach::Node(name.clone());
                Arc::new(Device {
                    reach,
                    ..Device::clone(device)
                })
            };
            self.put(Object::Slice(Box::new(Slice {
                name: format!("{name}-{}", slice.driver).into(),
                pool: name.clone(),
                pool_size: 1,
                node: Some(name.clone()),
                devices: slice.devices.iter().map(on_node).collect(),
                ..slice.clone()
            })));
        }
        let daemons = ObservedPod {
            pod: Pod {
                uid: self.new_uid(),
                node: Some(name.clone()),
                priority: i32::MAX,
                ambient: true,
                ..Pod::default()
            },
            shape: template_node.overhead.clone(),
        };
        self.put(Object::Pod(Box::new(daemons)));
        name
    }
}
