//! Tells when the API server may have begun to serve something new.

use std::fmt::Debug;
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use kube::core::PartialObjectMeta;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource};
use tokio::sync::watch;
use tracing::debug;

use crate::api::{with_backoff, with_causes};

/// A resource that is not served is asked for this often even without news.
const LOOK_ANYWAY: Duration = Duration::from_secs(600);
/// A server can announce a resource a moment before it serves it, so news is worth several looks.
const LOOKS_AFTER_NEWS: u32 = 3;
const BETWEEN_LOOKS: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Discovery {
    /// How many of the two watches have begun. Each later piece of news sends it again.
    news: watch::Receiver<usize>,
    looks_left: u32,
}

impl Discovery {
    /// Also gives the task that keeps it up to date.
    pub fn new(
        client: &Client,
        config: &watcher::Config,
    ) -> (Self, impl Future<Output = ()> + use<>) {
        let (sender, news) = watch::channel(0);
        let mut changes = stream::select(
            changes::<CustomResourceDefinition>(client, config).boxed(),
            changes::<APIService>(client, config).boxed(),
        );
        let task = async move {
            while let Some(is_first) = changes.next().await {
                sender.send_modify(|begun| *begun += usize::from(is_first));
            }
        };
        let looks_left = 0;
        (Self { news, looks_left }, task)
    }

    /// Once this returns, no later change goes unnoticed.
    pub async fn begun(&mut self) {
        let _ = self.news.wait_for(|begun| *begun == 2).await;
    }

    /// Waits until it is worth asking again for a resource that was not served.
    pub async fn next_look(&mut self) {
        let pause = match self.looks_left {
            0 => LOOK_ANYWAY,
            _ => BETWEEN_LOOKS,
        };
        self.looks_left = self.looks_left.saturating_sub(1);
        tokio::select! {
            Ok(()) = self.news.changed() => {
                // Definitions tend to be installed by the dozen.
                tokio::time::sleep(BETWEEN_LOOKS / 4).await;
                self.news.mark_unchanged();
                self.looks_left = LOOKS_AFTER_NEWS - 1;
            }
            () = tokio::time::sleep(pause) => {}
        }
    }
}

/// An item for each change, which says whether it is the first.
///
/// A failure counts as one. A server that restarts may serve more than before, and where Muster may
/// not watch these kinds, the retries make it poll.
fn changes<K>(client: &Client, config: &watcher::Config) -> impl Stream<Item = bool> + use<K>
where
    K: Resource<DynamicType = ()> + Clone + Debug + Send + 'static,
{
    let api = Api::<PartialObjectMeta<K>>::all(client.clone());
    with_backoff(watcher::watcher(api, config.clone()))
        .filter(|event| {
            if let Err(error) = event {
                debug!(error = with_causes(error), "cannot watch for new APIs");
            }
            std::future::ready(!matches!(event, Ok(Event::Init | Event::InitApply(_))))
        })
        .enumerate()
        .map(|(index, _)| index == 0)
}
