//! The ways to drain a backlog.

use std::fmt;
use std::process::Command;

use clap::ValueEnum;
use kube::{Client, Config};
use muster::unstable::api::names::MUSTER;
use muster::unstable::sandbox::{self, ControlPlane, Process, free_port};

pub const KUBE_SCHEDULER_QPS: u32 = 5_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Contender {
    /// `muster run`
    Muster,
    /// The real kube-scheduler, with its rate limit out of the way
    KubeScheduler,
    /// Bindings that were decided beforehand: the most that the API server takes
    Bare,
    /// The same, beside a watch on all pods in JSON, as Muster's is, whose bytes are thrown away
    BareJson,
    /// The same, beside such a watch in protobuf, as kube-scheduler's is
    BareProtobuf,
}

/// A contender's running process.
pub struct Scheduler {
    pub process: Process,
    /// A client of Muster's `--listen` address.
    pub metrics: Option<Client>,
}

impl Contender {
    pub fn scheduler_name(self) -> &'static str {
        match self {
            Self::KubeScheduler => "default-scheduler",
            _ => MUSTER,
        }
    }

    /// The format of the pod watch that the benchmark reads on the contender's behalf.
    pub fn idle_watch(self) -> Option<&'static str> {
        match self {
            Self::BareJson => Some("application/json"),
            Self::BareProtobuf => Some("application/vnd.kubernetes.protobuf"),
            Self::Muster | Self::KubeScheduler | Self::Bare => None,
        }
    }

    /// Bare bindings have no process: the benchmark sends them itself.
    pub fn start(self, plane: &ControlPlane) -> Result<Option<Scheduler>, sandbox::Error> {
        let (process, metrics) = match self {
            Self::Bare | Self::BareJson | Self::BareProtobuf => return Ok(None),
            Self::KubeScheduler => (plane.start_kube_scheduler(KUBE_SCHEDULER_QPS)?, None),
            Self::Muster => {
                let address = format!("127.0.0.1:{}", free_port()?);
                let metrics = plain_client(&address);
                let mut command = Command::new(env!("CARGO_BIN_EXE_muster"));
                command.args(["run", "--listen", &address, "--kubeconfig"]);
                command.arg(plane.kubeconfig());
                (plane.spawn(command)?, Some(metrics))
            }
        };
        Ok(Some(Scheduler { process, metrics }))
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Muster => "Muster",
            Self::KubeScheduler => "kube-scheduler",
            Self::Bare => "bare bindings",
            Self::BareJson => "bare, JSON",
            Self::BareProtobuf => "bare, protobuf",
        })
    }
}

fn plain_client(address: &str) -> Client {
    let url = format!("http://{address}").parse();
    let mut config = Config::new(url.expect("a loopback address makes a URL"));
    // With no roots of its own, a client would load the system's.
    config.root_cert = Some(Vec::new());
    Client::try_from(config).expect("plain HTTP needs no credentials")
}
