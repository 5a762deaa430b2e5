//! The JSON of kube-scheduler's extender protocol. Go reads keys in any case, so several are in use.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::model::{Map, Name};

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Args<'a> {
    pub pod: &'a RawValue,
    pub nodes: Option<List<&'a RawValue>>,
    pub node_names: Option<Vec<&'a Name>>,
}

#[derive(Deserialize, Serialize)]
pub struct List<T> {
    #[serde(alias = "Items")]
    pub items: Option<Vec<T>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct FilterResult {
    #[serde(alias = "nodes")]
    pub nodes: Option<List<Named>>,
    #[serde(alias = "nodeNames", alias = "nodenames")]
    pub node_names: Option<Vec<Name>>,
    #[serde(alias = "failedNodes", alias = "failednodes")]
    pub failed_nodes: Option<Map<Name, Name>>,
    #[serde(
        alias = "failedAndUnresolvableNodes",
        alias = "failedandunresolvablenodes"
    )]
    pub failed_and_unresolvable_nodes: Option<Map<Name, Name>>,
    #[serde(alias = "error")]
    pub error: Option<String>,
}

#[derive(Deserialize)]
pub struct Named {
    pub metadata: Metadata,
}

#[derive(Deserialize)]
pub struct Metadata {
    pub name: Name,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct HostPriority {
    #[serde(alias = "host")]
    pub host: Name,
    #[serde(alias = "score", default)]
    pub score: i64,
}
