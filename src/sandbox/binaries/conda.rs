//! Installing from conda-forge.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::KUBERNETES_VERSION;
use super::progress::Progress;
use crate::sandbox::{Error, Process};

/// Has micromamba, mamba or conda create the environment `prefix`. All take the same arguments.
pub async fn install(program: &Path, prefix: &Path, log: &Path) -> Result<(), Error> {
    let mut command = Command::new(program);
    command
        .args(["create", "--yes", "--quiet", "--prefix"])
        .arg(prefix)
        .args(["--override-channels", "--channel", "conda-forge"])
        .arg(format!("kubernetes-server={KUBERNETES_VERSION}"))
        .arg(format!("kubernetes-client={KUBERNETES_VERSION}"))
        .arg("etcd");
    let mut progress = Progress::start(format!(
        "Installing Kubernetes {KUBERNETES_VERSION} and etcd from conda-forge with {}",
        program.display()
    ));
    let mut process = Process::spawn(command, log)?;
    loop {
        match tokio::time::timeout(Duration::from_millis(250), process.output()).await {
            Ok(output) => return output.map(drop),
            Err(_) => progress.tick(),
        }
    }
}
