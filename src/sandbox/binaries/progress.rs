//! Signs of life during a slow step.

use std::fmt::Display;
use std::io::{IsTerminal, stderr};
use std::time::{Duration, Instant};

const ERASE_LINE: &str = "\r\x1b[K";

/// Redraws one line on a terminal. Elsewhere it adds a plain line now and then.
pub struct Progress {
    terminal: bool,
    started: Instant,
    shown: Instant,
}

impl Progress {
    pub fn start(title: impl Display) -> Self {
        eprintln!("{title}");
        let now = Instant::now();
        Self {
            terminal: stderr().is_terminal(),
            started: now,
            shown: now,
        }
    }

    /// Shows the time so far.
    pub fn tick(&mut self) {
        self.show(format_args!("{} s", self.started.elapsed().as_secs()));
    }

    pub fn show(&mut self, state: impl Display) {
        let pause = Duration::from_millis(if self.terminal { 100 } else { 5000 });
        if self.shown.elapsed() < pause {
            return;
        }
        self.shown = Instant::now();
        if self.terminal {
            eprint!("{ERASE_LINE}  {state}");
        } else {
            eprintln!("  {state}");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.terminal {
            eprint!("{ERASE_LINE}");
        }
    }
}
