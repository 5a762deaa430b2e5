//! The keys, certificates and tokens of one control plane.

use std::path::PathBuf;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use ring::rand::{SystemRandom, generate};
use serde_json::json;

use super::Error;
use super::binaries::hex;
use super::scratch::ScratchDir;

/// Files in the control plane's directory. The authority's own key is never written down.
#[derive(Debug)]
pub struct Credentials {
    pub authority: PathBuf,
    pub serving_certificate: PathBuf,
    pub serving_key: PathBuf,
    pub signing_key: PathBuf,
    pub verifying_key: PathBuf,
    pub tokens: PathBuf,
    pub admin_token: String,
}

impl Credentials {
    pub fn generate(directory: &ScratchDir) -> Result<Self, Error> {
        let authority = authority().map_err(Error::Certificates)?;
        let serving_key = KeyPair::generate().map_err(Error::Certificates)?;
        let serving = serving_certificate(&serving_key, &authority).map_err(Error::Certificates)?;
        let signing_key = KeyPair::generate().map_err(Error::Certificates)?;
        let secret = generate::<[u8; 32]>(&SystemRandom::new()).map_err(|_| Error::Random)?;
        let admin_token = hex(&secret.expose());
        let tokens = format!("{admin_token},admin,admin,system:masters\n");
        Ok(Self {
            authority: directory.write("ca.crt", authority.pem())?,
            serving_certificate: directory.write("serving.crt", serving.pem())?,
            serving_key: directory.write("serving.key", serving_key.serialize_pem())?,
            signing_key: directory.write("service-accounts.key", signing_key.serialize_pem())?,
            verifying_key: directory.write("service-accounts.pub", signing_key.public_key_pem())?,
            tokens: directory.write("tokens.csv", tokens)?,
            admin_token,
        })
    }

    /// A kubeconfig for the bearer of `token`.
    pub fn kubeconfig(&self, port: u16, token: &str, namespace: &str) -> String {
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": {
                "server": format!("https://127.0.0.1:{port}"),
                "certificate-authority": self.authority.to_string_lossy(),
            }}],
            "users": [{"name": "sandbox", "user": {"token": token}}],
            "contexts": [{"name": "sandbox", "context": {
                "cluster": "sandbox", "user": "sandbox", "namespace": namespace,
            }}],
            "current-context": "sandbox",
        })
        .to_string()
    }
}

type Authority = CertifiedIssuer<'static, KeyPair>;

fn authority() -> Result<Authority, rcgen::Error> {
    let mut params = CertificateParams::default();
    params
        .distinguished_name
        .push(DnType::CommonName, "muster-sandbox-ca");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    CertifiedIssuer::self_signed(params, KeyPair::generate()?)
}

fn serving_certificate(
    key: &KeyPair,
    authority: &Authority,
) -> Result<rcgen::Certificate, rcgen::Error> {
    let mut params = CertificateParams::new(["127.0.0.1".to_owned(), "localhost".to_owned()])?;
    params
        .distinguished_name
        .push(DnType::CommonName, "kube-apiserver");
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params.use_authority_key_identifier_extension = true;
    params.signed_by(key, authority)
}
