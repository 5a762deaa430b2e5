//! The CustomResourceDefinitions that Muster ships.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray,
};
use kube::CustomResourceExt;

use super::pod_group::PodGroup;
use super::workload::Workload;

/// Every CustomResourceDefinition, ready to apply.
pub fn all() -> Vec<CustomResourceDefinition> {
    let mut crds = vec![PodGroup::crd(), Workload::crd()];
    crds.iter_mut()
        .flat_map(|crd| &mut crd.spec.versions)
        .filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut())
        .for_each(drop_serde_artifacts);
    crds
}

/// Removes what a derived schema says only because of how Rust decodes it.
///
/// With a default, the API server would show counts that nobody wrote. With `nullable`, it would
/// store `gang: null`, where built-in resources treat that as absent.
fn drop_serde_artifacts(schema: &mut JSONSchemaProps) {
    schema.default = None;
    schema.nullable = None;
    if let Some(variants) = &mut schema.enum_ {
        variants.retain(|variant| !variant.0.is_null());
    }
    if let Some(description) = &mut schema.description {
        *description = description.replace('\n', " ");
    }
    if let Some(JSONSchemaPropsOrArray::Schema(items)) = &mut schema.items {
        drop_serde_artifacts(items);
    }
    if let Some(properties) = &mut schema.properties {
        properties.values_mut().for_each(drop_serde_artifacts);
    }
}
