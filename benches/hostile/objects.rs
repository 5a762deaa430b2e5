//! Short ways to write the cases' objects.

use std::sync::Arc;
use std::time::Duration;

use muster::unstable::engine::Object;
use muster::unstable::model::{
    AffinityInfo, AffinityTerms, Amount, Attribute, CPU, Claim, ClaimSource, ClaimSpec, Counter,
    Device, DeviceClass, DeviceFacts, DeviceOption, DeviceRequest, Group, HOSTNAME_LABEL, Labels,
    Level, MEMORY, NodeGroup, NodeSpec, NodeTemplate, ObjectKey, ObservedPod, PODS, Pod, PodClaim,
    PodTerm, Reach, RequestClass, Requirement, Resources, Shape, Slice, Topology, Uid,
};

pub const GPU: &str = "nvidia.com/gpu";
pub const DRIVER: &str = "gpu.example.com";
const NODES_PER_RACK: usize = 20;

pub fn key(name: impl AsRef<str>) -> ObjectKey {
    ObjectKey::new("hostile", name.as_ref())
}

fn uid(key: &ObjectKey) -> Uid {
    Uid(key.to_string().into())
}

pub fn labels(pairs: &[(&str, &str)]) -> Labels {
    Labels::from_iter(pairs.iter().map(|&(key, value)| (key.into(), value.into())))
}

fn allocatable() -> Resources {
    Resources::from_iter([(CPU, 64_000), (MEMORY, 512 << 30), (GPU, 8), (PODS, 110)])
}

pub fn node_name(index: usize) -> String {
    format!("node-{index}")
}

pub fn node(index: usize) -> Object {
    let (name, rack) = (node_name(index), format!("rack-{}", index / NODES_PER_RACK));
    Object::Node(Box::new(NodeSpec {
        labels: labels(&[
            (HOSTNAME_LABEL, &name),
            ("rack", &rack),
            ("kubernetes.io/os", "linux"),
        ]),
        name: name.into(),
        allocatable: allocatable(),
        ready: true,
        ..NodeSpec::default()
    }))
}

/// One that adds a rack of its own.
pub fn node_group(index: usize, max_size: u32) -> Object {
    let name = format!("group-{index}");
    Object::NodeGroup(Box::new(NodeGroup {
        uid: Uid(name.as_str().into()),
        max_size,
        provision_timeout: Duration::from_secs(900),
        scale_down_after: Duration::from_secs(900),
        template: NodeTemplate {
            allocatable: allocatable(),
            labels: labels(&[("rack", &name)]),
            ..NodeTemplate::default()
        },
        name: name.into(),
        ..NodeGroup::default()
    }))
}

pub fn shape(amounts: &[(&str, Amount)]) -> Shape {
    Shape {
        requests: amounts.iter().copied().chain([(PODS, 1)]).collect(),
        ..Shape::default()
    }
}

/// With no pod of its namespace that the selector matches on its node.
pub fn alone_on_its_node(shape: Shape, selector: Vec<Requirement>) -> Shape {
    let term = PodTerm {
        key: HOSTNAME_LABEL.into(),
        labels: Some(selector),
        namespaces: vec![key("").namespace],
        namespace_labels: None,
    };
    let terms = AffinityTerms {
        anti_affinity: vec![term],
        ..AffinityTerms::default()
    };
    shape.with_affinity(Some(Arc::new(AffinityInfo {
        namespace: key("").namespace,
        terms: Some(Arc::new(terms)),
        ..AffinityInfo::default()
    })))
}

pub fn pod(key: ObjectKey, shape: Shape, edit: impl FnOnce(&mut Pod)) -> Object {
    let mut pod = Pod {
        uid: uid(&key),
        key,
        scheduler: "muster".into(),
        ..Pod::default()
    };
    edit(&mut pod);
    Object::Pod(Box::new(ObservedPod { pod, shape }))
}

pub fn group(name: &str, min_count: usize, in_one_rack: bool) -> Group {
    let rack = in_one_rack.then(|| Level {
        key: "rack".into(),
        required: true,
    });
    Group {
        key: key(name),
        uid: uid(&key(name)),
        min_count: min_count as u32,
        provisioning: Some(RequestClass::AtomicScaleUp),
        topology: Topology(rack.into_iter().collect()),
        ..Group::default()
    }
}

/// A PodGroup that needs all these members, and the members.
pub fn gang(
    name: &str,
    in_one_rack: bool,
    members: impl Iterator<Item = Shape>,
    edit: impl Fn(&mut Pod),
) -> Vec<Object> {
    let member = |(index, shape)| {
        pod(key(format!("{name}-{index}")), shape, |pod| {
            (pod.group, pod.labels) = (Some(name.into()), labels(&[("job", name)]));
            edit(pod);
        })
    };
    let mut objects = Vec::from_iter(members.enumerate().map(member));
    objects.push(Object::Group(Box::new(group(
        name,
        objects.len(),
        in_one_rack,
    ))));
    objects
}

pub fn device_class() -> Object {
    Object::DeviceClass(Box::new(DeviceClass {
        name: "gpu".into(),
        ..DeviceClass::default()
    }))
}

pub fn device(name: String, attribute: (&str, String), counters: Vec<Counter>) -> Device {
    let attributes = vec![(attribute.0.into(), Attribute::Text(attribute.1.into()))];
    Device {
        name: name.into(),
        facts: DeviceFacts::new(DRIVER.into(), attributes, &[], false),
        counters,
        ..Device::default()
    }
}

/// A node's whole pool.
pub fn slice(node: usize, devices: impl Iterator<Item = Device>, counters: Vec<Counter>) -> Object {
    let name = node_name(node);
    let on_node = |device| {
        Arc::new(Device {
            reach: Reach::Node(name.as_str().into()),
            ..device
        })
    };
    Object::Slice(Box::new(Slice {
        name: name.as_str().into(),
        driver: DRIVER.into(),
        pool: name.as_str().into(),
        pool_size: 1,
        node: Some(name.as_str().into()),
        devices: devices.map(on_node).collect(),
        counters,
        ..Slice::default()
    }))
}

/// Each request has one device, by any of so many options that all have these selectors.
pub fn requests(count: usize, options: usize, selectors: &[&str]) -> ClaimSpec {
    let option = |index| DeviceOption {
        name: (options > 1).then(|| format!("option-{index}").into()),
        class: "gpu".into(),
        selectors: selectors.iter().map(|&it| it.into()).collect(),
        ..DeviceOption::default()
    };
    let request = |index| DeviceRequest {
        name: format!("request-{index}").into(),
        options: (0..options).map(option).collect(),
    };
    ClaimSpec {
        requests: (0..count).map(request).collect(),
        ..ClaimSpec::default()
    }
}

/// A pod with a claim of its own, and that claim.
pub fn claimant(name: String, spec: ClaimSpec, group: Option<&str>) -> [Object; 2] {
    let own = PodClaim {
        name: "gpu".into(),
        source: ClaimSource::Template {
            template: "gpu".into(),
            claim: Some(name.as_str().into()),
        },
        containers: Vec::new(),
    };
    let (key, claim_uid) = (key(&name), Uid(format!("claim-{name}").into()));
    let claim = Claim {
        key: key.clone(),
        uid: claim_uid,
        pod: Some(uid(&key)),
        spec,
        ..Claim::default()
    };
    let pod = pod(key, shape(&[(CPU, 100)]), |pod| {
        (pod.claims, pod.group) = (vec![own], group.map(Into::into))
    });
    [Object::Claim(Box::new(claim)), pod]
}
