//! The protocol, against scripted servers.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use rustls::pki_types::PrivateKeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};
use serde_json::json;
use serde_json::value::to_raw_value;

use super::*;

type Requests = mpsc::Receiver<(String, Value)>;

/// Gives these answers in turn, and reports each request's path and body.
fn server(answers: &[(u16, &str)], tls: Option<Arc<ServerConfig>>) -> (String, Requests) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let scheme = tls.as_ref().map_or("http", |_| "https");
    let url = format!(
        "urlPrefix: '{scheme}://{}/api/'",
        listener.local_addr().unwrap()
    );
    let answers = Vec::from_iter(answers.iter().map(|(status, body)| {
        let length = body.len();
        format!(
            "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}"
        )
    }));
    let (report, requests) = mpsc::channel();
    std::thread::spawn(move || {
        for (answer, stream) in answers.iter().zip(listener.incoming().flatten()) {
            let request = match tls.clone().map(ServerConnection::new) {
                Some(tls) => exchange(StreamOwned::new(tls.unwrap(), stream), answer),
                None => exchange(stream, answer),
            };
            let _ = report.send(request);
        }
    });
    (url, requests)
}

fn exchange(stream: impl Read + Write, answer: &str) -> (String, Value) {
    let mut stream = BufReader::new(stream);
    let lines = (&mut stream).lines().map(Result::unwrap);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let length = head
        .iter()
        .find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.unwrap().parse().unwrap()];
    stream.read_exact(&mut body).unwrap();
    stream.get_mut().write_all(answer.as_bytes()).unwrap();
    stream.get_mut().flush().unwrap();
    (head[0].clone(), serde_json::from_slice(&body).unwrap())
}

/// About the nodes `a`, `b` and `c`. Each extender has the weight 2.
async fn advise_in(directory: &Path, extenders: &[String]) -> Result<Vec<Result<u64, Name>>, Name> {
    let entry = |(index, fields)| format!("{{name: e{index}, weight: 2, extender: {{{fields}}}}}");
    let plugins = Vec::from_iter(extenders.iter().enumerate().map(entry)).join(", ");
    let (_, loaded) = load_in(directory, &profile_with(&plugins), &Registry::default()).unwrap();
    let object =
        |name| RawObject::from(to_raw_value(&json!({"metadata": {"name": name}})).unwrap());
    let (names, ids) = (["a", "b", "c"], Vec::from_iter(0..extenders.len()));
    let (extender_clients, pod, nodes) =
        (loaded.connect().unwrap(), object("pod"), names.map(object));
    let extender_result =
        extender_clients.call_extenders(&ids, &pod, names.map(Name::from).into(), &nodes);
    Ok(extender_result.await?.verdicts.clone())
}

async fn call_extenders(extenders: &[String]) -> Result<Vec<Result<u64, Name>>, Name> {
    advise_in(Path::new(""), extenders).await
}

#[tokio::test]
async fn each_extender_sees_what_the_filters_before_it_left() {
    let filtered = r#"{"nodenames": ["a", "b"], "failedNodes": {"c": "busy"},
        "FailedAndUnresolvableNodes": {"c": "unfit"}}"#;
    let scores = r#"[{"host": "a", "score": 3}, {"Host": "z", "Score": 1}]"#;
    let (first, by_name) = server(&[(200, filtered), (200, scores)], None);
    let filtered = r#"{"Nodes": {"items": [{"metadata": {"name": "a"}}]}, "Error": ""}"#;
    let (second, whole) = server(
        &[(200, filtered), (200, r#"[{"Host": "a", "Score": 99}]"#)],
        None,
    );
    let verbs = "filterVerb: f, prioritizeVerb: p";
    let extenders = [
        format!("{first}, {verbs}, nodeCacheCapable: true"),
        format!("{second}, {verbs}"),
    ];

    let refused = |why: &str| Err(why.into());
    let expected = vec![
        Ok(26),
        refused("node(s) were refused (e1)"),
        refused("unfit (e0)"),
    ];
    assert_eq!(call_extenders(&extenders).await, Ok(expected));
    let named = |name| json!({"metadata": {"name": name}});
    let args = json!({"Pod": named("pod"), "Nodes": null, "NodeNames": ["a", "b", "c"]});
    assert_eq!(
        by_name.recv().unwrap(),
        ("POST /api/f HTTP/1.1".into(), args)
    );
    assert_eq!(by_name.recv().unwrap().1["NodeNames"], json!(["a"]));
    assert_eq!(
        whole.recv().unwrap().1["Nodes"]["items"],
        json!([named("a"), named("b")])
    );
}

#[tokio::test]
async fn a_failed_filter_fails_the_pod_unless_it_is_ignorable_and_a_failed_score_never_does() {
    for (answer, complaint) in [
        ((500, ""), "extender e0 failed: it answered 500"),
        ((200, "<html>"), "cannot be read"),
        (
            (200, r#"{"Error": "out of\norder"}"#),
            "it says: out of order",
        ),
        (
            (200, r#"{"NodeNames": ["z"]}"#),
            "the node z, which it was not offered",
        ),
    ] {
        let (url, _requests) = server(&[answer; 3], None);
        let with = |fields| [format!("{url}, nodeCacheCapable: true, {fields}")];
        assert_fails(call_extenders(&with("filterVerb: f")).await, complaint);
        for lenient in ["filterVerb: f, ignorable: true", "prioritizeVerb: p"] {
            assert_eq!(call_extenders(&with(lenient)).await, Ok(vec![Ok(0); 3]));
        }
    }
}

#[tokio::test]
async fn a_silent_extender_times_out() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap();
    let fields = format!("urlPrefix: 'http://{address}', filterVerb: f, httpTimeout: 20ms");
    assert_fails(call_extenders(&[fields]).await, "no answer within 20ms");
}

#[tokio::test]
async fn both_ends_prove_who_they_are_over_tls() {
    let own = rcgen::generate_simple_self_signed(["extender.test".into()]).unwrap();
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("crt"), own.cert.pem()).unwrap();
    std::fs::write(
        directory.path().join("key"),
        own.signing_key.serialize_pem(),
    )
    .unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(own.cert.der().clone()).unwrap();
    let key = PrivateKeyDer::try_from(own.signing_key.serialize_der()).unwrap();
    #[allow(deprecated, reason = "kube uses ring too")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
    let tls = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(verifier.build().unwrap())
        .with_single_cert(vec![own.cert.der().clone()], key);
    let (url, _requests) = server(
        &[(200, r#"[{"Host": "b", "Score": 1}]"#)],
        Some(tls.unwrap().into()),
    );

    let tls = "{caFile: crt, certFile: crt, keyFile: key, serverName: extender.test}";
    let fields = [format!("{url}, prioritizeVerb: p, tlsConfig: {tls}")];
    assert_eq!(
        advise_in(directory.path(), &fields).await,
        Ok(vec![Ok(0), Ok(2), Ok(0)])
    );
}
