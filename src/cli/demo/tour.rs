//! A sandbox with Muster running, and the means to act on it and tell what happens.

use std::ffi::OsStr;
use std::fmt::Display;
use std::io::{IsTerminal, Write, stdout};
use std::process::Command;
use std::time::{Duration, Instant};

use kube::Client;

use super::Error;
use crate::api::crds;
use crate::sandbox::{ControlPlane, FakeKubelet, Options, Process, free_port};

const TIMEOUT: Duration = Duration::from_secs(90);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A file of `examples/`, built in so that the demo runs anywhere.
pub struct Example {
    pub path: &'static str,
    pub yaml: &'static str,
}

macro_rules! example {
    ($file:literal) => {
        &$crate::cli::demo::tour::Example {
            path: concat!("examples/", $file),
            yaml: include_str!(concat!("../../../examples/", $file)),
        }
    };
}
pub(super) use example;

pub struct Tour {
    pub client: Client,
    // Clients stop before the control plane does, and fields drop in order.
    _kubelet: FakeKubelet,
    scheduler: Process,
    plane: ControlPlane,
}

impl Tour {
    pub async fn start() -> Result<Self, Error> {
        say("Starting a real etcd, kube-apiserver and kube-controller-manager on loopback.");
        let options = Options {
            controller_manager: true,
            crds: crds::all(),
            ..Options::default()
        };
        let plane = ControlPlane::start(options).await.map_err(Error::Sandbox)?;

        say("Starting Muster. The nodes and their kubelet are fake, so no container will run.");
        let mut command = Command::new(std::env::current_exe().map_err(Error::OwnPath)?);
        command.args(["run", "--listen", "127.0.0.1:0", "--kubeconfig"]);
        command.arg(plane.kubeconfig());
        let dashboard = format!("127.0.0.1:{}", free_port().map_err(Error::Sandbox)?);
        command.args(["--dashboard", &dashboard]);
        say(format_args!("Watch it at http://{dashboard}/"));
        Ok(Self {
            client: plane.client(),
            _kubelet: FakeKubelet::start(plane.client()),
            scheduler: plane.spawn(command).map_err(Error::Sandbox)?,
            plane,
        })
    }

    /// Applies an example, and shows that.
    pub async fn apply(&self, example: &Example) -> Result<(), Error> {
        let output = self.plane.apply(example.yaml).await;
        let arguments = format!("apply -f {}", example.path);
        show(&arguments, &output.map_err(Error::Sandbox)?);
        Ok(())
    }

    /// Runs kubectl with `arguments`, split at spaces, and shows that.
    pub async fn kubectl(&self, arguments: &str) -> Result<(), Error> {
        let output = self.plane.run_kubectl(arguments.split(' ')).await;
        show(arguments, &output.map_err(Error::Sandbox)?);
        Ok(())
    }

    /// Deletes all work and all nodes, and waits until they are gone.
    pub async fn clear(&self) -> Result<(), Error> {
        self.delete_all("jobs,workloads,podgroups,pods,nodes").await
    }

    pub async fn delete_all(&self, kinds: &str) -> Result<(), Error> {
        let arguments = ["delete", kinds, "--all", "--timeout=90s"];
        let output = self.plane.run_kubectl(arguments).await;
        output.map(drop).map_err(Error::Sandbox)
    }

    /// Polls until `look` finds something. `expectation` completes "waited in vain for".
    pub async fn wait_for<T>(
        &mut self,
        expectation: &str,
        look: impl AsyncFn(&Client) -> Result<Option<T>, Error>,
    ) -> Result<T, Error> {
        let started = Instant::now();
        while started.elapsed() < TIMEOUT {
            self.scheduler.check_running().map_err(Error::Sandbox)?;
            if let Some(found) = look(&self.client).await? {
                return Ok(found);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        let seconds = TIMEOUT.as_secs();
        Err(self.went_wrong(format!("waited {seconds} s in vain for {expectation}")))
    }

    /// The error for a story that did not happen as told.
    pub fn went_wrong(&self, problem: String) -> Error {
        let log = self.scheduler.log_tail();
        Error::Story { problem, log }
    }

    /// Says how to use the cluster, and then returns only if the scheduler dies.
    pub async fn keep(&mut self) -> Result<(), Error> {
        heading("The cluster is yours until Ctrl-C");
        let kubectl = self.plane.binaries().kubectl();
        say(format_args!(
            "In another terminal:\n\n    \
             export KUBECONFIG={}\n    \
             {} get workloads,podgroups,pods\n\n\
             Any recent kubectl will do. Muster logs to {}",
            shell_word(self.plane.kubeconfig()),
            shell_word(kubectl),
            shell_word(self.scheduler.log_path()),
        ));
        self.scheduler.wait().await.map_err(Error::Sandbox)?;
        self.scheduler.check_running().map_err(Error::Sandbox)
    }
}

/// Prints a line. A reader who has gone, as after `| head`, is no reason to fail.
pub fn say(text: impl Display) {
    let _ = writeln!(stdout(), "{text}");
}

pub fn heading(text: impl Display) {
    let no_color = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    if stdout().is_terminal() && !no_color {
        say(format_args!("\n\x1b[1m{text}\x1b[0m"));
    } else {
        say(format_args!("\n{text}"));
    }
}

fn show(arguments: &str, output: &str) {
    let words = Vec::from_iter(arguments.split(' ').map(shell_word));
    say(format_args!("    $ kubectl {}", words.join(" ")));
    for line in output.lines() {
        say(format!("    {line}").trim_end());
    }
}

/// A path or an argument as it can be pasted into a shell.
fn shell_word(word: impl AsRef<OsStr>) -> String {
    let text = word.as_ref().to_string_lossy();
    let plain = |c: char| c.is_ascii_alphanumeric() || "/._-=,:".contains(c);
    if text.chars().all(plain) {
        text.into_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
