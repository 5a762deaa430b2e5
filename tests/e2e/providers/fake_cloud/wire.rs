//! The fake cloud's socket. It knows the messages only from the `.proto` file, so it shares no
//! encoding with the client.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use prost::Message;
use prost_reflect::{DynamicMessage, ReflectMessage, ServiceDescriptor, Value};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tonic::Status;
use tonic::body::Body;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Certificate, Identity, Server, ServerTlsConfig};

use super::State;
use crate::support::*;

/// In the server's certificate, beside its address.
pub const SERVER_NAME: &str = "cloud.test";

/// A flag for compression, and the message's length.
const FRAME_HEADER: usize = 5;

static SERVICE: LazyLock<ServiceDescriptor> = LazyLock::new(|| {
    let mut compiler =
        protox::Compiler::new([project_file("src/providers/external_grpc")]).unwrap();
    compiler.open_file("externalgrpc.proto").unwrap();
    compiler.descriptor_pool().services().next().unwrap()
});

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params
            .distinguished_name
            .push(DnType::CommonName, "fake cloud");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    fn issue(&self, names: &[&str]) -> (String, String) {
        let (params, key) = (
            CertificateParams::new(Vec::from_iter(names.iter().map(ToString::to_string))),
            KeyPair::generate().unwrap(),
        );
        let certificate = params.unwrap().signed_by(&key, &self.0).unwrap();
        (certificate.pem(), key.serialize_pem())
    }

    pub fn write_client_files(&self, folder: &Path) {
        let (certificate, key) = self.issue(&["muster"]);
        std::fs::create_dir_all(folder).unwrap();
        for (file, text) in [
            ("ca.crt", self.0.pem()),
            ("tls.crt", certificate),
            ("tls.key", key),
        ] {
            std::fs::write(folder.join(file), text).unwrap();
        }
    }
}

pub fn serve(state: Arc<Mutex<State>>, tls: Option<&Authority>) -> (SocketAddr, JoinHandle<()>) {
    let mut server = Server::builder();
    if let Some(authority) = tls {
        let (certificate, key) = authority.issue(&["127.0.0.1", SERVER_NAME]);
        let tls = ServerTlsConfig::new()
            .identity(Identity::from_pem(certificate, key))
            .client_ca_root(Certificate::from_pem(authority.0.pem()));
        server = server.tls_config(tls).unwrap();
    }
    let service = tower::service_fn(move |request| {
        let state = state.clone();
        async move {
            Ok::<_, Infallible>(
                respond(&state, request)
                    .await
                    .unwrap_or_else(Status::into_http),
            )
        }
    });
    block_on(async {
        let socket = TcpIncoming::bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let address = socket.local_addr().unwrap();
        let serving = server.serve_with_incoming(service, socket.with_nodelay(Some(true)));
        (address, tokio::spawn(async { serving.await.unwrap() }))
    })
}

async fn respond(
    state: &Mutex<State>,
    request: http::Request<Body>,
) -> Result<http::Response<Body>, Status> {
    let path = request.uri().path().to_owned();
    let is_called = |name: &str| path == format!("/{}/{name}", SERVICE.full_name());
    let method = SERVICE.methods().find(|m| is_called(m.name())).unwrap();
    assert!(request.headers().contains_key("grpc-timeout"));
    let frame = request.into_body().collect().await?.to_bytes();
    let request = DynamicMessage::decode(method.input(), &frame[FRAME_HEADER..]).unwrap();
    assert_eq!(request.unknown_fields().count(), 0, "{request:?}");

    let (name, mut state) = (method.name(), state.lock().await);
    let fuse = state.fuse.clone();
    let answer = async { state.answer(name, json!(request)) };
    let answer = match name {
        "NodeGroupIncreaseSize" | "NodeGroupDecreaseTargetSize" | "NodeGroupDeleteNodes" => {
            (fuse.guard(answer).await).ok_or_else(|| Status::unavailable("the connection broke"))?
        }
        _ => answer.await,
    };
    let mut answer = DynamicMessage::deserialize(method.output(), answer?).unwrap();
    if let Some(old) = answer.descriptor().get_field_by_name("nodeInfo") {
        let node = Bytes::from(state.template.clone());
        if state.old_spelling {
            let node = DynamicMessage::decode(old.kind().as_message().unwrap().clone(), node);
            answer.set_field(&old, Value::Message(node.unwrap()));
        } else {
            answer.set_field_by_name("nodeBytes", Value::Bytes(node));
        }
    }
    if state.hanging == Some(name) {
        drop(state);
        return std::future::pending().await;
    }

    let length = u32::try_from(answer.encoded_len()).unwrap().to_be_bytes();
    let frame = [&[0][..], &length, &answer.encode_to_vec()].concat();
    let trailers = [(Status::GRPC_STATUS, 0.into())].into_iter().collect();
    let body = Full::new(Bytes::from(frame)).with_trailers(async { Some(Ok(trailers)) });
    let response = http::Response::builder().header("content-type", "application/grpc");
    Ok(response.body(Body::new(body)).unwrap())
}

/// The node in Kubernetes' own protobuf encoding, which is what a server written in Go sends.
pub fn encoded_by_the_api_server(cluster: &Cluster, node: &Node) -> Vec<u8> {
    #[derive(Message)]
    struct Envelope {
        #[prost(bytes = "vec", tag = "2")]
        object: Vec<u8>,
    }
    let request = http::Request::post("/api/v1/nodes?dryRun=All")
        .header("content-type", "application/json")
        .header("accept", "application/vnd.kubernetes.protobuf")
        .body(serde_json::to_vec(node).unwrap().into());
    let client: kube::Client = cluster.api::<Node>().into();
    let response = block_on(client.send(request.unwrap())).unwrap();
    assert_eq!(response.status(), 201);
    let body = block_on(response.into_body().collect()).unwrap().to_bytes();
    Envelope::decode(body.strip_prefix(b"k8s\0").unwrap())
        .unwrap()
        .object
}
