//! What only other projects' PodGroups ask of the engine.

use super::gang::Gang;
use super::members::State;
use crate::model::{Dialect, Name, Wait};

/// The scheduler name whose clients make no pods until their group has been admitted.
const VOLCANO: &str = "volcano";

/// Whether Muster is the one to write the group's status. Another scheduler may serve the same API.
pub fn is_served(gang: &Gang, scheduler_names: &[Name]) -> bool {
    match gang.key.as_ref().and_then(|key| Dialect::of(&key.name)) {
        None => true,
        Some(_) if !gang.members.is_empty() => true,
        Some(Dialect::Volcano) => gang.strays == 0 && scheduler_names.iter().any(|n| n == VOLCANO),
        Some(_) => false,
    }
}

/// How many members must be placed together if `needed` would do but for the group's tasks, or why
/// no number would.
///
/// The planner does not know tasks, so it may leave out only as many members as every task can spare.
pub fn needed(gang: &Gang, needed: u32) -> Result<u32, Wait> {
    let members = &gang.members;
    let Some(group) = gang.group.as_deref() else {
        return Ok(needed);
    };
    if !group.unsupported.is_empty() && members.count(State::Pending) > 0 {
        return Err(Wait::Unsupported(group.unsupported.clone()));
    }
    if gang.run.is_whole() || members.ready_count() < needed {
        return Ok(needed);
    }
    group
        .tasks
        .iter()
        .try_fold(needed, |needed, (task, minimum)| {
            let present = members.of_task(task);
            let spare = present.checked_sub(*minimum).ok_or_else(|| Wait::Task {
                task: task.clone(),
                minimum: *minimum,
            })?;
            Ok(needed.max(members.ready_count().saturating_sub(spare)))
        })
}
