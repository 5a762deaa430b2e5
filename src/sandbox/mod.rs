//! A real control plane on loopback, with fake nodes, kubelet and device driver.
//!
//! Nothing started here outlives this process, however it ends: see [`Process`].

mod binaries;
mod components;
mod control_plane;
mod credentials;
mod device_driver;
mod kubelet;
mod node;
mod process;
mod scratch;
mod slice;
#[cfg(test)]
mod tests;
mod watchdog;

use std::io;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Duration;

pub use binaries::{Binaries, FindError, KUBERNETES_VERSION};
pub use components::free_port;
pub use control_plane::{ControlPlane, Options};
pub use device_driver::{Attach, FakeDeviceDriver, report_devices};
pub use kubelet::{
    FakeKubelet, PodEnd, RUN_SECONDS_ANNOTATION, SHUTDOWN_SECONDS_ANNOTATION, end_pod,
};
pub use node::FakeNode;
pub use process::Process;
pub use slice::{ATTACH_FAILED, ATTACHED, FAKE_DRIVER, FakeSlice, fake_device_class};

/// A step of the sandbox that failed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages are the documentation")]
pub enum Error {
    #[error(transparent)]
    Binaries(FindError),
    #[error("creating a directory in {}", parent.display())]
    CreateDirectory { parent: PathBuf, source: io::Error },
    #[error("writing {}", path.display())]
    Write { path: PathBuf, source: io::Error },
    #[error("making keys and certificates")]
    Certificates(#[source] rcgen::Error),
    #[error("the system has no source of random numbers")]
    Random,
    #[error("finding a free port on loopback")]
    FreePort(#[source] io::Error),
    #[error("starting {program}")]
    Spawn { program: String, source: io::Error },
    #[error("checking on {program}")]
    Wait { program: String, source: io::Error },
    #[error("signalling {program}")]
    Signal { program: String, source: io::Error },
    #[error("{program} ended ({status}). Its output ends:\n{log}")]
    Exited {
        program: String,
        status: ExitStatus,
        log: String,
    },
    #[error("{program} was not {state} after {} s. Its output ends:\n{log}", waited.as_secs())]
    TimedOut {
        program: String,
        state: &'static str,
        waited: Duration,
        log: String,
    },
    #[error("loading the sandbox's kubeconfig")]
    Kubeconfig(#[source] Box<kube::config::KubeconfigError>),
    #[error("{action}")]
    Api {
        action: String,
        source: Box<kube::Error>,
    },
    #[error("a fake device does not match the API's schema")]
    Device(#[source] serde_json::Error),
    #[error("ResourceClaim {namespace}/{name} has no device with binding conditions")]
    NothingToAttach { namespace: String, name: String },
    #[error("the API server issued no token for ServiceAccount {namespace}/{name}")]
    NoToken { namespace: String, name: String },
}

impl Error {
    /// For `map_err`: names the request that failed.
    fn api(action: impl Into<String>) -> impl FnOnce(kube::Error) -> Self {
        move |source| Self::Api {
            action: action.into(),
            source: Box::new(source),
        }
    }
}
