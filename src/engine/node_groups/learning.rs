//! Learns a group's template from its newest healthy nodes, and forgets it when the machine changes.

use std::cmp::Reverse;
use std::hash::Hasher;
use std::sync::Arc;
use std::time::Duration;

use super::NodeGroupScope;
use super::consensus::{Sample, consensus, is_extended};
use super::state::NodeGroupState;

use crate::engine::cluster_state::ClusterState;
use crate::model::{
    HOSTNAME_LABEL, LearnedTemplate, Lifecycle, Name, NodeId, NodeSpec, NodeTemplate, NodeView,
    Shape, Taint, Time,
};

/// Enough to outvote two odd nodes, and few enough to follow a new image soon.
const SAMPLES: usize = 5;

/// What keeps a group from being bought also keeps it from being corrected. After it has been empty for
/// this long, that is put to the test by one more order.
const DOUBT_AFTER: Duration = Duration::from_secs(6 * 3600);

/// Taints that tell a node's state, and nothing of the next node.
const STATE_TAINT_PREFIXES: [&str; 7] = [
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node.cluster.x-k8s.io/",
    "scheduling.muster.dev/",
    "status-taint.cluster-autoscaler.kubernetes.io/",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
];

impl NodeGroupState {
    pub fn learn_template<'a>(
        &mut self,
        NodeGroupScope { ctx, cluster, .. }: &NodeGroupScope<'_>,
        daemons: impl Iterator<Item = &'a Shape> + Clone,
    ) {
        let mut learned = self.learned_of_this_machine(ctx.now);
        let nodes = self.members.iter().filter_map(|name| cluster.find(name));
        let healthy =
            nodes.filter(|(_, it)| learned.since <= it.spec.created && self.is_healthy(*it));
        let mut newest = Vec::from_iter(healthy);
        newest.sort_unstable_by_key(|(_, it)| Reverse((it.spec.created, &it.spec.name)));
        let mut samples = Vec::from_iter(
            (newest.into_iter().take(SAMPLES))
                .map(|(id, node)| self.sample(cluster, id, node.spec, ctx.now, daemons.clone())),
        );
        // A node that has gone keeps its vote, so that a group of one node at a time learns too.
        let earlier = self
            .samples
            .iter()
            .filter(|old| samples.iter().all(|it| it.name != old.name));
        samples.extend(Vec::from_iter(earlier.cloned()));
        samples.sort_unstable_by(|a, b| (b.created, &b.name).cmp(&(a.created, &a.name)));
        samples.truncate(SAMPLES);
        if samples != self.samples || std::mem::take(&mut self.must_learn_again) {
            self.samples = samples;
            learned = Arc::new(consensus(&self.described, &learned, &self.samples));
        }
        self.empty_since = (self.members.is_empty()).then(|| self.empty_since.unwrap_or(ctx.now));
        if (self.empty_since.take_if(|it| *it + DOUBT_AFTER <= ctx.now)).is_some() {
            learned = Arc::new(self.without_doubtful(&learned));
        }
        self.learned = Some(learned).filter(|it| it.nodes > 0 || it.since > Time::default());
    }

    /// Without all that one node alone has shown, and without what keeps pods off whatever their size.
    fn without_doubtful(&mut self, learned: &LearnedTemplate) -> LearnedTemplate {
        let blank = LearnedTemplate {
            spec_digest: learned.spec_digest.clone(),
            provider_digest: learned.provider_digest.clone(),
            since: learned.since,
            ..LearnedTemplate::default()
        };
        if learned.nodes < 2 {
            return blank;
        }
        self.samples.clear();
        let mut kept = LearnedTemplate {
            missing_features: blank.missing_features,
            ..learned.clone()
        };
        (kept.template.taints).retain(|it| self.described.taints.contains(it));
        let labels = learned
            .template
            .labels
            .iter()
            .chain(self.described.labels.iter());
        kept.template.labels = labels.cloned().collect();
        kept
    }

    /// Takes what the nodes of an order that has timed out do not show as not coming.
    pub fn settle_samples(&mut self, is_late: impl Fn(&Name) -> bool) {
        for sample in self.samples.iter_mut().filter(|it| is_late(&it.name)) {
            (sample.is_settled, self.must_learn_again) = (true, true);
        }
    }

    /// What has been learned, or a blank if the spec or the provider now describes another machine.
    fn learned_of_this_machine(&mut self, now: Time) -> Arc<LearnedTemplate> {
        let machine = self
            .provider_status
            .as_ref()
            .and_then(|it| it.machine.as_ref());
        let spec_digest = digest(&self.spec.template, None);
        let provider_digest = match self.provider_template() {
            Some(template) => Some(digest(template, machine)),
            None => machine.map(|_| digest(&NodeTemplate::default(), machine)),
        };
        let since = match &self.learned {
            None => Time::default(),
            Some(old) if old.spec_digest != spec_digest => now.whole_seconds(),
            Some(old) if provider_digest.is_none() || provider_digest == old.provider_digest => {
                return old.clone();
            }
            // The provider had said nothing, so the nodes are still of the right kind.
            Some(old) if old.provider_digest.is_none() => old.since,
            Some(_) => now.whole_seconds(),
        };
        self.samples.clear();
        Arc::new(LearnedTemplate {
            spec_digest,
            provider_digest,
            since,
            ..LearnedTemplate::default()
        })
    }

    /// A node with none of the devices that it should have is broken, and says nothing of the next.
    fn is_healthy(&self, NodeView { spec, devices, .. }: NodeView<'_>) -> bool {
        let mut amounts = self.described.allocatable.iter();
        spec.lifecycle != Lifecycle::Leaving
            && self.why_not_started(spec).is_none()
            && amounts.all(|(name, _)| !is_extended(name) || spec.allocatable.get(name) > 0)
            && (self.described.slices.iter())
                .all(|it| devices.published_on(&spec.name, &it.driver) > 0)
    }

    fn sample<'a>(
        &self,
        cluster: &ClusterState,
        id: NodeId,
        node: &NodeSpec,
        now: Time,
        daemons: impl Iterator<Item = &'a Shape>,
    ) -> Sample {
        let before = self.samples.iter().find(|it| it.name == node.name);
        let is_old = node.created + self.spec.provision_timeout <= now;
        // A taint that was added later is an administrator's, and the next node will not have it.
        let has_stayed = |taint: &&Taint| {
            !STATE_TAINT_PREFIXES
                .iter()
                .any(|it| taint.key.starts_with(it))
                && before.is_none_or(|it| it.taints.contains(taint))
        };
        let taints = Vec::from_iter(node.taints.iter().filter(has_stayed).cloned());
        let as_new = NodeSpec {
            lifecycle: Lifecycle::Usable,
            taints: taints.clone(),
            ..node.clone()
        };
        let expected = (cluster.framework()).template_node(as_new, Vec::new(), daemons);
        let mut overhead = cluster.daemon_requests(id);
        overhead -= &expected.overhead.requests;
        let limits = node.attach_limits.iter();
        Sample {
            name: node.name.clone(),
            created: node.created,
            is_settled: is_old || before.is_some_and(|it| it.is_settled),
            was_seen_new: before.map_or(!is_old, |it| it.was_seen_new),
            allocatable: node.allocatable.clone(),
            labels: node.labels.clone(),
            taints,
            slices: cluster.devices().template_of(&node.name),
            extra_overhead: overhead.iter().filter(|(_, amount)| *amount > 0).collect(),
            missing_features: node.missing_features,
            attach_limits: limits
                .map(|(driver, limit)| (driver.as_str(), (*limit).into()))
                .collect(),
        }
    }
}

/// It is stored, so it must come out the same in every release.
fn digest(template: &NodeTemplate, machine: Option<&Name>) -> Name {
    let amounts = (template.allocatable.iter()).map(|(name, amount)| format!("{name}:{amount}"));
    // Providers make the hostname up each time.
    let labels = template
        .labels
        .iter()
        .filter(|(key, _)| key != HOSTNAME_LABEL);
    let labels = labels.map(|(key, value)| format!("{key}={value}"));
    let taints = template
        .taints
        .iter()
        .map(|it| format!("{}!{}", it.key, it.value));
    let devices = template
        .slices
        .iter()
        .map(|it| format!("{}*{}", it.driver, it.devices.len()));
    let mut parts = Vec::from_iter(amounts.chain(labels).chain(taints).chain(devices));
    parts.extend(machine.map(Name::to_string));
    parts.sort_unstable();
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(parts.join("\n").as_bytes());
    format!("{:016x}", hasher.finish()).into()
}
