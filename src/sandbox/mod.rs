//! A real control plane on loopback, with fake nodes, kubelet and device driver.
//!
//! Nothing started here outlives this process, however it ends: see [`Process`].

mod binaries;
mod components;
mod control_plane;
mod credentials;
mod device_driver;
mod error;
mod kubelet;
mod node;
mod process;
mod scratch;
mod slice;
#[cfg(test)]
mod tests;
mod watchdog;

pub use binaries::{Binaries, FindError, KUBERNETES_VERSION};
pub use components::free_port;
pub use control_plane::{ControlPlane, Options};
pub use device_driver::{Attach, FakeDeviceDriver, report_devices};
pub use error::Error;
pub use kubelet::{
    FakeKubelet, PodEnd, RUN_SECONDS_ANNOTATION, SHUTDOWN_SECONDS_ANNOTATION, end_pod,
};
pub use node::FakeNode;
pub use process::Process;
pub use slice::{ATTACH_FAILED, ATTACHED, FAKE_DRIVER, FakeSlice, fake_device_class};
