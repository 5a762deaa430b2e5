//! The CustomResourceDefinitions that Muster ships.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray,
};
use kube::{CustomResourceExt, Resource};

use super::node_group::NodeGroup;
use super::pod_group::PodGroup;
use super::provisioning_request;
use super::queue::Queue;
use super::workload::Workload;

/// The title of each schema in Muster's own ProvisioningRequest CRD. `manifests/request-crd.yaml` and
/// `manifests/uninstall.sh` know it too.
///
/// A label would outlive another program's apply over that definition. The list of versions is
/// replaced whole, so this goes with the schema that it speaks of, also through a backup.
const WRITTEN_BY_MUSTER: &str = "ProvisioningRequest, as defined by Muster";

/// Every CustomResourceDefinition, ready to apply.
pub fn all() -> Vec<CustomResourceDefinition> {
    let own = [
        NodeGroup::crd(),
        PodGroup::crd(),
        Queue::crd(),
        Workload::crd(),
    ]
    .map(tidy);
    own.into_iter().chain([provisioning_request()]).collect()
}

/// Muster's definition of Cluster Autoscaler's kind.
pub fn provisioning_request() -> CustomResourceDefinition {
    let mut crd = tidy(provisioning_request::definition());
    schemas(&mut crd).for_each(|schema| schema.title = Some(WRITTEN_BY_MUSTER.into()));
    crd
}

/// Whether a cluster's ProvisioningRequest CRD is that of some release of Muster, whoever applied it.
pub fn is_written_by_muster(crd: &CustomResourceDefinition) -> bool {
    crd.spec.versions.iter().all(|version| {
        let schema = version.schema.iter().flat_map(|it| &it.open_api_v3_schema);
        let mut titles = schema.flat_map(|schema| &schema.title);
        titles.any(|title| title == WRITTEN_BY_MUSTER)
    })
}

fn schemas(crd: &mut CustomResourceDefinition) -> impl Iterator<Item = &mut JSONSchemaProps> {
    let versions = crd.spec.versions.iter_mut();
    versions.filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut())
}

fn tidy(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    schemas(&mut crd).for_each(|schema| drop_serde_artifacts(schema, false));
    crd
}

/// Whether the definition is Muster's alone. Any other may belong to another program on the same
/// cluster, so that installing Muster must not overwrite it, nor uninstalling delete it.
pub fn is_own(crd: &CustomResourceDefinition) -> bool {
    crd.spec.group == PodGroup::group(&())
}

/// Removes what a derived schema says only because of how Rust decodes it.
///
/// With a default in a status, the API server would show counts that nobody wrote. With `nullable`,
/// it would store `gang: null`, where built-in resources treat that as absent.
fn drop_serde_artifacts(schema: &mut JSONSchemaProps, in_status: bool) {
    if in_status {
        schema.default = None;
    }
    schema.nullable = None;
    if let Some(variants) = &mut schema.enum_ {
        variants.retain(|variant| !variant.0.is_null());
    }
    if let Some(description) = &mut schema.description {
        *description = description.replace('\n', " ");
    }
    if let Some(JSONSchemaPropsOrArray::Schema(items)) = &mut schema.items {
        drop_serde_artifacts(items, in_status);
    }
    for (name, property) in schema.properties.iter_mut().flatten() {
        drop_serde_artifacts(property, in_status || name == "status");
    }
}
