//! Holds objects of Muster's own kinds to their definitions, as `kubectl apply` would.

use std::cell::RefCell;
use std::sync::LazyLock;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use regex::Regex;
use serde_json::Value;

use super::tree::{Field, Tree};
use crate::api::crds;
use crate::model::Map;

static DEFINITIONS: LazyLock<Vec<CustomResourceDefinition>> = LazyLock::new(crds::all);

/// A line, and what is wrong there.
pub type Mistake = (u64, String);

const METADATA: [&str; 15] = [
    "annotations",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "labels",
    "managedFields",
    "name",
    "namespace",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

pub fn check(api_version: &str, kind: &str, object: &Tree, line: u64) -> Result<(), Mistake> {
    let (group, version) = api_version.split_once('/').unwrap_or_default();
    let of_group = || DEFINITIONS.iter().filter(|crd| crd.spec.group == group);
    let crd = of_group().find(|crd| crd.spec.names.kind == kind);
    let served = crd.and_then(|crd| crd.spec.versions.iter().find(|own| own.name == version));
    let schema = served.and_then(|served| served.schema.as_ref()?.open_api_v3_schema.as_ref());
    match schema {
        Some(schema) => check_value(schema, object, "", line),
        None if of_group().any(crds::is_own) => {
            Err((line, format!("{api_version} has no kind {kind}")))
        }
        None => Ok(()),
    }
}

fn check_value(
    schema: &JSONSchemaProps,
    value: &Tree,
    path: &str,
    line: u64,
) -> Result<(), Mistake> {
    let wrong = |rule: String| Err((line, format!("{path} must be {rule}")));
    let scalar = match (schema.type_.as_deref(), value) {
        (Some("object"), Tree::Map(fields)) => return check_fields(schema, fields, path, line),
        (Some("array"), Tree::List(items)) => {
            let (least, most) = (
                schema.min_items.unwrap_or(0),
                schema.max_items.unwrap_or(i64::MAX),
            );
            match items.len() as i64 {
                count if count < least => return wrong(format!("a list of at least {least}")),
                count if count > most => return wrong(format!("a list of at most {most}")),
                _ => {}
            }
            let Some(JSONSchemaPropsOrArray::Schema(schema)) = &schema.items else {
                return Ok(());
            };
            return items.iter().enumerate().try_for_each(|(index, item)| {
                let line = match item {
                    Tree::Map(fields) => fields.first().map_or(line, |first| first.line),
                    _ => line,
                };
                check_value(schema, item, &format!("{path}[{index}]"), line)
            });
        }
        (Some("string"), Tree::Scalar(scalar @ Value::String(_)))
        | (Some("boolean"), Tree::Scalar(scalar @ Value::Bool(_)))
        | (Some("number"), Tree::Scalar(scalar @ Value::Number(_))) => scalar,
        (Some("integer"), Tree::Scalar(scalar)) if scalar.is_i64() => scalar,
        (Some(other), _) => return wrong(format!("of the type {other}")),
        (None, _) => return Ok(()),
    };
    let (number, text) = (scalar.as_f64(), scalar.as_str());
    if let Some(choices) =
        (schema.enum_.as_ref()).filter(|all| all.iter().all(|own| own.0 != *scalar))
    {
        let choices = Vec::from_iter(choices.iter().map(|choice| choice.0.to_string()));
        wrong(format!("one of {}, not {scalar}", choices.join(", ")))
    } else if let Some((least, _)) = schema
        .minimum
        .zip(number)
        .filter(|(least, own)| own < least)
    {
        wrong(format!("at least {least}"))
    } else if let Some((most, _)) = schema.maximum.zip(number).filter(|(most, own)| own > most) {
        wrong(format!("at most {most}"))
    } else if let Some((most, _)) = schema
        .max_length
        .zip(text)
        .filter(|(most, own)| own.chars().count() as i64 > *most)
    {
        wrong(format!("at most {most} characters long"))
    } else if let Some((pattern, _)) = schema
        .pattern
        .as_ref()
        .zip(text)
        .filter(|(pattern, own)| !matches(pattern, own))
    {
        wrong(format!("of the form {pattern}, not {scalar}"))
    } else {
        Ok(())
    }
}

fn matches(pattern: &str, text: &str) -> bool {
    thread_local! {
        static COMPILED: RefCell<Map<String, Option<Regex>>> = RefCell::default();
    }
    COMPILED.with_borrow_mut(|all| {
        let compiled = all
            .entry(pattern.into())
            .or_insert_with(|| Regex::new(pattern).ok());
        compiled.as_ref().is_none_or(|own| own.is_match(text))
    })
}

fn check_fields(
    schema: &JSONSchemaProps,
    fields: &[Field],
    path: &str,
    line: u64,
) -> Result<(), Mistake> {
    let at = |key: &str| format!("{path}.{key}").trim_start_matches('.').to_owned();
    let unknown = |field: &Field, known: Vec<&str>| {
        let (path, known) = (at(&field.key), known.join(", "));
        Err((
            field.line,
            format!("unknown field {path}; the fields there are: {known}"),
        ))
    };
    let properties = || schema.properties.iter().flatten();
    for field @ Field { key, line, value } in fields {
        match (path, key.as_str(), value) {
            // The status may be from another release, and is not the user's to get right.
            ("", "apiVersion" | "kind" | "status", _) => continue,
            ("", "metadata", Tree::Map(fields)) => {
                match fields
                    .iter()
                    .find(|own| !METADATA.contains(&own.key.as_str()))
                {
                    Some(own) => {
                        return Err((own.line, format!("unknown field metadata.{}", own.key)));
                    }
                    None => continue,
                }
            }
            _ => {}
        }
        let own = properties().find_map(|(name, schema)| (name == key).then_some(schema));
        match (own, &schema.additional_properties) {
            (Some(schema), _) => check_value(schema, value, &at(key), *line)?,
            (_, Some(JSONSchemaPropsOrBool::Schema(schema))) => {
                check_value(schema, value, &at(key), *line)?
            }
            _ if schema.x_kubernetes_preserve_unknown_fields == Some(true) => {}
            _ => return unknown(field, properties().map(|(name, _)| name.as_str()).collect()),
        }
    }
    let has = |key: &str| fields.iter().any(|field| field.key == key);
    if let Some(missing) = schema.required.iter().flatten().find(|key| !has(key)) {
        return Err((line, format!("{} is required", at(missing))));
    }
    if path.ends_with("schedulingPolicy") && has("basic") == has("gang") {
        return Err((
            line,
            format!("{path} must have exactly one of basic and gang"),
        ));
    }
    Ok(())
}
