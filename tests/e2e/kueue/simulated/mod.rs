//! Plays Kueue for one ClusterQueue with one flavor, whose quota is of GPUs.
//!
//! It writes to Jobs, pods, PodTemplates and ProvisioningRequests as Kueue does, one write at a
//! time and in Kueue's order. Its Workloads are in memory, since Muster reads none.

mod integrations;
mod provisioning;

use std::cmp::Reverse;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use k8s_openapi::api::batch::v1::Job;
use kube::Api;
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::Value;

use self::integrations::Subject;
use super::manifests::Queues;
use super::rig::{Check, Kueue, Status, is_of};
use crate::capacity::prelude::*;

/// How often it looks whether a back-off has ended.
const TICK: Duration = Duration::from_millis(250);

struct PodSet {
    name: String,
    count: u64,
    template: Value,
}

struct Workload {
    name: String,
    priority: i64,
    pod_sets: Vec<PodSet>,
    status: Status,
    has_quota: bool,
    /// It keeps its quota until its job has stopped.
    evicted: bool,
    finished: bool,
    approved: bool,
    requeue_at: Option<Instant>,
    /// The request that made its check ready.
    request: Option<String>,
}

impl Workload {
    fn gpus(&self) -> u64 {
        let of = |set: &PodSet| {
            let limit = &set.template["spec"]["containers"][0]["resources"]["limits"][GPU];
            set.count * limit.as_str().unwrap().parse::<u64>().unwrap()
        };
        self.pod_sets.iter().map(of).sum()
    }

    /// Only a check that asked for a retry counts on. After a preemption, the numbers of the
    /// requests therefore start again.
    fn evict(&mut self) {
        let check = std::mem::take(&mut self.status.check);
        if check != Check::Pending {
            self.status.message = format!("Reset to Pending after eviction. Previously: {check:?}");
        }
        match check {
            Check::Pending => {}
            Check::Retry => self.status.retries += 1,
            Check::Ready | Check::Rejected => self.status.retries = 0,
        }
        (self.evicted, self.approved) = (true, false);
    }
}

#[derive(Clone)]
struct Apis {
    jobs: Api<Job>,
    pods: Api<Pod>,
    requests: Api<ProvisioningRequest>,
    templates: Api<PodTemplate>,
}

struct State {
    queues: Queues,
    workloads: Vec<Workload>,
}

enum Signal {
    Changed,
    Stop,
}

struct StandIn {
    state: Arc<Mutex<State>>,
    signals: mpsc::Sender<Signal>,
    watches: tokio::task::JoinHandle<()>,
    controller: Option<JoinHandle<()>>,
}

pub fn start(market: &mut Market) -> Box<dyn Kueue> {
    let apis = Apis {
        jobs: market.api(),
        pods: market.api(),
        requests: market.api(),
        templates: market.api(),
    };
    let state = Arc::new(Mutex::new(State {
        queues: Queues::example(),
        workloads: Vec::new(),
    }));
    let (signals, inbox) = mpsc::channel();
    let changes = stream::select_all([
        changes(apis.jobs.clone()),
        changes(apis.pods.clone()),
        changes(apis.requests.clone()),
    ]);
    let sender = signals.clone();
    let forward = changes.for_each(move |()| {
        let _ = sender.send(Signal::Changed);
        std::future::ready(())
    });
    let shared = Arc::clone(&state);
    Box::new(StandIn {
        state,
        signals,
        watches: block_on(async { tokio::runtime::Handle::current() }).spawn(forward),
        controller: Some(std::thread::spawn(move || run(&apis, &shared, &inbox))),
    })
}

fn changes<K>(api: Api<K>) -> stream::BoxStream<'static, ()>
where
    K: kube::Resource + Clone + std::fmt::Debug + serde::de::DeserializeOwned + Send + 'static,
{
    let events = watcher(api, watcher::Config::default()).default_backoff();
    events.map(drop).boxed()
}

fn run(apis: &Apis, state: &Mutex<State>, inbox: &mpsc::Receiver<Signal>) {
    loop {
        let signals = inbox.recv_timeout(TICK).into_iter().chain(inbox.try_iter());
        let signals = Vec::from_iter(signals);
        if signals.iter().any(|signal| matches!(signal, Signal::Stop)) {
            return;
        }
        let mut state = state.lock().unwrap();
        let is_due = |it: &Workload| it.requeue_at.is_some_and(|at| at <= Instant::now());
        if !signals.is_empty() || state.workloads.iter().any(is_due) {
            while state.reconcile(apis) {}
        }
    }
}

impl State {
    /// Returns whether a workload has moved on, which Kueue would hear of from its watch.
    fn reconcile(&mut self, apis: &Apis) -> bool {
        let before = self.summary();
        let subjects = Subject::list(apis);
        let requests = block_on(apis.requests.list(&Default::default())).unwrap();
        for subject in &subjects {
            let name = subject.workload_name();
            let Some(workload) = self.workloads.iter_mut().find(|it| it.name == name) else {
                self.workloads.extend(subject.new_workload(&self.queues));
                continue;
            };
            provisioning::reconcile(workload, &requests.items, &self.queues, apis);
            let is_approved = workload.approved || !self.queues.needs_approval();
            match workload.status.check {
                Check::Pending => {}
                // A check that goes back to Pending does not end an admission.
                Check::Ready => workload.status.admitted |= is_approved,
                Check::Retry => workload.evict(),
                Check::Rejected => {
                    workload.status.deactivated = true;
                    workload.evict();
                }
            }
            subject.reconcile(workload, &self.queues, apis);
        }
        self.reserve_quota();
        self.summary() != before
    }

    fn summary(&self) -> Vec<(Status, [bool; 3])> {
        let of = |it: &Workload| (it.status.clone(), [it.has_quota, it.evicted, it.finished]);
        self.workloads.iter().map(of).collect()
    }

    /// By priority, then age. A workload that lacks quota evicts those of lower priority.
    fn reserve_quota(&mut self) {
        self.workloads.sort_by_key(|it| Reverse(it.priority));
        for index in 0..self.workloads.len() {
            let holders = self.workloads.iter().filter(|it| it.has_quota);
            let used: u64 = holders.map(Workload::gpus).sum();
            let next = &mut self.workloads[index];
            next.requeue_at.take_if(|at| *at <= Instant::now());
            let is_over = next.finished || next.status.deactivated;
            if next.has_quota || is_over || next.requeue_at.is_some() {
                continue;
            }
            if used + next.gpus() <= self.queues.quota() {
                (next.has_quota, next.evicted) = (true, false);
                continue;
            }
            let priority = next.priority;
            let is_victim = |it: &&mut Workload| it.has_quota && it.priority < priority;
            let victims = self.workloads.iter_mut().filter(is_victim);
            victims.filter(|it| !it.evicted).for_each(Workload::evict);
        }
    }
}

impl StandIn {
    fn change(&self, edit: impl FnOnce(&mut State)) {
        edit(&mut self.state.lock().unwrap());
        self.signals.send(Signal::Changed).unwrap();
    }
}

impl Kueue for StandIn {
    fn configure(&self, _: &Market, queues: &Queues) {
        self.change(|state| state.queues = queues.clone());
    }

    fn mutate(&self, object: &mut Value) {
        integrations::mutate(object);
    }

    fn status(&self, job: &str) -> Option<Status> {
        let state = self.state.lock().unwrap();
        let workload = state.workloads.iter().find(|it| is_of(&it.name, job))?;
        Some(workload.status.clone())
    }

    fn approve(&self, _: &Market, job: &str) {
        self.change(|state| {
            let workload = state.workloads.iter_mut().find(|it| is_of(&it.name, job));
            workload.unwrap().approved = true;
        });
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.watches.abort();
        let _ = self.signals.send(Signal::Stop);
        let outcome = self.controller.take().unwrap().join();
        assert!(
            outcome.is_ok() || std::thread::panicking(),
            "the stand-in for Kueue panicked"
        );
    }
}
