//! A provider under test, with no more rights than `docs/providers.md` gives it.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering};

use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule};
use kube::Client;
use kube::client::Body;
use muster::unstable::api::node_group::NodeGroup;
use muster::unstable::model::{
    Instance, InstanceState, ProviderChange, ProviderError, ProviderStatus,
};
use muster::unstable::providers::{Provider, Settings, connect};
use serde_json::Value;

use crate::support::*;

/// Lets so many writes take effect, loses the answer to the last, and drops all that follow.
#[derive(Clone)]
pub struct Fuse(Arc<AtomicI64>);

impl Default for Fuse {
    fn default() -> Self {
        Self(Arc::new(i64::MAX.into()))
    }
}

impl Fuse {
    pub fn set(&self, writes: i64) {
        self.0.store(writes, Ordering::SeqCst);
    }

    /// Below zero once it has dropped a write.
    pub fn left(&self) -> i64 {
        self.0.load(Ordering::SeqCst)
    }

    pub async fn guard<T>(&self, write: impl Future<Output = T>) -> Option<T> {
        match self.0.fetch_sub(1, Ordering::SeqCst) {
            ..=0 => None,
            left => Some(write.await).filter(|_| left > 1),
        }
    }
}

pub struct Rig<'a> {
    pub cluster: &'a Cluster,
    pub settings: Settings,
    pub fuse: Fuse,
    pub client: Client,
    groups: AtomicUsize,
}

impl<'a> Rig<'a> {
    /// `provider` is the heading of its section in the docs.
    pub fn new(cluster: &'a Cluster, provider: &str) -> Self {
        let user = &cluster.namespace;
        let rules = documented_rules(provider);
        cluster.create(Draft::<ClusterRole>::new(user).with(json!({"rules": rules})));
        cluster.create(Draft::<ClusterRoleBinding>::new(user).with(json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": user},
            "subjects": [{"kind": "User", "name": user}],
        })));

        let mut config = cluster.control_plane().config();
        config.auth_info.impersonate = Some(user.clone());
        config.default_retry = false;
        let fuse = Fuse::default();
        let (client, guard) = (
            block_on(async { Client::try_from(config) }).unwrap(),
            fuse.clone(),
        );
        let fused = tower::service_fn(move |request: http::Request<Body>| {
            let (client, guard) = (client.clone(), guard.clone());
            async move {
                let answer = match *request.method() {
                    http::Method::GET => Some(client.send(request).await),
                    _ => guard.guard(client.send(request)).await,
                };
                Ok::<_, tower::BoxError>(answer.ok_or("the connection broke")??)
            }
        });
        Self {
            cluster,
            settings: Settings {
                credentials_directory: cluster.control_plane().directory().to_owned(),
                ..Settings::default()
            },
            fuse,
            client: block_on(async { Client::new(fused, "default") }),
            groups: AtomicUsize::new(0),
        }
    }

    /// Creates a NodeGroup of a new name, whose `spec.provider` is what `provider` gives for it.
    pub fn group(&self, provider: impl FnOnce(&str) -> Value) -> Group<'_> {
        let number = self.groups.fetch_add(1, Ordering::Relaxed);
        let name = format!("{}-g{number}", self.cluster.namespace);
        self.cluster
            .create(Draft::<NodeGroup>::new(&name).spec(json!({
                "maxSize": 10,
                "template": {"allocatable": {"cpu": 4, GPU: 8}},
                "provider": provider(&name),
            })));
        Group {
            provider: Some(self.connect(&name)),
            rig: self,
            name,
        }
    }

    fn connect(&self, name: &str) -> Box<dyn Provider> {
        let group = self.cluster.get(name).unwrap();
        block_on(async { connect(self.client.clone(), &group, &self.settings) }).unwrap()
    }
}

fn documented_rules(provider: &str) -> Vec<PolicyRule> {
    let docs = std::fs::read_to_string(project_file("docs/providers.md")).unwrap();
    let (_, section) = docs.split_once(&format!("\n## {provider}\n")).unwrap();
    let (_, rules) = section.split_once("```yaml\nrules:\n").unwrap();
    serde_saphyr::from_str(rules.split_once("```").unwrap().0).unwrap()
}

pub struct Group<'a> {
    pub name: String,
    rig: &'a Rig<'a>,
    provider: Option<Box<dyn Provider>>,
}

impl Group<'_> {
    pub fn try_inspect(&mut self) -> Result<ProviderStatus, ProviderError> {
        block_on(self.provider.as_mut().unwrap().inspect())
    }

    #[track_caller]
    pub fn inspect(&mut self) -> ProviderStatus {
        self.try_inspect().unwrap()
    }

    pub fn change(&mut self, change: ProviderChange) -> Result<(), ProviderError> {
        block_on(self.provider.as_mut().unwrap().change(change))
    }

    /// Drops the provider and all that it remembers.
    pub fn kill(&mut self) {
        self.provider = None;
    }

    pub fn restart(&mut self) {
        self.kill();
        self.provider = Some(self.rig.connect(&self.name));
    }

    /// Merges fields into the spec, and connects again as the runtime does.
    pub fn edit(&mut self, spec: Value) {
        (self.rig.cluster).patch::<NodeGroup>(&self.name, json!({"spec": spec}));
        self.restart();
    }

    /// Grows, and waits until `running` instances run.
    #[track_caller]
    pub fn grown(&mut self, to: u32, running: usize) -> Vec<Instance> {
        self.change(ProviderChange::Grow { to }).unwrap();
        self.settled(running)
    }

    /// Waits until the group has that many instances, all running, and a Node for each and no other.
    #[track_caller]
    pub fn settled(&mut self, running: usize) -> Vec<Instance> {
        eventually(&format!("{running} running instances"), || {
            let instances = self.inspect().instances;
            let nodes = self.nodes();
            let runs = |instance: &Instance| {
                let mut ids = nodes
                    .iter()
                    .map(|n| n.spec.as_ref().unwrap().provider_id.as_deref());
                instance.state == InstanceState::Running
                    && ids.any(|id| id.is_some() && id == instance.provider_id.as_deref())
            };
            let counts = [instances.len(), nodes.len()];
            (counts == [running; 2] && instances.iter().all(runs)).then_some(instances)
        })
    }

    /// Every back end here names its nodes after the group.
    pub fn nodes(&self) -> Vec<Node> {
        let mut nodes = self.rig.cluster.list::<Node>();
        nodes.retain(|node| node.name_any().starts_with(&format!("{}-", self.name)));
        nodes
    }
}

pub fn remove(instances: &[Instance]) -> ProviderChange {
    ProviderChange::Remove {
        instances: instances.to_vec(),
    }
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, ProviderError>, cause: &str) {
    match outcome {
        Err(ProviderError::Refused(text)) => assert_contains(&text, cause),
        other => panic!("expected a refusal, not {other:?}"),
    }
}

#[track_caller]
pub fn assert_unknown<T: std::fmt::Debug>(outcome: Result<T, ProviderError>, cause: &str) {
    match outcome {
        Err(ProviderError::Unknown(text)) => assert_contains(&text, cause),
        other => panic!("expected an unknown outcome, not {other:?}"),
    }
}
