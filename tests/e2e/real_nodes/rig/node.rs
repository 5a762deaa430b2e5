//! A kubelet and containerd, in namespaces of their own.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU8, Ordering};

use kube::Api;
use kube::api::DeleteParams;
use muster::unstable::sandbox::Process;

use super::control_plane::{authority, kubeconfig, spawn};
use super::{CLUSTER, until};
use crate::support::*;

/// The key of the label and the taint that keep a node for one scenario.
pub const SCENARIO_KEY: &str = "example.com/scenario";

/// Dropping it stops the machine and deletes its Node, as a cloud does.
pub struct RealNode {
    pub name: String,
    /// The node's `/var/lib`.
    folder: PathBuf,
    machine: Mutex<Process>,
}

impl RealNode {
    /// Starts a node that only the pods of `scenario` can use, without waiting for it.
    pub(super) fn boot_for(scenario: &str, name: &str) -> Self {
        let flags = [
            format!("--node-labels={SCENARIO_KEY}={scenario}"),
            format!("--register-with-taints={SCENARIO_KEY}={scenario}:NoSchedule"),
        ];
        Self::boot(name, &["busybox"], &flags)
    }

    pub(super) fn boot(name: &str, images: &[&str], flags: &[String]) -> Self {
        // The last byte of the node's address. The gateway has 1.
        static NUMBER: AtomicU8 = AtomicU8::new(2);
        let kubelet = CLUSTER.binaries.kube_apiserver().with_file_name("kubelet");
        assert!(kubelet.exists(), "there is no {}", kubelet.display());

        let folder = Path::new("/run/nodes").join(name);
        for part in ["images", "kubelet"] {
            std::fs::create_dir_all(folder.join(part)).unwrap();
        }
        for image in images {
            let archive = format!("images/{image}.tar");
            std::fs::hard_link(Path::new("/run").join(&archive), folder.join(&archive)).unwrap();
        }
        std::fs::write(folder.join("kubelet/kubeconfig"), kubeconfig(Some(name))).unwrap();
        std::fs::copy(authority(), folder.join("kubelet/ca.crt")).unwrap();

        let mut command = Command::new(project_file("tests/real-nodes/node.sh"));
        command
            .args([name, &NUMBER.fetch_add(1, Ordering::Relaxed).to_string()])
            .args([&folder, &kubelet])
            .arg(&CLUSTER.feature_gates)
            .arg(format!("--provider-id={}", provider_id(name)))
            .args(flags);
        Self {
            name: name.to_owned(),
            folder,
            machine: Mutex::new(spawn(name, command)),
        }
    }

    /// Where the test finds what the node has under `/var/lib`.
    pub fn path(&self, path: &str) -> PathBuf {
        self.folder.join(path)
    }

    pub fn object(&self) -> Option<Node> {
        block_on(Api::<Node>::all(CLUSTER.client.clone()).get_opt(&self.name)).unwrap()
    }

    pub fn has_taint(&self, key: &str) -> bool {
        let taints = self.object().and_then(|node| node.spec?.taints);
        taints.iter().flatten().any(|taint| taint.key == key)
    }

    pub fn await_ready(&self) {
        until(&format!("node {} to be ready", self.name), || {
            self.machine.lock().unwrap().check_running().unwrap();
            self.object()?;
            // A node is born with this taint.
            (!self.has_taint("node.kubernetes.io/not-ready")).then_some(())
        });
    }

    /// Ends the kubelet and every container at once, and tells nobody.
    pub fn cut_power(&self) {
        block_on(self.machine.lock().unwrap().kill()).unwrap();
    }
}

impl Drop for RealNode {
    fn drop(&mut self) {
        // A failed scenario's report is to show its nodes.
        if !std::thread::panicking() {
            self.cut_power();
            let nodes = Api::<Node>::all(CLUSTER.client.clone());
            block_on(nodes.delete(&self.name, &DeleteParams::default())).unwrap();
        }
    }
}

pub(super) fn provider_id(node: &str) -> String {
    format!("namespaces://{node}")
}
