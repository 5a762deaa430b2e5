//! An extender's settings, spelt as kube-scheduler spells them.

use std::path::{Path, PathBuf};
use std::time::Duration;

use http::Uri;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::{self, PemObject};
use serde::Deserialize;

use crate::model::Name;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    url_prefix: String,
    pub(super) filter_verb: String,
    pub(super) prioritize_verb: String,
    bind_verb: String,
    preempt_verb: String,
    http_timeout: Option<String>,
    pub(super) ignorable: bool,
    pub(super) node_cache_capable: bool,
    pub(super) managed_resources: Vec<ManagedResource>,
    #[serde(rename = "enableHTTPS")]
    enable_https: bool,
    tls_config: Option<Tls>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct ManagedResource {
    pub name: Name,
    #[serde(default)]
    pub ignored_by_scheduler: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Tls {
    ca_file: Option<PathBuf>,
    cert_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
    server_name: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("{0} is not supported: Muster binds and preempts for whole gangs itself")]
    Unsupported(&'static str),
    #[error("it needs a filterVerb or a prioritizeVerb")]
    NoVerb,
    #[error("the verb {0:?} cannot be part of a URL's path")]
    Verb(String),
    #[error("urlPrefix {0:?} is not like http://host:port/path or https://host:port/path")]
    Url(String),
    #[error("enableHTTPS and tlsConfig need a urlPrefix that begins with https")]
    NotHttps,
    #[error("tlsConfig needs both certFile and keyFile, or neither")]
    HalfAnIdentity,
    #[error("httpTimeout {0:?} is not a duration from 1ms to 1h, such as 5s")]
    Timeout(String),
    #[error("managedResources names {0:?}, which is no extended resource such as example.com/fpga")]
    NotExtended(Name),
    #[error("cannot read certificates from {}", .0.display())]
    Certificates(PathBuf, #[source] pem::Error),
}

impl Config {
    pub(super) fn validate(&self) -> Result<(), ConfigError> {
        for (field, verb) in [
            ("bindVerb", &self.bind_verb),
            ("preemptVerb", &self.preempt_verb),
        ] {
            if !verb.is_empty() {
                return Err(ConfigError::Unsupported(field));
            }
        }
        let verbs = [&self.filter_verb, &self.prioritize_verb];
        if verbs.iter().all(|verb| verb.is_empty()) {
            return Err(ConfigError::NoVerb);
        }
        if let Some(verb) = verbs
            .iter()
            .find(|verb| format!("/{verb}").parse::<Uri>().is_err())
        {
            return Err(ConfigError::Verb(verb.to_string()));
        }
        match self
            .managed_resources
            .iter()
            .find(|own| !own.name.contains('/'))
        {
            Some(resource) => Err(ConfigError::NotExtended(resource.name.clone())),
            None => Ok(()),
        }
    }

    pub(super) fn timeout(&self) -> Result<Duration, ConfigError> {
        self.http_timeout
            .as_ref()
            .map_or(Ok(DEFAULT_TIMEOUT), |text| {
                let sensible = Duration::from_millis(1)..=Duration::from_secs(3600);
                let timeout = humantime::parse_duration(text).ok();
                (timeout.filter(|own| sensible.contains(own)))
                    .ok_or(ConfigError::Timeout(text.clone()))
            })
    }

    /// kube's client serves as a plain HTTP client here. It is given none of the cluster's credentials.
    pub(super) fn endpoint(&self, directory: &Path) -> Result<kube::Config, ConfigError> {
        let url = self.url_prefix.trim_end_matches('/').parse::<Uri>().ok();
        let url = url.filter(|url| {
            matches!(url.scheme_str(), Some("http" | "https"))
                && url.host().is_some_and(|host| !host.is_empty())
                && url.query().is_none()
        });
        let url = url.ok_or_else(|| ConfigError::Url(self.url_prefix.clone()))?;
        if (self.enable_https || self.tls_config.is_some()) && url.scheme_str() != Some("https") {
            return Err(ConfigError::NotHttps);
        }
        let tls = self.tls_config.clone().unwrap_or_default();
        if tls.cert_file.is_some() != tls.key_file.is_some() {
            return Err(ConfigError::HalfAnIdentity);
        }
        let path = |file: PathBuf| directory.join(file).to_string_lossy().into_owned();
        let mut endpoint = kube::Config::new(url);
        endpoint.default_retry = false;
        endpoint.proxy_url = None;
        endpoint.tls_server_name = tls.server_name;
        endpoint.auth_info.client_certificate = tls.cert_file.map(path);
        endpoint.auth_info.client_key = tls.key_file.map(path);
        endpoint.root_cert = (tls.ca_file.map(|file| roots(directory.join(file)))).transpose()?;
        Ok(endpoint)
    }
}

fn roots(file: PathBuf) -> Result<Vec<Vec<u8>>, ConfigError> {
    let all = CertificateDer::pem_file_iter(&file).and_then(|all| {
        let all: Vec<_> = all
            .map(|one| Ok(one?.to_vec()))
            .collect::<Result<_, pem::Error>>()?;
        (!all.is_empty())
            .then_some(all)
            .ok_or(pem::Error::NoItemsFound)
    });
    all.map_err(|error| ConfigError::Certificates(file, error))
}
