//! Finding etcd and Kubernetes' programs, and installing them if need be.

mod cache;
mod conda;
mod download;
mod progress;
#[cfg(test)]
mod tests;

use std::env;
use std::ffi::OsString;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::api::with_causes;
use cache::{Cache, LockedCache};
use download::Releases;

/// The version that the sandbox installs.
pub const KUBERNETES_VERSION: &str = "1.34.3";

const ETCD: &str = "etcd";
const API_SERVER: &str = "kube-apiserver";
const CONTROLLER_MANAGER: &str = "kube-controller-manager";
const SCHEDULER: &str = "kube-scheduler";
const KUBECTL: &str = "kubectl";
const KUBERNETES_PROGRAMS: [&str; 4] = [API_SERVER, CONTROLLER_MANAGER, SCHEDULER, KUBECTL];

/// Why there are no binaries.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages are the documentation")]
pub enum FindError {
    #[error(
        "MUSTER_K8S_BIN is {}, which has no executable {missing}. \
         Add what is missing, or unset the variable to have everything installed",
        directory.display()
    )]
    Incomplete { directory: PathBuf, missing: String },
    #[error(
        "there is nowhere to install the Kubernetes binaries: \
         set HOME or XDG_CACHE_HOME, or point MUSTER_K8S_BIN at them"
    )]
    NoCache,
    #[error("preparing the cache {} (XDG_CACHE_HOME moves it)", directory.display())]
    Cache {
        directory: PathBuf,
        source: io::Error,
    },
    #[error(
        "cannot get the Kubernetes binaries:\n  - {}\n\
         Install micromamba, mamba or conda and try again. Or put etcd and version \
         {KUBERNETES_VERSION} of {} in one directory, and set MUSTER_K8S_BIN to it.",
        attempts.join("\n  - "),
        KUBERNETES_PROGRAMS.join(", ")
    )]
    Exhausted { attempts: Vec<String> },
}

/// Why one way of installing failed.
#[derive(Debug, thiserror::Error)]
enum InstallError {
    #[error("not on PATH")]
    NotOnPath,
    #[error(transparent)]
    Sandbox(super::Error),
    #[error(transparent)]
    Download(download::Error),
    #[error("it installed no {0}")]
    Incomplete(String),
    #[error("moving the binaries into the cache")]
    Publish(#[source] io::Error),
}

/// A directory that holds every program a sandbox needs.
#[derive(Clone, Debug)]
pub struct Binaries {
    directory: PathBuf,
}

impl Binaries {
    /// Looks in `MUSTER_K8S_BIN`, then in the cache. Failing that, fills the cache from
    /// conda-forge or from the official releases, and reports progress on standard error.
    pub async fn find() -> Result<Self, FindError> {
        Sources::from_environment().find().await
    }

    /// The path of etcd.
    pub fn etcd(&self) -> PathBuf {
        self.directory.join(ETCD)
    }

    /// The path of kube-apiserver.
    pub fn kube_apiserver(&self) -> PathBuf {
        self.directory.join(API_SERVER)
    }

    /// The path of kube-controller-manager.
    pub fn kube_controller_manager(&self) -> PathBuf {
        self.directory.join(CONTROLLER_MANAGER)
    }

    /// The path of kube-scheduler.
    pub fn kube_scheduler(&self) -> PathBuf {
        self.directory.join(SCHEDULER)
    }

    /// The path of kubectl.
    pub fn kubectl(&self) -> PathBuf {
        self.directory.join(KUBECTL)
    }

    /// The error lists the programs that `directory` lacks.
    fn at(directory: PathBuf) -> Result<Self, String> {
        let missing: Vec<_> = std::iter::once(ETCD)
            .chain(KUBERNETES_PROGRAMS)
            .filter(|program| !is_executable(&directory.join(program)))
            .collect();
        if missing.is_empty() {
            Ok(Self { directory })
        } else {
            Err(missing.join(", "))
        }
    }
}

/// Everything that the search takes from its surroundings.
struct Sources {
    chosen: Option<PathBuf>,
    cache_home: Option<PathBuf>,
    search_path: OsString,
    releases: Releases,
}

#[derive(Clone, Copy)]
enum Route {
    Conda(&'static str),
    Releases,
}

const ROUTES: [Route; 4] = [
    Route::Conda("micromamba"),
    Route::Conda("mamba"),
    Route::Conda("conda"),
    Route::Releases,
];

impl Sources {
    fn from_environment() -> Self {
        let path = |name| env::var_os(name).map(PathBuf::from);
        Self {
            // An empty path has no absolute form, and so counts as unset.
            chosen: path("MUSTER_K8S_BIN").and_then(|path| std::path::absolute(path).ok()),
            cache_home: path("XDG_CACHE_HOME")
                .filter(|path| path.is_absolute())
                .or_else(|| Some(env::home_dir()?.join(".cache"))),
            search_path: env::var_os("PATH").unwrap_or_default(),
            releases: Releases::official(),
        }
    }

    async fn find(&self) -> Result<Binaries, FindError> {
        if let Some(directory) = self.chosen.clone() {
            return Binaries::at(directory.clone())
                .map_err(|missing| FindError::Incomplete { directory, missing });
        }
        let cache = Cache::under(self.cache_home.as_ref().ok_or(FindError::NoCache)?);
        if let Some(binaries) = cache.binaries() {
            return Ok(binaries);
        }
        let locked = cache.lock().await?;
        // Whoever held the lock has probably done the work.
        if let Some(binaries) = cache.binaries() {
            return Ok(binaries);
        }
        let mut attempts = vec![
            "MUSTER_K8S_BIN: not set".to_owned(),
            format!("the cache: nothing usable in {}", cache.entry().display()),
        ];
        for route in ROUTES {
            let name = match route {
                Route::Conda(program) => program,
                Route::Releases => "the official releases",
            };
            match self.install(route, &locked).await {
                Ok(binaries) => {
                    eprintln!("Installed in {}", cache.entry().display());
                    return Ok(binaries);
                }
                Err(error) => {
                    if !matches!(error, InstallError::NotOnPath) {
                        eprintln!("Installing from {name} failed");
                    }
                    attempts.push(format!("{name}: {}", with_causes(&error)));
                }
            }
        }
        Err(FindError::Exhausted { attempts })
    }

    async fn install(
        &self,
        route: Route,
        cache: &LockedCache<'_>,
    ) -> Result<Binaries, InstallError> {
        let staging = cache.stage().map_err(InstallError::Sandbox)?;
        let prefix = staging.path().join("prefix");
        match route {
            Route::Conda(name) => {
                let program = env::split_paths(&self.search_path)
                    .map(|directory| directory.join(name))
                    .find(|program| is_executable(program))
                    .ok_or(InstallError::NotOnPath)?;
                conda::install(&program, &prefix, &staging.path().join("log"))
                    .await
                    .map_err(InstallError::Sandbox)?;
            }
            Route::Releases => {
                let bin = prefix.join("bin");
                let installing = self.releases.install(&bin);
                installing.await.map_err(InstallError::Download)?;
            }
        }
        cache.publish(&prefix)
    }
}

fn is_executable(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
