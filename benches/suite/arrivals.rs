//! Pods that arrive while a contender runs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{Stream, StreamExt, TryStreamExt, stream};
use kube::Client;
use tokio_util::sync::CancellationToken;

use crate::error::Error;
use crate::observer::Observer;
use crate::scene::{Scene, churn_name};
use crate::wire::{self, PODS, Post};
use crate::workload::{Churn, Fate};
use crate::{bare, objects};

#[derive(Clone)]
pub struct Arrivals {
    pub client: Client,
    pub scene: Arc<Scene>,
    pub observer: Observer,
    /// Whether no scheduler runs, so that the benchmark must do its writes too.
    pub bare: bool,
}

impl Arrivals {
    /// The scene's batch of that index. Unless it has a rate, its pods exist already.
    pub async fn batch(self, index: usize) -> Result<(), Error> {
        let (client, scene, this) = (&self.client, &*self.scene, &self);
        let batch = &scene.batches[index];
        let Some(per_second) = batch.pods.per_second else {
            if self.bare && !batch.pods.running {
                bare::schedule(client, scene, batch, 0..batch.pods.count).await?;
            }
            return Ok(());
        };
        let gangs = paced(batch.gang_size() as f64 / f64::from(per_second.get()));
        let gangs = gangs.zip(stream::iter(batch.gangs())).map(Ok);
        let arriving = gangs.try_for_each_concurrent(None, |((), members)| async move {
            wire::post_all(client, objects::referents(batch, members.clone())).await?;
            let pods = members.clone().map(|index| {
                (this.observer.seen().sent).insert(batch.pod_name(index), Instant::now());
                objects::member(scene, batch, index)
            });
            wire::post_all(client, pods).await?;
            if this.bare {
                bare::schedule(client, scene, batch, members).await?;
            }
            Ok(())
        });
        arriving.await
    }

    pub async fn churn(self, churn: Churn, stop: CancellationToken) -> Result<(), Error> {
        let (this, churn) = (&self, &churn);
        let pods = paced(1.0 / f64::from(churn.per_second.get())).take_until(stop.cancelled());
        let pods = pods.enumerate().map(Ok);
        let arriving = pods.try_for_each_concurrent(None, |(index, ())| async move {
            let pod = objects::pod(&churn_name(index), &churn.pod);
            Post::new(PODS, &pod).send(&this.client).await?;
            this.observer.seen().churn_arrived += 1;
            if let (true, Fate::Victims(victims)) = (this.bare, churn.expect) {
                bare::preempt(&this.client, &this.scene, index, victims.get()).await?;
            }
            Ok(())
        });
        arriving.await
    }
}

/// It catches up after a delay, so that a slow server does not lower the rate.
fn paced(seconds: f64) -> impl Stream<Item = ()> {
    let mut interval = tokio::time::interval(Duration::from_secs_f64(seconds));
    stream::poll_fn(move |context| interval.poll_tick(context).map(|_| Some(())))
}
