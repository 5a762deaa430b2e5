//! PreEnqueue: decides, for a gang whose facts changed, whether it is worth a scheduling cycle.

use super::preempt::may_preempt;
use super::{Components, Scheduler};
use crate::engine::gangs::{Gang, Gangs, QueueEntry, State};
use crate::engine::scheduling_queue::{Position, Urgency};
use crate::model::{GangId, Wait};
use crate::planner::QueuedGang;

/// An attempt ranks every node for each shape, and nothing else is planned meanwhile.
const MAX_SHAPES: usize = 4096;

/// An error means that no attempt could succeed, or that there is nothing to place.
type Readiness = Result<QueueEntry, Option<Wait>>;

impl Scheduler {
    /// Puts a gang in the queue if it is ready and has changed, and takes it out if it is not ready.
    pub fn enqueue_gang(&mut self, with: &mut Components<'_>, id: GangId) {
        let Some(gang) = with.gangs.get(id) else {
            return;
        };
        let readiness = own_readiness(with, gang).and_then(|entry| match gang.role() {
            Some(_) => readiness_among_roles(with, gang, entry),
            None => Ok(entry),
        });
        match readiness {
            Ok(entry) if with.gangs.set_ready(id, entry) => with.queue.activate(entry.position),
            Ok(_) => {}
            Err(wait) => {
                with.gangs.set_not_ready(id, wait);
                let gathered = with.gangs.set_gathered(id, Vec::new());
                (gathered.into_iter()).for_each(|hold| with.cluster.release(hold, None));
                with.queue.remove(id);
                self.stop_waiting(with, id);
                if let Some(gang) = with.gangs.get(id) {
                    with.devices.release_kept(with.ctx, with.gangs, gang);
                }
            }
        }
    }

    /// For a gang that no longer waits for room.
    pub(super) fn stop_waiting(&mut self, with: &mut Components<'_>, gang: GangId) {
        self.resolvable.swap_remove(&gang);
        self.lapsed.remove(&gang);
        with.nominator.give_up(with.ctx, with.cluster, gang);
    }
}

fn own_readiness(with: &Components<'_>, gang: &Gang) -> Readiness {
    let (members, missing) = (&gang.members, gang.missing());
    if let (Some(key), None) = (&gang.key, &gang.group) {
        return Err(Some(with.derived.absence(key)));
    }
    if let Some(wait) = with.binder.rollback_wait(gang.id) {
        return Err(Some(wait));
    }
    if gang.is_in_pre_bind() || (missing == 0 && !gang.has(State::Pending)) {
        return Err(gang.pre_bind_wait().cloned());
    }
    let needed = needed_with_tasks(gang, missing.max(1))?;
    if members.ready().len() > MAX_SHAPES {
        return Err(Some(Wait::TooManyShapes(MAX_SHAPES)));
    }
    if members.ready_count() < needed {
        return Err(Some(lack_of_members(with.gangs, gang, needed)));
    }
    let mut priority = members.lowest_priority().unwrap_or(0);
    if let Some(class) = gang.priority_class() {
        let value = with.cluster.priority_classes().value(class);
        priority = priority.min(value.ok_or_else(|| Wait::PriorityClassMissing(class.clone()))?);
    }
    let queued = QueuedGang {
        priority,
        replacing: missing > 0 && !gang.run.is_fresh(members),
        since: members.pending_since(),
    };
    let urgency = if with.gangs.is_half_bound(with.ctx, gang) {
        Urgency::HalfBound
    } else if members.has_begun() {
        Urgency::Booked
    } else {
        Urgency::Ordinary
    };
    let (key, id) = (with.cluster.framework().queue_key(&queued), gang.id.into());
    Ok(QueueEntry {
        position: Position { urgency, key, id },
        queued,
        needed,
        roles_needed: 0,
        may_preempt: may_preempt(with, gang, priority),
        members_revision: members.revision(),
    })
}

/// What the other roles make of a gang that is ready on its `own`. Roles that wait for each other take
/// the lowest priority and the longest wait among them.
fn readiness_among_roles(with: &Components<'_>, gang: &Gang, own: QueueEntry) -> Readiness {
    let roles = || with.gangs.roles_with(gang);
    if let Some(starting) = roles().find(|role| role.is_in_pre_bind()) {
        return Err(starting.pre_bind_wait().cloned());
    }
    let roles_needed = with.gangs.roles_missing(gang);
    if gang.missing() == 0 || roles_needed == 0 {
        return Ok(own);
    }
    let mut joint = QueueEntry {
        roles_needed,
        members_revision: 0,
        ..own
    };
    let (mut ready, mut lagging) = (0, None);
    for role in roles().filter(|role| !with.gangs.has_started(role)) {
        let Some(entry) = own_readiness(with, role)
            .ok()
            .filter(|_| role.missing() > 0)
        else {
            lagging = lagging.or(role.key.as_ref());
            continue;
        };
        ready += 1;
        joint.queued.priority = joint.queued.priority.min(entry.queued.priority);
        joint.queued.since = joint.queued.since.min(entry.queued.since);
        joint.queued.replacing |= entry.queued.replacing;
        joint.position.urgency = joint.position.urgency.min(entry.position.urgency);
        joint.members_revision += entry.members_revision;
    }
    if ready < roles_needed {
        let lagging = lagging.map(|key| key.name.clone());
        return Err(Some(Wait::Roles {
            needed: roles_needed,
            lagging,
        }));
    }
    joint.position.key = with.cluster.framework().queue_key(&joint.queued);
    Ok(joint)
}

/// How many members must be placed together if `needed` would do but for what other projects'
/// PodGroups can ask, or why no number would.
///
/// The planner does not know tasks, so it may leave out only as many members as every task can spare.
fn needed_with_tasks(gang: &Gang, needed: u32) -> Result<u32, Wait> {
    let (Some(group), ready) = (gang.group.as_deref(), gang.members.ready_count()) else {
        return Ok(needed);
    };
    if !group.unsupported.is_empty() && gang.has(State::Pending) {
        return Err(Wait::Unsupported(group.unsupported.clone()));
    }
    if gang.run.is_whole() || ready < needed {
        return Ok(needed);
    }
    (group.tasks.iter()).try_fold(needed, |needed, (task, minimum)| {
        let too_few = || Wait::Task {
            task: task.clone(),
            minimum: *minimum,
        };
        let spare = (gang.members.of_task(task).checked_sub(*minimum)).ok_or_else(too_few)?;
        Ok(needed.max(ready.saturating_sub(spare)))
    })
}

fn lack_of_members(gangs: &Gangs, gang: &Gang, needed: u32) -> Wait {
    let pending = gang.members.count(State::Pending);
    if let Some(member) = gang
        .members
        .blocked()
        .next()
        .and_then(|it| gangs.member(it))
        && let Some(blocker) = member.blocker.clone().filter(|_| pending >= needed)
    {
        let member = member.pod.key.name.clone();
        return Wait::Blocked { member, blocker };
    }
    let minimum = gang.run.minimum(gang.min_count());
    Wait::Members {
        present: minimum - gang.missing() + pending,
        minimum,
        strays: gang.strays,
    }
}
