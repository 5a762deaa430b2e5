//! Buying, booking and giving back nodes. Start with [`market::Market`].

mod bookings;
mod busy_nodes;
mod choices;
mod clouds;
mod crashes;
mod devices;
mod exactly_once;
mod gangs;
mod limits;
mod market;
mod modes;
mod objects;
mod orders;
mod real_sizes;
mod replacements;
mod requests;
mod scale_down;
mod taints;
mod volumes;

pub mod prelude {
    pub use k8s_openapi::api::core::v1::PodTemplate;
    pub use muster::unstable::api::names::{BOOKED_TAINT, NODE_GROUP_LABEL, REMOVING_TAINT};
    pub use muster::unstable::api::node_group::NodeGroup;
    pub use muster::unstable::api::provisioning_request::ProvisioningRequest;

    pub use super::market::*;
    pub use super::objects::*;
    pub use crate::support::*;
}
