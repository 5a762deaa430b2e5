//! The Workload resource.
