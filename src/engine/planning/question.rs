//! What can be asked of the planner in the background, and how its answer is taken over.

use std::sync::Arc;

use crate::model::{NodeId, Trial};
use crate::planner::{Planner, Script};

/// It owns all that it needs besides the cluster, and is asked in a trial that has placed nothing yet.
pub trait Question: Send + 'static {
    type Answer: Clone + Send;

    fn answer(&self, planner: &mut Planner, trial: &mut Trial<'_>) -> Self::Answer;

    /// Whether an answer to the `earlier` one is an answer to this one.
    fn is_same(&self, earlier: &Self) -> bool;

    /// Makes the plan of an earlier answer in the trial. `None` if that plan no longer holds.
    fn adopt(
        &self,
        earlier: &Answered<Self>,
        planner: &Planner,
        trial: &mut Trial<'_>,
    ) -> Option<Self::Answer> {
        earlier.replay(planner, trial)
    }

    /// Whether the plan that has been adopted pays for room that has since come free.
    fn is_wasteful(_answer: &Self::Answer, _: &mut Planner, _: &Trial<'_>) -> bool {
        false
    }
}

pub struct Answered<Q: Question + ?Sized> {
    pub question: Box<Q>,
    pub scope: Option<Arc<[NodeId]>>,
    pub answer: Q::Answer,
    pub script: Script,
}

impl<Q: Question + ?Sized> Answered<Q> {
    pub fn replay(&self, planner: &Planner, trial: &mut Trial<'_>) -> Option<Q::Answer> {
        (planner.replay(trial, &self.script)).map(|()| self.answer.clone())
    }
}

/// A question whose answer follows from one value.
pub struct About<S, A> {
    /// Tells apart the questions of one cycle that have the same subject.
    pub topic: &'static str,
    pub subject: S,
    pub work: fn(&mut Planner, &mut Trial<'_>, &S) -> A,
}

impl<S: PartialEq + Send + 'static, A: Clone + Send + 'static> Question for About<S, A> {
    type Answer = A;

    fn answer(&self, planner: &mut Planner, trial: &mut Trial<'_>) -> A {
        (self.work)(planner, trial, &self.subject)
    }

    fn is_same(&self, earlier: &Self) -> bool {
        (self.topic, &self.subject) == (earlier.topic, &earlier.subject)
    }
}

/// A part of a subject that counts as the state of the cluster does: a change of it makes an answer
/// stale, and does not make another question.
#[derive(Clone)]
pub struct Circumstance<T>(pub T);

impl<T> PartialEq for Circumstance<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}
