//! Turns a pod's claims into what the planner needs to know, or into the reason why it cannot yet.

use std::cmp::Reverse;
use std::sync::Arc;

use super::Devices;
use crate::engine::gangs::{ResolvedClaims, UsedClaim};
use crate::model::{
    Blocker, Claim, ClaimSource, ClaimSpec, Count, DeviceClass, DeviceOption, DeviceRequest,
    ExtendedRequest, Group, Inventory, Name, Need, ObjectKey, OrderedMap, Pod, PodClaim, Shape,
    Template, Uid, node_footprint,
};

/// The API's limit on `reservedFor`. Only Kubernetes' own PodGroups can be listed in place of pods.
const MAX_USERS: usize = 256;

/// Every class serves the extended resource of this name followed by its own.
const IMPLICIT_RESOURCE: &str = "deviceclass.resource.kubernetes.io/";

/// The claims of a pod or of a template.
pub struct Claimant<'a> {
    pub namespace: &'a Name,
    pub claims: &'a [PodClaim],
    pub extended: &'a [ExtendedRequest],
    /// `None` for a template, whose claims are yet to be made.
    pub pod: Option<&'a Pod>,
    pub group: Option<&'a Group>,
    pub inventory: &'a Inventory,
    /// Whether several pods will be made from the template, and share the claims that it names.
    pub several: bool,
}

impl<'a> Claimant<'a> {
    pub fn of_template(template: &'a Template, count: u32, inventory: &'a Inventory) -> Self {
        Self {
            namespace: &template.key.namespace,
            claims: &template.claims,
            extended: &template.extended,
            pod: None,
            group: None,
            inventory,
            // Each pod that Muster copied may name a claim of its own; whether they share one, they say themselves.
            several: count > 1 && template.copied.is_none(),
        }
    }
}

fn missing(message: String) -> Blocker {
    Blocker::ClaimMissing(message.into())
}

/// The claims that a pod names, as far as they are known.
fn claims_of(pod: &Pod) -> impl Iterator<Item = ObjectKey> {
    let names = pod.claims.iter().filter_map(|entry| match &entry.source {
        ClaimSource::Named(name) => Some(name),
        ClaimSource::Template { claim, .. } => claim.as_ref(),
    });
    names.map(|name| ObjectKey::new(pod.key.namespace.clone(), name.clone()))
}

impl Devices {
    /// Keeps the index of each claim's users, as an unbound member comes, changes or goes.
    pub fn follow_users(&mut self, uid: &Uid, before: Option<&Pod>, after: Option<&Pod>) {
        let [before, after] =
            [before, after].map(|pod| pod.into_iter().flat_map(claims_of).collect::<Vec<_>>());
        for (keys, others, arrives) in [(&before, &after, false), (&after, &before, true)] {
            for key in keys.iter().filter(|key| !others.contains(key)) {
                let users = self.users.entry(key.clone()).or_default();
                let changed = if arrives {
                    users.insert(uid.clone())
                } else {
                    users.swap_remove(uid)
                };
                // The others resolve differently once the claim is shared, or has too many users.
                if changed && [2, MAX_USERS + 1].contains(&(users.len() + usize::from(!arrives))) {
                    self.outdated_members
                        .extend(users.iter().filter(|user| *user != uid).cloned());
                }
                if users.is_empty() {
                    self.users.remove(key);
                }
            }
        }
    }

    /// Adds the claims to `shape`. On a blocker the result is incomplete, but `keeps_devices` holds.
    pub fn resolve(
        &self,
        claimant: &Claimant<'_>,
        shape: &mut Shape,
    ) -> (ResolvedClaims, Option<Blocker>) {
        let (mut resolved, mut blocker) = (ResolvedClaims::default(), None);
        for entry in claimant.claims {
            let outcome = self.resolve_entry(claimant, entry, shape, &mut resolved);
            blocker = blocker.or(outcome.err());
        }

        let mut requests: OrderedMap<&Name, Vec<DeviceRequest>> = OrderedMap::default();
        for extended in claimant.extended {
            let Some(class) = self.class_serving(&extended.resource) else {
                continue;
            };
            resolved
                .extended
                .push((extended.clone(), class.name.clone()));
            if extended.count == 0 {
                continue;
            }
            let count = Count::Exactly(extended.count);

            let option = DeviceOption {
                class: class.name.clone(),
                selectors: class.selectors.clone(),
                count,
                ..DeviceOption::default()
            };
            requests
                .entry(&extended.resource)
                .or_default()
                .push(DeviceRequest {
                    name: extended.request.clone(),
                    options: vec![option],
                });
        }
        shape
            .needs
            .extend(requests.into_iter().map(|(resource, requests)| Need {
                containers: requests.len() as u32,
                spec: Arc::new(ClaimSpec {
                    requests,
                    ..ClaimSpec::default()
                }),
                shared: None,
                instead_of: Some(resource.clone()),
            }));
        (resolved, blocker)
    }

    /// Whether resolving would change anything.
    pub fn serves(&self, claims: &[PodClaim], extended: &[ExtendedRequest]) -> bool {
        !claims.is_empty()
            || extended
                .iter()
                .any(|request| self.class_serving(&request.resource).is_some())
    }

    fn resolve_entry(
        &self,
        claimant: &Claimant<'_>,
        entry: &PodClaim,
        shape: &mut Shape,
        resolved: &mut ResolvedClaims,
    ) -> Result<(), Blocker> {
        let key = |name: &Name| ObjectKey::new(claimant.namespace.clone(), name.clone());
        let containers = entry.containers.len() as u32;
        let (name, is_generated) = match (&entry.source, claimant.pod) {
            (ClaimSource::Named(name), _) => (name, false),
            (ClaimSource::Template { template, claim }, pod) => {
                refuse_group_template(claimant.group, entry, template)?;
                let spec = self.templates.get(&key(template));
                let spec = spec.ok_or_else(|| {
                    missing(format!(
                        "ResourceClaimTemplate {template} does not exist in this namespace"
                    ))
                });
                match (claim, pod) {
                    (Some(claim), Some(_)) => (claim, true),
                    (_, Some(_)) => {
                        return spec.and(Err(missing(format!(
                            "waiting for a ResourceClaim to be made from {template}"
                        ))));
                    }
                    (_, None) => {
                        shape.needs.push(Need {
                            spec: self.with_classes(spec?)?,
                            containers,
                            ..Need::default()
                        });
                        return Ok(());
                    }
                }
            }
        };
        let key = key(name);
        if resolved.claims.iter().any(|used| used.key == key) {
            return Ok(());
        }
        let state = self.claims.get(&key);
        let Some((state, claim)) = state.and_then(|state| Some((state, state.claim.as_ref()?)))
        else {
            return Err(missing(format!(
                "ResourceClaim {name} does not exist in this namespace"
            )));
        };
        resolved.claims.push(UsedClaim {
            key: key.clone(),
            containers: entry.containers.clone(),
            need: None,
        });
        resolved.keeps_devices |= claimant.pod.is_some_and(|pod| state.is_kept_for(&pod.uid));
        resolved.releasing |= state.is_releasing();
        let users = self.users.get(&key).map_or(0, |users| users.len());
        check_usable(claim, claimant.pod, is_generated, users)?;

        let Some(allocation) = state.allocation() else {
            let shared = (users > 1 || claimant.several).then(|| claim.uid.clone());
            shape.needs.push(Need {
                spec: self.with_classes(&claim.spec)?,
                shared,
                containers,
                instead_of: None,
            });
            resolved
                .claims
                .last_mut()
                .into_iter()
                .for_each(|used| used.need = Some(shape.needs.len() - 1));
            return Ok(());
        };
        shape.claim_nodes.extend(allocation.nodes.clone());
        let devices = allocation
            .devices
            .iter()
            .filter(|allocated| !allocated.admin);
        let devices = devices.filter_map(|allocated| {
            Some((
                &**claimant.inventory.device(&allocated.key)?,
                allocated.share.as_deref(),
            ))
        });
        let maps_resources = devices
            .clone()
            .any(|(device, _)| device.node_resources.iter().any(|cost| cost.multiplier > 0));
        if maps_resources
            && claimant
                .pod
                .is_some_and(|pod| claim.reserved_for.iter().any(|other| *other != pod.uid))
        {
            return Err(Blocker::ClaimCrowded(format!("ResourceClaim {name} takes of its node's own resources, so only one pod can use it").into()));
        }
        let footprint = node_footprint(devices, containers);
        let is_extra = |(resource, _): &(&str, _)| {
            !shape
                .pod_level_spare
                .iter()
                .any(|(name, _)| name == resource)
        };
        shape.requests += &footprint.iter().filter(is_extra).collect();
        Ok(())
    }

    fn with_classes(&self, spec: &ClaimSpec) -> Result<Arc<ClaimSpec>, Blocker> {
        if let Some(what) = &spec.unsupported {
            return Err(Blocker::ClaimUnsupported(what.clone()));
        }
        let mut spec = ClaimSpec {
            config: Vec::new(),
            ..spec.clone()
        };
        for option in spec
            .requests
            .iter_mut()
            .flat_map(|request| &mut request.options)
        {
            let class = self.classes.get(&option.class);
            let class = class
                .ok_or_else(|| missing(format!("DeviceClass {} does not exist", option.class)))?;
            option
                .selectors
                .splice(..0, class.selectors.iter().cloned());
        }
        Ok(Arc::new(spec))
    }

    /// Of several the newest, then the first by name.
    fn class_serving(&self, resource: &Name) -> Option<&DeviceClass> {
        let classes = &self.classes;
        if let Some(name) = resource.strip_prefix(IMPLICIT_RESOURCE) {
            return classes.get(name);
        }
        classes
            .values()
            .filter(|class| class.extended_resource.as_ref() == Some(resource))
            .min_by_key(|class| Reverse(class.created))
    }
}

fn check_usable(
    claim: &Claim,
    pod: Option<&Pod>,
    is_generated: bool,
    users: usize,
) -> Result<(), Blocker> {
    let name = &claim.key.name;
    if claim.deleting {
        return Err(missing(format!("ResourceClaim {name} is being deleted")));
    }
    let Some(pod) = pod else { return Ok(()) };
    if is_generated && claim.pod.as_ref() != Some(&pod.uid) {
        return Err(missing(format!(
            "ResourceClaim {name} was made for another pod"
        )));
    }
    let is_full = claim.reserved_for.len() >= MAX_USERS && !claim.reserved_for.contains(&pod.uid);
    if is_full || (pod.group.is_some() && users > MAX_USERS) {
        return Err(Blocker::ClaimCrowded(format!("ResourceClaim {name} can be reserved for {MAX_USERS} pods at most, and more name it").into()));
    }
    Ok(())
}

/// Kubernetes makes such a pod a claim of its own, which the rest of its group would not share.
fn refuse_group_template(
    group: Option<&Group>,
    entry: &PodClaim,
    template: &Name,
) -> Result<(), Blocker> {
    let own = (entry.name.clone(), template.clone());
    let Some(group) = group.filter(|group| group.claim_templates.contains(&own)) else {
        return Ok(());
    };
    let (name, group) = (&entry.name, &group.key.name);
    let why = format!(
        "to share its PodGroup's claim {name}, a pod must say resourceClaimName: {group}-{name}"
    );
    Err(Blocker::Invalid(why.into()))
}
