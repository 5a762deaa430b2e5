//! The gang that follows from a pod's owner.

use std::sync::Arc;

use super::{JobStages, Lineage, Name, OwnedPods, Owner, OwnerKind, StagePods, Task};

/// What an owner says of one of its gangs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outline {
    pub min_count: u32,
    pub tasks: Vec<Task>,
    pub stages: Option<Arc<JobStages>>,
}

impl Lineage {
    /// Whether this is the object that the pod means, and not a namesake of it.
    pub fn is_of(&self, owner: &Owner) -> bool {
        self.owner_uid.as_ref().is_none_or(|uid| *uid == owner.uid)
    }

    /// The name of the pod's PodGroup. `None` if the owner has no place for it.
    pub fn group_name(&self, owner: Option<&Owner>) -> Option<Name> {
        match owner {
            None => {
                Some(self.name("", &[])).filter(|_| self.owner.kind == OwnerKind::PodGroupLabel)
            }
            Some(owner) => Some(self.name_of(owner, self.pod_set(owner)?)),
        }
    }

    pub fn outline(&self, owner: Option<&Owner>) -> Outline {
        let Some((owner, own)) = owner.and_then(|owner| Some((owner, self.pod_set(owner)?))) else {
            return Outline {
                min_count: at_least_one(self.size.unwrap_or(1)),
                ..Outline::default()
            };
        };
        let of_gang = (owner.pod_sets.iter()).filter(|it| gang_of(it) == gang_of(own));
        let tasks = Vec::from_iter(of_gang.map(|it| Task {
            name: it.role.clone(),
            minimum: self.minimum_of(it),
            unit: it.unit.max(1),
        }));
        let min_count = (tasks.iter()).fold(0u32, |sum, it| sum.saturating_add(it.minimum));
        Outline {
            min_count: at_least_one(min_count),
            tasks: Some(tasks).filter(|it| it.len() > 1).unwrap_or_default(),
            stages: self.stages(owner).map(Arc::new),
        }
    }

    fn stages(&self, owner: &Owner) -> Option<JobStages> {
        let first = gang_of(owner.pod_sets.first()?);
        (owner.pod_sets.iter()).find(|it| gang_of(it) != first || it.expected > 0)?;
        let mut pod_sets = Vec::from_iter(owner.pod_sets.iter().map(|it| StagePods {
            group: self.name_of(owner, it),
            task: it.role.clone(),
            count: self.minimum_of(it).saturating_add(it.expected),
            follow_firsts: it.firsts == Some(false),
            sequence: it.sequence,
            template: it.template.clone(),
        }));
        pod_sets.sort_by_key(|it| it.sequence.stage);
        Some(JobStages { pod_sets })
    }

    /// A pod of a role that the owner does not list joins the others, unless roles are gangs apart.
    fn pod_set<'a>(&self, owner: &'a Owner) -> Option<&'a OwnedPods> {
        let is_alike = |it: &&OwnedPods| it.firsts.is_none_or(|firsts| firsts == self.is_first);
        let mut alike = owner.pod_sets.iter().filter(is_alike);
        let listed = alike.clone().find(|it| it.role == self.role);
        listed.or(alike.next().filter(|_| owner.key.kind != OwnerKind::JobSet))
    }

    fn minimum_of(&self, pods: &OwnedPods) -> u32 {
        (pods.minimum).unwrap_or(self.size.unwrap_or(1).saturating_sub(1))
    }

    fn name_of(&self, owner: &Owner, pods: &OwnedPods) -> Name {
        self.name(&owner.uid.0, &gang_of(pods))
    }

    /// Running gangs are found again by this name after an upgrade, so it must never change.
    fn name(&self, uid: &str, parts: &[&str]) -> Name {
        let owner = self.owner.key.name.as_str();
        let identity = [self.owner.kind.name(), owner, uid, &self.instance];
        let suffix = fnv1a(identity.iter().chain(parts));
        let words = std::iter::once(&owner).chain(parts);
        let words: Vec<_> = words.filter(|word| !word.is_empty()).copied().collect();
        // The name must be a label value and a DNS name, whatever it is made from.
        let plain = |c: char| match c {
            c if c.is_ascii_alphanumeric() => c.to_ascii_lowercase(),
            _ => '-',
        };
        let stem: String = words.join("-").chars().map(plain).take(52).collect();
        let name = format!("{}-{:010x}", stem.trim_end_matches('-'), suffix >> 24);
        name.trim_start_matches('-').into()
    }
}

fn gang_of(pods: &OwnedPods) -> [&str; 2] {
    [
        &pods.wave,
        if pods.firsts == Some(true) {
            "leaders"
        } else {
            ""
        },
    ]
}

fn at_least_one(size: u32) -> u32 {
    size.clamp(1, i32::MAX.unsigned_abs())
}

/// Unlike the hashers of maps, it is the same in every release.
fn fnv1a<'a>(fields: impl Iterator<Item = &'a &'a str>) -> u64 {
    let bytes = fields.flat_map(|field| field.bytes().chain([0; 4]));
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}
