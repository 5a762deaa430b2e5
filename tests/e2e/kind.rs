//! `kind-config.yaml`, which also gives the real nodes' cluster its feature gates.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::process::Command;

use muster::unstable::sandbox::{Binaries, KUBERNETES_VERSION};
use regex::Regex;
use serde::Deserialize;

use crate::support::*;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KindConfig {
    feature_gates: BTreeMap<String, bool>,
    runtime_config: BTreeMap<String, String>,
    nodes: Vec<KindNode>,
}

#[derive(Deserialize)]
struct KindNode {
    image: String,
}

impl KindConfig {
    pub fn read() -> Self {
        let text = std::fs::read_to_string(project_file("kind-config.yaml")).unwrap();
        serde_saphyr::from_str(&text).unwrap()
    }

    pub fn feature_gates_flag(&self) -> String {
        flag("feature-gates", &self.feature_gates)
    }

    pub fn runtime_config_flag(&self) -> String {
        flag("runtime-config", &self.runtime_config)
    }
}

fn flag(name: &str, settings: &BTreeMap<String, impl Display>) -> String {
    let settings = settings.iter().map(|(key, value)| format!("{key}={value}"));
    format!("--{name}={}", Vec::from_iter(settings).join(","))
}

#[test]
fn the_config_suits_the_real_binaries() {
    let config = KindConfig::read();
    let pinned = format!("^kindest/node:v{KUBERNETES_VERSION}@sha256:[0-9a-f]{{64}}$");
    for KindNode { image } in &config.nodes {
        assert!(Regex::new(&pinned).unwrap().is_match(image), "{image}");
    }

    let binaries = block_on(Binaries::find()).unwrap();
    for program in [
        binaries.kube_apiserver(),
        binaries.kube_controller_manager(),
        binaries.kube_scheduler(),
    ] {
        let help = Command::new(&program).arg("--help").output().unwrap();
        let help = String::from_utf8(help.stdout).unwrap();
        for (gate, on) in &config.feature_gates {
            let known = format!(r"\b{gate}=true\|false \(\w+ - default={}\)", !on);
            assert!(
                Regex::new(&known).unwrap().is_match(&help),
                "{} lacks {gate}, or needs no setting for it",
                program.display()
            );
        }
    }
}
