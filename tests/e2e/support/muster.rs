//! The `muster run` process of a test.

use std::process::{Command, ExitStatus};

use muster::unstable::sandbox::Process;
use serde_json::Value;

use super::pool::Plane;
use super::{block_on, eventually};

/// The user that Muster runs as.
pub const SERVICE_ACCOUNT: &str = "system:serviceaccount:muster-system:muster";

/// The real binary, unaffected by the developer's own cluster and log settings.
pub fn muster_command() -> Command {
    // The soak and `just bench-flow` measure a release build.
    let binary = std::env::var_os("MUSTER_BINARY");
    let mut command = Command::new(binary.unwrap_or(env!("CARGO_BIN_EXE_muster").into()));
    command.env_clear();
    command
}

pub struct Muster {
    process: Process,
    /// Whether the test has ended the process on purpose.
    stopped: bool,
}

impl Muster {
    /// Each of `flags` replaces the tests' default for it.
    pub(super) fn spawn(plane: &Plane, flags: &[&str]) -> Self {
        let mut command = muster_command();
        command.args(["run", "--listen=127.0.0.1:0"]).args(flags);
        for (name, value) in [
            ("--kubeconfig", plane.muster_kubeconfig.to_str().unwrap()),
            ("--log-format", "json"),
            // As for a restarted container, the Lease of the process before is its own.
            ("--leader-elect-identity", "test"),
            // A busy machine must not cost it the lead, nor add watches to a count of requests.
            ("--leader-elect-lease-duration", "10m"),
            ("--leader-elect-renew-deadline", "9m"),
            ("--watch-timeout", "290s"),
        ] {
            if !flags.iter().any(|flag| flag.starts_with(name)) {
                command.args([name, value]);
            }
        }
        Self {
            process: plane.control.spawn(command).unwrap(),
            stopped: false,
        }
    }

    pub fn await_ready(&mut self) {
        eventually("Muster to be ready", || {
            self.process.check_running().unwrap();
            self.address()?;
            (self.get("/readyz").0 == 200).then_some(())
        });
    }

    pub fn log(&self) -> String {
        self.process.log()
    }

    /// The status code and body of one of Muster's endpoints.
    pub fn get(&self, path: &str) -> (u16, String) {
        let address = eventually("Muster to listen", || self.address());
        let config = ureq::Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false);
        let request = config
            .build()
            .new_agent()
            .get(format!("http://{address}{path}"));
        let mut response = request.call().unwrap();
        let body = response.body_mut().read_to_string().unwrap();
        (response.status().as_u16(), body)
    }

    /// The sum of the samples of a metric that have all of `labels`, if there are any.
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        sum_of_samples(&self.get("/metrics").1, name, labels)
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.assert_healthy();
        self.stopped = true;
        block_on(self.process.kill()).unwrap();
    }

    /// Sends SIGTERM, and waits for the exit.
    pub fn terminate(&mut self) -> ExitStatus {
        self.assert_healthy();
        self.stopped = true;
        block_on(self.process.terminate()).unwrap()
    }

    /// On Linux.
    pub fn resident_kib(&self) -> u64 {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        let line = status
            .lines()
            .find_map(|line| line.strip_prefix("VmRSS:"))
            .unwrap();
        line.trim_end_matches("kB").trim().parse().unwrap()
    }

    /// SIGSTOP.
    pub fn pause(&mut self) {
        self.process.set_paused(true).unwrap();
    }

    pub fn resume(&mut self) {
        self.process.set_paused(false).unwrap();
    }

    /// For a process that is meant to end by itself.
    pub fn await_exit(&mut self) -> ExitStatus {
        self.stopped = true;
        eventually("Muster to exit", || self.process.check_running().err());
        block_on(self.process.wait()).unwrap()
    }

    pub(super) fn assert_healthy(&mut self) {
        assert!(!self.log().contains("panicked at"), "Muster panicked");
        assert!(
            self.stopped || self.process.check_running().is_ok(),
            "Muster exited by itself"
        );
    }

    fn address(&self) -> Option<String> {
        let log = self.log();
        let mut whole_lines = log.split_inclusive('\n').filter(|l| l.ends_with('\n'));
        let line = whole_lines.find(|line| line.contains("listening"))?;
        let address = match serde_json::from_str::<Value>(line) {
            Ok(entry) => entry.get("fields").unwrap_or(&entry)["address"]
                .as_str()?
                .to_owned(),
            Err(_) => line.split_once("address=")?.1.trim().to_owned(),
        };
        Some(address)
    }
}

/// Reads Prometheus' text format.
pub(super) fn sum_of_samples(text: &str, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
    let labels = Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={value:?}")));
    text.lines()
        .filter_map(|line| line.strip_prefix(name))
        .filter(|rest| rest.starts_with(['{', ' ']))
        .filter(|rest| labels.iter().all(|label| rest.contains(label)))
        .map(|rest| rest.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap())
        .reduce(|sum, sample| sum + sample)
}
