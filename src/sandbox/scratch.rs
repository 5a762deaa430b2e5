//! A private directory that is removed however this process ends.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::Error;
use super::watchdog::Watchdog;

/// The second pass removes what a dying process wrote during the first.
const REMOVE: &str = r#"rm -rf -- "$1"; sleep 1; rm -rf -- "$1""#;

#[derive(Debug)]
pub struct ScratchDir {
    directory: TempDir,
    _watchdog: Watchdog,
}

impl ScratchDir {
    pub fn new(parent: &Path, prefix: &str) -> Result<Self, Error> {
        let directory = tempfile::Builder::new()
            .prefix(prefix)
            .permissions(std::fs::Permissions::from_mode(0o700))
            .tempdir_in(parent)
            .map_err(|source| Error::CreateDirectory {
                parent: parent.to_owned(),
                source,
            })?;
        Ok(Self {
            _watchdog: Watchdog::arm(REMOVE, &[directory.path().as_os_str()])?,
            directory,
        })
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// Writes the file `name`, and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf, Error> {
        let path = self.path().join(name);
        match std::fs::write(&path, contents) {
            Ok(()) => Ok(path),
            Err(source) => Err(Error::Write { path, source }),
        }
    }
}
