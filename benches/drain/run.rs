//! One contender drains one backlog.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use futures::{FutureExt, future};
use muster::unstable::api::{crds, with_causes};
use muster::unstable::sandbox::{ControlPlane, Options};

use crate::contender::{Contender, Scheduler};
use crate::error::Error;
use crate::observer::{self, Observer, Timeline};
use crate::workloads::Backlog;
use crate::{deferred, usage, verify, wire};

const SETUP_CONCURRENCY: usize = 32;
/// The share of one core under which the control plane counts as idle.
const IDLE: f64 = 0.08;

pub struct Measurement {
    pub pods_per_second: f64,
    pub control_plane_cpu_seconds: f64,
    /// Absent for bare bindings.
    pub scheduler: Option<SchedulerCost>,
}

#[derive(Clone, Copy)]
pub struct SchedulerCost {
    pub cpu_seconds: f64,
    pub peak_mib: f64,
    /// From the start of the process to its first binding.
    pub start_up_seconds: f64,
    /// From the last binding to the last event or status.
    pub deferred_seconds: f64,
    pub events_written: f64,
    pub events_dropped: Option<f64>,
}

/// Where etcd can keep its data in memory. A container's 64 MiB is too little.
pub fn tmpfs() -> Option<PathBuf> {
    let path = PathBuf::from("/dev/shm");
    let space = rustix::fs::statvfs(&path).ok()?;
    (space.f_bavail.saturating_mul(space.f_frsize) >= 1 << 30).then_some(path)
}

pub async fn measure(
    backlog: &Backlog,
    contender: Contender,
    bare_concurrency: usize,
) -> Result<Measurement, Error> {
    let options = Options {
        crds: crds::all(),
        parent_directory: tmpfs(),
        ..Options::default()
    };
    let plane = ControlPlane::start(options).await.map_err(Error::Sandbox)?;
    wire::post_all(&plane.client(), &backlog.objects, SETUP_CONCURRENCY).await?;
    let client = plane.client();
    let observer = Observer::open(&client).await?;
    let idle_watch = match contender.idle_watch() {
        Some(format) => observer::idle_watch(&client, format).await?.left_future(),
        None => std::future::pending().right_future(),
    };
    settle(&plane).await?;

    let cpu_before = control_plane_cpu(&plane)?;
    let drained = observer.until_drained(backlog);
    let (timeline, scheduler) = match contender.start(&plane).map_err(Error::Sandbox)? {
        Some(mut scheduler) => {
            let (timeline, cost) = follow(&plane, &mut scheduler, drained).await?;
            (timeline, Some(cost))
        }
        None => {
            let writes = wire::post_all(&client, &backlog.bare_writes, bare_concurrency);
            tokio::select! {
                done = future::try_join(drained, writes) => (done?.0, None),
                error = idle_watch => return Err(error),
            }
        }
    };
    let control_plane_cpu_seconds = control_plane_cpu(&plane)? - cpu_before;

    verify::all_bound_and_fitting(&client, backlog.pods).await?;
    if backlog.claims {
        verify::each_has_its_own_device(&client).await?;
    }
    let seconds = (timeline.done - timeline.first_write).as_secs_f64();
    Ok(Measurement {
        // The first write starts the clock, so one pod is not counted.
        pods_per_second: (backlog.pods - 1) as f64 / seconds,
        control_plane_cpu_seconds,
        scheduler,
    })
}

/// Follows a scheduler that has just started, until its last write.
async fn follow(
    plane: &ControlPlane,
    scheduler: &mut Scheduler,
    drained: impl Future<Output = Result<Timeline, Error>>,
) -> Result<(Timeline, SchedulerCost), Error> {
    let started = Instant::now();
    let Scheduler { process, metrics } = scheduler;
    let finished = async {
        let timeline = drained.await?;
        let deferred = deferred::wait(&plane.client(), metrics.as_ref()).await?;
        Ok::<_, Error>((timeline, deferred))
    };
    let exited = async {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            if let Err(error) = process.check_running() {
                return Error::Sandbox(error);
            }
        }
    };
    let finished = tokio::select! {
        finished = finished => finished,
        error = exited => return Err(error),
    };
    let (timeline, deferred) = finished.map_err(|error| Error::Scheduler {
        cause: with_causes(&error),
        log: process.log_tail(),
    })?;
    let cost = SchedulerCost {
        cpu_seconds: usage::cpu_seconds(process)?,
        peak_mib: usage::peak_mib(process)?,
        start_up_seconds: (timeline.first_binding - started).as_secs_f64(),
        deferred_seconds: (deferred.last_write - timeline.last_binding).as_secs_f64(),
        events_written: deferred.events_written,
        events_dropped: deferred.events_dropped,
    };
    Ok((timeline, cost))
}

/// Waits for two idle seconds in a row, so that no contender pays for the setup's aftermath.
async fn settle(plane: &ControlPlane) -> Result<(), Error> {
    let mut idle_seconds = 0;
    for _ in 0..120 {
        let before = control_plane_cpu(plane)?;
        tokio::time::sleep(Duration::from_secs(1)).await;
        let idle = control_plane_cpu(plane)? - before < IDLE;
        idle_seconds = if idle { idle_seconds + 1 } else { 0 };
        if idle_seconds == 2 {
            return Ok(());
        }
    }
    Err(Error::Restless("the control plane"))
}

fn control_plane_cpu(plane: &ControlPlane) -> Result<f64, Error> {
    plane.processes().iter().map(usage::cpu_seconds).sum()
}
