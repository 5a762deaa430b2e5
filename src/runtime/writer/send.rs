//! Sends one write, and says what came of it.

use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use http::header::RETRY_AFTER;
use kube::Client;
use kube::client::Body;
use kube::core::Status;

use crate::api::with_causes;
use crate::api::writes::Write;

/// Longer than the API server's own 34 s for a write, so that its answer normally comes first.
const TIMEOUT: Duration = Duration::from_secs(40);

/// A server that asks for more is asked again anyway, as it may have recovered.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

/// Admission webhooks can say anything at any length, and it ends up in conditions.
const MAX_MESSAGE_BYTES: usize = 800;

pub enum Reply {
    Done(Bytes),
    /// The object has changed or gone; the watch will say how.
    Outdated(String),
    /// Sending the same again would get the same answer.
    Refused(String),
    /// Not carried out, because the server is overloaded.
    Throttled(Option<Duration>),
    /// The server failed. The write may have been carried out.
    Failed(String),
    /// No answer came. The write may have been carried out.
    Lost(String),
}

impl Reply {
    /// What went wrong, unless it is a conflict or an overload, which are routine.
    pub fn error(&self) -> Option<&str> {
        match self {
            Self::Refused(error) | Self::Failed(error) | Self::Lost(error) => Some(error),
            Self::Done(_) | Self::Outdated(_) | Self::Throttled(_) => None,
        }
    }

    /// The `result` label.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Done(_) => "ok",
            Self::Outdated(_) => "conflict",
            Self::Refused(_) => "refused",
            Self::Throttled(_) => "throttled",
            Self::Failed(_) | Self::Lost(_) => "error",
        }
    }
}

pub async fn send(client: &Client, write: Write) -> Reply {
    let request = match write {
        Ok(request) => request.map(Body::from),
        Err(error) => return Reply::Refused(error.to_string()),
    };
    let exchange = async {
        let (head, body) = client.send(request).await?.into_parts();
        Ok::<_, kube::Error>((head, body.collect_bytes().await?))
    };
    match tokio::time::timeout(TIMEOUT, exchange).await {
        Ok(Ok((head, body))) => classify(&head, body),
        Ok(Err(error)) => Reply::Lost(with_causes(&error)),
        Err(_) => Reply::Lost(format!("no answer within {TIMEOUT:?}")),
    }
}

fn classify(head: &http::response::Parts, body: Bytes) -> Reply {
    let message = || {
        let mut message = serde_json::from_slice::<Status>(&body)
            .map_or_else(|_| head.status.to_string(), |s| s.message);
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        message
    };
    match head.status {
        status if status.is_success() => Reply::Done(body),
        StatusCode::NOT_FOUND | StatusCode::CONFLICT => Reply::Outdated(message()),
        StatusCode::TOO_MANY_REQUESTS => {
            let seconds = head
                .headers
                .get(RETRY_AFTER)
                .and_then(|value| value.to_str().ok()?.parse().ok());
            Reply::Throttled(
                seconds.map(|seconds| Duration::from_secs(seconds).min(MAX_RETRY_AFTER)),
            )
        }
        // A token that has just expired is read again.
        StatusCode::UNAUTHORIZED => Reply::Failed(message()),
        status if status.is_client_error() => Reply::Refused(message()),
        _ => Reply::Failed(message()),
    }
}
