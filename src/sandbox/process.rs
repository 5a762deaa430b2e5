//! Child processes that cannot outlive their parent.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::Error;
use super::watchdog::Watchdog;

/// Generous, because a loaded machine may be starting several control planes at once.
const TIMEOUT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// More frequent probes would slow down a server that is starting.
const PROBE_INTERVAL: Duration = Duration::from_millis(100);
const QUOTED_LINES: usize = 20;

/// A child process that logs to a file.
///
/// It is killed, with its own children, when this is dropped and when this process dies. It has
/// its own process group, so a Ctrl-C at the terminal does not reach it. It belongs to no async
/// runtime, so tests that each have their own can share it.
#[derive(Debug)]
pub struct Process {
    program: String,
    log: PathBuf,
    child: Child,
    watchdog: Watchdog,
}

impl Process {
    /// Starts `command`, with its standard output and error going to the new file `log`.
    pub fn spawn(mut command: Command, log: impl Into<PathBuf>) -> Result<Self, Error> {
        let log = log.into();
        let program = program_name(&command);
        let (stdout, stderr) = File::create(&log)
            .and_then(|file| Ok((file.try_clone()?, file)))
            .map_err(|source| Error::Write {
                path: log.clone(),
                source,
            })?;
        // The child is born into the watchdog's group, so it is never unguarded.
        let watchdog = Watchdog::arm("kill -s KILL 0", &[])?;
        let child = command
            .stdin(Stdio::null())
            .stdout(stdout)
            .stderr(stderr)
            .process_group(watchdog.group().as_raw_pid())
            .spawn()
            .map_err(|source| Error::Spawn {
                program: command.get_program().display().to_string(),
                source,
            })?;
        Ok(Self {
            program,
            log,
            child,
            watchdog,
        })
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The file that holds the output.
    pub fn log_path(&self) -> &Path {
        &self.log
    }

    /// The output so far.
    pub fn log(&self) -> String {
        match std::fs::read(&self.log) {
            Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            Err(error) => format!("(cannot read {}: {error})", self.log.display()),
        }
    }

    /// The last lines of the output, indented for quoting in an error.
    pub fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        let tail = &lines[lines.len().saturating_sub(QUOTED_LINES)..];
        format!("    {}", tail.join("\n    "))
    }

    /// Fails, quoting the output, if the process has ended.
    pub fn check_running(&mut self) -> Result<(), Error> {
        match self.status()? {
            Some(status) => Err(self.exited(status)),
            None => Ok(()),
        }
    }

    /// Polls `probe` until it holds. Fails if the process ends first, or after two minutes.
    pub async fn wait_until_ready<F: Future<Output = bool>>(
        &mut self,
        mut probe: impl FnMut(&Self) -> F,
    ) -> Result<(), Error> {
        let started = Instant::now();
        while started.elapsed() < TIMEOUT {
            self.check_running()?;
            // Whoever took the process's port may accept a connection and never answer.
            if tokio::time::timeout(Duration::from_secs(5), probe(self)).await == Ok(true) {
                return Ok(());
            }
            tokio::time::sleep(PROBE_INTERVAL).await;
        }
        Err(self.timed_out("ready"))
    }

    /// Waits for the process to end, however long that takes.
    pub async fn wait(&mut self) -> Result<ExitStatus, Error> {
        loop {
            if let Some(status) = self.status()? {
                return Ok(status);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Waits for the process to end, and returns its output if it succeeded.
    pub async fn output(&mut self) -> Result<String, Error> {
        match self.wait().await? {
            status if status.success() => Ok(self.log()),
            status => Err(self.exited(status)),
        }
    }

    /// Sends SIGTERM, and waits up to two minutes for the process to end.
    pub async fn terminate(&mut self) -> Result<ExitStatus, Error> {
        self.stop_with(Signal::TERM).await
    }

    /// Sends SIGINT, as Ctrl-C does, and waits up to two minutes for the process to end.
    pub async fn interrupt(&mut self) -> Result<ExitStatus, Error> {
        self.stop_with(Signal::INT).await
    }

    /// Sends SIGKILL to the process alone, and waits for it to end.
    pub async fn kill(&mut self) -> Result<ExitStatus, Error> {
        self.stop_with(Signal::KILL).await
    }

    /// Sends SIGSTOP, or SIGCONT.
    pub fn set_paused(&mut self, paused: bool) -> Result<(), Error> {
        self.send(if paused { Signal::STOP } else { Signal::CONT })
    }

    fn send(&mut self, signal: Signal) -> Result<(), Error> {
        // Once the child has been reaped, its id may be a stranger's.
        if self.status()?.is_none() {
            kill_process(Pid::from_child(&self.child), signal).map_err(|errno| Error::Signal {
                program: self.program.clone(),
                source: errno.into(),
            })?;
        }
        Ok(())
    }

    async fn stop_with(&mut self, signal: Signal) -> Result<ExitStatus, Error> {
        self.send(signal)?;
        match tokio::time::timeout(TIMEOUT, self.wait()).await {
            Ok(status) => status,
            Err(_) => Err(self.timed_out("stopped")),
        }
    }

    fn status(&mut self) -> Result<Option<ExitStatus>, Error> {
        self.child.try_wait().map_err(|source| Error::Wait {
            program: self.program.clone(),
            source,
        })
    }

    fn exited(&self, status: ExitStatus) -> Error {
        Error::Exited {
            program: self.program.clone(),
            status,
            log: self.log_tail(),
        }
    }

    fn timed_out(&self, state: &'static str) -> Error {
        Error::TimedOut {
            program: self.program.clone(),
            state,
            waited: TIMEOUT,
            log: self.log_tail(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = kill_process_group(self.watchdog.group(), Signal::KILL);
        // The child may have left the group.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The last part of the path of the command's program.
pub(super) fn program_name(command: &Command) -> String {
    let path = Path::new(command.get_program());
    let name = path.file_name().unwrap_or(path.as_os_str());
    name.display().to_string()
}
