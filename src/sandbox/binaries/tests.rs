//! The search for binaries, with fake conda programs and releases served on loopback.

use std::collections::HashMap;
use std::fs;
use std::process::Command;

use flate2::Compression;
use flate2::write::GzEncoder;
use ring::digest::{SHA256, digest};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use super::download::ETCD_VERSION;
use super::*;

/// Raw HTTP responses by path. Any other path gets a 404.
type Site = HashMap<String, Vec<u8>>;

const INSTALL_ALL: &str = "for p in etcd kube-apiserver kube-controller-manager kube-scheduler \
    kubectl; do echo $name > \"$bin/$p\"; chmod +x \"$bin/$p\"; done";

fn ok(body: &[u8]) -> Vec<u8> {
    let head = "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length";
    [format!("{head}: {}\r\n\r\n", body.len()).as_bytes(), body].concat()
}

fn sha256(bytes: &[u8]) -> String {
    hex(digest(&SHA256, bytes).as_ref())
}

fn kubernetes_path(file: &str) -> String {
    format!("/k8s/v{KUBERNETES_VERSION}/bin/linux/amd64/{file}")
}

fn etcd_path(file: &str) -> String {
    format!("/etcd/v{ETCD_VERSION}/{file}")
}

fn etcd_archive_name() -> String {
    format!("etcd-v{ETCD_VERSION}-linux-amd64.tar.gz")
}

fn releases() -> Site {
    let mut site = Site::new();
    for program in KUBERNETES_PROGRAMS {
        let (path, body) = (kubernetes_path(program), format!("released {program}"));
        let sum = sha256(body.as_bytes());
        site.insert(format!("{path}.sha256"), ok(sum.as_bytes()));
        site.insert(path, ok(body.as_bytes()));
    }
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for program in ["etcdctl", "etcd"] {
        let body = format!("released {program}");
        let mut header = tar::Header::new_gnu();
        header.set_size(body.len() as u64);
        let path = format!("etcd-v{ETCD_VERSION}-linux-amd64/{program}");
        archive
            .append_data(&mut header, path, body.as_bytes())
            .unwrap();
    }
    let archive = archive.into_inner().unwrap().finish().unwrap();
    let name = etcd_archive_name();
    let sums = format!("{}  other.zip\n{}  {name}\n", sha256(b""), sha256(&archive));
    site.insert(etcd_path("SHA256SUMS"), ok(sums.as_bytes()));
    site.insert(etcd_path(&name), ok(&archive));
    site
}

async fn serve(site: Site) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let mut stream = BufReader::new(stream);
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head).await.unwrap() > 0 {}
            let missing = b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n";
            let response = site.get(head.split(' ').nth(1).unwrap());
            let response = response.map_or(&missing[..], Vec::as_slice);
            stream.write_all(response).await.unwrap();
        }
    });
    url
}

/// A machine with an empty cache and nothing on its PATH.
struct Machine {
    home: TempDir,
    sources: Sources,
}

impl Machine {
    async fn reaching(site: Site) -> Self {
        let home = tempfile::tempdir().unwrap();
        let url = serve(site).await;
        let sources = Sources {
            chosen: None,
            cache_home: Some(home.path().join("cache")),
            search_path: home.path().into(),
            releases: Releases {
                kubernetes: format!("{url}/k8s"),
                etcd: format!("{url}/etcd"),
                architecture: Some("amd64"),
                proxy: None,
            },
        };
        Self { home, sources }
    }

    /// Adds a fake conda program, which records its call and then runs `script`.
    fn with(self, name: &str, script: &str) -> Self {
        let script = format!(
            "#!/bin/sh\nname={name}; bin=\"$5/bin\"; mkdir -p \"$bin\"\n\
             echo $name \"$@\" >> \"$(dirname \"$0\")/calls\"\n{script}\n"
        );
        // Written by a child: a file that this process had open when another test forked would
        // fail to execute, as "text file busy".
        let status = Command::new("/bin/sh")
            .args(["-c", r#"printf %s "$1" > "$0" && chmod +x "$0""#])
            .arg(self.home.path().join(name))
            .arg(script)
            .status();
        assert!(status.unwrap().success());
        self
    }

    fn calls(&self) -> String {
        fs::read_to_string(self.home.path().join("calls")).unwrap_or_default()
    }

    fn called(&self) -> Vec<String> {
        let name = |line: &str| line.split(' ').next().unwrap().to_owned();
        self.calls().lines().map(name).collect()
    }

    fn cache(&self) -> PathBuf {
        self.home.path().join("cache/muster")
    }

    fn cached(&self) -> Vec<String> {
        let entries = self.cache().read_dir().unwrap();
        let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        names.filter(|name| name != "lock").collect()
    }

    async fn etcd(&self) -> String {
        let binaries = self.sources.find().await.unwrap();
        let etcd = fs::read_to_string(binaries.etcd()).unwrap();
        etcd.trim().to_owned()
    }

    async fn assert_fails_with(&self, parts: &[&str]) {
        let error = self.sources.find().await.unwrap_err().to_string();
        for part in parts {
            assert!(error.contains(part), "no {part:?} in: {error}");
        }
    }
}

#[tokio::test]
async fn the_chosen_directory_beats_the_cache_and_must_be_complete() {
    let machine = Machine::reaching(releases()).await;
    let mut machine = machine.with("conda", INSTALL_ALL);
    assert_eq!(machine.etcd().await, "conda");
    let other = Machine::reaching(releases()).await;
    let chosen = other.sources.find().await.unwrap();

    machine.sources.chosen = Some(chosen.directory.clone());
    assert_eq!(machine.etcd().await, "released etcd");

    fs::remove_file(chosen.etcd()).unwrap();
    fs::set_permissions(chosen.kubectl(), fs::Permissions::from_mode(0o644)).unwrap();
    let parts = ["MUSTER_K8S_BIN is", "no executable etcd, kubectl."];
    machine.assert_fails_with(&parts).await;
}

#[tokio::test]
async fn micromamba_goes_first_uses_only_conda_forge_and_fills_the_cache() {
    let machine = Machine::reaching(releases()).await;
    let machine = machine
        .with("mamba", INSTALL_ALL)
        .with("micromamba", INSTALL_ALL);
    assert_eq!(machine.etcd().await, "micromamba");
    assert_eq!(machine.etcd().await, "micromamba");
    assert_eq!(machine.called(), ["micromamba"]);
    let channels = " --override-channels --channel conda-forge kubernetes-server=1.34.3 ";
    assert!(machine.calls().contains(channels), "{}", machine.calls());
}

#[tokio::test]
async fn each_failed_route_gives_way_to_the_next() {
    let machine = Machine::reaching(releases()).await;
    let machine = machine
        .with("conda", "exit 1")
        .with("mamba", "true")
        .with("micromamba", &format!("{INSTALL_ALL}; exit 1"));
    assert_eq!(machine.etcd().await, "released etcd");
    assert_eq!(machine.called(), ["micromamba", "mamba", "conda"]);
    let kubectl = machine.sources.find().await.unwrap().kubectl();
    assert_eq!(fs::read_to_string(kubectl).unwrap(), "released kubectl");
}

#[tokio::test]
async fn total_failure_quotes_every_route_and_says_what_to_install() {
    let machine = Machine::reaching(Site::new()).await;
    let machine = machine
        .with("mamba", "echo the solver gave up >&2; exit 1")
        .with("conda", "true");
    let parts = [
        "micromamba: not on PATH",
        "the solver gave up",
        "conda: it installed no etcd, kube-apiserver",
        "kube-apiserver.sha256: http status: 404",
        "Install micromamba",
        "set MUSTER_K8S_BIN",
    ];
    machine.assert_fails_with(&parts).await;
    assert_eq!(machine.cached(), [""; 0]);
}

#[tokio::test]
async fn concurrent_searches_install_once() {
    let machine = Machine::reaching(Site::new()).await;
    let machine = machine.with("conda", INSTALL_ALL);
    let (first, second) = tokio::join!(machine.etcd(), machine.etcd());
    assert_eq!([first, second], ["conda", "conda"]);
    assert_eq!(machine.called(), ["conda"]);
}

#[tokio::test]
async fn an_interrupted_install_leaves_nothing_behind() {
    let machine = Machine::reaching(Site::new()).await;
    let machine = machine.with("conda", "sleep 600");
    let begun = async {
        while machine.called().is_empty() {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    };
    tokio::select! {
        result = machine.sources.find() => panic!("the install ended: {result:?}"),
        () = begun => {}
    }
    assert_eq!(machine.cached(), [""; 0]);
    assert_eq!(machine.with("conda", INSTALL_ALL).etcd().await, "conda");
}

#[tokio::test]
async fn a_damaged_cache_is_replaced_and_leftovers_are_swept() {
    let machine = Machine::reaching(releases()).await;
    fs::remove_file(machine.sources.find().await.unwrap().etcd()).unwrap();
    fs::create_dir_all(machine.cache().join("partial-abc/prefix")).unwrap();
    assert_eq!(machine.etcd().await, "released etcd");
    assert_eq!(machine.cached(), ["kubernetes-1.34.3"]);
}

#[tokio::test]
async fn a_bad_download_is_refused() {
    let kubectl = kubernetes_path("kubectl");
    let mut truncated = releases()[&kubectl].clone();
    truncated.pop();
    let archive = etcd_path(&etcd_archive_name());
    for (path, response, complaint) in [
        (&kubectl, Some(ok(b"tampered")), "kubectl has SHA-256"),
        (&archive, Some(ok(b"tampered")), "tar.gz has SHA-256"),
        (&kubectl, Some(truncated), "releases: reading http://"),
        (&kubectl, None, "kubectl: http status: 404"),
        (
            &etcd_path("SHA256SUMS"),
            Some(ok(b"<html>")),
            "has no checksum for etcd-",
        ),
    ] {
        let mut site = releases();
        site.remove(path);
        site.extend(response.map(|response| (path.clone(), response)));
        let machine = Machine::reaching(site).await;
        machine.assert_fails_with(&[complaint]).await;
        assert_eq!(machine.cached(), [""; 0]);
    }
}

#[tokio::test]
async fn a_server_that_does_not_speak_tls_is_refused() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut machine = Machine::reaching(Site::new()).await;
    machine.sources.releases.kubernetes = format!("https://{}", listener.local_addr().unwrap());
    let answer = async {
        let (mut stream, _) = listener.accept().await.unwrap();
        stream.write_all(&ok(b"plain text")).await.unwrap();
        stream
    };
    let parts = ["fetching https://127.0.0.1", "corrupt message"];
    tokio::join!(answer, machine.assert_fails_with(&parts));
}
