//! What tells, without reading a file, that it has not changed.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::store::{StoredFile, Version};

/// A file's size and time, or an object's version, which change when it does.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    #[serde(with = "crate::read::any_path")]
    path: PathBuf,
    bytes: Option<u64>,
    modified: Option<SystemTime>,
    /// When anything about it last changed. Unlike `modified`, no tool sets this back.
    touched: Option<(i64, i64)>,
    version: Option<Version>,
}

#[cfg(unix)]
fn touched(file: &std::fs::Metadata) -> Option<(i64, i64)> {
    use std::os::unix::fs::MetadataExt;
    Some((file.ctime(), file.ctime_nsec()))
}

#[cfg(not(unix))]
fn touched(_: &std::fs::Metadata) -> Option<(i64, i64)> {
    None
}

impl Stamp {
    pub fn of(file: StoredFile) -> Self {
        match file.version {
            None => Self::on_disk(&file.path),
            version => Self { path: file.path, bytes: None, modified: None, touched: None, version },
        }
    }

    fn on_disk(path: &Path) -> Self {
        let file = path.metadata().ok();
        Self {
            path: path.to_owned(),
            bytes: file.as_ref().map(|file| file.len()),
            touched: file.as_ref().and_then(touched),
            modified: file.and_then(|file| file.modified().ok()),
            version: None,
        }
    }

    /// Objects are not asked one by one: a plan holds their listing, and each request names their version.
    pub fn holds(&self) -> bool {
        self.version.is_some() || Self::on_disk(&self.path) == *self
    }

    /// Whether the file surely has the bytes that it had under the `earlier` stamp.
    pub fn vouches_for(&self, earlier: &Self) -> bool {
        self.is_telling() && self == earlier
    }

    /// Whether it cannot stay the same when the bytes change.
    pub fn is_telling(&self) -> bool {
        self.touched.is_some() || self.version.as_ref().is_some_and(|version| version.etag.is_some())
    }

    /// Rows from a file that changed under the run would not be those that the manifest describes.
    pub fn check_unchanged(&self) -> Result<()> {
        // A new link or owner is no reason to end a run.
        let is_same = self.version.is_some() || Self { touched: self.touched, ..Self::on_disk(&self.path) } == *self;
        ensure!(is_same, "{} changed during the run\n  help: run again once it is at rest", self.path.display());
        Ok(())
    }
}
