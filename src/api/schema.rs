//! The patterns and rules that the CRDs' schemas share.

use kube::core::Rule;
use schemars::Schema;

pub const DNS_LABEL: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";
pub const DNS_SUBDOMAIN: &str =
    r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";

/// A rule for the parent of the field, since one on the field would not see it added or removed.
pub fn immutable(field: &str) -> Rule {
    Rule::new(format!(
        "has(self.{field}) == has(oldSelf.{field}) && \
         (!has(self.{field}) || self.{field} == oldSelf.{field})"
    ))
    .message(format!("{field} is immutable").as_str())
    .field_path(format!(".{field}"))
}

/// Makes a list a map: the API server refuses a repeated key, and merges and compares by key.
pub fn keyed_by(key: &'static str) -> impl FnMut(&mut Schema) {
    move |list| {
        list.insert("x-kubernetes-list-type".into(), "map".into());
        list.insert("x-kubernetes-list-map-keys".into(), vec![key].into());
    }
}

/// Bounds the values of a map of strings.
pub fn values_within(length: u32, pattern: Option<&'static str>) -> impl FnMut(&mut Schema) {
    move |map| {
        if let Some(values) = map.get_mut("additionalProperties") {
            values["maxLength"] = length.into();
            if let Some(pattern) = pattern {
                values["pattern"] = pattern.into();
            }
        }
    }
}
