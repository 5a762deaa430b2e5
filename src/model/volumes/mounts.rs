//! The volumes of a pod that bear on where it runs, and what a trial picks for them.

use std::sync::Arc;

use super::{Handle, StorageCapacity, Volume, VolumeRequest, Zone};
use crate::model::{Amount, Name, NodeTerm, ObjectKey};

/// The watch reports claims by name. For a pending pod the engine *resolves* them into the later
/// fields, and keeps the names only of those that other pods use too. Pods whose own claims are alike
/// thus share a shape.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mounts {
    /// Without repeats.
    pub claims: Vec<ObjectKey>,
    pub disks: Vec<Disk>,
    /// Those of `claims` that are made for the pod, which must own them.
    pub ephemeral: Vec<ObjectKey>,
    /// In a template, what the claims that will be made for each pod ask for.
    pub templates: Vec<VolumeRequest>,

    /// The driver of each volume that no other pod uses.
    pub own: Vec<Name>,
    /// Those of `claims` that only one pod may use.
    pub exclusive: Vec<ObjectKey>,
    /// For each bound volume, the terms of which one must match.
    pub nodes: Vec<Vec<NodeTerm>>,
    pub zones: Vec<Zone>,
    /// Likewise for each claim that is being bound.
    pub promised_nodes: Vec<Vec<NodeTerm>>,
    pub needs: Vec<VolumeNeed>,
}

/// A disk that a pod names in its own spec.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Disk {
    pub kind: DiskKind,
    pub id: Name,
    pub read_only: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DiskKind {
    Ebs,
    Gce,
    Azure,
    Cinder,
    Portworx,
    Iscsi,
    Rbd { pool: Name, monitors: Vec<Name> },
}

impl DiskKind {
    /// The CSI driver that has taken over from Kubernetes' own.
    pub fn driver(&self) -> Option<Name> {
        Some(Name::new_static(match self {
            Self::Ebs => "ebs.csi.aws.com",
            Self::Gce => "pd.csi.storage.gke.io",
            Self::Azure => "disk.csi.azure.com",
            Self::Cinder => "cinder.csi.openstack.org",
            Self::Portworx => "pxd.portworx.com",
            Self::Iscsi | Self::Rbd { .. } => return None,
        }))
    }
}

impl Disk {
    pub fn handle(&self) -> Option<Handle> {
        Some(Handle {
            driver: self.kind.driver()?,
            id: self.id.clone(),
        })
    }

    /// Whether two pods on one node cannot have the two.
    pub fn conflicts_with(&self, other: &Disk) -> bool {
        use DiskKind::{Ebs, Gce, Iscsi, Rbd};
        let is_written = !(self.read_only && other.read_only);
        self.id == other.id
            && match (&self.kind, &other.kind) {
                (Ebs, Ebs) => true,
                (Gce, Gce) | (Iscsi, Iscsi) => is_written,
                (
                    Rbd { pool, monitors },
                    Rbd {
                        pool: their_pool,
                        monitors: theirs,
                    },
                ) => {
                    is_written
                        && pool == their_pool
                        && monitors.iter().any(|own| theirs.contains(own))
                }
                _ => false,
            }
    }
}

/// A claim that waits for its first consumer, and has no volume in prospect yet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct VolumeNeed {
    pub request: VolumeRequest,
    /// `None` if only a volume that exists will do.
    pub provisioner: Option<Provisioner>,
    pub shared: Option<SharedClaim>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Provisioner {
    /// Where it may make a volume. `None` is every node.
    pub nodes: Option<Vec<NodeTerm>>,
    /// Whether it publishes CSIStorageCapacity objects, and can make nothing without one.
    pub tracks_capacity: bool,
}

/// A claim that several pods name, so that they must be given one volume.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SharedClaim {
    pub key: ObjectKey,
    /// Whether its access modes keep them all on one node.
    pub one_node: bool,
}

/// The volume for one need of one placed pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VolumePick {
    /// Which of its trial's placements it belongs to.
    pub placement: usize,
    /// Which of its shape's needs it meets.
    pub need: usize,
    /// `None` if an earlier pod's pick for the same claim has it.
    pub source: Option<Source>,
}

impl VolumePick {
    /// Whether it has something that another claim could have had.
    pub fn is_scarce(&self) -> bool {
        !matches!(self.source, None | Some(Source::New(None)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Existing(Arc<Volume>),
    /// To be provisioned. Where capacity is tracked, out of which and at what size.
    New(Option<(Arc<StorageCapacity>, Amount)>),
}
