//! Whether someone has paused a group, or its Cluster.

use super::link::Link;
use super::objects::{Cluster, Owner, annotation};
use crate::model::{Name, ProviderError};

const ANNOTATION: &str = "cluster.x-k8s.io/paused";

/// Cluster API scales on under some of these, but whoever set one wants the group left alone.
pub async fn reason(link: &Link, owner: &Owner) -> Result<Option<Name>, ProviderError> {
    let (title, name) = (link.title(), &owner.spec.cluster_name);
    let why = if owner.spec.paused {
        format!("{title} has spec.paused")
    } else if annotation(&owner.metadata, ANNOTATION).is_some() {
        format!("{title} has the annotation {ANNOTATION}")
    } else {
        match link.cluster(name).await? {
            Some(Cluster { spec, .. }) if spec.paused => format!("Cluster {name} has spec.paused"),
            Some(Cluster { metadata, .. }) if annotation(&metadata, ANNOTATION).is_some() => {
                format!("Cluster {name} has the annotation {ANNOTATION}")
            }
            // The condition follows the Cluster's spec, a moment later.
            None if owner.status.is_paused() => format!("{title} has the condition Paused"),
            _ => return Ok(None),
        }
    };
    Ok(Some(why.into()))
}
