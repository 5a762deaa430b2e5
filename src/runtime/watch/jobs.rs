//! Other projects' PodGroups, and the owners that gangs are derived from.

use std::borrow::Cow;

use k8s_openapi::NamespaceResourceScope;
use kube::Resource;
use kube::api::ObjectMeta;
use tokio::task::JoinSet;

use super::changes::Wire;
use super::{Sink, Source, Standalone, follow};
use crate::api::wire::Meta;
use crate::api::wire::dialects::{
    CoschedulingSpec, GroupSpec, NativeSpec, VolcanoSpec, WireForeignGroup,
};
use crate::api::wire::owners::{
    JobSetSpec, LeaderWorkerSetSpec, MpiJobSpec, OwnerSpec, PyTorchJobSpec, RayClusterSpec,
    StatefulSetSpec, WireOwner,
};
use crate::api::writes::Target;
use crate::engine::{Kind, Object, ObjectId};
use crate::runtime::writer::{Stored, WriterInput};

/// Makes each an optional resource, and follows them all.
macro_rules! resources {
    ($($marker:ident: $wire:ty = $group:literal, $kind:literal, $plural:literal,
        $version:literal after $newer:expr;)*) => {
        pub fn spawn_all(tasks: &mut JoinSet<()>, source: &Source, sink: &Sink) {
            $(tasks.spawn(follow::<$wire>(source.clone(), sink.clone()));)*
        }
    $(
        pub struct $marker(ObjectMeta);

        impl Resource for $marker {
            type DynamicType = ();
            type Scope = NamespaceResourceScope;

            fn kind((): &()) -> Cow<'_, str> { $kind.into() }
            fn group((): &()) -> Cow<'_, str> { $group.into() }
            fn version((): &()) -> Cow<'_, str> { $version.into() }
            fn plural((): &()) -> Cow<'_, str> { $plural.into() }
            fn meta(&self) -> &ObjectMeta { &self.0 }
            fn meta_mut(&mut self) -> &mut ObjectMeta { &mut self.0 }
        }

        impl Wire for $wire {
            type Of = $marker;
            const OPTIONAL: bool = true;
            const RARE: bool = true;
            const NEWER_VERSIONS: &[&str] = &$newer;

            fn metadata(&self) -> &Meta<impl Sized> {
                &self.metadata
            }

            fn served_as(&mut self, version: &str) {
                self.api_version = smol_str::format_smolstr!("{}/{version}", $group);
            }
        }
    )*};
}

resources! {
    Native: WireForeignGroup<NativeSpec> =
        "scheduling.k8s.io", "PodGroup", "podgroups", "v1alpha2" after ["v1beta1", "v1alpha3"];
    Coscheduling: WireForeignGroup<CoschedulingSpec> =
        "scheduling.x-k8s.io", "PodGroup", "podgroups", "v1alpha1" after [];
    Volcano: WireForeignGroup<VolcanoSpec> =
        "scheduling.volcano.sh", "PodGroup", "podgroups", "v1beta1" after [];
    JobSet: WireOwner<JobSetSpec> =
        "jobset.x-k8s.io", "JobSet", "jobsets", "v1alpha2" after [];
    LeaderWorkerSet: WireOwner<LeaderWorkerSetSpec> =
        "leaderworkerset.x-k8s.io", "LeaderWorkerSet", "leaderworkersets", "v1" after [];
    StatefulSet: WireOwner<StatefulSetSpec> =
        "apps", "StatefulSet", "statefulsets", "v1" after [];
    PyTorchJob: WireOwner<PyTorchJobSpec> =
        "kubeflow.org", "PyTorchJob", "pytorchjobs", "v1" after [];
    MpiJob: WireOwner<MpiJobSpec> =
        "kubeflow.org", "MPIJob", "mpijobs", "v1" after ["v2beta1"];
    RayCluster: WireOwner<RayClusterSpec> =
        "ray.io", "RayCluster", "rayclusters", "v1" after [];
}

impl<S: GroupSpec> Standalone for WireForeignGroup<S>
where
    Self: Wire,
{
    const KIND: Kind = Kind::ForeignGroup(S::DIALECT);

    fn id(&self) -> ObjectId {
        ObjectId::Group(self.key())
    }

    fn into_object(self) -> Option<Object> {
        self.to_model().map(Box::new).map(Object::Group)
    }

    fn briefing(&self) -> Option<WriterInput> {
        let (key, uid) = (self.metadata.key(), self.metadata.uid());
        let target = Target::foreign_group(self.api_version.clone(), key, uid);
        let stored = Stored::new(target, &self.metadata, &self.status);
        Some(WriterInput::Stored(Box::new(stored)))
    }
}

impl<S: OwnerSpec> Standalone for WireOwner<S>
where
    Self: Wire,
{
    const KIND: Kind = Kind::Owner(S::KIND);

    fn id(&self) -> ObjectId {
        ObjectId::Owner(S::KIND, self.metadata.uid())
    }

    fn into_object(self) -> Option<Object> {
        self.to_model().map(Box::new).map(Object::Owner)
    }
}
