//! Gangs that follow from a pod's owner.

use std::fmt;

use super::{Name, ObjectKey, Uid};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OwnerKind {
    Job,
    JobSet,
    LeaderWorkerSet,
    StatefulSet,
    PyTorchJob,
    MpiJob,
    RayCluster,
    /// Kueue's group of plain pods, which has no object: the pods say all there is to know.
    PodGroupLabel,
}

impl OwnerKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Job => "Job",
            Self::JobSet => "JobSet",
            Self::LeaderWorkerSet => "LeaderWorkerSet",
            Self::StatefulSet => "StatefulSet",
            Self::PyTorchJob => "PyTorchJob",
            Self::MpiJob => "MPIJob",
            Self::RayCluster => "RayCluster",
            Self::PodGroupLabel => "Pods",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OwnerKey {
    pub kind: OwnerKind,
    pub key: ObjectKey,
}

impl fmt::Display for OwnerKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.name(), self.key.name)
    }
}

/// An object that makes pods.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub key: OwnerKey,
    pub uid: Uid,
    pub api_version: Name,
    /// A pod that is in none is scheduled alone.
    pub waves: Vec<Wave>,
}

/// Pods that an owner makes without waiting for any of them to start. A gang that reached across
/// two waves would wait for ever.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wave {
    /// Empty for the first.
    pub name: Name,
    /// `None` is every role.
    pub roles: Option<Vec<Name>>,
    pub size: u32,
    /// How many of `size` are leaders that are made before or after the rest, and so are a gang apart.
    pub leaders_apart: u32,
}

/// What a pod that asks for its owner's gang says of that owner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lineage {
    pub owner: OwnerKey,
    /// Where the pod tells it, so that a namesake of the owner is not mistaken for it.
    pub owner_uid: Option<Uid>,
    pub role: Name,
    pub leads: bool,
    /// Tells apart an owner's replicas, revisions and restarts, which are each a gang of their own.
    pub instance: Name,
    /// The size of its wave, where the pod tells it. Such a gang lives and dies with its pods.
    pub size: Option<u32>,
}

/// The PodGroup that Muster keeps for a gang.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DerivedGroup {
    pub name: Name,
    pub min_count: u32,
}

/// The owner is not there to say how large the gang is.
#[derive(Debug, PartialEq, Eq)]
pub struct OwnerUnknown;

impl Lineage {
    /// The pod's gang, if it has one. `owner` is the object of that kind and name.
    pub fn gang(&self, owner: Option<&Owner>) -> Result<Option<DerivedGroup>, OwnerUnknown> {
        if self.owner.kind == OwnerKind::PodGroupLabel {
            return Ok(self.size.map(|size| self.group("", &[], size)));
        }
        let owner = owner
            .filter(|owner| self.owner_uid.as_ref().is_none_or(|uid| *uid == owner.uid))
            .ok_or(OwnerUnknown)?;
        let has_role = |wave: &&Wave| (wave.roles.as_ref()).is_none_or(|r| r.contains(&self.role));
        let Some(wave) = owner.waves.iter().find(has_role) else {
            return Ok(None);
        };
        let (part, size) = match wave.leaders_apart {
            leaders @ 1.. if self.leads => ("leaders", leaders),
            leaders => ("", self.size.unwrap_or(wave.size).saturating_sub(leaders)),
        };
        Ok(Some(self.group(&owner.uid.0, &[&wave.name, part], size)))
    }

    /// Running gangs are found again by this name after an upgrade, so it must never change.
    fn group(&self, uid: &str, parts: &[&str], size: u32) -> DerivedGroup {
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
        DerivedGroup {
            name: name.trim_start_matches('-').into(),
            min_count: size.clamp(1, i32::MAX.unsigned_abs()),
        }
    }
}

/// Unlike the hashers of maps, it is the same in every release.
fn fnv1a<'a>(fields: impl Iterator<Item = &'a &'a str>) -> u64 {
    let bytes = fields.flat_map(|field| field.bytes().chain([0; 4]));
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}
