//! The builder of a scheduler binary.

use std::process::ExitCode;

use serde::de::DeserializeOwned;

use crate::extensions::Registry;
use crate::plugin::{Error, Plugin};

/// The `muster` command, with plugins of your own compiled in.
///
/// ```no_run
/// use muster::plugin::{Error, Node, Plugin, Pod, Verdict};
///
/// /// Keeps each team on its own nodes.
/// struct Teams;
///
/// impl Plugin for Teams {
///     fn classify(&self, pod: &Pod<'_>) -> Result<Option<String>, Error> {
///         Ok(pod.label("team").map(String::from))
///     }
///
///     fn filter(&self, team: &str, node: &Node<'_>) -> Result<Verdict, Error> {
///         Ok(match node.label("team") == Some(team) {
///             true => Verdict::Accept,
///             false => Verdict::Refuse("node(s) belonged to another team".into()),
///         })
///     }
/// }
///
/// fn main() -> std::process::ExitCode {
///     muster::Scheduler::new().plugin("teams", |()| Ok(Teams)).main()
/// }
/// ```
#[derive(Debug, Default)]
#[must_use]
pub struct Scheduler {
    registry: Registry,
}

impl Scheduler {
    /// With the built-in rules alone.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets profiles turn a plugin on by this name. It replaces an earlier one of the same name.
    ///
    /// `make` runs at the start, once for each profile that names it, with the entry's `args`.
    /// Take `()` for none. An error stops the start.
    pub fn plugin<A: DeserializeOwned, P: Plugin>(
        mut self,
        name: &str,
        make: impl Fn(A) -> Result<P, Error> + 'static,
    ) -> Self {
        self.registry.add(name, make);
        self
    }

    /// Runs the command with the process's arguments.
    pub fn main(self) -> ExitCode {
        crate::cli::main(&self.registry)
    }
}
