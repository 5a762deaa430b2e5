//! Asks the real kube-scheduler for all the nodes that suit a pod.
//!
//! An extender is shown the nodes that have passed every built-in filter. This one refuses each by
//! name, so the pod's condition lists them, and nothing is bound that would change the next answer.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::process::Command;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use kube::Client;
use muster::unstable::sandbox::{ControlPlane, Process};
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use super::{Nodes, await_verdicts, refusal};
use crate::support::*;

pub const NAME: &str = "default-scheduler";
const SUITS: &str = "suits:";

#[derive(Debug)]
pub struct Verdict {
    pub nodes: Nodes,
    pub message: String,
}

pub struct Scheduler {
    process: Process,
    extender: JoinHandle<()>,
}

impl Scheduler {
    pub fn start(plane: &ControlPlane) -> Self {
        let listener = block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).unwrap();
        let config = json!({
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": plane.kubeconfig(), "qps": 1000, "burst": 1000},
            "leaderElection": {"leaderElect": false},
            "profiles": [{"schedulerName": NAME, "plugins": {"postFilter": {"disabled": [{"name": "*"}]}}}],
            "extenders": [{
                "urlPrefix": format!("http://{}", listener.local_addr().unwrap()),
                "filterVerb": "filter",
                "nodeCacheCapable": true,
                "httpTimeout": "1m",
            }],
        });
        let file = plane.directory().join("witnessed-scheduler.json");
        std::fs::write(&file, config.to_string()).unwrap();
        let mut command = Command::new(plane.binaries().kube_scheduler());
        command.arg("--secure-port=0").arg("--config").arg(file);
        block_on(async {
            Self {
                extender: tokio::spawn(serve(listener)),
                process: plane.spawn(command).unwrap(),
            }
        })
    }

    pub fn verdicts(&mut self, client: &Client, count: usize) -> BTreeMap<String, Verdict> {
        await_verdicts(client, (NAME, &mut self.process), count, |pod| {
            let (_, message) = refusal(pod)?;
            let named = message
                .split([' ', ',', '.'])
                .filter_map(|word| word.strip_prefix(SUITS));
            Some(Verdict {
                nodes: named.map(String::from).collect(),
                message: message.into(),
            })
        })
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        self.extender.abort();
    }
}

async fn serve(listener: TcpListener) {
    while let Ok((stream, _)) = listener.accept().await {
        let io = TokioIo::new(stream);
        tokio::spawn(http1::Builder::new().serve_connection(io, service_fn(refuse_each)));
    }
}

async fn refuse_each(request: Request<Incoming>) -> Result<Response<String>, Infallible> {
    let body = request.collect().await.unwrap().to_bytes();
    let asked: Value = serde_json::from_slice(&body).unwrap();
    let nodes = asked["NodeNames"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(Value::as_str);
    let failed = Value::from_iter(nodes.map(|node| (node, format!("{SUITS}{node}"))));
    Ok(Response::new(
        json!({"NodeNames": [], "FailedNodes": failed}).to_string(),
    ))
}
