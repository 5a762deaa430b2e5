//! Removing named Machines, in three steps that can be cut short and repeated.
//!
//! 1. Mark each Machine, so that Cluster API picks it when the size drops. The mark holds the size
//!    to come, and so tells a later attempt whether step 2 has happened.
//! 2. Lower the size.
//! 3. Delete each Machine. Cluster API would keep them if part of the size had no Machine.

use std::collections::BTreeSet;

use futures::future::join_all;

use super::link::Link;
use super::objects::{Machine, View, annotation};
use crate::model::{Instance, Name, ProviderError};
use crate::providers::changes::not_of_this_group;
use crate::providers::errors::{refused, unknown};

const MARK: &str = "cluster.x-k8s.io/delete-machine";
const MARK_PREFIX: &str = "muster-scales-to-";
const PARALLEL_WRITES: usize = 16;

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
    let is_named = |id: &&Name| named.contains(id.as_str());
    match view.bare_instances().iter().filter(is_named).count() {
        0 => {}
        count => return empty_pool(link, view, count).await,
    }

    let going = view.live_machines().filter(|m| named.contains(m.name()));
    let going: Vec<_> = going.collect();
    let mut counted = going.clone();
    counted.retain(|machine| marked_size(machine).is_none_or(|size| size < view.size()));
    if !counted.is_empty() && !release(link, view, &counted).await? {
        return Ok(false);
    }
    // The size has changed, so no failure from here on is a refusal.
    each(&going, |machine| link.delete(machine, false))
        .await
        .map_err(unknown)?;
    Ok(true)
}

/// Without Machines the cloud picks what goes, which is right only if everything does.
async fn empty_pool(link: &Link, view: &View, named: usize) -> Result<bool, ProviderError> {
    if view.size() == 0 {
        Ok(true)
    } else if named == view.bare_instances().len() && named >= view.size() as usize {
        link.scale(view, 0).await
    } else {
        Err(refused(
            "the MachinePool has no Machines, so its instances can only be removed all at once",
        ))
    }
}

/// Steps 1 and 2.
async fn release(link: &Link, view: &View, machines: &[&Machine]) -> Result<bool, ProviderError> {
    let owners = view
        .live_machines()
        .flat_map(|m| m.metadata.owner_references.iter().flatten());
    let sets: BTreeSet<_> = (owners.filter(|o| o.kind == "MachineSet").map(|o| &o.name)).collect();
    if sets.len() > 1 {
        return Err(refused(
            "a rollout is under way, during which a lower size may cost any Machine",
        ));
    }
    if let Some(machine) = machines.first() {
        // Finds a missing permission while nothing has changed yet.
        link.delete(machine, true).await?;
    }
    unmark_abandoned(link, view, machines).await?;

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
    if let Err(ProviderError::Refused(_)) = outcome {
        // A mark that stays does no harm: it is abandoned, and goes before the size next drops.
        let _ = each(machines, |machine| link.annotate(machine, MARK, None)).await;
    }
    outcome
}

/// Removes the marks of removals that never lowered the size. A drop in size for any other reason
/// would take those Machines.
pub async fn unmark_abandoned(
    link: &Link,
    view: &View,
    except: &[&Machine],
) -> Result<(), ProviderError> {
    let abandoned: Vec<_> = (view.live_machines())
        .filter(|machine| marked_size(machine).is_some_and(|size| size < view.size()))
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
