//! Takes a control plane back to an earlier state, in far less time than making that state again.

use std::path::Path;
use std::process::Command;

use super::{ControlPlane, await_etcd};
use crate::sandbox::{Error, components};

const SAVED: &str = "etcd-saved";

impl ControlPlane {
    /// Stops the control plane and keeps all that it stores, for [`Self::restore`].
    pub async fn save(&mut self) -> Result<(), Error> {
        self.stop().await?;
        self.copy(components::ETCD_DATA, SAVED).await
    }

    /// Starts a new etcd and API server on what was saved. A controller manager stays stopped.
    pub async fn restore(&mut self) -> Result<(), Error> {
        self.stop().await?;
        self.copy(SAVED, components::ETCD_DATA).await?;
        let command = components::etcd(&self.binaries, self.directory(), self.etcd_port);
        let mut etcd = self.spawn(command)?;
        await_etcd(&mut etcd).await?;
        self.processes.pop();
        self.processes.push(etcd);
        self.restart_api_server(&[]).await
    }

    /// etcd comes last, and gets the time to close its files.
    async fn stop(&mut self) -> Result<(), Error> {
        if let Some((etcd, clients)) = self.processes.split_last_mut() {
            for client in clients {
                client.kill().await?;
            }
            etcd.terminate().await?;
        }
        Ok(())
    }

    async fn copy(&self, from: &str, to: &str) -> Result<(), Error> {
        let [from, to] = [from, to].map(|name| self.directory().join(name));
        remove(&to)?;
        let mut copy = Command::new("cp");
        copy.arg("-R").arg(from).arg(to);
        self.spawn(copy)?.output().await.map(drop)
    }
}

fn remove(directory: &Path) -> Result<(), Error> {
    match std::fs::remove_dir_all(directory) {
        Err(source) if source.kind() != std::io::ErrorKind::NotFound => Err(Error::Write {
            path: directory.into(),
            source,
        }),
        _ => Ok(()),
    }
}
