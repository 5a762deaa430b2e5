//! Runs the plans that are too long for a scheduling cycle, each on a thread of its own.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::mpsc;
use tracing::debug;

use super::metrics::Metrics;
use crate::engine::{PlanningJob, PlanningResult};

type Outcome = std::thread::Result<PlanningResult>;

pub struct PlanningJobs {
    metrics: Arc<Metrics>,
    done: mpsc::UnboundedSender<Outcome>,
    results: mpsc::UnboundedReceiver<Outcome>,
}

impl PlanningJobs {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        let (done, results) = mpsc::unbounded_channel();
        Self {
            metrics,
            done,
            results,
        }
    }

    pub fn start(&self, job: PlanningJob) {
        let (metrics, done) = (self.metrics.clone(), self.done.clone());
        tokio::task::spawn_blocking(move || {
            let (began, namespace) = (Instant::now(), job.namespace().clone());
            let outcome = catch_unwind(AssertUnwindSafe(|| job.run()));
            if let Ok(result) = &outcome {
                let (steps, answered) = (result.steps(), result.is_answered());
                debug!(%namespace, steps, answered, took = ?began.elapsed(), "planned in the background");
            }
            metrics
                .background_planning
                .inc_by(began.elapsed().as_secs_f64());
            let _ = done.send(outcome);
        });
    }

    pub async fn next(&mut self) -> Option<PlanningResult> {
        self.results.recv().await.map(unwrap)
    }

    pub fn try_next(&mut self) -> Option<PlanningResult> {
        self.results.try_recv().ok().map(unwrap)
    }
}

/// A panic ends the engine as it would have on the engine's own thread, since its lane would stay taken.
fn unwrap(outcome: Outcome) -> PlanningResult {
    outcome.unwrap_or_else(|panic| resume_unwind(panic))
}
