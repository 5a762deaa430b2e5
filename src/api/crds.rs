//! The CustomResourceDefinitions that Muster ships.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray,
};
use kube::{CustomResourceExt, Resource};

use super::node_group::NodeGroup;
use super::pod_group::PodGroup;
use super::provisioning_request;
use super::workload::Workload;

/// Every CustomResourceDefinition, ready to apply.
pub fn all() -> Vec<CustomResourceDefinition> {
    let mut crds = vec![
        NodeGroup::crd(),
        PodGroup::crd(),
        Workload::crd(),
        provisioning_request::definition(),
    ];
    crds.iter_mut()
        .flat_map(|crd| &mut crd.spec.versions)
        .filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut())
        .for_each(|schema| drop_serde_artifacts(schema, false));
    crds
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
