//! The cluster as plain data. Nothing here does I/O, reads a clock or decides anything.

mod budget;
mod cluster;
mod collections;
mod devices;
mod dialect;
mod fleet;
mod group;
mod hold;
mod ids;
mod images;
mod journal;
mod labels;
mod node;
mod node_group;
mod owner;
mod peers;
mod pod;
mod ports;
pub mod quantity;
mod request;
mod resources;
mod shape;
mod taints;
mod time;
mod topology;
mod treatment;
mod trial;
mod volumes;
mod wait;

pub use budget::DisruptionBudget;
pub use cluster::{Cluster, Site};
pub use collections::{Map, OrderedMap, OrderedSet, Set, Tally};
pub use devices::*;
pub use dialect::Dialect;
pub use fleet::{Fleet, FleetChange, Instance, InstanceState, NodeTemplate, Price, ProviderError};
pub use group::{Counts, Disruption, Group, GroupReport, Job, Phase, RoleOf, RunRecord};
pub use hold::{Hold, HoldId, Holder};
pub use ids::{GangId, Name, NodeId, ObjectKey, Uid};
pub use images::{ImageId, ImageSpread, Images};
pub use journal::Version;
pub use labels::{Labels, NodeTerm, Operator, Requirement};
pub use node::{Blueprint, NodeMarks, NodeSpec, NodeView, Stage, Usage};
pub use node_group::{Backoff, Ledger, NODE_GROUP_LABEL, NodeGroup, NodeGroupReport, OrderRecord};
pub use owner::{DerivedGroup, Lineage, Owner, OwnerKey, OwnerKind, OwnerUnknown, Wave};
pub use peers::{Namespaces, Peer, PeerTerms, PodTerm, Presence, Spread};
pub use pod::{Notice, ObservedPod, Pod, PodPhase, StartRecord};
pub use ports::HostPort;
pub use request::{
    Acceptor, BookedPlace, BookingRecord, Copied, Ending, Origin, PodSet, Provisioned, Request,
    RequestClass, RequestReport, StoredRequest, Template,
};
pub use resources::{Amount, CPU, MEMORY, PODS, Resources};
pub use shape::{HOSTNAME_LABEL, Shape, ShapeRef, Shapes};
pub use taints::{Taint, TaintEffect, Toleration};
pub use time::Time;
pub use topology::{Closest, Level, Topology};
pub use treatment::{Advice, Class, Treatment};
pub use trial::{Checkpoint, Occupant, Trial};
pub use volumes::*;
pub use wait::{Blocker, Diagnosis, Rejection, Shortfall, Wait};
