//! gRPC servers without generated code.

use std::convert::Infallible;
use std::future::ready;
use std::path::Path;

use futures::{Stream, StreamExt, stream};
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixListener;
use tonic::body::Body;
use tonic::server::Grpc;
use tonic::transport::Server;
use tonic::transport::server::Connected;
use tonic::{Request, Response, Status};
use tonic_prost::ProstCodec;
use tower::service_fn;

use super::Task;
use super::authority::without_authority;
use crate::support::block_on;

pub type Reply = http::Response<Body>;

/// A call whose message is yet to be read.
pub struct Call(http::Request<Body>);

pub trait Service: Clone + Send + Sync + 'static {
    /// `method` is a whole path, such as `/v1beta1.DevicePlugin/Allocate`.
    fn answer(self, method: &str, call: Call) -> impl Future<Output = Reply> + Send;
}

impl Call {
    pub async fn unary<Q, A>(self, mut answer: impl FnMut(Q) -> Result<A, Status> + Send) -> Reply
    where
        Q: Message + Default + 'static,
        A: Message + 'static,
    {
        let service = service_fn(|q: Request<Q>| ready(answer(q.into_inner()).map(Response::new)));
        let mut grpc = Grpc::new(ProstCodec::default());
        grpc.unary(service, self.0).await
    }

    /// Sends one message, and keeps the stream open.
    pub async fn stream<A: Message + Clone + 'static>(self, first: A) -> Reply {
        let service = service_fn(|_: Request<()>| {
            let messages = stream::iter([Ok(first.clone())]).chain(stream::pending());
            ready(Ok(Response::new(messages)))
        });
        let mut grpc = Grpc::new(ProstCodec::default());
        grpc.server_streaming(service, self.0).await
    }

    pub fn unimplemented(self) -> Reply {
        Status::unimplemented(self.0.uri().path()).into_http()
    }
}

pub(super) fn serve<C>(
    service: impl Service,
    connections: impl Stream<Item = std::io::Result<C>> + Send + 'static,
) -> Task
where
    C: AsyncRead + AsyncWrite + Connected + Unpin + Send + 'static,
{
    let service = service_fn(move |request: http::Request<Body>| {
        let (service, method) = (service.clone(), request.uri().path().to_owned());
        async move { Ok::<_, Infallible>(service.answer(&method, Call(request)).await) }
    });
    Task::spawn(async {
        let serving = Server::builder().serve_with_incoming(service, connections);
        serving.await.unwrap();
    })
}

pub(super) fn serve_on_socket(service: impl Service, path: &Path) -> Task {
    let listener = block_on(async { UnixListener::bind(path) }).unwrap();
    let connections = stream::poll_fn(move |context| {
        let accepted = listener.poll_accept(context);
        accepted.map(|accepted| Some(accepted.map(|(client, _)| without_authority(client))))
    });
    serve(service, connections)
}
