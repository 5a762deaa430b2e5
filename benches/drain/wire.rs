//! Requests without a typed client, so that the benchmark itself uses little CPU.

use futures::{StreamExt, TryStreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{Request, request};
use kube::Client;
use muster::unstable::api::names::CLAIM_FINALIZER;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::error::Error;

/// A POST that is ready to send.
pub struct Post {
    path: String,
    body: Vec<u8>,
    /// The path of a claim to allocate first, and its status.
    claim: Option<(String, Value)>,
}

impl Post {
    pub fn new(path: impl Into<String>, object: &impl Serialize) -> Self {
        Self {
            path: path.into(),
            body: serde_json::to_vec(object).expect("API objects have string keys"),
            claim: None,
        }
    }

    pub fn allocate_first(&mut self, path: String, status: Value) {
        self.claim = Some((path, status));
    }

    async fn send(&self, client: &Client) -> Result<(), Error> {
        if let Some((path, status)) = &self.claim {
            allocate(client, path, status).await?;
        }
        let head = Request::post(&self.path).header(CONTENT_TYPE, "application/json");
        let answer = client.request_text(request(head, self.body.clone())).await;
        answer.map(drop).map_err(failed(&self.path))
    }
}

/// The two writes that an allocation needs. The first answers with the whole claim, which allows
/// the second to be an update: that costs the server less than a patch.
async fn allocate(client: &Client, path: &str, status: &Value) -> Result<(), Error> {
    let head = Request::patch(path).header(CONTENT_TYPE, "application/merge-patch+json");
    let patch = json!({"metadata": {"finalizers": [CLAIM_FINALIZER]}});
    let answer = client.request(request(head, patch.to_string().into()));
    let mut claim: Value = answer.await.map_err(failed(path))?;

    claim["metadata"]["managedFields"].take();
    claim["status"] = status.clone();
    let path = format!("{path}/status");
    let head = Request::put(&path).header(CONTENT_TYPE, "application/json");
    let answer = client.request_text(request(head, claim.to_string().into()));
    answer.await.map(drop).map_err(failed(&path))
}

pub async fn post_all(client: &Client, posts: &[Post], concurrency: usize) -> Result<(), Error> {
    let sending = stream::iter(posts).map(|post| post.send(client));
    sending.buffer_unordered(concurrency).try_collect().await
}

pub async fn get_text(client: &Client, path: &str) -> Result<String, Error> {
    let answer = client.request_text(request(Request::get(path), Vec::new()));
    answer.await.map_err(failed(path))
}

pub async fn get<T: DeserializeOwned>(client: &Client, path: &str) -> Result<T, Error> {
    serde_json::from_str(&get_text(client, path).await?).map_err(|source| Error::Decode {
        path: path.to_owned(),
        source,
    })
}

pub fn request(head: request::Builder, body: Vec<u8>) -> Request<Vec<u8>> {
    head.body(body)
        .expect("the benchmark's own paths are valid")
}

pub fn failed(path: &str) -> impl FnOnce(kube::Error) -> Error {
    move |source| Error::Request {
        path: path.to_owned(),
        source: Box::new(source),
    }
}
