//! Bounds the work of each scheduling cycle, and carries on in the background what needs more.
//!
//! A cycle puts its questions to the planner through [`Planning::ask`], and they share one budget. The
//! question that overruns it *yields*: the cycle ends having changed nothing, and the question becomes a
//! job on a snapshot. When that is answered the cycle runs again, and takes the answer over. A plan is
//! then checked move by move. A "no" stands as of its snapshot, and is followed by another cycle if
//! anything has happened since that could change it.
//!
//! Whoever has yielded is in exactly one [`Stage`], and leaves each without help from outside.

mod asking;
mod job;
mod line;
mod question;

use std::collections::BTreeMap;
use std::time::Duration;

pub use job::{PlanningJob, PlanningResult};
pub use question::{About, Answered, Circumstance, Question};

use self::job::{AnyAnswered, Lane};
use self::line::Line;
use super::context::{Change, Ctx, Timer};
use super::scheduling_queue::{Position, Urgency};
use crate::model::{GangId, Map, Name, OrderedSet, Schedulable, Tally, Time};
use crate::planner::{Meter, Planner, QueuedGang};

/// On top of its budget a cycle may look at each node and place each member once, up to so many budgets.
const STEPS_PER_NODE: usize = 3;
const STEPS_PER_MEMBER: usize = 16;
const MAX_EXTRA_BUDGETS: u64 = 5;
/// While a namespace has a plan in the background or is in debt, its cycles get the budget divided by this.
const CROWDED: u64 = 16;
/// A cycle that finds no room puts its namespace in debt for so long for each step beyond that share. That
/// is about ten times what the step took, so gangs that are retried without end cannot fill the engine's time.
const DEBT_PER_STEP: Duration = Duration::from_micros(1);
/// What a cycle costs that asks nothing.
const CYCLE_STEPS: u64 = 100;
/// An answer that was out of date when it came is followed by another cycle after this long.
const REST_AFTER_STALE_ANSWER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Asker {
    Queued(Schedulable),
    /// A scale-up demand, by its serial.
    Demand(u64),
}

/// Whose cycle it is.
pub struct Standing {
    pub asker: Asker,
    pub namespace: Name,
    /// `None` for a demand.
    pub queued: Option<(Position, QueuedGang)>,
    /// The other roles of a gang set.
    pub fellows: Vec<GangId>,
    /// How many pods exist for it to place.
    pub members: usize,
}

#[derive(Default)]
pub struct Planning {
    turn: Option<Turn>,
    yielded: Map<Asker, Yielded>,
    by_namespace: Tally<Name>,
    /// Until when each namespace is in debt.
    debts: Map<Name, Time>,
    /// By lane.
    lines: [Line<(Option<Position>, Asker)>; 3],
    /// By lane, the meter of its latest job, and the steps that this may take if others wait.
    shares: [Option<(Meter, u64)>; 3],
    /// Those that have been told to run their cycle again.
    expected: OrderedSet<Asker>,
    jobs: Vec<PlanningJob>,
    jobs_made: u64,
    /// For each running job that is protected, the last position that may be scheduled meanwhile.
    barriers: BTreeMap<Asker, Position>,
    /// Counts what could turn a "no" into a "yes".
    news: u64,
    /// False until all room that was held before a restart has had its first cycle.
    has_recovered: bool,
    /// The steps of all cycles so far.
    spent: u64,
}

/// The cycle that is under way.
struct Turn {
    standing: Standing,
    budget: u64,
    left: u64,
    /// What is left once it has used the share of a crowded namespace.
    left_after_share: u64,
    /// Whether it has waited for so long that it could reserve room.
    is_starving: bool,
    has_yielded: bool,
    has_stale_answer: bool,
}

struct Yielded {
    namespace: Name,
    position: Option<Position>,
    fellows: Vec<GangId>,
    stage: Stage,
    /// The steps of its latest job that was stopped to let others have their turn, if any was.
    steps_in_vain: u64,
    /// How many of its plans in a row no longer held when they came.
    losses: u32,
    answers: Vec<Kept>,
}

enum Stage {
    InLine(Lane),
    /// The lane is its own, and its cycle is to run again to take a snapshot.
    Called(Lane),
    /// With the job's serial, and the count of news at its snapshot.
    Running(u64, Meter, Option<u64>),
    /// Its cycle is to run again to take the answer.
    Answered,
}

struct Kept {
    answered: AnyAnswered,
    /// The count of news at its snapshot. `None` if it has had news of its own since.
    news: Option<u64>,
    is_used: bool,
}

impl Planning {
    /// Begins a cycle. If the asker still waits for its job, the cycle has yielded from the start.
    pub fn begin(&mut self, ctx: &Ctx, nodes: usize, standing: Standing) {
        let budget = ctx.settings.planner.cycle_budget;
        let (mut share, mut has_yielded) = (budget, false);
        match self.yielded.get_mut(&standing.asker) {
            Some(own) => {
                own.fellows.clone_from(&standing.fellows);
                match &mut own.stage {
                    Stage::InLine(_) | Stage::Running(..) => {
                        own.answers.iter_mut().for_each(|kept| kept.news = None);
                        if let Stage::Running(.., news) = &mut own.stage {
                            *news = None;
                        }
                        has_yielded = true;
                    }
                    Stage::Called(_) | Stage::Answered => {}
                }
            }
            None if self.by_namespace.count(&standing.namespace) > 0 => share /= CROWDED,
            None => {}
        }
        if (self.debts.get(&standing.namespace)).is_some_and(|until| ctx.now < *until) {
            share = budget / CROWDED;
        }
        let extra = (STEPS_PER_NODE * nodes + STEPS_PER_MEMBER * standing.members) as u64;
        let waited = standing
            .queued
            .map(|(_, queued)| ctx.now.since(queued.since));
        self.has_recovered |=
            (standing.queued).is_some_and(|(it, _)| it.urgency == Urgency::Ordinary);
        self.spent += CYCLE_STEPS;
        self.turn = Some(Turn {
            standing,
            budget,
            left: share.saturating_add(extra.min(budget.saturating_mul(MAX_EXTRA_BUDGETS))),
            left_after_share: share - budget / CROWDED,
            is_starving: (ctx.settings.reserve_after).is_some_and(|after| waited >= Some(after)),
            has_yielded,
            has_stale_answer: false,
        });
    }

    /// Whether the cycle under way has yielded. It must then conclude nothing.
    pub fn has_yielded(&self) -> bool {
        self.turn.as_ref().is_some_and(|turn| turn.has_yielded)
    }

    /// Whether it has taken over an answer that may be out of date.
    pub fn has_stale_answer(&self) -> bool {
        self.turn.as_ref().is_some_and(|turn| turn.has_stale_answer)
    }

    /// Ends the cycle, and returns whether it has yielded.
    pub fn end(&mut self, ctx: &mut Ctx, has_found_room: bool) -> bool {
        let Some(turn) = self.turn.take() else {
            return false;
        };
        if turn.has_yielded {
            self.call_next(ctx);
            return true;
        }
        let excess = turn.left_after_share.saturating_sub(turn.left);
        if excess > 0 && !has_found_room {
            self.debts.retain(|_, until| ctx.now < *until);
            let until = self.debts.entry(turn.standing.namespace).or_insert(ctx.now);
            *until = *until + DEBT_PER_STEP.saturating_mul(excess.try_into().unwrap_or(u32::MAX));
        }
        let asker = turn.standing.asker;
        self.remove(ctx, asker);
        if turn.has_stale_answer {
            let timer = match asker {
                Asker::Queued(id) => Timer::Retry(id),
                Asker::Demand(serial) => Timer::RetryDemand(serial),
            };
            ctx.set_timer(ctx.now + REST_AFTER_STALE_ANSWER, timer);
        }
        false
    }

    /// For one that no longer needs a plan.
    pub fn cancel(&mut self, ctx: &mut Ctx, asker: Asker) {
        let fellows = self
            .remove(ctx, asker)
            .into_iter()
            .flat_map(|it| it.fellows);
        fellows.for_each(|gang| ctx.retry(gang));
    }

    pub fn job_done(&mut self, ctx: &mut Ctx, planner: &Planner, result: PlanningResult) {
        let PlanningResult {
            ticket,
            answered,
            faults,
            steps,
        } = result;
        let line = &mut self.lines[ticket.lane as usize];
        line.leave(&ticket.namespace, steps);
        planner.framework().profiles().add_faults(faults);
        if let Some(own) = self.yielded.get_mut(&ticket.asker)
            && let Stage::Running(serial, _, news) = own.stage
            && serial == ticket.serial
        {
            self.barriers.remove(&ticket.asker);
            if let Some(answered) = answered {
                own.answers.push(Kept {
                    answered,
                    news,
                    is_used: false,
                });
                self.resume(ctx, ticket.asker, Stage::Answered);
            } else {
                own.steps_in_vain = steps;
                // Without a pause in which the work that was held back could go ahead.
                if ticket.lane == Lane::Protected {
                    self.resume(ctx, ticket.asker, Stage::Answered);
                } else {
                    self.put_in_line(ticket.asker, Lane::LaterTry);
                }
            }
        }
        self.call_next(ctx);
    }

    /// Forgets those that were told to run their cycle again, and are not about to. Returns whether
    /// there were any.
    pub fn forget_absent(
        &mut self,
        ctx: &mut Ctx,
        is_active: impl Fn(Schedulable) -> bool,
    ) -> bool {
        let is_absent = |asker: &Asker| !matches!(asker, Asker::Queued(id) if is_active(*id));
        let absent = Vec::from_iter(self.expected.iter().copied().filter(is_absent));
        absent.iter().for_each(|asker| _ = self.remove(ctx, *asker));
        !absent.is_empty()
    }

    pub fn expects(&self, asker: Asker) -> bool {
        self.expected.contains(&asker)
    }

    /// For anything that may give room to one that was told there is none.
    pub fn note_news(&mut self) {
        self.news += 1;
    }

    /// The last position in the queue that may be scheduled now, if any work is held back.
    pub fn barrier(&self) -> Option<Position> {
        self.barriers.values().min().copied()
    }

    pub fn take_jobs(&mut self) -> Vec<PlanningJob> {
        std::mem::take(&mut self.jobs)
    }

    pub fn spent(&self) -> u64 {
        self.spent
    }

    /// How many have yielded, and not finished their cycle since.
    pub fn waiting(&self) -> usize {
        self.yielded.len()
    }

    fn remove(&mut self, ctx: &mut Ctx, asker: Asker) -> Option<Yielded> {
        let own = self.yielded.remove(&asker)?;
        self.by_namespace.remove(&own.namespace);
        self.expected.swap_remove(&asker);
        self.barriers.remove(&asker);
        match &own.stage {
            Stage::InLine(lane) => {
                self.lines[*lane as usize].remove(&own.namespace, &(own.position, asker))
            }
            Stage::Called(lane) => self.lines[*lane as usize].leave(&own.namespace, 0),
            Stage::Running(_, meter, _) => meter.stop_at(0),
            Stage::Answered => {}
        }
        self.call_next(ctx);
        Some(own)
    }

    /// A job may go on for as long as it likes, until somebody waits for its lane.
    fn put_in_line(&mut self, asker: Asker, lane: Lane) {
        if let Some(own) = self.yielded.get_mut(&asker) {
            own.stage = Stage::InLine(lane);
            self.lines[lane as usize].push(&own.namespace, (own.position, asker));
            (self.shares[lane as usize].iter()).for_each(|(meter, steps)| meter.stop_at(*steps));
        }
    }

    fn call_next(&mut self, ctx: &mut Ctx) {
        for lane in [Lane::Protected, Lane::FirstTry, Lane::LaterTry] {
            if let Some((_, asker)) = self.lines[lane as usize].call_next() {
                self.resume(ctx, asker, Stage::Called(lane));
            }
        }
    }

    fn resume(&mut self, ctx: &mut Ctx, asker: Asker, stage: Stage) {
        if let Some(own) = self.yielded.get_mut(&asker) {
            own.stage = stage;
            self.expected.insert(asker);
            own.fellows.iter().for_each(|gang| ctx.retry(*gang));
            ctx.tell(match asker {
                Asker::Queued(id) => Change::Retry(id),
                Asker::Demand(serial) => Change::RetryDemand(serial),
            });
        }
    }
}
