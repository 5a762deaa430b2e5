//! A control plane that is prepared once, and starts each run from that state.

use std::path::PathBuf;
use std::time::Duration;

use muster::unstable::api::crds;
use muster::unstable::sandbox::{ControlPlane, Options};

use crate::error::Error;
use crate::scene::Scene;
use crate::{objects, usage, wire};

/// The control plane is idle once it has used less than this share of a core for so long.
const IDLE: (f64, Duration) = (0.1, Duration::from_millis(700));

/// Where etcd can keep its data in memory. A container's 64 MiB is too little.
pub fn tmpfs() -> Option<PathBuf> {
    let path = PathBuf::from("/dev/shm");
    let space = rustix::fs::statvfs(&path).ok()?;
    (space.f_bavail.saturating_mul(space.f_frsize) >= 2 << 30).then_some(path)
}

/// Creates all that exists before a contender starts, and saves it.
pub async fn prepare(scene: &Scene) -> Result<ControlPlane, Error> {
    let options = Options {
        crds: crds::all(),
        parent_directory: tmpfs(),
        ..Options::default()
    };
    let mut plane = ControlPlane::start(options).await.map_err(Error::Sandbox)?;
    let client = plane.client();
    wire::post_all(&client, objects::cluster(scene)).await?;
    for batch in (scene.batches.iter()).filter(|batch| batch.pods.per_second.is_none()) {
        let referents = (batch.gangs()).flat_map(|members| objects::referents(batch, members));
        let pods = (0..batch.pods.count).map(|index| objects::member(scene, batch, index));
        wire::post_all(&client, referents.chain(pods)).await?;
    }
    plane.save().await.map_err(Error::Sandbox)?;
    Ok(plane)
}

/// Waits until no contender would pay for the start's aftermath.
pub async fn settle(plane: &ControlPlane) -> Result<(), Error> {
    let (share, period) = IDLE;
    for _ in 0..200 {
        let before = cpu_seconds(plane)?;
        tokio::time::sleep(period).await;
        if cpu_seconds(plane)? - before < share * period.as_secs_f64() {
            return Ok(());
        }
    }
    Err(Error::Restless("the control plane"))
}

pub fn cpu_seconds(plane: &ControlPlane) -> Result<f64, Error> {
    plane.processes().iter().map(usage::cpu_seconds).sum()
}
