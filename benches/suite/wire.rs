//! Requests without a typed client, so that the benchmark itself uses little CPU.

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, Request, request};
use kube::Client;
use kube::client::Body;
pub use muster::unstable::api::protobuf::MEDIA_TYPE as PROTOBUF;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::Error;

pub const PODS: &str = "/api/v1/namespaces/default/pods";
pub const POD_GROUPS: &str = "/apis/scheduling.muster.dev/v1alpha1/namespaces/default/podgroups";
pub const CLAIMS: &str = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims";
pub const JSON: &str = "application/json";

/// How many objects are created at once.
const CONCURRENCY: usize = 32;

/// An object that is ready to be created.
pub struct Post(&'static str, Vec<u8>);

impl Post {
    pub fn new(collection: &'static str, object: &impl Serialize) -> Self {
        let body = serde_json::to_vec(object).expect("API objects have string keys");
        Self(collection, body)
    }

    pub async fn send(self, client: &Client) -> Result<(), Error> {
        let head = Request::post(self.0).header(CONTENT_TYPE, JSON);
        // The answer is not read, and this is the cheapest form for the server, where it has it.
        let head = head.header(ACCEPT, format!("{PROTOBUF}, {JSON}"));
        exchange(client, request(head, self.1)).await.map(drop)
    }
}

pub async fn post_all(client: &Client, posts: impl Iterator<Item = Post>) -> Result<(), Error> {
    let sending = stream::iter(posts).map(|post| post.send(client));
    sending.buffer_unordered(CONCURRENCY).try_collect().await
}

pub async fn write(
    client: &Client,
    method: Method,
    path: &str,
    content_type: &str,
    body: &serde_json::Value,
) -> Result<Bytes, Error> {
    let head = Request::builder().method(method).uri(path);
    let head = head.header(CONTENT_TYPE, content_type);
    exchange(client, request(head, body.to_string().into())).await
}

pub async fn get(client: &Client, path: &str, accept: &str) -> Result<Bytes, Error> {
    let head = Request::get(path).header(ACCEPT, accept);
    exchange(client, request(head, Vec::new())).await
}

pub async fn get_json<T: DeserializeOwned>(client: &Client, path: &str) -> Result<T, Error> {
    serde_json::from_slice(&get(client, path, JSON).await?).map_err(Error::decoding(path))
}

async fn exchange(client: &Client, request: Request<Vec<u8>>) -> Result<Bytes, Error> {
    let path = request.uri().to_string();
    let answer = client.send(request.map(Body::from)).await;
    let (head, body) = answer.map_err(Error::requesting(&path))?.into_parts();
    let body = body.collect_bytes().await;
    match body.map_err(Error::requesting(&path))? {
        body if head.status.is_success() => Ok(body),
        body => Err(Error::Refused {
            path,
            status: head.status,
            answer: body.escape_ascii().to_string(),
        }),
    }
}

pub fn request(head: request::Builder, body: Vec<u8>) -> Request<Vec<u8>> {
    (head.body(body)).expect("the benchmark's own paths are valid")
}
