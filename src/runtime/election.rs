//! Leader election on a Lease.
//!
//! No two machines' clocks are compared. A standby waits until it has seen the Lease unchanged for
//! its duration, and the leader's gate closes sooner than that after it sent its last renewal.

use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PostParams};
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use prometheus_client::metrics::gauge::Gauge;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};

use super::gate::{Deadline, Gate};

use crate::api::names::NODE_SELECTOR_ANNOTATION;
use crate::api::{with_backoff, with_causes};

const LONGEST_REQUEST: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct Settings {
    /// `None` is the client's own.
    pub namespace: Option<String>,
    pub name: String,
    pub identity: String,
    /// Shown to other instances. Empty if there is none.
    pub node_selector: String,
    pub lease_duration: Duration,
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

/// Another instance may have decided things since, so nothing that this one has planned holds.
#[derive(Debug, thiserror::Error)]
#[error("lost the Lease {lease}, which {}", .holder.as_ref().map_or("has been released or deleted".into(), |holder| format!("{holder} now holds")))]
pub struct Lost {
    lease: String,
    holder: Option<String>,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Api(Box<kube::Error>),
    #[error("no answer within {0:?}")]
    Timeout(Duration),
}

pub struct Election {
    api: Api<Lease>,
    settings: Settings,
    gate: Gate,
    leading: Gauge,
    /// The Lease as this process last wrote it.
    held: Option<Lease>,
    rival: Option<Rival>,
}

/// Another's claim.
struct Rival {
    version: Option<String>,
    expires: Instant,
}

pub(super) fn holder(lease: &Lease) -> Option<&String> {
    let holder = lease.spec.as_ref()?.holder_identity.as_ref();
    holder.filter(|holder| !holder.is_empty())
}

/// What stays the same for as long as nobody else has led.
fn term(lease: &Lease) -> impl PartialEq {
    let spec = lease.spec.as_ref();
    let since = spec.and_then(|spec| spec.acquire_time.as_ref());
    (&lease.metadata.uid, holder(lease), since)
}

impl Election {
    /// `client` must not be behind the gate.
    pub fn new(client: Client, settings: Settings, gate: Gate, leading: Gauge) -> Self {
        let own = client.default_namespace().to_owned();
        let namespace = settings.namespace.as_ref().unwrap_or(&own);
        Self {
            api: Api::namespaced(client, namespace),
            settings,
            gate,
            leading,
            held: None,
            rival: None,
        }
    }

    /// Where its Lease and those of other instances are, and which is its own.
    pub fn leases(&self) -> (Api<Lease>, Settings) {
        (self.api.clone(), self.settings.clone())
    }

    /// Returns whether this process leads now.
    pub async fn try_acquire(&mut self) -> bool {
        match self.take_if_free().await {
            Ok(true) => {
                let identity = &self.settings.identity;
                info!(lease = self.lease(), identity, "leading");
            }
            Ok(false) => {}
            Err(error) => self.log_failure("cannot take the Lease", &error),
        }
        self.held.is_some()
    }

    /// Returns once this process leads.
    pub async fn acquire(&mut self) {
        // The watch only says when to look, so a silent one costs no more than the retry period.
        let only_it = format!("metadata.name={}", self.settings.name);
        let changes = watcher(
            self.api.clone(),
            watcher::Config::default().fields(&only_it),
        );
        let mut changes = pin!(with_backoff(changes));
        while self.held.is_none() {
            let now = Instant::now();
            let expiry = self.rival.as_ref().map(|rival| rival.expires);
            let retry = now + self.settings.retry_period;
            let next = expiry.filter(|at| now < *at).unwrap_or(retry).min(retry);
            let _ = timeout_at(next, changes.next()).await;
            self.try_acquire().await;
        }
    }

    /// Renews for as long as nobody else has led. An outage only closes the gate while it lasts.
    pub async fn keep(&mut self) -> Lost {
        loop {
            sleep(self.settings.retry_period).await;
            let had_lapsed = !self.gate.is_open();
            let renew = |spec: &mut LeaseSpec| spec.renew_time = Some(MicroTime(Timestamp::now()));
            match self.rewrite(renew).await {
                Ok(Ok(())) if had_lapsed => info!("renewed the Lease; writing again"),
                Ok(Ok(())) => {}
                Ok(Err(lost)) => {
                    self.gate.close();
                    return lost;
                }
                Err(error) if self.gate.is_open() => {
                    self.log_failure("cannot renew the Lease", &error);
                }
                Err(error) => {
                    self.leading.set(0);
                    self.log_failure("past the renew deadline; writing nothing", &error);
                }
            }
        }
    }

    /// Lets a standby take over at once.
    pub async fn release(&mut self) {
        self.gate.close();
        if self.held.is_some() {
            match self.rewrite(|spec| spec.holder_identity = None).await {
                Ok(_) => info!(lease = self.lease(), "released the Lease"),
                Err(error) => self.log_failure("cannot release the Lease", &error),
            }
        }
    }

    async fn take_if_free(&mut self) -> Result<bool, Failure> {
        let found = self.read().await?;
        if let Some(lease) = &found {
            self.observe(lease);
        }
        // Also if the Lease has been deleted, of which its holder may not know yet.
        if (self.rival.as_ref()).is_some_and(|rival| Instant::now() < rival.expires) {
            return Ok(false);
        }
        let mut lease = found.unwrap_or_else(|| Lease {
            metadata: ObjectMeta {
                name: Some(self.settings.name.clone()),
                ..ObjectMeta::default()
            },
            spec: None,
        });
        (lease.annotations_mut()).insert(
            NODE_SELECTOR_ANNOTATION.into(),
            self.settings.node_selector.clone(),
        );
        let transitions = lease.spec.and_then(|spec| spec.lease_transitions);
        let now = Some(MicroTime(Timestamp::now()));
        let seconds = self.settings.lease_duration.as_secs_f64().ceil();
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.settings.identity.clone()),
            lease_duration_seconds: Some(seconds as i32),
            lease_transitions: Some(transitions.map_or(0, |count| count.saturating_add(1))),
            acquire_time: now.clone(),
            renew_time: now,
            ..LeaseSpec::default()
        });
        self.write(&lease).await
    }

    fn observe(&mut self, lease: &Lease) {
        // Under this identity it is a predecessor's, which has ended.
        let Some(leader) = holder(lease).filter(|name| **name != self.settings.identity) else {
            self.rival = None;
            return;
        };
        let version = lease.resource_version();
        match &self.rival {
            Some(rival) if rival.version == version => return,
            Some(_) => {}
            None => info!(lease = self.lease(), leader, "standing by"),
        }
        let seconds = (lease.spec.as_ref()).and_then(|spec| spec.lease_duration_seconds);
        let duration = seconds.map_or(self.settings.lease_duration, |seconds| {
            Duration::from_secs(seconds.unsigned_abs().into())
        });
        let expires = Instant::now() + duration;
        self.rival = Some(Rival { version, expires });
    }

    /// Edits the Lease if this process's term still runs.
    async fn rewrite(
        &mut self,
        edit: impl Fn(&mut LeaseSpec),
    ) -> Result<Result<(), Lost>, Failure> {
        let mut latest = self.held.clone();
        // A conflict can also come of a lost reply, or of someone labelling the Lease.
        while let Some(lease) = &mut latest
            && self.held.as_ref().map(term) == Some(term(lease))
        {
            edit(lease.spec.get_or_insert_default());
            if self.write(lease).await? {
                return Ok(Ok(()));
            }
            latest = self.read().await?;
        }
        Ok(Err(Lost {
            lease: self.lease(),
            holder: latest.as_ref().and_then(holder).cloned(),
        }))
    }

    /// Returns false if the Lease is no longer at the version that was read.
    async fn write(&mut self, lease: &Lease) -> Result<bool, Failure> {
        let deadline = Deadline::after(self.settings.renew_deadline);
        let (api, params) = (&self.api, PostParams::default());
        let exists = lease.metadata.resource_version.is_some();
        let write = async {
            let written = if exists {
                api.replace(&self.settings.name, &params, lease).await
            } else {
                api.create(&params, lease).await
            };
            match written {
                Err(kube::Error::Api(status))
                    if status.code == 409 || (exists && status.code == 404) =>
                {
                    Ok(None)
                }
                written => written.map(Some),
            }
        };
        let Some(written) = self.in_time(write).await? else {
            return Ok(false);
        };
        let leads = holder(&written).is_some();
        self.leading.set(leads.into());
        if leads {
            self.gate.open_until(deadline);
        }
        self.held = leads.then_some(written);
        Ok(true)
    }

    async fn read(&self) -> Result<Option<Lease>, Failure> {
        self.in_time(self.api.get_opt(&self.settings.name)).await
    }

    /// Leaves time for another try before the deadline.
    async fn in_time<T>(
        &self,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Failure> {
        let limit = LONGEST_REQUEST.min(self.settings.renew_deadline / 2);
        let answer = timeout(limit, request).await;
        let answer = answer.map_err(|_| Failure::Timeout(limit))?;
        answer.map_err(|error| Failure::Api(Box::new(error)))
    }

    fn lease(&self) -> String {
        let namespace = self.api.namespace().unwrap_or_default();
        format!("{namespace}/{}", self.settings.name)
    }

    fn log_failure(&self, what: &str, error: &Failure) {
        warn!(lease = self.lease(), error = with_causes(error), "{what}");
    }
}
