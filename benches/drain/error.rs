//! Why a run has no result.

use std::io;

use muster::unstable::sandbox;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{pods} pods need at least {needed} nodes, not {nodes}")]
    TooFewNodes {
        pods: usize,
        needed: usize,
        nodes: usize,
    },
    #[error(transparent)]
    Sandbox(sandbox::Error),
    #[error("requesting {path}")]
    Request {
        path: String,
        source: Box<kube::Error>,
    },
    #[error("decoding the answer from {path}")]
    Decode {
        path: String,
        source: serde_json::Error,
    },
    #[error("watching {what}")]
    Watch {
        what: &'static str,
        source: io::Error,
    },
    #[error("nothing moved for {seconds} s, with {done} of {total} {what}")]
    Stalled {
        what: &'static str,
        done: usize,
        total: usize,
        seconds: u64,
    },
    #[error("{cause}. The scheduler's output ends:\n{log}")]
    Scheduler { cause: String, log: String },
    #[error("{0} never came to rest")]
    Restless(&'static str),
    #[error("Muster's /metrics has no {0}")]
    NoMetric(&'static str),
    #[error("reading {path} (this benchmark needs Linux)")]
    Proc { path: String, source: io::Error },
    #[error("the result is wrong: {0}")]
    Wrong(String),
}
