//! `muster demo`, run as a user would, outside the checkout.

use std::future::ready;
use std::process::Command;
use std::time::{Duration, Instant};

use muster::unstable::sandbox::{Binaries, Process};
use tempfile::TempDir;

/// A demo with a temporary directory of its own, so that whatever it leaves can be found.
struct Demo {
    process: Process,
    temporary: TempDir,
    _output: TempDir,
}

impl Demo {
    async fn start(arguments: &[&str]) -> Self {
        // Installing may take longer than these tests wait for a line of output.
        Binaries::find().await.unwrap();
        let temporary = TempDir::with_prefix("a user's files ").unwrap();
        let output = TempDir::new().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_muster"));
        command.arg("demo").args(arguments);
        command.current_dir(&temporary);
        command.env("TMPDIR", temporary.path());
        if let Some(binaries) = std::env::var_os("MUSTER_K8S_BIN").filter(|path| !path.is_empty()) {
            command.env("MUSTER_K8S_BIN", std::path::absolute(binaries).unwrap());
        }
        Self {
            process: Process::spawn(command, output.path().join("log")).unwrap(),
            temporary,
            _output: output,
        }
    }

    async fn wait_for_api_server_process(&mut self) {
        let started = || processes_in(&self.temporary).concat().contains("apiserver");
        let waiting = self.process.wait_until_ready(|_| ready(started()));
        waiting.await.unwrap();
    }

    /// Files, and the command lines of processes.
    fn leftovers(&self) -> Vec<String> {
        let files = self.temporary.path().read_dir().unwrap();
        let files = files.map(|file| file.unwrap().path().display().to_string());
        files.chain(processes_in(&self.temporary)).collect()
    }
}

/// Every process of a sandbox names its directory on its command line.
fn processes_in(directory: &TempDir) -> Vec<String> {
    let ps = Command::new("ps").args(["-Aww", "-o", "args"]).output();
    let listing = String::from_utf8_lossy(&ps.unwrap().stdout).into_owned();
    let directory = directory.path().to_str().unwrap();
    let ours = listing.lines().filter(|line| line.contains(directory));
    ours.map(str::to_owned).collect()
}

#[tokio::test]
async fn the_tour_shows_a_gang_starting_whole_and_nodes_bought_all_or_nothing() {
    let mut demo = Demo::start(&[]).await;
    let output = demo.process.output().await.unwrap();

    let (before, after) = output.split_once("Node gpu-4 joins").unwrap();
    let (after, bought) = after.split_once("An empty cluster grows").unwrap();
    let (after, preempted) = after.split_once("An urgent job needs").unwrap();
    assert!(preempted.contains("nvidia.com/gpu 32/16"), "{output}");
    let one_rack = ["gpu-1 and gpu-3", "gpu-2 and gpu-4"];
    assert!(
        one_rack.iter().any(|nodes| preempted.contains(nodes)),
        "{output}"
    );
    let (bought, claimed) = bought.split_once("A job claims GPUs").unwrap();
    assert_eq!(claimed.matches("allocated,reserved").count(), 2, "{output}");
    assert!(claimed.contains(" AttachingDevices "), "{output}");
    assert!(claimed.contains(" Scheduled "), "{output}");
    assert!(before.contains("Insufficient nvidia.com/gpu"), "{output}");
    let workers = |text: &str, state: &str| {
        let is_in_state = |line: &&str| line.contains(" train-") && line.contains(state);
        text.lines().filter(is_in_state).count()
    };
    assert_eq!(workers(before, " Pending "), 4, "{output}");
    assert_eq!(workers(after, " Running "), 4, "{output}");
    assert_eq!(workers(bought, " h100-"), 4, "{output}");
    assert!(bought.contains(" of 4 nodes were usable"), "{output}");
    let (_, given_back) = bought.split_once("Muster gave back").unwrap();
    assert_eq!(given_back.matches(" h100-").count(), 2, "{output}");
    assert_eq!(demo.leftovers(), [""; 0]);
}

#[tokio::test]
async fn keep_serves_kubectl_until_ctrl_c() {
    let mut demo = Demo::start(&["--keep"]).await;
    let invited = |demo: &Process| ready(demo.log().contains("Muster logs to"));
    demo.process.wait_until_ready(invited).await.unwrap();

    let output = demo.process.log();
    let (_, invitation) = output.split_once("In another terminal:\n\n").unwrap();
    let (commands, _) = invitation.split_once("\n\n").unwrap();
    let home = TempDir::new().unwrap();
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", commands]).env("HOME", home.path());
    let pasted = shell.output().unwrap();
    let listing = String::from_utf8_lossy(&pasted.stdout);
    assert!(listing.contains("train-workers"), "{pasted:?}");

    assert!(demo.process.interrupt().await.unwrap().success());
    assert_eq!(demo.leftovers(), [""; 0]);
}

#[tokio::test]
async fn sigterm_during_start_up_leaves_nothing() {
    let mut demo = Demo::start(&[]).await;
    demo.wait_for_api_server_process().await;

    assert_eq!(demo.process.terminate().await.unwrap().code(), Some(1));
    assert!(demo.process.log().contains("interrupted"));
    assert_eq!(demo.leftovers(), [""; 0]);
}

#[tokio::test]
async fn even_sigkill_leaves_nothing() {
    let mut demo = Demo::start(&[]).await;
    demo.wait_for_api_server_process().await;

    demo.process.kill().await.unwrap();
    let deadline = Instant::now() + Duration::from_secs(60);
    while !demo.leftovers().is_empty() && Instant::now() < deadline {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    assert_eq!(demo.leftovers(), [""; 0]);
}
