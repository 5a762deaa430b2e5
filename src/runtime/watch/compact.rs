//! A client that asks for pods in protobuf, and hands them to kube's watcher as JSON.

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, future, stream};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderValue, Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use kube::Client;
use kube::client::Body;
use tower::{BoxError, service_fn};

use crate::api::protobuf::{self, Events, MEDIA_TYPE};

pub fn client(inner: Client) -> Client {
    let namespace = inner.default_namespace().to_owned();
    let service = service_fn(move |request| exchange(inner.clone(), request));
    Client::new(service, namespace)
}

async fn exchange(
    client: Client,
    mut request: Request<Body>,
) -> Result<Response<UnsyncBoxBody<Bytes, BoxError>>, BoxError> {
    // A request for metadata alone has named its own form.
    if !request.headers().contains_key(ACCEPT) {
        let forms = HeaderValue::try_from(format!("{MEDIA_TYPE}, application/json"))?;
        request.headers_mut().insert(ACCEPT, forms);
    }
    let (head, body) = client.send(request).await?.into_parts();
    let form = head.headers.get(CONTENT_TYPE).map(HeaderValue::as_bytes);
    let frame = |json: Result<Vec<u8>, protobuf::Error>| {
        future::ready(json.map(Bytes::from).map(Frame::data).map_err(Into::into))
    };
    let body = match form.and_then(|form| form.strip_prefix(MEDIA_TYPE.as_bytes())) {
        None => body.map_err(BoxError::from).boxed_unsync(),
        Some(parameters) if parameters.ends_with(b"stream=watch") => {
            let mut events = Events::default();
            let chunks = TryStreamExt::map_err(body.into_data_stream(), BoxError::from);
            let lines = chunks.and_then(move |chunk| frame(events.feed(&chunk)));
            // Nothing after a broken event can be trusted. The watcher resumes from the last good one.
            StreamBody::new(until_error(lines)).boxed_unsync()
        }
        Some(_) => {
            let json = protobuf::to_json(&body.collect_bytes().await?);
            StreamBody::new(stream::once(frame(json))).boxed_unsync()
        }
    };
    Ok(Response::from_parts(head, body))
}

fn until_error<T, E>(items: impl Stream<Item = Result<T, E>>) -> impl Stream<Item = Result<T, E>> {
    let mut has_failed = false;
    items.take_while(move |item| future::ready(!std::mem::replace(&mut has_failed, item.is_err())))
}
