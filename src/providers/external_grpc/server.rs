//! The connection to a server, and what its errors mean.

use std::path::Path;
use std::time::Duration;

use prost::Message;
use tonic::client::Grpc;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Code, Request, Status};
use tonic_prost::ProstCodec;

use crate::api::with_causes;
use crate::model::ProviderError;
use crate::providers::errors::{refused, unknown, within};

const SERVICE: &str = "clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider";

pub struct Server {
    channel: Channel,
    timeout: Duration,
}

impl Server {
    /// With mutual TLS if there is a folder of credentials.
    pub async fn dial(
        address: &str,
        server_name: Option<&str>,
        credentials: Option<&Path>,
        timeout: Duration,
    ) -> Result<Self, ProviderError> {
        let scheme = credentials.map_or("http", |_| "https");
        let mut endpoint = Endpoint::from_shared(format!("{scheme}://{address}"))
            .map_err(|_| refused(format_args!("{address:?} is not host:port")))?;
        if let Some(folder) = credentials {
            let host = endpoint
                .uri()
                .host()
                .unwrap_or_default()
                .trim_matches(['[', ']']);
            let tls = ClientTlsConfig::new()
                .domain_name(server_name.unwrap_or(host))
                .ca_certificate(Certificate::from_pem(read(folder, "ca.crt").await?))
                .identity(Identity::from_pem(
                    read(folder, "tls.crt").await?,
                    read(folder, "tls.key").await?,
                ));
            endpoint = endpoint.tls_config(tls).map_err(|error| {
                refused(format_args!(
                    "using the files in {folder:?}: {}",
                    with_causes(&error)
                ))
            })?;
        }
        let connecting = async {
            endpoint
                .connect()
                .await
                .map_err(|e| unknown(with_causes(&e)))
        };
        let channel = (within(timeout, connecting).await)
            .map_err(|error| unknown(format_args!("connecting to {address}: {error}")))?;
        Ok(Self { channel, timeout })
    }

    /// Has the server read its cloud again, if it thinks that due.
    pub async fn refresh(&self) -> Result<(), ProviderError> {
        self.call("Refresh", ()).await
    }

    pub async fn call<A: Message + Default + 'static>(
        &self,
        method: &str,
        request: impl Message + 'static,
    ) -> Result<A, ProviderError> {
        let answer = self.send(method, request).await;
        answer.map_err(|status| verdict(method, &status))
    }

    /// `None` if the server does not implement the method.
    pub async fn call_optional<A: Message + Default + 'static>(
        &self,
        method: &str,
        request: impl Message + 'static,
    ) -> Result<Option<A>, ProviderError> {
        match self.send(method, request).await {
            Err(status) if is_unimplemented(&status) => Ok(None),
            answer => answer.map(Some).map_err(|status| verdict(method, &status)),
        }
    }

    async fn send<A: Message + Default + 'static>(
        &self,
        method: &str,
        request: impl Message + 'static,
    ) -> Result<A, Status> {
        let path = format!("/{SERVICE}/{method}").try_into();
        let path = path.map_err(|_| Status::invalid_argument("not a method's name"))?;
        let mut request = Request::new(request);
        request.set_timeout(self.timeout);
        let mut grpc = Grpc::new(self.channel.clone());
        let call = async {
            (grpc.ready().await).map_err(|error| Status::unavailable(with_causes(&error)))?;
            grpc.unary(request, path, ProstCodec::default()).await
        };
        // The request's own timeout tells the server, but covers only the wait for its headers.
        let late = |_| Status::deadline_exceeded("Timeout expired");
        let answer = tokio::time::timeout(self.timeout, call)
            .await
            .map_err(late)?;
        Ok(answer?.into_inner())
    }
}

async fn read(folder: &Path, file: &str) -> Result<Vec<u8>, ProviderError> {
    let path = folder.join(file);
    (tokio::fs::read(&path).await)
        .map_err(|error| refused(format_args!("reading {path:?}: {error}")))
}

/// Upstream's example server, on which others are built, has only words for a group without options.
fn is_unimplemented(status: &Status) -> bool {
    status.code() == Code::Unimplemented || status.message() == "GetOptions not implemented"
}

/// A refusal is a code that the server chose and that rejects the request as such. A server that
/// passes on its cloud's error says `Unknown`, and may have done part of the work.
fn verdict(method: &str, status: &Status) -> ProviderError {
    let code = status.code();
    if let Some(cause) = std::error::Error::source(status) {
        return unknown(format_args!("calling {method}: {}", with_causes(cause)));
    }
    let text = format!("calling {method}: {:.500} ({code:?})", status.message());
    match code {
        Code::InvalidArgument
        | Code::NotFound
        | Code::PermissionDenied
        | Code::ResourceExhausted
        | Code::FailedPrecondition
        | Code::OutOfRange
        | Code::Unimplemented
        | Code::Unauthenticated => refused(text),
        _ => unknown(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_without_options_is_no_failure() {
        assert!(is_unimplemented(&Status::unimplemented("")));
        assert!(is_unimplemented(&Status::unknown(
            "GetOptions not implemented"
        )));
        assert!(!is_unimplemented(&Status::unknown("the cloud is down")));
    }
}
