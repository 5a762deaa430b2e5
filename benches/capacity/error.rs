//! Why a run has no result.

use kube::runtime::watcher;
use muster::unstable::sandbox;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Sandbox(sandbox::Error),
    #[error("creating {name}")]
    Create {
        name: String,
        source: Box<kube::Error>,
    },
    #[error("listing the nodes")]
    ListNodes(#[source] Box<kube::Error>),
    #[error("watching")]
    Watch(#[source] Box<watcher::Error>),
    #[error("no result after {seconds} s. Muster's output ends:\n{log}")]
    Stalled { seconds: u64, log: String },
    #[error("the result is wrong: {0}")]
    Wrong(String),
}
