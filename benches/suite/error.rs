//! Why a run has no result.

use std::io;
use std::path::PathBuf;

use muster::unstable::sandbox;

type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Workload(String),
    #[error(transparent)]
    Sandbox(sandbox::Error),
    #[error("requesting {path}")]
    Request {
        path: String,
        source: Box<kube::Error>,
    },
    #[error("{path} answered {status}: {answer}")]
    Refused {
        path: String,
        status: http::StatusCode,
        answer: String,
    },
    #[error("decoding {what}")]
    Decode { what: String, source: Cause },
    #[error("the watch of {path} reported {event}")]
    Watch { path: &'static str, event: String },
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
    #[error("/metrics has no {0}")]
    NoMetric(&'static str),
    #[error("reading {path} (this benchmark needs Linux)")]
    Proc { path: String, source: io::Error },
    #[error("using {}", path.display())]
    File { path: PathBuf, source: io::Error },
    #[error("the result is wrong: {0}")]
    Wrong(String),
}

impl Error {
    pub fn requesting(path: &str) -> impl FnOnce(kube::Error) -> Self {
        move |source| Self::Request {
            path: path.to_owned(),
            source: Box::new(source),
        }
    }

    pub fn decoding<E: Into<Cause>>(what: &str) -> impl FnOnce(E) -> Self {
        move |source| Self::Decode {
            what: what.to_owned(),
            source: source.into(),
        }
    }
}
