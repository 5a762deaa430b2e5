//! The offline driver: the scheduler's own engine, on objects from files or a copy of a cluster.

mod defaults;
mod expand;
mod extender_calls;
mod files;
mod json;
mod live;
mod outcome;
mod schema;
mod store;
#[cfg(test)]
mod tests;
mod tree;

use std::path::{Path, PathBuf};
use std::time::Duration;

use self::extender_calls::ExtenderCalls;
pub use self::outcome::Outcome;
use self::store::Store;
use crate::api::wire::WirePod;
use crate::engine::{Engine, Event, Object, Settings};
use crate::extensions::{ConnectError, Extenders};
use crate::model::{Name, Set, Time, Uid};
use crate::runtime::{Decision, DryRun, Snapshot, Unreadable, Watched};

/// A simulation ends when nothing has been placed for this much of the engine's time.
const QUIET: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}", path.display())]
    Read {
        path: PathBuf,
        source: std::io::Error,
    },
    /// Begins with the file and the line.
    #[error("{0}")]
    Input(String),
    #[error("the input holds no objects")]
    Empty,
    #[error(transparent)]
    Extender(ConnectError),
    #[error("cannot list {0} in all namespaces, as a simulation of the cluster must")]
    List(String, #[source] Box<kube::Error>),
}

impl From<Unreadable> for Error {
    fn from(Unreadable(problem): Unreadable) -> Self {
        Self::Input(problem)
    }
}

pub struct Simulation {
    watched: Vec<Watched>,
    store: Store,
    cluster_time: Option<Time>,
}

impl Simulation {
    /// `namespace` is for objects that name none.
    pub async fn new(namespace: &str) -> Self {
        let watched = Snapshot::watched().await;
        Self {
            store: Store::new(&watched, namespace),
            watched,
            cluster_time: None,
        }
    }

    pub async fn read_cluster(&mut self, client: &kube::Client) -> Result<(), Error> {
        self.cluster_time = Some(Time(jiff::Timestamp::now().as_millisecond()));
        live::read(client, &self.watched, &mut self.store).await
    }

    /// A file, a directory, or `-` for standard input. Returns how many objects it holds.
    pub fn read_path(&mut self, path: &Path, recursive: bool) -> Result<usize, Error> {
        let before = self.store.added;
        files::read(path, recursive, &mut self.store)?;
        Ok(self.store.added - before)
    }

    #[cfg(any(test, fuzzing))]
    pub fn read_bytes(&mut self, bytes: &[u8]) -> Result<(), Error> {
        files::read_stream("in.yaml", bytes, &mut self.store)
    }

    /// An object as the API server holds it, which needs no checking.
    pub fn add_stored(&mut self, object: &serde_json::Value) -> Result<(), Error> {
        self.store.add("the cluster", store::Manifest::new(object))
    }

    /// The kinds in the input that have no bearing on the result, each with its count.
    pub fn unused(&self) -> Vec<(Name, u32)> {
        self.store.unused()
    }

    pub async fn run(
        mut self,
        mut settings: Settings,
        extenders: Extenders,
    ) -> Result<Outcome, Error> {
        // Nobody waits beside a simulation, so no plan need yield.
        settings.planner.cycle_budget = u64::MAX;
        if self.store.added == 0 {
            return Err(Error::Empty);
        }
        expand::expand(&mut self.store)?;
        let admission = defaults::apply(&mut self.store)?;
        let now = self.store.date(self.cluster_time)?;
        let requests = self
            .store
            .new_ones("autoscaling.x-k8s.io", "ProvisioningRequest")?;
        let uid = |own: &store::Object| Uid(json::text(&own.value["metadata"]["uid"]).into());
        let mut new = Set::from_iter(requests.iter().map(uid));
        let extender_calls = ExtenderCalls::new(extenders, &self.store)?;
        let (snapshot, new_pods) = self.store.into_snapshot();

        let (mode, schedulers) = (settings.provisioning, settings.scheduler_names.clone());
        let (mut engine, mut dry_run) = (Engine::new(settings, now), DryRun::default());
        (snapshot.replay(mode, &schedulers, |event| dry_run.tell(&mut engine, event))).await?;
        for entry in new_pods {
            let refused = |cause| Error::Input(format!("{}: {cause}", entry.origin));
            let observed = (entry.decode::<WirePod>()?.admitted(&admission)).map_err(refused)?;
            new.extend(
                observed
                    .pod
                    .node
                    .is_none()
                    .then(|| observed.pod.uid.clone()),
            );
            dry_run.tell(&mut engine, Event::Applied(Object::Pod(Box::new(observed))));
        }

        let mut outcome = Outcome::default();
        play(
            &mut engine,
            &mut dry_run,
            &extender_calls,
            now,
            &mut outcome,
        )
        .await;
        outcome.finish(&engine, &dry_run, &new, &schedulers);
        Ok(outcome)
    }
}

async fn play(
    engine: &mut Engine,
    dry_run: &mut DryRun,
    extender_calls: &ExtenderCalls,
    mut now: Time,
    outcome: &mut Outcome,
) {
    let mut end = now + QUIET;
    while now <= end {
        engine.advance(now);
        while engine.attempt_next().is_some() {}
        if extender_calls.answer_all(engine).await {
            continue;
        }
        let Some(decisions) = dry_run.answer(engine, now) else {
            let Some(next) = engine.next_timer() else {
                return;
            };
            now = now.max(next);
            continue;
        };
        for decision in decisions {
            if matches!(decision, Decision::Bind { .. }) {
                end = now + QUIET;
            }
            outcome.record(decision);
        }
    }
}
