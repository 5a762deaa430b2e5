//! What is refused at the start.

use super::*;
use crate::plugin::{self, Plugin, Pod};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ByLabel {
    key: String,
}

impl Plugin for ByLabel {
    fn classify(&self, pod: &Pod<'_>) -> Result<Option<String>, plugin::Error> {
        Ok(pod.label(&self.key).map(String::from))
    }
}

fn registry() -> Registry {
    let mut registry = Registry::default();
    registry.add("by-label", |own: ByLabel| match own.key.is_empty() {
        true => Err("the key is empty".into()),
        false => Ok(own),
    });
    registry
}

#[test]
fn a_mistake_in_a_profile_is_named() {
    for (profiles, complaint) in [
        ("- {schedulerName: other}", "add --scheduler-name=other"),
        (
            "[{schedulerName: muster}, {schedulerName: muster}]",
            "profile muster: it is there twice",
        ),
        ("- {schedulerName: muster, plugin: []}", "unknown field"),
        (
            "- {schedulerName: muster, scoring: {resources: {}}}",
            "above 0",
        ),
        (
            "- {schedulerName: muster, scoring: {weights: {podAffinity: 1}}}",
            "podAffinity",
        ),
    ] {
        assert_fails(load(profiles, &[], &registry()), complaint);
    }
}

#[test]
fn a_mistake_in_a_plugin_is_named() {
    let good = "{name: by-label, args: {key: team}}";
    assert!(load(&profile_with(good), &[], &registry()).is_ok());
    for (plugins, complaint) in [
        (
            "{name: by-lable}",
            r#"plugin by-lable: it has no `wasm` or `extender`"#,
        ),
        ("{name: by-label}", "missing field `key`"),
        ("{name: by-label, args: {key: ''}}", "the key is empty"),
        (
            &format!("{good}, {good}"),
            "plugin by-label: it is there twice",
        ),
        ("{name: x, wasm: {file: gone.wasm}}", "cannot read"),
        ("{name: x, wasm: {file: x, fuel: 0}}", "nonzero"),
        ("{name: x, wasm: {file: x}, extender: {}}", "not both"),
        ("{name: x, args: {}, extender: {}}", "takes no args"),
    ] {
        assert_fails(load(&profile_with(plugins), &[], &registry()), complaint);
    }
}

#[test]
fn a_mistake_in_an_extender_is_named() {
    let plain = "urlPrefix: 'http://127.0.0.1:1', filterVerb: f";
    let secure = plain.replace("http", "https");
    for (fields, complaint) in [
        (format!("{plain}, bindVerb: b"), "bindVerb is not supported"),
        (
            format!("{plain}, preemptVerb: p"),
            "preemptVerb is not supported",
        ),
        (
            format!("{plain}, prioritizeVerb: 'a b'"),
            "cannot be part of a URL",
        ),
        (format!("{plain}, httpTimeout: 0s"), "httpTimeout"),
        (
            format!("{plain}, managedResources: [{{name: cpu}}]"),
            "no extended resource",
        ),
        (format!("{plain}, enableHTTPS: true"), "begins with https"),
        (
            format!("{secure}, tlsConfig: {{certFile: c}}"),
            "both certFile and keyFile",
        ),
        (
            format!("{secure}, tlsConfig: {{caFile: empty}}"),
            "cannot read certificates",
        ),
        (
            "urlPrefix: 'http://127.0.0.1:1'".into(),
            "needs a filterVerb",
        ),
        (
            "urlPrefix: '127.0.0.1:1', filterVerb: f".into(),
            "is not like http://",
        ),
    ] {
        let profiles = profile_with(&format!("{{name: x, extender: {{{fields}}}}}"));
        assert_fails(load(&profiles, &[("empty", "")], &registry()), complaint);
    }
}
