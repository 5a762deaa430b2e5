//! One contender runs one case.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::Client;
use kube::core::ObjectList;
use muster::unstable::api::with_causes;
use muster::unstable::sandbox::ControlPlane;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::arrivals::Arrivals;
use crate::contender::{Contender, Scheduler};
use crate::error::Error;
use crate::figures::{self, Figures};
use crate::metrics::Metrics;
use crate::observer::{Observer, Seen, Tasks};
use crate::plugins::Extender;
use crate::protobuf::{self, PodList};
use crate::scene::Scene;
use crate::wire::{self, CLAIMS, PODS, PROTOBUF};
use crate::workload::{Case, Churn, Fate, Op, Plugin, Until};
use crate::{deferred, stage, usage, verify};

/// The watches keep the times, so this delays only the samples of CPU.
const TICK: Duration = Duration::from_millis(20);
const STALL: Duration = Duration::from_secs(60);
/// A churn pod that is younger than this when the clock stops need not have been dealt with.
const CHURN_GRACE: Duration = Duration::from_secs(2);

struct Run<'a> {
    plane: &'a ControlPlane,
    client: Client,
    scene: Arc<Scene>,
    contender: Contender,
    scheduler: Option<Scheduler>,
    observer: Observer,
    tasks: Tasks,
    started: Instant,
    writes_before: f64,
    /// The CPU seconds of the control plane and of the scheduler when the clock started.
    cpu_at_first_write: Option<[f64; 2]>,
    figures: Figures,
}

pub async fn measure(
    plane: &mut ControlPlane,
    case: &Case,
    scene: &Arc<Scene>,
    contender: Contender,
) -> Result<Figures, Error> {
    plane.restore().await.map_err(Error::Sandbox)?;
    let (client, mut tasks) = (plane.client(), Tasks::new());
    let observer = Observer::start(&client, scene, &mut tasks).await?;
    if let Some(format) = contender.idle_watch() {
        observer.watch_idly(&client, format, &mut tasks).await?;
    }
    let writes_before = writes(&client).await?;
    let extender = match case.plugins().contains(&Plugin::Extender) {
        true => Some(Extender::start(plane).await.map_err(Error::Sandbox)?),
        false => None,
    };
    stage::settle(plane).await?;
    let mut run = Run {
        started: Instant::now(),
        scheduler: contender
            .start(plane, case, extender.as_ref())
            .map_err(Error::Sandbox)?,
        plane,
        client,
        scene: scene.clone(),
        contender,
        observer,
        tasks,
        writes_before,
        cpu_at_first_write: None,
        figures: Figures::default(),
    };
    match (run.perform(case).await, run.scheduler) {
        (Ok(()), _) => Ok(run.figures),
        (Err(error), None) => Err(error),
        (Err(error), Some(scheduler)) => Err(Error::Scheduler {
            cause: with_causes(&error),
            log: scheduler.process.log_tail(),
        }),
    }
}

impl Run<'_> {
    async fn perform(&mut self, case: &Case) -> Result<(), Error> {
        self.await_ready().await?;
        let (ready, stop) = (Instant::now(), CancellationToken::new());
        let arrivals = Arrivals {
            client: self.plane.client(),
            scene: self.scene.clone(),
            observer: self.observer.clone(),
            bare: self.scheduler.is_none(),
        };
        for index in 0..self.scene.batches.len() {
            self.tasks.spawn(arrivals.clone().batch(index));
        }
        let churn = self.scene.churn.clone();
        if let Some(churn) = churn.clone() {
            self.tasks.spawn(arrivals.churn(churn, stop.clone()));
        }

        let limit = case.limit_seconds.map(Duration::from_secs);
        let drained = self.await_bound(limit).await?;
        let stopped = Instant::now();
        stop.cancel();
        let cpu = self.cpu_seconds()?;
        if let Some(churn) = &churn {
            self.judge_churn(churn, stopped - ready, drained).await?;
        }
        self.record_drain(cpu, (!drained).then_some(stopped))
            .await?;

        if drained && churn.is_some_and(|churn| churn.expect != Fate::Unschedulable) {
            // An arrival may still be on its way.
            tokio::time::sleep(Duration::from_millis(500)).await;
            let progress = |seen: &Seen| (seen.churn_bound, seen.churn_arrived);
            self.until("preemptors bound", None, progress).await?;
        }
        let quiet = Op::Wait {
            until: Until::Quiet,
        };
        if drained && case.ops.contains(&quiet) {
            self.await_quiet(stopped).await?;
        }
        if let Some(scheduler) = self.scheduler.as_mut() {
            let peak = usage::peak_mib(&scheduler.process)?;
            self.figures.add(figures::MEMORY, peak);
            scheduler.process.kill().await.map_err(Error::Sandbox)?;
        }
        self.tasks.shutdown().await;
        self.verify(case, drained).await
    }

    async fn await_ready(&mut self) -> Result<(), Error> {
        while let Some(Scheduler { probes, .. }) = &self.scheduler {
            match wire::get(probes, "/readyz", "*/*").await {
                Ok(_) => {
                    let took = self.started.elapsed().as_secs_f64();
                    self.figures.add(figures::START_UP, took);
                    break;
                }
                Err(error) if self.started.elapsed() > STALL => return Err(error),
                Err(_) => self.tick().await?,
            }
        }
        Ok(())
    }

    /// False if the limit comes first. Only Muster knows PodGroups.
    async fn await_bound(&mut self, limit: Option<Duration>) -> Result<bool, Error> {
        let deadline = limit.map(|limit| Instant::now() + limit);
        let pods = self.scene.measured_pods();
        let groups = match self.contender {
            Contender::Muster => self.scene.pod_groups(),
            _ => 0,
        };
        let bound = |seen: &Seen| (seen.bound.len(), pods);
        let scheduled = |seen: &Seen| (seen.scheduled_groups.len(), groups);
        Ok(self.until("pods bound", deadline, bound).await?
            && self.until("groups scheduled", deadline, scheduled).await?)
    }

    /// `progress` says how many of how many are done. False if the deadline comes first.
    async fn until(
        &mut self,
        what: &'static str,
        deadline: Option<Instant>,
        progress: impl Fn(&Seen) -> (usize, usize),
    ) -> Result<bool, Error> {
        let (mut before, mut moved) = (0, Instant::now());
        loop {
            let (done, total) = progress(&self.observer.seen());
            if done >= total || deadline.is_some_and(|deadline| deadline < Instant::now()) {
                return Ok(done >= total);
            }
            if done != before {
                (before, moved) = (done, Instant::now());
            } else if moved.elapsed() > STALL {
                return Err(Error::Stalled {
                    what,
                    done,
                    total,
                    seconds: STALL.as_secs(),
                });
            }
            self.tick().await?;
        }
    }

    async fn tick(&mut self) -> Result<(), Error> {
        tokio::time::sleep(TICK).await;
        while let Some(ended) = self.tasks.try_join_next() {
            ended.expect("a panic ends the benchmark")?;
        }
        if let Some(Scheduler { process, .. }) = &mut self.scheduler {
            process.check_running().map_err(Error::Sandbox)?;
        }
        if self.cpu_at_first_write.is_none() && self.observer.seen().first_write.is_some() {
            self.cpu_at_first_write = Some(self.cpu_seconds()?);
        }
        Ok(())
    }

    fn cpu_seconds(&self) -> Result<[f64; 2], Error> {
        let scheduler = self.scheduler.as_ref();
        let scheduler = scheduler.map_or(Ok(0.0), |s| usage::cpu_seconds(&s.process));
        Ok([stage::cpu_seconds(self.plane)?, scheduler?])
    }

    /// A contender must not get its rate by leaving the churn for later.
    async fn judge_churn(
        &mut self,
        churn: &Churn,
        lasted: Duration,
        drained: bool,
    ) -> Result<(), Error> {
        let (arrived, evicted) = {
            let seen = self.observer.seen();
            (seen.churn_arrived as f64, seen.evicted as f64)
        };
        let (served, how) = match (churn.expect, &self.scheduler) {
            (Fate::Victims(each), _) => (evicted / each.get() as f64, "had their victims evicted"),
            (Fate::Unschedulable, None) => (arrived, "arrived"),
            (Fate::Unschedulable, Some(scheduler)) => {
                let metrics = Metrics::of(&scheduler.probes).await?;
                let (attempts, pending) = (
                    "scheduler_schedule_attempts_total",
                    "scheduler_pending_pods",
                );
                let attempts = metrics.total_of(attempts, "result", &["unschedulable"]);
                // Attempts alone would count one pod many times.
                let unschedulable =
                    metrics.total_of(pending, "queue", &["unschedulable", "backoff"]);
                (attempts.min(unschedulable), "were tried")
            }
        };
        let rate = f64::from(churn.per_second.get());
        let due = (rate * lasted.saturating_sub(CHURN_GRACE).as_secs_f64()).floor();
        if arrived < due || (drained && served < due) {
            return Err(Error::Wrong(format!(
                "in {lasted:.1?} at {rate} a second, {arrived} pods arrived and {served:.0} {how}"
            )));
        }
        let per_second = served / lasted.as_secs_f64();
        self.figures.add(figures::CHURN, per_second);
        Ok(())
    }

    /// `cut` is when a run was cut short.
    async fn record_drain(&mut self, cpu: [f64; 2], cut: Option<Instant>) -> Result<(), Error> {
        let pods = (self.figures).add_timing(&self.scene, &self.observer.seen(), cut);
        if pods == 0.0 {
            return Ok(());
        }
        let writes = writes(&self.client).await? - self.writes_before;
        self.figures.add(figures::WRITES, writes / pods);
        let before = self.cpu_at_first_write.unwrap_or(cpu);
        let [server, own] = [0, 1].map(|at| (cpu[at] - before[at]) * 1e6 / pods);
        self.figures.add(figures::SERVER_CPU_PER_POD, server);
        if let Some(scheduler) = &self.scheduler {
            self.figures.add(figures::CPU_PER_POD, own);
            let metrics = Metrics::of(&scheduler.probes).await?;
            let planning = metrics.total("scheduler_scheduling_algorithm_duration_seconds_sum")?;
            self.figures.add(figures::PLANNING, planning * 1e6 / pods);
            self.figures.add_histograms(&metrics);
        }
        Ok(())
    }

    async fn await_quiet(&mut self, stopped: Instant) -> Result<(), Error> {
        let Some(Scheduler { process, probes }) = &self.scheduler else {
            return Ok(());
        };
        let muster = (self.contender == Contender::Muster).then_some(probes);
        let deferred = deferred::wait(&self.client, muster).await?;
        let late = (deferred.last_write - stopped).as_secs_f64();
        self.figures.add(figures::CPU, usage::cpu_seconds(process)?);
        self.figures.add(figures::LAST_WRITE, late);
        self.figures.add(figures::EVENTS, deferred.events_written);
        if let Some(dropped) = deferred.events_dropped {
            self.figures.add(figures::DROPPED, dropped);
        }
        Ok(())
    }

    async fn verify(&self, case: &Case, drained: bool) -> Result<(), Error> {
        let pods = wire::get(&self.client, PODS, PROTOBUF).await?;
        let pods = protobuf::unwrap::<PodList>(&pods).map_err(Error::decoding(PODS))?;
        let pods = pods.items.into_iter();
        let stored = (pods.map(|pod| (pod.metadata.name, pod.spec.node_name))).collect();
        verify::placement(&self.scene, &stored, drained).map_err(Error::Wrong)?;
        if !case.plugins().is_empty() {
            verify::digits(&stored).map_err(Error::Wrong)?;
        }
        if !drained {
            return Ok(());
        }
        if self.contender != Contender::KubeScheduler {
            verify::gangs(&self.scene, &stored).map_err(Error::Wrong)?;
        }
        let claims: ObjectList<Value> = wire::get_json(&self.client, CLAIMS).await?;
        verify::devices(&claims.items, &stored).map_err(Error::Wrong)
    }
}

/// How many writes the API server has answered.
async fn writes(client: &Client) -> Result<f64, Error> {
    let verbs = ["POST", "PUT", "PATCH", "APPLY", "DELETE"];
    let metrics = Metrics::of(client).await?;
    Ok(metrics.total_of("apiserver_request_total", "verb", &verbs))
}
