//! Notices that another instance's `--node-selector` selects some of this one's nodes.
//!
//! Each instance writes its selector on its Lease. Two that overlap would each fill the same nodes, so
//! the one that came later refuses to run.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::election::{Election, Settings, holder};
use crate::api::names::NODE_SELECTOR_ANNOTATION;
use crate::api::with_causes;

/// How often the other instances are looked at, in retry periods of the election.
const LOOK_EVERY: u32 = 15;

#[derive(Debug, thiserror::Error)]
#[error("this instance and the one that holds the Lease {lease} ({}) would both use {}; give them node selectors that exclude each other", describe(.selector), .node.as_ref().map_or("the same nodes".into(), |name| format!("node {name}")))]
pub struct Overlap {
    lease: String,
    selector: String,
    node: Option<String>,
}

fn describe(selector: &str) -> String {
    match selector {
        "" => "no --node-selector".into(),
        text => format!("--node-selector {text:?}"),
    }
}

pub struct Pools {
    leases: Api<Lease>,
    nodes: Api<Node>,
    settings: Settings,
}

impl Pools {
    pub fn beside(election: &Election) -> Self {
        let (leases, settings) = election.leases();
        let nodes = Api::all(leases.clone().into_client());

        Self {
            leases,
            nodes,
            settings,
        }
    }

    /// Before this instance acts, it gives way to any other that runs.
    pub async fn check(&self) -> Result<(), Overlap> {
        self.find(false).await.map_or(Ok(()), Err)
    }

    /// Afterwards it gives way to one whose Lease is older, as when a node is relabelled.
    pub async fn watch(&self) -> Overlap {
        let mut pause = self.settings.retry_period;
        loop {
            sleep(pause).await;
            if let Some(overlap) = self.find(true).await {
                return overlap;
            }
            pause = self.settings.retry_period * LOOK_EVERY;
        }
    }

    async fn find(&self, only_older: bool) -> Option<Overlap> {
        let found = self.try_find(only_older).await;
        found.unwrap_or_else(|error| {
            warn!(
                error = with_causes(&error),
                "cannot look for other instances"
            );
            None
        })
    }

    async fn try_find(&self, only_older: bool) -> kube::Result<Option<Overlap>> {
        let leases = self.leases.list(&ListParams::default()).await?.items;
        let age = |lease: &Lease| (lease.creation_timestamp(), lease.name_any());
        let (own, others): (Vec<_>, Vec<_>) = leases
            .iter()
            .partition(|it| it.name_any() == self.settings.name);
        let goes_first =
            |other: &&Lease| !only_older || own.iter().all(|own| age(other) < age(own));
        let ours = &self.settings.node_selector;
        for lease in others
            .into_iter()
            .filter(|it| holder(it).is_some())
            .filter(goes_first)
        {
            // Two without a selector are no pools, and share nodes as any two schedulers do.
            let theirs = lease.annotations().get(NODE_SELECTOR_ANNOTATION);
            let Some(theirs) = theirs.filter(|it| !(it.is_empty() && ours.is_empty())) else {
                continue;
            };
            let both = Vec::from_iter(
                [ours, theirs]
                    .into_iter()
                    .filter(|it| !it.is_empty())
                    .cloned(),
            );
            let shared = ListParams::default().labels(&both.join(",")).limit(1);
            let node = self.nodes.list_metadata(&shared).await?.items.pop();
            if (node.is_some() || ours == theirs) && self.is_renewed(lease).await? {
                return Ok(Some(Overlap {
                    lease: lease.name_any(),
                    selector: theirs.clone(),
                    node: node.map(|it| it.name_any()),
                }));
            }
        }
        Ok(None)
    }

    /// Whether its holder still runs, which may take the Lease's duration to find out.
    async fn is_renewed(&self, lease: &Lease) -> kube::Result<bool> {
        let spec = lease.spec.clone().unwrap_or_default();
        let seconds = spec.lease_duration_seconds.unwrap_or(0).unsigned_abs();
        let duration = Duration::from_secs(seconds.into());
        // No two clocks differ by an hour, so such a Lease is not worth waiting for.
        let age = (spec.renew_time.as_ref()).map(|at| Timestamp::now().duration_since(at.0));
        let is_ancient =
            age.is_some_and(|age| age > SignedDuration::from_secs(3600 + i64::from(seconds)));
        let deadline = Instant::now() + duration;
        while !is_ancient && Instant::now() < deadline {
            sleep(self.settings.retry_period / 4).await;
            let now = self.leases.get_opt(&lease.name_any()).await?;
            let Some(now) = now.filter(|it| holder(it).is_some()) else {
                break;
            };
            if now.spec.is_some_and(|it| it.renew_time != spec.renew_time) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
