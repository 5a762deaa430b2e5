//! Every state that objects pass through, so that a short-lived wrong one counts.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use futures::{StreamExt, TryStreamExt};
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::task::JoinHandle;

use super::wait::RUNTIME;
use super::{block_on, eventually};

/// Records one kind in a namespace that starts empty.
pub struct Recorder<K> {
    api: Api<K>,
    tape: Arc<Mutex<Tape<K>>>,
    task: JoinHandle<()>,
}

struct Tape<K> {
    states: Vec<K>,
    /// The resourceVersion of each object that exists, by UID.
    live: HashMap<Option<String>, Option<String>>,
}

impl<K> Recorder<K>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    pub fn start(api: Api<K>) -> Self {
        let tape = Arc::new(Mutex::new(Tape {
            states: Vec::new(),
            live: HashMap::new(),
        }));
        let list = block_on(api.list(&ListParams::default())).unwrap();
        let version = list.metadata.resource_version.unwrap();
        let task = RUNTIME.spawn(record(api.clone(), version, Arc::clone(&tape)));
        Self { api, tape, task }
    }

    /// Every state so far, oldest first.
    pub fn states(&self) -> Vec<K> {
        eventually("the recorder to catch up", || {
            assert!(!self.task.is_finished(), "the recording has a gap");
            let list = block_on(self.api.list(&ListParams::default())).unwrap();
            let live = list.iter().map(|o| (o.uid(), o.resource_version()));
            let tape = self.tape.lock().unwrap();
            (tape.live == live.collect()).then(|| tape.states.clone())
        })
    }
}

impl<K> Drop for Recorder<K> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Resumes a closed watch where it stopped, and gives up rather than skip a state.
async fn record<K>(api: Api<K>, mut version: String, tape: Arc<Mutex<Tape<K>>>)
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    while let Ok(events) = api.watch(&WatchParams::default(), &version).await {
        let mut events = events.boxed();
        while let Some(event) = events.try_next().await.transpose() {
            let mut tape = tape.lock().unwrap();
            let mut object = match event {
                Ok(WatchEvent::Added(object) | WatchEvent::Modified(object)) => {
                    tape.live.insert(object.uid(), object.resource_version());
                    object
                }
                Ok(WatchEvent::Deleted(object)) => {
                    tape.live.remove(&object.uid());
                    object
                }
                Ok(WatchEvent::Bookmark(_)) => continue,
                Ok(WatchEvent::Error(_)) | Err(_) => return,
            };
            version = object.resource_version().unwrap();
            object.meta_mut().managed_fields = None;
            tape.states.push(object);
        }
    }
}
