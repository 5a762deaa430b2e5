//! ResourceQuotas, and whether they leave room for pods that do not exist yet.
//!
//! A quota's own figure counts the pods that exist. What is held or bought for others comes on top.

use crate::model::{
    Amount, Count, DEVICES_SUFFIX, LIMITS_PREFIX, Map, Name, ObjectKey, OrderedMap, Pod, Quota,
    Shape, ShapeRef, Uid,
};

/// What Kubernetes charges a request for all devices: the most that a claim can get.
const ALL_DEVICES: u32 = 32;

#[derive(Default)]
pub struct ResourceQuotas {
    quotas: Map<Name, OrderedMap<Name, Quota>>,
    /// By namespace, the pods that are gated or name a request, and have no node. A request may be for them.
    waiting: Map<Name, OrderedMap<Uid, WaitingPod>>,
    namespace_of: Map<Uid, Name>,
}

struct WaitingPod {
    shape: ShapeRef,
    priority: i32,
    has_claims: bool,
}

/// Like pods that room is held or bought for.
pub struct HeldPods<'a> {
    pub shape: &'a Shape,
    pub count: u32,
    pub priority_class: Option<&'a Name>,
    pub priority: i32,
    /// Whether they are those that ask for room now.
    pub is_new: bool,
    /// Whether pods that exist already may turn out to be these.
    pub may_exist: bool,
}

impl ResourceQuotas {
    pub fn keys(&self) -> impl Iterator<Item = &ObjectKey> {
        self.quotas.values().flatten().map(|(_, quota)| &quota.key)
    }

    pub fn of(&self, namespace: &Name) -> impl Iterator<Item = &Quota> {
        self.quotas
            .get(namespace)
            .into_iter()
            .flat_map(OrderedMap::values)
    }

    pub fn set_quota(&mut self, key: &ObjectKey, quota: Option<Quota>) {
        set_in(&mut self.quotas, &key.namespace, &key.name, quota);
    }

    pub fn pods(&self) -> impl Iterator<Item = &Uid> {
        self.namespace_of.keys()
    }

    pub fn put_pod(&mut self, pod: &Pod, shape: &ShapeRef) {
        if pod.awaits_node() && (pod.request.is_some() || !pod.gates.is_empty()) {
            (self.namespace_of).insert(pod.uid.clone(), pod.key.namespace.clone());
            set_in(
                &mut self.waiting,
                &pod.key.namespace,
                &pod.uid,
                Some(WaitingPod {
                    shape: shape.clone(),
                    priority: pod.priority,
                    has_claims: !pod.claims.is_empty(),
                }),
            );
        } else {
            self.remove_pod(&pod.uid);
        }
    }

    pub fn remove_pod(&mut self, pod: &Uid) {
        if let Some(namespace) = self.namespace_of.remove(pod) {
            set_in(&mut self.waiting, &namespace, pod, None);
        }
    }

    /// The first quota, and its resource, that the new pods would exceed together with the others.
    pub fn exceeded_by<'a>(
        &'a self,
        namespace: &Name,
        mut held: Vec<HeldPods<'a>>,
    ) -> Option<(&'a Name, &'a Name)> {
        let mut existing = Map::<_, u32>::default();
        for (_, pod) in self.waiting.get(namespace).into_iter().flatten() {
            *(existing.entry((&pod.shape.requests, pod.priority, pod.has_claims))).or_default() +=
                1;
        }
        held.sort_by_key(|it| it.is_new);
        let mut existing_of = |pods: &HeldPods<'a>| {
            let key = (
                &pods.shape.requests,
                pods.priority,
                !pods.shape.needs.is_empty(),
            );
            let left = existing.get_mut(&key).filter(|_| pods.may_exist)?;
            let count = pods.count.min(*left);
            *left -= count;
            Some(count)
        };
        let held = Vec::from_iter(held.iter().map(|it| (it, existing_of(it).unwrap_or(0))));
        self.of(namespace).find_map(|quota| {
            let counted = Vec::from_iter(held.iter().filter(|it| is_in_scope(quota, it.0)));
            let (resource, _) = quota.hard.iter().find(|(resource, hard)| {
                let (mut wanted, mut paid, mut is_more) = (0, 0, false);
                let used = quota.used.get(resource);
                for (pods, existing) in &counted {
                    let each = cost(pods.shape, resource);
                    let all = each * Amount::from(pods.count);
                    // A pod that only looks alike may not have been charged to this quota.
                    let credit = (each * Amount::from(*existing)).min(used - paid);
                    (wanted, paid) = (wanted + all, paid + credit);
                    is_more |= pods.is_new && credit < all;
                }
                is_more && used + wanted - paid > *hard
            })?;

            Some((&quota.key.name, resource))
        })
    }
}

fn set_in<K: Clone + Eq + std::hash::Hash, V>(
    all: &mut Map<Name, OrderedMap<K, V>>,
    namespace: &Name,
    key: &K,
    value: Option<V>,
) {
    let own = all.entry(namespace.clone()).or_default();
    match value {
        Some(value) => own.insert(key.clone(), value),
        None => own.swap_remove(key),
    };
    if own.is_empty() {
        all.remove(namespace);
    }
}

fn is_in_scope(quota: &Quota, pods: &HeldPods<'_>) -> bool {
    let looks_abroad = pods.shape.affinity.as_ref().is_some_and(|own| {
        let terms = own.terms();
        let preferred = terms.preferred.iter().map(|(_, term)| term);
        let mut all = terms
            .affinity
            .iter()
            .chain(&terms.anti_affinity)
            .chain(preferred);
        all.any(|it| {
            it.namespace_labels.is_some() || it.namespaces.iter().any(|it| *it != own.namespace)
        })
    });
    (quota.priority_classes.iter()).all(|it| it.accepts(pods.priority_class))
        && (looks_abroad || !quota.is_of_cross_namespace_affinity)
}

/// A shape has no limits, and they are at least its requests.
fn cost(shape: &Shape, resource: &str) -> Amount {
    let Some(class) = resource.strip_suffix(DEVICES_SUFFIX) else {
        return (shape.requests).get(resource.strip_prefix(LIMITS_PREFIX).unwrap_or(resource));
    };
    // A claim that pods share exists already.
    let own = shape.needs.iter().filter(|it| it.shared.is_none());
    let most = own.flat_map(|it| &it.spec.requests).filter_map(|request| {
        let options = request.options.iter().filter(|it| it.class == class);
        let counts = options.map(|it| match it.count {
            Count::Exactly(count) => count,
            Count::All => ALL_DEVICES,
        });
        counts.max()
    });
    most.map(Amount::from).sum()
}
