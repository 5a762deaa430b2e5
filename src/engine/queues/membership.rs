//! Which queue a pod, a gang or a request is in.

use super::Queues;
use crate::engine::cluster_state::ClusterState;
use crate::engine::gangs::{Gang, Gangs};
use crate::engine::messages::condition;
use crate::model::{
    Account, Condition, DEFAULT_QUEUE, GangId, Labels, Map, Name, ObjectKey, OrderedMap,
    OrderedSet, QUEUE_LABEL, QueueLabel, Uid,
};

#[derive(Default)]
pub struct Members {
    /// Of the groups that name a queue.
    labels: Map<ObjectKey, QueueLabel>,
    /// Each group's pods, by the queue that they name themselves.
    pods: Map<ObjectKey, OrderedMap<Option<QueueLabel>, OrderedSet<Uid>>>,
}

impl Members {
    pub fn label_of(&self, group: &ObjectKey) -> Option<&QueueLabel> {
        self.labels.get(group)
    }

    pub fn add(&mut self, group: ObjectKey, label: Option<QueueLabel>, pod: Uid) {
        self.pods
            .entry(group)
            .or_default()
            .entry(label)
            .or_default()
            .insert(pod);
    }

    pub fn remove(&mut self, group: &ObjectKey, label: &Option<QueueLabel>, pod: &Uid) {
        let Some(by_label) = self.pods.get_mut(group) else {
            return;
        };
        if (by_label.get_mut(label)).is_some_and(|it| it.swap_remove(pod) && it.is_empty()) {
            by_label.swap_remove(label);
        }
        if by_label.is_empty() {
            self.pods.remove(group);
        }
    }
}

impl Queues {
    pub fn set_group(
        &mut self,
        cluster: &ClusterState,
        key: &ObjectKey,
        label: Option<QueueLabel>,
    ) {
        if crate::model::replace_entry(&mut self.members.labels, key.clone(), label) {
            let pods = self
                .members
                .pods
                .get(key)
                .into_iter()
                .flatten()
                .flat_map(|it| it.1);
            (Vec::from_iter(pods.cloned()).iter()).for_each(|pod| self.charge_again(cluster, pod));
        }
    }

    /// Comes before the cluster has the new labels.
    pub fn put_namespace(&mut self, cluster: &ClusterState, name: &Name, new: Option<&Labels>) {
        let (none, old) = (Labels::default(), cluster.namespaces().labels_of(name));
        let (old, new) = (old.unwrap_or(&none), new.unwrap_or(&none));
        let differs = old.get(QUEUE_LABEL) != new.get(QUEUE_LABEL)
            || (self.objects.values())
                .flat_map(|it| &it.namespaces)
                .any(|it| it.matches(old) != it.matches(new));
        self.is_current &= !differs;
    }

    /// Where new work with this label is to go, or why it may go nowhere.
    pub fn admit(
        &self,
        cluster: &ClusterState,
        namespace: &Name,
        label: Option<&QueueLabel>,
    ) -> Result<Account, Condition> {
        let none = Labels::default();
        let labels = cluster.namespaces().labels_of(namespace).unwrap_or(&none);
        let name = match label.filter(|it| !it.is_foreign || self.may_use(labels, &it.name)) {
            Some(label) => label.name.clone(),
            None => (labels.get(QUEUE_LABEL).cloned()).unwrap_or(Name::new_static(DEFAULT_QUEUE)),
        };
        let Some(queue) = self.tree.get(&name) else {
            return Err(condition(
                "QueueNotFound",
                format!("queue {name} does not exist"),
            ));
        };
        if !self.may_use(labels, &name) {
            let why =
                format!("the namespaceSelector of queue {name} does not select this namespace");
            return Err(condition("QueueForbidden", why));
        }
        let broken = self.tree.path(&name).find(|it| it.is_broken);
        if let Some(why) = broken.and_then(|it| it.problem.as_ref()) {
            let why = format!("queue {name} cannot be used: {}", why.message);
            return Err(condition("QueueNotReady", why));
        }
        if !queue.children.is_empty() {
            let why = format!("queue {name} has children, and work must name one of those");
            return Err(condition("QueueNotReady", why));
        }
        Ok(Account {
            queue: name,
            namespace: namespace.clone(),
        })
    }

    /// The same for a gang. `named` is the group that its members name, which may be another.
    pub fn admit_gang(
        &self,
        cluster: &ClusterState,
        gangs: &Gangs,
        [gang, named]: [&Gang; 2],
    ) -> Option<Result<Account, Condition>> {
        let pod = gangs.first_ready_pod(gang)?;
        let admit = |label: Option<&QueueLabel>| self.admit(cluster, &pod.key.namespace, label);
        let of_group = [named, gang]
            .into_iter()
            .find_map(|it| self.members.label_of(it.key.as_ref()?));
        let own = admit(of_group.or(pod.queue.as_ref()));
        let by_label = named.key.as_ref().and_then(|it| self.members.pods.get(it));
        let mut others = by_label
            .filter(|it| it.len() > 1 && of_group.is_none())
            .into_iter()
            .flatten();
        Some(
            match others.any(|(label, _)| admit(label.as_ref()) != own) {
                true => Err(condition(
                    "QueueNotReady",
                    "the members of the group name different queues",
                )),
                false => own,
            },
        )
    }

    /// Where work that has room already is charged. A label that may not be used gains it nothing.
    pub fn account_of(
        &self,
        cluster: &ClusterState,
        namespace: &Name,
        label: Option<&QueueLabel>,
    ) -> Account {
        let none = Labels::default();
        let labels = cluster.namespaces().labels_of(namespace).unwrap_or(&none);
        let names = label
            .map(|it| &it.name)
            .into_iter()
            .chain(labels.get(QUEUE_LABEL));
        let queue = names
            .into_iter()
            .find(|it| self.may_use(labels, it))
            .cloned();
        Account {
            queue: queue.unwrap_or(Name::new_static(DEFAULT_QUEUE)),
            namespace: namespace.clone(),
        }
    }

    /// For a gang whose members may all be bound.
    pub fn account_of_job(
        &self,
        cluster: &ClusterState,
        gangs: &Gangs,
        id: GangId,
    ) -> Option<Account> {
        let gang = gangs.get(id)?;
        let of_member = gangs
            .members_of(gang)
            .find_map(|it| self.account_of_pod(&it.pod.uid));
        let key = gang.key.as_ref()?;
        Some(of_member.cloned().unwrap_or_else(|| {
            self.account_of(cluster, &key.namespace, self.members.label_of(key))
        }))
    }

    fn may_use(&self, namespace: &Labels, queue: &Name) -> bool {
        (self.tree.get(queue))
            .is_some_and(|it| it.spec.namespaces.iter().all(|it| it.matches(namespace)))
    }
}
