//! Removing named Machines, in three steps that can be cut short and repeated.
//!
//! 1. Mark each Machine, so that Cluster API picks it when the size drops. The mark holds the size
//!    to come, and so tells a later attempt whether step 2 has happened.
//! 2. Lower the size.
//! 3. Delete each Machine. Cluster API would keep them if part of the size had no Machine, or had
//!    one that is being deleted already.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;

use super::link::Link;
use super::objects::{Machine, View, annotation};
use crate::model::{Instance, ProviderError};
use crate::providers::changes::not_of_this_group;
use crate::providers::errors::{refused, unknown};

const MARK: &str = "cluster.x-k8s.io/delete-machine";
const MARK_PREFIX: &str = "muster-scales-to-";
const PARALLEL_WRITES: usize = 16;
const HAND_DOWN_POLL: Duration = Duration::from_millis(100);

/// False if the group has changed since `view`.
pub async fn attempt(
    link: &Link,
    view: &View,
    instances: &[Instance],
) -> Result<bool, ProviderError> {
    let members: BTreeSet<_> = view.machines.iter().map(Machine::name).collect();
    for instance in instances {
        if !members.contains(instance.id.as_str()) && link.has_machine(&instance.id).await? {
            return Err(not_of_this_group(instance));
        }
    }
    let named: BTreeSet<_> = instances.iter().map(|i| i.id.as_str()).collect();
    let (leaving, staying): (Vec<_>, Vec<_>) =
        (view.live_instances().into_iter()).partition(|it| named.contains(it.id.as_str()));
    if leaving.is_empty() {
        return Ok(true);
    }
    // Whatever Cluster API or the cloud then picks is right.
    let takes_all = staying.is_empty() && leaving.len() >= view.size() as usize;
    if takes_all && view.is_pool {
        return link.scale(view, 0).await;
    }
    if !view.honours_marks() || leaving.iter().any(|it| !members.contains(it.id.as_str())) {
        return Err(refused(format_args!(
            "the cloud picks which instance of {} goes, so its instances can only be removed all at once",
            link.title()
        )));
    }

    let going = view.live_machines().filter(|m| named.contains(m.name()));
    let going: Vec<_> = going.collect();
    let mut counted = going.clone();
    counted.retain(|machine| marked_size(machine).is_none_or(|size| size < view.size()));
    if !counted.is_empty() {
        if !takes_all {
            ensure_marks_decide(view, &named)?;
        }
        if !release(link, view, &counted, &going).await? {
            return Ok(false);
        }
    }
    // The size has changed, so no failure from here on is a refusal.
    if !view.is_pool {
        await_hand_down(link).await.map_err(unknown)?;
    }
    each(&going, |machine| link.delete(machine, false))
        .await
        .map_err(unknown)?;
    Ok(true)
}

fn ensure_marks_decide(view: &View, named: &BTreeSet<&str>) -> Result<(), ProviderError> {
    let owners = view
        .live_machines()
        .flat_map(|m| m.metadata.owner_references.iter().flatten());
    let sets: BTreeSet<_> = (owners.filter(|o| o.kind == "MachineSet").map(|o| &o.name)).collect();
    if sets.len() > 1 {
        return Err(refused(
            "a rollout is under way, during which a lower size may cost any Machine",
        ));
    }
    // Marked Machines go in the order of their names.
    let is_rival = |machine: &&Machine| {
        let is_marked = annotation(&machine.metadata, MARK).is_some();
        let by_another = is_marked && marked_size(machine).is_none();
        by_another && machine.has_node() && !named.contains(machine.name())
    };
    match view.live_machines().find(is_rival) {
        None => Ok(()),
        Some(rival) => Err(refused(format_args!(
            "Machine {} has the annotation {MARK}, so a lower size may cost it instead",
            rival.name()
        ))),
    }
}

/// A MachineSet that still has the old size would replace a deleted Machine, and then pick another
/// to go. The caller's deadline ends the wait.
async fn await_hand_down(link: &Link) -> Result<(), ProviderError> {
    loop {
        let owner = link.owner().await?;
        let (observed, latest) = (owner.status.observed_generation, owner.metadata.generation);
        if observed.is_none() || observed >= latest {
            return Ok(());
        }
        tokio::time::sleep(HAND_DOWN_POLL).await;
    }
}

/// Steps 1 and 2, for those of the `going` Machines that are still part of the size.
async fn release(
    link: &Link,
    view: &View,
    machines: &[&Machine],
    going: &[&Machine],
) -> Result<bool, ProviderError> {
    if let Some(machine) = machines.first() {
        // Finds a missing permission while nothing has changed yet.
        link.delete(machine, true).await?;
    }
    unmark_abandoned(link, view, going).await?;

    let size = view
        .size()
        .saturating_sub(machines.len().try_into().unwrap_or(u32::MAX));
    let mark = format!("{MARK_PREFIX}{size}");
    let marked = each(machines, |machine| {
        link.annotate(machine, MARK, Some(&mark))
    })
    .await;
    let outcome = match marked {
        Ok(()) => link.scale(view, size).await,
        Err(error) => Err(error),
    };
    if view.is_pool {
        // Azure's provider deletes a marked Machine whatever the size, and unmarking does not stop it.
        return outcome.map_err(unknown);
    }
    if let Err(ProviderError::Refused(_)) = outcome {
        // A mark that stays does no harm: it is abandoned, and goes before the size next drops.
        let _ = each(machines, |machine| link.annotate(machine, MARK, None)).await;
    }
    outcome
}

/// Removes the marks of removals that were cut short and that Cluster API will not finish. A drop
/// in size for any other reason would take those Machines, which may have work by now.
pub async fn unmark_abandoned(
    link: &Link,
    view: &View,
    except: &[&Machine],
) -> Result<(), ProviderError> {
    let has_surplus = view.live_machines().count() > view.size() as usize;
    let abandoned: Vec<_> = (view.live_machines())
        .filter(|m| marked_size(m).is_some_and(|size| size < view.size() || !has_surplus))
        .filter(|machine| except.iter().all(|other| other.name() != machine.name()))
        .collect();
    each(&abandoned, |machine| link.annotate(machine, MARK, None)).await
}

fn marked_size(machine: &Machine) -> Option<u32> {
    let mark = annotation(&machine.metadata, MARK)?;
    mark.strip_prefix(MARK_PREFIX)?.parse().ok()
}

/// Leaves no write in flight when one fails.
async fn each<'a, F: Future<Output = Result<(), ProviderError>>>(
    machines: &[&'a Machine],
    write: impl Fn(&'a Machine) -> F,
) -> Result<(), ProviderError> {
    for batch in machines.chunks(PARALLEL_WRITES) {
        let writes: Vec<_> = batch.iter().map(|machine| write(machine)).collect();
        join_all(writes)
            .await
            .into_iter()
            .collect::<Result<(), _>>()?;
    }
    Ok(())
}
