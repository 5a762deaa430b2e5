//! Wire types and CRDs, and their conversion to the model.

mod backoff;
pub(crate) mod booking;
pub mod crds;
mod errors;
pub mod names;
pub mod node_group;
pub mod placement;
pub mod pod_group;
pub mod protobuf;
pub mod provisioning_request;
pub(crate) use crate::model::quantity;
pub mod queue;
mod run;
mod schema;
pub(crate) mod start;
pub(crate) mod wire;
pub mod workload;
pub(crate) mod writes;

pub(crate) use backoff::with_backoff;
pub use errors::with_causes;
