//! Creates the PodGroups of a Workload and sums up their status.
