//! Who schedules the pods.

use std::fmt;
use std::process::Command;

use clap::ValueEnum;
use kube::Client;
use muster::unstable::sandbox::{self, ControlPlane, Process, free_port};

use crate::wire::{JSON, PROTOBUF};

pub const KUBE_SCHEDULER_QPS: u32 = 5_000;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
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
    /// A client of its `/readyz` and `/metrics`.
    pub probes: Client,
}

impl Contender {
    /// The format of the pod watch that the benchmark reads on the contender's behalf.
    pub fn idle_watch(self) -> Option<&'static str> {
        match self {
            Self::BareJson => Some(JSON),
            Self::BareProtobuf => Some(PROTOBUF),
            Self::Muster | Self::KubeScheduler | Self::Bare => None,
        }
    }

    /// Bare bindings have no process: the benchmark sends them itself.
    pub fn start(self, plane: &ControlPlane) -> Result<Option<Scheduler>, sandbox::Error> {
        let port = free_port()?;
        let (process, scheme) = match self {
            Self::Bare | Self::BareJson | Self::BareProtobuf => return Ok(None),
            Self::KubeScheduler => (
                plane.start_kube_scheduler_with_metrics(KUBE_SCHEDULER_QPS, port)?,
                "https",
            ),
            Self::Muster => {
                let mut command = Command::new(env!("CARGO_BIN_EXE_muster"));
                command.args(["run", "--scheduler-name=default-scheduler"]);
                command.arg("--leader-elect=false");
                command.arg(format!("--listen=127.0.0.1:{port}"));
                command.arg("--kubeconfig").arg(plane.kubeconfig());
                (plane.spawn(command)?, "http")
            }
        };
        let mut config = plane.config();
        let url = format!("{scheme}://127.0.0.1:{port}").parse();
        config.cluster_url = url.expect("a loopback address makes a URL");
        config.auth_info = Default::default();
        config.default_retry = false;
        let probes = Client::try_from(config).expect("the control plane's client is like it");
        Ok(Some(Scheduler { process, probes }))
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.to_possible_value().expect("none is hidden");
        f.pad(value.get_name())
    }
}
