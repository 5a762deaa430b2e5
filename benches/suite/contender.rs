//! Who schedules the pods.

use std::fmt;
use std::process::Command;

use clap::ValueEnum;
use kube::Client;
use muster::unstable::sandbox::{self, ControlPlane, Process, free_port};

use crate::plugins::{self, Extender};
use crate::wire::{JSON, PROTOBUF};
use crate::workload::{Case, Plugin};

pub const KUBE_SCHEDULER_QPS: u32 = 5_000;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Contender {
    /// `muster run`
    Muster,
    /// The real kube-scheduler, with its rate limit out of the way
    KubeScheduler,
    /// Bindings that were decided beforehand: the most that the API server takes
    Bare,
    /// The same, beside a watch on all pods in JSON, whose bytes are thrown away
    BareJson,
    /// The same, beside such a watch in protobuf, as Muster's and kube-scheduler's are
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

    /// Only Muster has every kind of plugin.
    pub fn can_run(self, case: &Case) -> bool {
        match self {
            Self::Muster => true,
            Self::KubeScheduler => matches!(case.plugins(), [] | [Plugin::Extender]),
            Self::Bare | Self::BareJson | Self::BareProtobuf => case.plugins().is_empty(),
        }
    }

    /// Bare bindings have no process: the benchmark sends them itself.
    pub fn start(
        self,
        plane: &ControlPlane,
        case: &Case,
        extender: Option<&Extender>,
    ) -> Result<Option<Scheduler>, sandbox::Error> {
        let port = free_port()?;
        let (process, scheme) = match self {
            Self::Bare | Self::BareJson | Self::BareProtobuf => return Ok(None),
            Self::KubeScheduler => (
                plane.start_kube_scheduler_with(
                    KUBE_SCHEDULER_QPS,
                    Some(port),
                    extender.map(Extender::for_kube_scheduler).as_slice(),
                )?,
                "https",
            ),
            Self::Muster => {
                let mut command = match case.plugins {
                    Some(_) => plugins::own_binary(),
                    None => Command::new(env!("CARGO_BIN_EXE_muster")),
                };
                command.args(["run", "--scheduler-name=default-scheduler"]);
                command.arg("--leader-elect=false");
                command.arg(format!("--listen=127.0.0.1:{port}"));
                command.arg("--kubeconfig").arg(plane.kubeconfig());
                if let Some(plugins) = &case.plugins {
                    let config = plugins::muster_config(plugins, extender);
                    command
                        .arg("--config")
                        .arg(plane.write("muster", "json", config)?);
                }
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
