//! What can go wrong in a sandbox.

use std::io;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Duration;

use super::FindError;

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
    pub(super) fn api(action: impl Into<String>) -> impl FnOnce(kube::Error) -> Self {
        move |source| Self::Api {
            action: action.into(),
            source: Box::new(source),
        }
    }
}
