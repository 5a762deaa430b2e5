//! A real control plane on loopback, with fake nodes and a fake kubelet.
//!
//! Nothing started here outlives this process, however it ends: see [`Process`].

mod binaries;
mod components;
mod control_plane;
mod credentials;
mod error;
mod kubelet;
mod node;
mod process;
mod scratch;
#[cfg(test)]
mod tests;
mod watchdog;

pub use binaries::{Binaries, FindError, KUBERNETES_VERSION};
pub use components::free_port;
pub use control_plane::{ControlPlane, Options};
pub use error::Error;
pub use kubelet::{FakeKubelet, PodEnd, RUN_SECONDS_ANNOTATION, end_pod};
pub use node::FakeNode;
pub use process::Process;
