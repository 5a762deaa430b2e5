//! Follows the `--config` file for new `capacity.limits`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use serde::Deserialize;
use tracing::{info, warn};

use super::{Cause, Extensions, decode, parse};
use crate::api::with_causes;
use crate::planner::{Limits, PlannerConfig};

/// Reading by path follows the symlink that a ConfigMap's mount swaps, which a watch would not.
const INTERVAL: Duration = Duration::from_secs(1);

/// The file's bytes, or why it cannot be read.
type Reading = Result<Vec<u8>, String>;

pub struct Reload {
    path: PathBuf,
    limits: Limits,
    /// What the process started with.
    fixed: Option<Fixed>,
    latest: Reading,
    /// Whether `latest` has been acted on.
    settled: bool,
}

/// All that needs a restart.
#[derive(PartialEq)]
struct Fixed {
    planner: PlannerConfig,
    profiles: Profiles,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct Profiles {
    profiles: serde_json::Value,
}

fn split(text: &[u8]) -> Result<(Limits, Fixed), Cause> {
    let mut planner = parse(text)?;
    decode::<Extensions>(text)?;
    let limits = std::mem::take(&mut planner.capacity.limits);
    let profiles = decode(text)?;
    Ok((limits, Fixed { planner, profiles }))
}

impl Reload {
    /// To be called before the file is loaded, so that no change can fall between the two.
    pub fn new(path: &Path) -> Self {
        let latest = std::fs::read(path).map_err(|error| error.to_string());
        let start = latest.as_ref().ok().and_then(|text| split(text).ok());
        let (limits, fixed) = start.unzip();
        Self {
            path: path.into(),
            limits: limits.unwrap_or_default(),
            fixed,
            latest,
            settled: true,
        }
    }

    /// Each new value of the limits. It never ends.
    pub fn limits(self) -> BoxStream<'static, Limits> {
        let changes = stream::unfold(self, |mut reload| async {
            loop {
                tokio::time::sleep(INTERVAL).await;
                let reading = tokio::fs::read(&reload.path).await;
                if let Some(limits) = reload.take(reading.map_err(|error| error.to_string())) {
                    return Some((limits, reload));
                }
            }
        });
        changes.boxed()
    }

    fn take(&mut self, reading: Reading) -> Option<Limits> {
        // Half a file can be valid and lack the limits, so only what reads the same twice counts.
        if reading != self.latest {
            (self.latest, self.settled) = (reading, false);
            return None;
        }
        if std::mem::replace(&mut self.settled, true) {
            return None;
        }
        let file = self.path.display();
        let parsed = reading.and_then(|text| match text.is_empty() {
            true => Err("it is empty; write {} to ask for the defaults".into()),
            false => split(&text).map_err(|cause| with_causes(&cause)),
        });
        let complain = |cause: String| {
            warn!(%file, cause, "cannot use the changed config file; keeping the old limits");
        };
        let (limits, fixed) = parsed.map_err(complain).ok()?;
        if self.fixed != Some(fixed) {
            warn!(%file, "settings other than capacity.limits have changed, and need a restart");
        }
        (std::mem::replace(&mut self.limits, limits) != limits).then(|| {
            info!(?limits, "capacity.limits has changed");
            limits
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_and_valid_file_changes_the_limits() {
        let with =
            |nodes: u32| format!("searchBudget: 5\ncapacity: {{limits: {{nodes: {nodes}}}}}");
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, with(1)).unwrap();
        let mut reload = Reload::new(file.path());
        let mut read = |text: &str| reload.take(Ok(text.into())).map(|limits| limits.nodes);

        assert_eq!(read("searchBudget: 5\n"), None);
        assert_eq!(
            [(); 3].map(|()| read(&with(2))),
            [None, Some(Some(2)), None]
        );
        for unusable in ["", "capacity: {limits: {nod", "profiles: [{typo: 1}]"] {
            assert_eq!([(); 3].map(|()| read(unusable)), [None; 3], "{unusable}");
        }
        assert_eq!([(); 2].map(|()| read(&with(2))), [None; 2]);
        assert_eq!([(); 2].map(|()| read("{}")), [None, Some(None)]);
    }
}
