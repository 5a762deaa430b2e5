//! Pod groups: what they ask for, and what is reported on them.

use super::{Condition, Name, ObjectKey, Owner, RequestClass, Shortfall, Time, Topology, Uid};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Group {
    pub key: ObjectKey,
    pub uid: Uid,
    pub generation: i64,
    pub created: Time,
    /// At least 1, which is also the minimum of a `basic` group.
    pub min_count: u32,
    pub basic: bool,
    pub priority_class: Option<Name>,
    /// The class of the requests that it makes when it does not fit. `None` if it makes none.
    pub provisioning: Option<RequestClass>,
    /// The claims that it makes from templates: each entry's name, and its template's.
    pub claim_templates: Vec<(Name, Name)>,
    /// The run as its stored status has it.
    pub stored_run: RunRecord,
    /// The `apiVersion` of a group in a [`Dialect`](super::Dialect).
    pub foreign_version: Option<Name>,
    /// The fewest members of each task that the gang starts with.
    pub tasks: Vec<(Name, u32)>,
    /// The fields with a hard constraint that Muster cannot evaluate.
    pub unsupported: Vec<&'static str>,
    pub topology: Topology,
    pub role: Option<RoleOf>,
    pub disruption: Disruption,
    pub never_preempts: bool,
}

impl Group {
    /// Whom its requests are for: itself by its UID, or its workload's roles by `w.` and that name.
    pub fn buyer(&self) -> Uid {
        match &self.role {
            Some(role) => Uid(format!("w.{}", role.workload).into()),
            None => self.uid.clone(),
        }
    }
}

/// Makes a group start together with the others in its namespace that name the same workload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RoleOf {
    pub workload: Name,
    /// How many of those groups must start together.
    pub min_groups: u32,
}

/// How a group's members may be preempted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Disruption {
    /// Singly down to the minimum. One more takes all.
    #[default]
    AboveMinimum,
    Single,
    All,
}

/// What must survive a restart of a group's current run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RunRecord {
    /// From 1; 0 where nothing is stored.
    pub number: u32,
    /// The run's minimum, where it is lower than the group's.
    pub minimum: Option<u32>,
    /// Members that succeeded in this run, deleted ones too.
    pub succeeded: u32,
    pub succeeded_deleted: u32,
    /// The number of the latest start, if the gang has been whole since.
    pub whole_start: Option<u32>,
    /// Starts that were rolled back since the gang was last whole.
    pub rollbacks: u32,
}

/// A Job, for the size of its last wave.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Job {
    pub uid: Uid,
    /// Its remaining completions, once it has had a success.
    pub remaining: Option<u32>,
    /// What its pods derive their gang from.
    pub owner: Option<Box<Owner>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Waiting,
    Unschedulable,
    Preempting,
    Provisioning,
    AttachingDevices,
    Binding,
    Scheduled,
    Finished,
}

/// Members by state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub pending: u32,
    pub held: u32,
    pub bound: u32,
    pub terminating: u32,
    pub succeeded: u32,
    pub failed: u32,
}

/// The status that a group should show.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupReport {
    pub key: ObjectKey,
    pub uid: Uid,
    pub generation: i64,
    pub foreign_version: Option<Name>,
    pub phase: Phase,
    pub counts: Counts,
    pub run: RunRecord,
    pub waiting: Option<Condition>,
    /// The figures behind `waiting`, where room is what is short.
    pub shortfall: Option<Shortfall>,
    /// The instance that reports, if the cluster is split into pools.
    pub instance: Option<Name>,
}
