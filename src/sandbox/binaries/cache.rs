//! Where installed binaries are kept.
//!
//! An install happens under a file lock, in a directory of its own, and enters the cache by one
//! rename. So nobody ever sees half of one.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::progress::Progress;
use super::{Binaries, FindError, InstallError, KUBERNETES_VERSION};
use crate::sandbox::Error;
use crate::sandbox::scratch::ScratchDir;

const STAGING_PREFIX: &str = "partial-";

pub struct Cache {
    root: PathBuf,
}

/// The sole right to change the cache. The kernel ends it if this process dies.
pub struct LockedCache<'a> {
    cache: &'a Cache,
    _lock: File,
}

impl Cache {
    pub fn under(cache_home: &Path) -> Self {
        Self {
            root: cache_home.join("muster"),
        }
    }

    pub fn entry(&self) -> PathBuf {
        self.root.join(format!("kubernetes-{KUBERNETES_VERSION}"))
    }

    pub fn binaries(&self) -> Option<Binaries> {
        Binaries::at(self.entry().join("bin")).ok()
    }

    pub async fn lock(&self) -> Result<LockedCache<'_>, FindError> {
        let locking = async {
            let lock = self.wait_for_lock().await?;
            self.remove_leftovers()?;
            Ok(LockedCache {
                cache: self,
                _lock: lock,
            })
        };
        locking.await.map_err(|source| FindError::Cache {
            directory: self.root.clone(),
            source,
        })
    }

    async fn wait_for_lock(&self) -> io::Result<File> {
        fs::create_dir_all(&self.root)?;
        let lock = File::create(self.root.join("lock"))?;
        let mut progress = None;
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(lock),
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) => progress
                    .get_or_insert_with(|| Progress::start("Waiting for another install to end"))
                    .tick(),
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// Removes what a power cut left of earlier installs.
    fn remove_leftovers(&self) -> io::Result<()> {
        for entry in fs::read_dir(&self.root)? {
            let entry = entry?;
            let name = entry.file_name();
            if name.to_string_lossy().starts_with(STAGING_PREFIX) {
                // Leftovers only waste room, and their watchdog may be removing them too.
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        Ok(())
    }
}

impl LockedCache<'_> {
    /// A place to install, on the cache's own file system.
    pub fn stage(&self) -> Result<ScratchDir, Error> {
        ScratchDir::new(&self.cache.root, STAGING_PREFIX)
    }

    /// Moves `prefix` into the cache, if its `bin` is complete.
    pub fn publish(&self, prefix: &Path) -> Result<Binaries, InstallError> {
        Binaries::at(prefix.join("bin")).map_err(InstallError::Incomplete)?;
        let entry = self.cache.entry();
        if entry.exists() {
            fs::remove_dir_all(&entry).map_err(InstallError::Publish)?;
        }
        fs::rename(prefix, &entry).map_err(InstallError::Publish)?;
        Binaries::at(entry.join("bin")).map_err(InstallError::Incomplete)
    }
}
