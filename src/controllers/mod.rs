//! Reconcilers: they keep children and status in step with Muster's custom resources.

pub mod workload;
