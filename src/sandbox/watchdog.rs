//! Cleanup that runs even when this process is killed, or exits without dropping its statics.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use rustix::process::Pid;

use super::Error;

/// A shell that reads a pipe from this process, and runs a script when the kernel closes it.
///
/// Dropping it calls the script off.
#[derive(Debug)]
pub struct Watchdog(Child);

impl Watchdog {
    /// Arms `script`, which sees `arguments` as `$1` and onward.
    pub fn arm(script: &'static str, arguments: &[&OsStr]) -> Result<Self, Error> {
        Command::new("/bin/sh")
            .arg("-c")
            .arg(format!("trap '' HUP INT TERM; read -r _; {script}"))
            .arg("muster-watchdog")
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // In a group of its own, it survives a signal to the whole of ours.
            .process_group(0)
            .spawn()
            .map(Self)
            .map_err(|source| Error::Spawn {
                program: "/bin/sh".to_owned(),
                source,
            })
    }

    /// The process group that the watchdog leads. Its id cannot be reused before the drop.
    pub fn group(&self) -> Pid {
        Pid::from_child(&self.0)
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
