//! Finds the cluster, as kubectl does.

use std::path::{Path, PathBuf};

use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

use crate::model::Name;

/// kubectl's own flags.
#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The kubeconfig to use [default: KUBECONFIG, else ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The namespace [default: the context's]
    #[arg(short, long, value_name = "NAME", value_parser = super::values::name)]
    pub namespace: Option<Name>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the kubeconfig")]
    Kubeconfig(#[source] KubeconfigError),
    #[error(
        "found no cluster: pass --kubeconfig, set KUBECONFIG, or run in a pod with a service account"
    )]
    NoCluster,
    #[error("cannot use the pod's service account")]
    InCluster(#[source] kube::config::InClusterError),
    #[error("cannot create the API client")]
    Client(#[source] Box<kube::Error>),
}

impl Args {
    /// A client with the user's credentials, whose default namespace is the chosen one.
    pub async fn connect(&self) -> Result<kube::Client, Error> {
        let mut config = find(self.kubeconfig.as_deref(), self.context.clone()).await?;
        if let Some(namespace) = &self.namespace {
            config.default_namespace = namespace.to_string();
        }
        kube::Client::try_from(config).map_err(|error| Error::Client(error.into()))
    }
}

/// A source that is named but broken is an error: the next one could be another cluster.
pub async fn find(path: Option<&Path>, context: Option<String>) -> Result<kube::Config, Error> {
    let is_set = |variable| std::env::var_os(variable).is_some_and(|value| !value.is_empty());
    let kubeconfig = match path {
        Some(path) => Kubeconfig::read_from(path),
        None if is_set("KUBECONFIG") => Kubeconfig::read(),
        None if is_set("KUBERNETES_SERVICE_HOST") && context.is_none() => {
            return kube::Config::incluster().map_err(Error::InCluster);
        }
        None => match Kubeconfig::read() {
            Err(KubeconfigError::FindPath | KubeconfigError::ReadConfig(..)) => {
                return Err(Error::NoCluster);
            }
            found => found,
        },
    };
    let options = KubeConfigOptions {
        context,
        ..KubeConfigOptions::default()
    };
    kube::Config::from_custom_kubeconfig(kubeconfig.map_err(Error::Kubeconfig)?, &options)
        .await
        .map_err(Error::Kubeconfig)
}
