//! Spells out a plan's devices as Kubernetes wants them written.

use std::collections::BTreeMap;

use crate::model::{
    AllocatedConfig, AllocatedDevice, Allocation, Amount, ClaimResources, ClaimSpec, DeviceClass,
    Inventory, Name, NodeTerm, Operator, OrderedMap, Pick, Reach, Time,
};

pub fn allocation(
    picks: &[Pick],
    spec: &ClaimSpec,
    classes: &BTreeMap<Name, DeviceClass>,
    node: &Name,
    now: Time,
) -> Allocation {
    let devices: Vec<_> = picks.iter().map(|pick| pick.allocated.clone()).collect();
    Allocation {
        config: config(&devices, spec, classes),
        devices,
        skipped_operations: (picks.iter())
            .filter(|pick| !pick.device.skipped_operations.is_empty())
            .map(|pick| {
                (
                    pick.allocated.key.clone(),
                    pick.device.skipped_operations.clone(),
                )
            })
            .collect(),
        nodes: node_terms(picks, node),
        at: Some(now),
    }
}

/// The one node that an allocation is good for, if it is.
pub fn only_node(allocation: &Allocation) -> Option<&Name> {
    match allocation.nodes.as_deref()? {
        [NodeTerm { name, .. }] => name.iter().find_map(|operator| match operator {
            Operator::In(names) if names.len() == 1 => names.first(),
            _ => None,
        }),
        _ => None,
    }
}

/// `None` if its devices take nothing of the node.
pub fn claim_resources(
    inventory: &Inventory,
    allocation: &Allocation,
    claim: &Name,
    containers: &[Name],
) -> Option<ClaimResources> {
    let mut totals: BTreeMap<Name, [Amount; 3]> = BTreeMap::new();
    for allocated in allocation
        .devices
        .iter()
        .filter(|allocated| !allocated.admin)
    {
        let Some(device) = inventory.device(&allocated.key) else {
            continue;
        };
        for (resource, cost) in device.node_cost(allocated.share.as_deref()) {
            totals
                .entry(resource.clone())
                .or_default()
                .iter_mut()
                .zip(cost)
                .for_each(|(total, amount)| *total += amount);
        }
    }
    let mapped = totals
        .iter()
        .filter(|(_, [mapped, ..])| *mapped > 0)
        .map(|(name, [mapped, ..])| (name.clone(), *mapped));
    let overhead = totals
        .iter()
        .filter(|(_, [_, pod, each])| pod + each > 0)
        .map(|(name, [_, pod, each])| (name.clone(), *pod, *each));
    let (mapped, overhead) = (mapped.collect(), overhead.collect());
    (!totals.is_empty()).then(|| ClaimResources {
        claim: claim.clone(),
        containers: containers.to_vec(),
        mapped,
        overhead,
    })
}

/// Each class's config for the requests that use it, then the claim's own for the options chosen.
fn config(
    devices: &[AllocatedDevice],
    spec: &ClaimSpec,
    classes: &BTreeMap<Name, DeviceClass>,
) -> Vec<AllocatedConfig> {
    let mut by_class: OrderedMap<&Name, Vec<Name>> = OrderedMap::default();
    for request in &spec.requests {
        for option in &request.options {
            let name = option.name.as_ref().map_or(request.name.clone(), |own| {
                format!("{}/{own}", request.name).into()
            });
            if devices.iter().any(|device| device.request == name) {
                by_class.entry(&option.class).or_default().push(name);
            }
        }
    }
    let of_classes = by_class.iter().flat_map(|(class, requests)| {
        let entries = classes
            .get(*class)
            .into_iter()
            .flat_map(|class| &class.config);
        entries.map(|opaque| AllocatedConfig {
            from_class: true,
            requests: requests.clone(),
            opaque: opaque.clone(),
        })
    });
    let is_chosen =
        |name: &Name| !name.contains('/') || devices.iter().any(|device| device.request == *name);
    let own = spec
        .config
        .iter()
        .filter(|config| config.requests.is_empty() || config.requests.iter().any(is_chosen));
    let own = own.map(|config| AllocatedConfig {
        from_class: false,
        requests: config.requests.clone(),
        opaque: config.opaque.clone(),
    });
    of_classes.chain(own).collect()
}

/// The node itself if any device is or will be tied to it, else all that the devices require together.
fn node_terms(picks: &[Pick], node: &Name) -> Option<Vec<NodeTerm>> {
    let mut together = NodeTerm::default();
    for Pick { device, .. } in picks {
        match &device.reach {
            Reach::All if !device.binds_to_node => {}
            Reach::Selector(terms) if !device.binds_to_node && terms.len() == 1 => {
                together.labels.extend(terms[0].labels.iter().cloned());
                together.name.extend(terms[0].name.iter().cloned());
            }
            _ => {
                return Some(vec![NodeTerm {
                    labels: Vec::new(),
                    name: vec![Operator::In(vec![node.clone()])],
                }]);
            }
        }
    }
    together.labels.sort();
    together.labels.dedup();
    (together != NodeTerm::default()).then(|| vec![together])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Device;

    #[test]
    fn skipped_operations_are_noted_for_the_devices_that_have_any() {
        let picks = [("gpu", vec![]), ("fabric", vec!["*".into()])].map(|(name, skipped)| {
            let mut allocated = AllocatedDevice::default();
            allocated.key.device = name.into();
            let device = Device {
                skipped_operations: skipped,
                ..Device::default()
            }
            .into();
            Pick { allocated, device }
        });
        let (spec, classes) = (ClaimSpec::default(), BTreeMap::new());
        let planned = allocation(&picks, &spec, &classes, &"n".into(), Time(0));
        let fabric = picks[1].allocated.key.clone();
        assert_eq!(planned.skipped_operations, [(fabric, vec!["*".into()])]);
    }
}
