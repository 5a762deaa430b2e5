//! The few fields of Kubernetes objects that matter, and their conversion to the model.
//!
//! All other fields are skipped while decoding, so whole objects never exist in memory.

mod constraints;
mod group;
mod job;
mod meta;
mod node;
mod pod;
mod requests;
mod selectors;
#[cfg(test)]
mod tests;

pub use constraints::taint_effect;
pub use group::WireGroup;
pub use job::{WireJob, WirePriorityClass};
pub use meta::Meta;
pub use node::WireNode;
pub use pod::WirePod;
