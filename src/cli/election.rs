//! The flags of leader election, named as kube-scheduler's are.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use clap::ArgAction;
use clap::builder::NonEmptyStringValueParser;

use super::values::name;
use crate::model::Name;
use crate::runtime::election::Settings;

const LONGEST_LEASE: Duration = Duration::from_secs(24 * 3600);

#[derive(clap::Args)]
#[group(id = "election")]
#[command(next_help_heading = "Leader election")]
pub struct Args {
    /// Act only while holding a Lease, so that several replicas can run
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, default_value_t = true, default_missing_value = "true")]
    leader_elect: bool,
    /// The Lease's name [default: the first --scheduler-name]
    #[arg(long = "leader-elect-resource-name", value_name = "NAME", value_parser = name)]
    lease_name: Option<Name>,
    /// The Lease's namespace [default: the pod's, or that of the kubeconfig's context]
    #[arg(long = "leader-elect-resource-namespace", value_name = "NAME", value_parser = name)]
    lease_namespace: Option<Name>,
    /// A name that no other running process has. A restart under it takes its Lease back at once [default: HOSTNAME and a random suffix]
    #[arg(long = "leader-elect-identity", value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    identity: Option<String>,
    /// How long a standby waits after the leader's last renewal
    #[arg(long = "leader-elect-lease-duration", value_name = "DURATION", default_value = "15s", value_parser = humantime::parse_duration)]
    lease_duration: Duration,
    /// How long after its last renewal the leader may start a write
    #[arg(long = "leader-elect-renew-deadline", value_name = "DURATION", default_value = "10s", value_parser = humantime::parse_duration)]
    renew_deadline: Duration,
    /// How often the Lease is renewed, or tried for
    #[arg(long = "leader-elect-retry-period", value_name = "DURATION", default_value = "2s", value_parser = humantime::parse_duration)]
    retry_period: Duration,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the election needs 0s < --leader-elect-retry-period < --leader-elect-renew-deadline < --leader-elect-lease-duration < 24h"
)]
pub struct Error;

impl Args {
    /// `None` if there is no election.
    pub fn settings(
        self,
        scheduler_names: &[Name],
        node_selector: Option<String>,
    ) -> Result<Option<Settings>, Error> {
        let times = [
            Duration::ZERO,
            self.retry_period,
            self.renew_deadline,
            self.lease_duration,
            LONGEST_LEASE,
        ];
        if !times.is_sorted_by(|shorter, longer| shorter < longer) {
            return Err(Error);
        }
        let name = self.lease_name.or(scheduler_names.first().cloned());
        Ok(self.leader_elect.then(|| Settings {
            namespace: self.lease_namespace.map(Into::into),
            name: name.unwrap_or_default().into(),
            identity: self.identity.unwrap_or_else(unique_identity),
            node_selector: node_selector.unwrap_or_default(),
            lease_duration: self.lease_duration,
            renew_deadline: self.renew_deadline,
            retry_period: self.retry_period,
        }))
    }
}

fn unique_identity() -> String {
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "muster".into());
    let suffix = RandomState::new().hash_one(std::process::id());
    format!("{host}_{suffix:016x}")
}
