//! Cuts deeply nested JSON out of the API server's replies.
//!
//! The server stores 10,000 levels, in a device's opaque parameters or in `managedFields`, and the
//! decoder refuses more than 128. One such object would fail every list that it is in.

use std::task::{Context, Poll};

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use kube::client::{Body, DynBody};
use tower::Service;

use crate::api::wire::TOO_DEEP;

const MAX_DEPTH: usize = 100;

pub struct Shallow<S>(pub S);

impl<S> Service<Request<Body>> for Shallow<S>
where
    S: Service<Request<Body>, Response = Response<Box<DynBody>>, Future: Send + 'static>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        // Most bytes are of these. Their slim forms skip all that is free-form, at any depth, and the
        // replies to events are not read.
        let path = request.uri().path();
        let is_slim = matches!(path, "/api/v1/pods" | "/api/v1/nodes")
            || (request.method() == Method::POST && path.starts_with("/apis/events.k8s.io/"));
        let trim = move |body: Box<DynBody>| -> Box<DynBody> {
            if is_slim {
                return body;
            }
            let mut trimmer = Trimmer::default();
            Box::new(body.map_frame(move |frame| frame.map_data(|data| trimmer.trim(data))))
        };
        self.0
            .call(request)
            .map_ok(move |reply| reply.map(trim))
            .boxed()
    }
}

/// Follows a stream of JSON, which may be split anywhere.
#[derive(Default)]
pub struct Trimmer {
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Trimmer {
    /// Replaces each array or object that is too deep by the string [`TOO_DEEP`].
    pub fn trim(&mut self, data: Bytes) -> Bytes {
        let mut trimmed = Vec::new();
        let mut kept_from = (self.depth <= MAX_DEPTH).then_some(0);
        for (at, byte) in data.iter().enumerate() {
            match byte {
                _ if self.escaped => self.escaped = false,
                b'\\' => self.escaped = self.in_string,
                b'"' => self.in_string ^= true,
                b'[' | b'{' if !self.in_string => {
                    self.depth += 1;
                    if let Some(from) = kept_from.take_if(|_| self.depth > MAX_DEPTH) {
                        trimmed.extend(&data[from..at]);
                        trimmed.extend(format!("{TOO_DEEP:?}").bytes());
                    }
                }
                b']' | b'}' if !self.in_string => {
                    if self.depth == MAX_DEPTH + 1 {
                        kept_from = Some(at + 1);
                    }
                    self.depth = self.depth.saturating_sub(1);
                }
                _ => {}
            }
        }
        match kept_from {
            Some(0) => return data,
            Some(from) => trimmed.extend(&data[from..]),
            None => {}
        }
        trimmed.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nested(depth: usize, core: &str) -> String {
        format!("{}{core}{}", "[".repeat(depth), "]".repeat(depth))
    }

    #[test]
    fn only_what_is_too_deep_is_replaced_wherever_the_stream_is_split() {
        let tricky = r#""]]\"[[\\",1"#;
        let input = format!(
            "{}\n{}",
            nested(MAX_DEPTH + 50, tricky),
            nested(MAX_DEPTH, tricky)
        );
        let marker = format!("{TOO_DEEP:?}");
        let expected = format!(
            "{}\n{}",
            nested(MAX_DEPTH, &marker),
            nested(MAX_DEPTH, tricky)
        );
        for size in [1, 2, 7, 101, input.len()] {
            let mut trimmer = Trimmer::default();
            let chunks = input.as_bytes().chunks(size).map(Bytes::copy_from_slice);
            let output = Vec::from_iter(chunks.flat_map(|chunk| trimmer.trim(chunk)));
            assert_eq!(
                String::from_utf8(output).unwrap(),
                expected,
                "chunks of {size}"
            );
        }
    }
}
