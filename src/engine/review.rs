//! Decides, for a gang whose facts changed, whether it is worth an attempt.

use super::gang::Gang;
use super::members::State;
use super::queue::{Position, Urgency};
use super::{Engine, pods};
use crate::model::{GangId, Name, Time, Uid, Wait};
use crate::planner::QueuedGang;

/// An attempt ranks every node for each shape, and nothing else is planned meanwhile.
const MAX_SHAPES: usize = 4096;

/// All that an attempt's outcome depends on, apart from the nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    pub position: Position,
    pub queued: QueuedGang,
    pub needed: u32,
    /// How many of its workload's groups must be placed together. 0 if it waits for none.
    pub roles_needed: u32,
    /// This and the revision are only compared, so that a change earns the gang another turn.
    may_preempt: bool,
    members_revision: u64,
}

pub enum Readiness {
    Ready(Terms),
    /// No attempt could succeed, or there is nothing to place.
    NotReady(Option<Wait>),
}

impl Engine {
    pub(super) fn review_stale(&mut self) {
        let mut stale = std::mem::take(&mut self.stale);
        let gangs = stale.iter().filter_map(|id| self.gangs.get(*id));
        let roles: Vec<_> = gangs
            .filter(|gang| gang.role().is_some())
            .flat_map(|gang| self.gangs.roles_with(gang))
            .map(|role| role.id)
            .collect();
        stale.extend(roles);
        for id in &stale {
            self.follow_rehearsal(*id);
            self.update_run(*id);
        }
        stale.iter().for_each(|id| self.follow_rollback(*id));
        let gangs = stale.iter().filter_map(|id| self.gangs.get(*id));
        let short = gangs.filter(|gang| !gang.launches.is_empty() && self.starts_short(gang));
        let launches = Vec::from_iter(short.flat_map(|gang| gang.launches.keys().copied()));
        launches.into_iter().for_each(|id| self.wake_launch(id));
        stale.into_iter().for_each(|id| self.review(id));
    }

    pub(super) fn wake_for_opened_nodes(&mut self) {
        let opened = self.cluster.take_opened();
        if !opened.is_empty() {
            self.wake_stakes(&opened);
            let (cluster, framework) = (&self.cluster, self.planner.framework());
            self.queue.open(&opened, |shape, id| {
                cluster
                    .node(id)
                    .is_some_and(|node| framework.fits(shape, node))
            });
        }
    }

    /// Gives a gang or a booking another attempt even if nothing about it has changed.
    pub(super) fn retry(&mut self, id: GangId) {
        if let Some(gang) = self.gangs.get_mut(id) {
            gang.terms = None;
            self.stale.insert(id);
        } else {
            self.retry_booking(id);
        }
    }

    pub(super) fn rediagnose(&mut self) {
        self.stakes.forget_futility();
        self.rediagnosis_due = false;
        self.queue
            .parked_gangs()
            .into_iter()
            .for_each(|gang| self.retry(gang));
    }

    fn review(&mut self, id: GangId) {
        let Some(readiness) = self.gangs.get(id).map(|gang| self.readiness(gang)) else {
            return;
        };
        let Some(gang) = self.gangs.get_mut(id) else {
            return;
        };
        match readiness {
            Readiness::Ready(terms) => {
                if gang.terms.replace(terms) != Some(terms) {
                    self.queue.activate(terms.position);
                }
            }
            Readiness::NotReady(wait) => {
                // A failure stays on show while its retry is under way.
                let retrying = matches!(gang.wait, Some(Wait::BindingFailed(_)))
                    && gang.members.count(State::Held) > 0;
                if !retrying {
                    gang.set_wait(wait);
                    gang.failures = 0;
                }
                gang.terms = None;
                gang.reserved
                    .drain(..)
                    .for_each(|hold| self.cluster.release(hold, None));
                self.queue.remove(id);
            }
        }
        let abandoned = gang.is_abandoned();
        if gang.terms.is_none() {
            self.give_up_stake(id);
            self.release_kept_devices(id);
        }
        self.file_under_asker(id);
        self.publish(id);
        if abandoned {
            self.gangs.remove(id);
        }
    }

    fn update_run(&mut self, id: GangId) {
        self.following_jobs.swap_remove(&id);
        let Some(Gang {
            group: Some(group),
            members,
            run,
            ..
        }) = self.gangs.get_mut(id)
        else {
            return;
        };
        if !run.is_resumed() {
            let starts = members
                .all()
                .filter_map(|uid| pods::member(&self.pods, uid)?.pod.start.as_ref());
            let latest = starts
                .filter(|start| start.group == group.uid)
                .map(|start| start.run)
                .max();
            run.resume(group, latest.unwrap_or(0), self.now);
            for uid in members.all() {
                if let Some(member) = pods::member_mut(&mut self.pods, uid) {
                    run.observe(group, member, None, self.now);
                }
            }
            run.count_unseen_successes(group);
        }
        run.advance(group.min_count, members, self.now);

        // A Job's last wave can be smaller than the gang. A Job without a success is no last wave
        // but a new job, whose other roles may be yet to come.
        if run.record.number > 1 && run.is_fresh(members) && members.count(State::Pending) > 0 {
            self.following_jobs.insert(id);
            let remaining = members.pending_jobs().try_fold(0u32, |sum, job| {
                Some(sum.saturating_add(*self.objects.remaining_completions.get(job?)?))
            });
            run.record.minimum =
                remaining.filter(|remaining| (1..group.min_count).contains(remaining));
        }
    }

    fn readiness(&self, gang: &Gang) -> Readiness {
        match self.own_readiness(gang) {
            Readiness::Ready(terms) if gang.role().is_some() => self.readiness_in_cast(gang, terms),
            own => own,
        }
    }

    pub(super) fn own_readiness(&self, gang: &Gang) -> Readiness {
        let members = &gang.members;
        let not_ready = |wait| Readiness::NotReady(Some(wait));
        if let (Some(key), None) = (&gang.key, &gang.group) {
            return not_ready(self.derived.absence(key));
        }
        if let Some(wait) = self.rollbacks.wait_of(gang.id) {
            return not_ready(wait);
        }
        let missing = gang.missing();
        if gang.is_launching() || (missing == 0 && members.count(State::Pending) == 0) {
            return Readiness::NotReady(gang.barrier_wait().cloned());
        }
        let needed = match super::dialects::needed(gang, missing.max(1)) {
            Ok(needed) => needed,
            Err(wait) => return not_ready(wait),
        };
        if members.ready().len() > MAX_SHAPES {
            return not_ready(Wait::TooManyShapes(MAX_SHAPES));
        }
        if members.ready_count() < needed {
            return not_ready(self.lack_of_members(gang, needed));
        }
        let priority = match self.priority_of(gang) {
            Ok(priority) => priority,
            Err(class) => return not_ready(Wait::PriorityClassMissing(class.clone())),
        };
        let queued = QueuedGang {
            priority,
            replacing: missing > 0 && !gang.run.is_fresh(members),
            since: members.pending_since(),
        };
        let urgency = if self.is_half_bound(gang) {
            Urgency::HalfBound
        } else if members.has_begun() {
            Urgency::Booked
        } else {
            Urgency::Ordinary
        };
        Readiness::Ready(Terms {
            position: Position {
                urgency,
                key: self.planner.framework().queue_key(&queued),
                gang: gang.id,
            },
            queued,
            needed,
            roles_needed: 0,
            may_preempt: self.may_preempt(gang, priority),
            members_revision: members.revision(),
        })
    }

    /// An error is the name of a class that does not exist.
    pub(super) fn priority_of<'a>(&self, gang: &'a Gang) -> Result<i32, &'a Name> {
        let lowest = gang.members.lowest_priority().unwrap_or(0);
        gang.priority_class().map_or(Ok(lowest), |class| {
            Ok(lowest.min(*self.objects.priority_classes.get(class).ok_or(class)?))
        })
    }

    /// Roles that wait for each other take the lowest priority and the longest wait among them.
    pub(super) fn joint_terms(&self, own: Terms, roles: &[Terms], roles_needed: u32) -> Terms {
        let mut joint = Terms {
            roles_needed,
            members_revision: 0,
            ..own
        };
        for role in roles {
            joint.queued.priority = joint.queued.priority.min(role.queued.priority);
            joint.queued.since = joint.queued.since.min(role.queued.since);
            joint.queued.replacing |= role.queued.replacing;
            joint.position.urgency = joint.position.urgency.min(role.position.urgency);
            joint.members_revision += role.members_revision;
        }
        joint.position.key = self.planner.framework().queue_key(&joint.queued);
        joint
    }

    fn lack_of_members(&self, gang: &Gang, needed: u32) -> Wait {
        let pending = gang.members.count(State::Pending);
        let blocked = gang
            .members
            .blocked()
            .next()
            .and_then(|uid| pods::member(&self.pods, uid));
        match blocked.and_then(|member| Some((member, member.blocker.clone()?))) {
            Some((member, blocker)) if pending >= needed => Wait::Blocked {
                member: member.pod.key.name.clone(),
                blocker,
            },
            _ => {
                let minimum = gang.run.minimum(gang.min_count());
                Wait::Members {
                    present: minimum - gang.missing() + pending,
                    minimum,
                    strays: gang.strays,
                }
            }
        }
    }

    /// Whether Muster began a start of this gang, or of its roles together, and a member that it meant
    /// to bind is still unbound.
    pub(super) fn is_half_bound(&self, gang: &Gang) -> bool {
        let is_pending = |uid: &Uid| {
            pods::member(&self.pods, uid).is_some_and(|member| member.state == State::Pending)
        };
        let is_stranded = |role: &Gang| {
            let own = role.run.intended().filter(|_| role.missing() > 0);
            let others = role
                .run
                .next_role()
                .filter(|_| self.roles_missing(role) > 0);
            role.members.placed() > 0 && own.chain(others).any(is_pending)
        };
        gang.missing() > 0
            && self.gangs.roles_with(gang).any(is_stranded)
            && self.precedence_ends(gang).is_none_or(|end| self.now < end)
    }

    pub(super) fn precedence_ends(&self, gang: &Gang) -> Option<Time> {
        let timeout = self.settings.partial_gang_timeout;
        // A role of which nothing is bound begins a start with each try, and that is no progress.
        let has_bound = |role: &Gang| role.members.count(State::Bound) > 0;
        let roles = self.gangs.roles_with(gang);
        let progress = roles.map(|role| (has_bound(role), role.run.progress_at()));
        progress
            .max()
            .map(|(_, at)| at)
            .filter(|_| !timeout.is_zero())
            .map(|at| at + timeout)
    }
}
