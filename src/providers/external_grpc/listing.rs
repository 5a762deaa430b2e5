//! A group's size and instances, as a server reports them and as they really are.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::messages::{self, GroupRequest};
use super::server::Server;
use crate::model::{Instance, InstanceState, Name, ProviderError, ProviderStatus};
use crate::providers::errors::refused;

/// An instance that is listed after this, and that the size has room for, was not deleted.
const DELETION_TIMEOUT: Duration = Duration::from_secs(600);

/// The instances that the server agreed to delete, each with when.
pub type Deleted = BTreeMap<Name, Instant>;

/// What a server lists for a part of the size that has no instance.
pub struct Placeholder {
    pub instance: Instance,
    /// Whether deleting it cancels all of the size that has no instance, rather than one.
    pub stands_for_all: bool,
}

pub struct Listing {
    /// With the size, the bounds, the real instances and any stockout.
    pub status: ProviderStatus,
    pub placeholders: Vec<Placeholder>,
}

impl Listing {
    /// Instances that have gone leave `deleted`.
    pub async fn read(
        server: &Server,
        id: &str,
        deleted: &mut Deleted,
    ) -> Result<Self, ProviderError> {
        let request = || GroupRequest { id: id.into() };
        let (groups, size, nodes) = tokio::join!(
            server.call::<messages::NodeGroupsResponse>("NodeGroups", ()),
            server.call::<messages::TargetSizeResponse>("NodeGroupTargetSize", request()),
            server.call::<messages::NodesResponse>("NodeGroupNodes", request()),
        );
        let group = (groups?.node_groups.into_iter().find(|group| group.id == id))
            .ok_or_else(|| refused(format_args!("the server has no node group {id:?}")))?;
        let count = |count: i32| {
            let negative = |_| refused(format_args!("the server gave a size of {count}"));
            u32::try_from(count).map_err(negative)
        };
        let mut listing = Self {
            status: ProviderStatus {
                size: count(size?.target_size)?,
                min_size: count(group.min_size)?,
                max_size: Some(count(group.max_size)?),
                ..ProviderStatus::default()
            },
            placeholders: Vec::new(),
        };
        let listed = Vec::from_iter(nodes?.instances.into_iter().map(instance));
        let has_room_for_all = listed.len() <= listing.status.size as usize;
        let was_deleted = std::mem::take(deleted);
        for mut instance in listed {
            if let Some(at) = was_deleted.get(&instance.id)
                && !(has_room_for_all && at.elapsed() >= DELETION_TIMEOUT)
            {
                instance.state = InstanceState::Deleting;
                deleted.insert(instance.id.clone(), *at);
            }

            listing.add(instance);
        }
        // A placeholder can outlast the size that it stood for.
        let is_full = listing.filled() >= listing.status.size as usize;
        listing.status.stockout.take_if(|_| is_full);
        Ok(listing)
    }

    /// How much of the size has a listed instance.
    pub fn filled(&self) -> usize {
        let instances = self.status.instances.iter();
        (instances.filter(|it| it.state != InstanceState::Deleting)).count()
    }

    fn add(&mut self, instance: Instance) {
        let is_aws = instance.id.starts_with("aws://") && instance.id.contains("/i-placeholder-");
        let is_oci = instance.id.starts_with("instance_placeholder");
        if !(is_aws || is_oci) {
            return self.status.instances.push(instance);
        }
        if let InstanceState::Failed(why) = &instance.state {
            self.status.stockout.get_or_insert_with(|| why.clone());
        }
        self.placeholders.push(Placeholder {
            instance,
            stands_for_all: is_aws,
        });
    }
}

fn instance(instance: messages::Instance) -> Instance {
    let messages::InstanceError { code, message } = instance.status.error;
    let state = match instance.status.state {
        messages::INSTANCE_DELETING => InstanceState::Deleting,
        messages::INSTANCE_CREATING if code.is_empty() => InstanceState::Creating,
        messages::INSTANCE_CREATING => {
            InstanceState::Failed(format!("{code:.100}: {message:.400}").into())
        }
        _ => InstanceState::Running,
    };
    Instance {
        id: Name::new(&instance.id),
        provider_id: Some(instance.id.into()),
        node: None,
        state,
    }
}
