//! Installing from the Kubernetes and etcd projects' own releases.

use std::env::consts::{ARCH, OS};
use std::fs::{self, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use flate2::read::GzDecoder;
use ring::digest::{SHA256, digest};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Proxy};

use super::progress::Progress;
use super::{ETCD, KUBERNETES_PROGRAMS, KUBERNETES_VERSION, hex};

pub const ETCD_VERSION: &str = "3.6.5";

const MIB: u64 = 1 << 20;
const LARGEST_FILE: u64 = 512 * MIB;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("Kubernetes publishes no server for {OS} on {ARCH}")]
    Platform,
    #[error("fetching {url}")]
    Request {
        url: String,
        source: Box<ureq::Error>,
    },
    #[error("reading {url}")]
    Read { url: String, source: io::Error },
    #[error("{url} has no checksum for {file}")]
    NoChecksum { url: String, file: String },
    #[error("{url} has SHA-256 {actual}, but {expected} was published")]
    Checksum {
        url: String,
        actual: String,
        expected: String,
    },
    #[error("unpacking etcd")]
    Unpack(#[source] io::Error),
    #[error("writing {}", path.display())]
    Write { path: PathBuf, source: io::Error },
    #[error("the download was cut short")]
    Stopped(#[source] tokio::task::JoinError),
}

/// Where releases are published.
#[derive(Clone)]
pub struct Releases {
    pub kubernetes: String,
    pub etcd: String,
    /// Go's name for this machine's architecture, if servers are published for it.
    pub architecture: Option<&'static str>,
    pub proxy: Option<Proxy>,
}

impl Releases {
    pub fn official() -> Self {
        Self {
            kubernetes: "https://dl.k8s.io/release".to_owned(),
            etcd: "https://github.com/etcd-io/etcd/releases/download".to_owned(),
            architecture: match (OS, ARCH) {
                ("linux", "x86_64") => Some("amd64"),
                ("linux", "aarch64") => Some("arm64"),
                _ => None,
            },
            proxy: Proxy::try_from_env(),
        }
    }

    /// Fills `bin`. Nothing touches the disk before its checksum has been verified.
    pub async fn install(&self, bin: &Path) -> Result<(), Error> {
        let architecture = self.architecture.ok_or(Error::Platform)?;
        for program in KUBERNETES_PROGRAMS {
            let agent = self.agent();
            let base = format!(
                "{}/v{KUBERNETES_VERSION}/bin/linux/{architecture}",
                self.kubernetes
            );
            let fetch = move || verified(&agent, &base, program, &format!("{program}.sha256"));
            save(bin, program, &blocking(fetch).await?)?;
        }
        let agent = self.agent();
        let base = format!("{}/v{ETCD_VERSION}", self.etcd);
        let folder = format!("etcd-v{ETCD_VERSION}-linux-{architecture}");
        let fetch = move || {
            let archive = verified(&agent, &base, &format!("{folder}.tar.gz"), "SHA256SUMS")?;
            extract(&archive, &Path::new(&folder).join(ETCD)).map_err(Error::Unpack)
        };
        save(bin, ETCD, &blocking(fetch).await?)
    }

    fn agent(&self) -> Agent {
        #[allow(
            deprecated,
            reason = "kube uses ring too, and one crypto library is enough"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(provider)
            .build();
        Agent::config_builder()
            .tls_config(tls)
            .proxy(self.proxy.clone())
            .timeout_resolve(Some(Duration::from_secs(30)))
            .timeout_connect(Some(Duration::from_secs(30)))
            .timeout_global(Some(Duration::from_secs(20 * 60)))
            .build()
            .into()
    }
}

async fn blocking(
    work: impl FnOnce() -> Result<Vec<u8>, Error> + Send + 'static,
) -> Result<Vec<u8>, Error> {
    let task = tokio::task::spawn_blocking(work);
    task.await.map_err(Error::Stopped)?
}

/// Fetches `file`, and checks it against the list `sums` published beside it.
fn verified(agent: &Agent, base: &str, file: &str, sums: &str) -> Result<Vec<u8>, Error> {
    let (url, sums_url) = (format!("{base}/{file}"), format!("{base}/{sums}"));
    let mut progress = Progress::start(format_args!("Downloading {url}"));
    let sums = fetch(agent, &sums_url, &mut progress)?;
    let expected = checksum(&String::from_utf8_lossy(&sums), file).ok_or(Error::NoChecksum {
        url: sums_url,
        file: file.to_owned(),
    })?;
    let bytes = fetch(agent, &url, &mut progress)?;
    let actual = hex(digest(&SHA256, &bytes).as_ref());
    if actual != expected {
        return Err(Error::Checksum {
            url,
            actual,
            expected,
        });
    }
    Ok(bytes)
}

/// Kubernetes publishes a bare digest per file, and etcd one list in `sha256sum`'s format.
fn checksum(sums: &str, file: &str) -> Option<String> {
    sums.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let digest = words.next()?;
        let is_digest = digest.len() == 64 && digest.bytes().all(|b| b.is_ascii_hexdigit());
        let is_ours = words
            .next()
            .is_none_or(|name| name.trim_start_matches('*') == file);
        (is_digest && is_ours).then(|| digest.to_ascii_lowercase())
    })
}

fn fetch(agent: &Agent, url: &str, progress: &mut Progress) -> Result<Vec<u8>, Error> {
    let response = agent.get(url).call().map_err(|source| Error::Request {
        url: url.to_owned(),
        source: Box::new(source),
    })?;
    let body = response.into_body();
    let total = body.content_length().map(|total| total.div_ceil(MIB));
    let total = total.map_or_else(String::new, |total| format!(" of {total}"));
    let mut reader = body.into_with_config().limit(LARGEST_FILE).reader();
    let mut bytes = Vec::new();
    loop {
        match reader.by_ref().take(MIB).read_to_end(&mut bytes) {
            Ok(0) => return Ok(bytes),
            Ok(_) => progress.show(format_args!("{}{total} MiB", bytes.len() as u64 / MIB)),
            Err(source) => {
                let url = url.to_owned();
                return Err(Error::Read { url, source });
            }
        }
    }
}

fn extract(archive: &[u8], member: &Path) -> io::Result<Vec<u8>> {
    for entry in tar::Archive::new(GzDecoder::new(archive)).entries()? {
        let mut entry = entry?;
        if entry.path()? == member {
            let mut bytes = Vec::new();
            entry.read_to_end(&mut bytes)?;
            return Ok(bytes);
        }
    }
    let message = format!("the archive has no {}", member.display());
    Err(io::Error::new(io::ErrorKind::NotFound, message))
}

fn save(bin: &Path, program: &str, bytes: &[u8]) -> Result<(), Error> {
    let path = bin.join(program);
    let mut executable = OpenOptions::new();
    executable.write(true).create_new(true).mode(0o755);
    fs::create_dir_all(bin)
        .and_then(|()| executable.open(&path))
        .and_then(|mut file| file.write_all(bytes).and_then(|()| file.sync_all()))
        .map_err(|source| Error::Write { path, source })
}
