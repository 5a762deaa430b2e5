//! One question with a snapshot to answer it on, for the driver to run wherever it likes.

use std::any::Any;

use super::Asker;
use super::question::{Answered, Question};
use crate::model::{Cluster, Name, Trial};
use crate::planner::{Faults, Meter, Planner, Script};

/// An [`Answered`] of some question.
pub type AnyAnswered = Box<dyn Any + Send>;

type Work = Box<dyn FnOnce(&mut Planner, &mut Trial<'_>) -> AnyAnswered + Send>;

/// Each runs one job at a time, so that short plans never wait for long ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Other work is held back until the plan is made.
    Protected,
    FirstTry,
    LaterTry,
}

/// Whom a job is for.
pub struct Ticket {
    pub serial: u64,
    pub asker: Asker,
    pub namespace: Name,
    pub lane: Lane,
}

/// It shares no state with the engine. Its result must be given to `Engine::planning_done`.
pub struct PlanningJob {
    ticket: Ticket,
    planner: Planner,
    snapshot: Cluster,
    work: Work,
}

pub struct PlanningResult {
    pub(super) ticket: Ticket,
    /// `None` if the job was stopped.
    pub(super) answered: Option<AnyAnswered>,
    pub(super) faults: Faults,
    pub(super) steps: u64,
}

impl PlanningJob {
    pub(super) fn new<Q: Question>(
        ticket: Ticket,
        (planner, trial): (&Planner, &Trial<'_>),
        question: Q,
    ) -> Self {
        let (scope, version) = (trial.scope.clone(), trial.version());
        let work = move |planner: &mut Planner, trial: &mut Trial<'_>| -> AnyAnswered {
            trial.scope.clone_from(&scope);
            Box::new(Answered {
                answer: question.answer(planner, trial),
                script: Script::of(trial, version),
                question: Box::new(question),
                scope,
            })
        };
        Self {
            ticket,
            planner: planner.fork(),
            snapshot: Cluster::clone(trial),
            work: Box::new(work),
        }
    }

    pub fn namespace(&self) -> &Name {
        &self.ticket.namespace
    }

    pub(super) fn meter(&self) -> Meter {
        self.planner.meter().clone()
    }

    pub fn run(mut self) -> PlanningResult {
        let meter = self.meter();
        let work = || (self.work)(&mut self.planner, &mut self.snapshot.trial());
        PlanningResult {
            answered: meter.within(u64::MAX, work),
            ticket: self.ticket,
            faults: self.planner.framework().profiles().faults(),
            steps: meter.spent(),
        }
    }
}

impl PlanningResult {
    pub fn is_answered(&self) -> bool {
        self.answered.is_some()
    }

    /// How much work it took.
    pub fn steps(&self) -> u64 {
        self.steps
    }
}
