//! The same rule as an HTTP extender: `cargo run --example extender -- 127.0.0.1:8888`.
//!
//! It uses nothing of Muster's, and serves kube-scheduler just as well.

use std::collections::BTreeMap;
use std::error::Error;

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::net::TcpListener;

type Failure = Box<dyn Error + Send + Sync>;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Args {
    pod: Value,
    #[serde(flatten)]
    candidates: Candidates,
}

/// Names with `nodeCacheCapable`, and otherwise whole nodes.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Candidates {
    node_names: Option<Vec<String>>,
    nodes: Option<NodeList>,
}

#[derive(Deserialize, Serialize)]
struct NodeList {
    items: Vec<Value>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct FilterResult {
    #[serde(flatten)]
    accepted: Candidates,
    failed_nodes: BTreeMap<String, &'static str>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct HostPriority<'a> {
    host: &'a str,
    score: u8,
}

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

fn filter(digit: Option<char>, mut accepted: Candidates) -> FilterResult {
    let mut failed_nodes = BTreeMap::new();
    let mut accepts = |name: &str| {
        let refused = digit.is_some() && name.starts_with("spare");
        failed_nodes.extend(refused.then(|| (name.into(), "node(s) were spares")));
        !refused
    };
    if let Some(names) = &mut accepted.node_names {
        names.retain(|name| accepts(name));
    }
    if let Some(list) = &mut accepted.nodes {
        list.items.retain(|node| accepts(name_of(node)));
    }
    FilterResult {
        accepted,
        failed_nodes,
    }
}

fn prioritize(digit: Option<char>, candidates: &Candidates) -> Vec<HostPriority<'_>> {
    let names = candidates.node_names.iter().flatten().map(String::as_str);
    let nodes = candidates.nodes.iter().flat_map(|list| &list.items);
    Vec::from_iter(names.chain(nodes.map(name_of)).map(|host| HostPriority {
        host,
        score: 10 * u8::from(digit.is_some_and(|digit| host.ends_with(digit))),
    }))
}

async fn answer(request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Failure> {
    let (head, body) = request.into_parts();
    let Args { pod, candidates } = serde_json::from_slice(&body.collect().await?.to_bytes())?;
    let digit = name_of(&pod).chars().last().filter(char::is_ascii_digit);
    let (status, body) = match head.uri.path() {
        "/filter" => (
            StatusCode::OK,
            serde_json::to_vec(&filter(digit, candidates))?,
        ),
        "/prioritize" => (
            StatusCode::OK,
            serde_json::to_vec(&prioritize(digit, &candidates))?,
        ),
        _ => (StatusCode::NOT_FOUND, Vec::new()),
    };
    Ok(Response::builder().status(status).body(body.into())?)
}

/// Serves `/filter` and `/prioritize`.
pub async fn serve(listener: TcpListener) -> Result<(), Failure> {
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let http = http1::Builder::new();
        tokio::spawn(http.serve_connection(TokioIo::new(stream), service_fn(answer)));
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Failure> {
    let address = std::env::args().nth(1);
    serve(TcpListener::bind(address.as_deref().unwrap_or("127.0.0.1:8888")).await?).await
}
