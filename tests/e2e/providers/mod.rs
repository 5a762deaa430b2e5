//! The providers, called directly, and the resources of capacity.
//!
//! [`FakeCloud`] and [`FakeMachines`] also serve tests of the whole of `muster run`.

mod cluster_api;
mod contract;
mod external_grpc;
mod fake_cloud;
mod fake_machines;
mod fake_node;
mod rig;
mod simulated;
mod validation;

use std::path::Path;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

pub use self::fake_cloud::{FakeCloud, Vendor};
pub use self::fake_machines::FakeMachines;
pub use self::fake_node::LATE_LABEL;

/// Reads one of upstream's own definitions, which the repository does not hold.
pub fn upstream_crd(file: &str) -> CustomResourceDefinition {
    let directory = std::env::var_os("MUSTER_UPSTREAM_CRDS")
        .expect("MUSTER_UPSTREAM_CRDS names a directory of upstream's CRDs");
    let path = Path::new(&directory).join(file);
    let yaml = std::fs::read_to_string(&path).unwrap_or_else(|e| panic!("reading {path:?}: {e}"));
    serde_saphyr::from_str(&yaml).unwrap()
}
