//! Wire types and CRDs, and their conversion to the model.

pub mod crds;
mod errors;
pub mod names;
pub mod pod_group;
pub mod workload;

pub use errors::with_causes;
