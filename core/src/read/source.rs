//! A file of an input, and what is asked of it.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use super::digest::PartHasher;
use crate::config::InputFormat;
use crate::store::{StoredFile, Version};
use crate::threads::locked;

/// One file of an input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    #[serde(with = "any_path")]
    pub path: PathBuf,
    /// Of an object, as it was listed.
    pub version: Option<Version>,
    /// As the recipe spells it, so that it is the same from any folder.
    pub name: String,
    pub format: InputFormat,
    /// These four are the input's keys.
    pub encoding: Option<String>,
    pub records: Option<String>,
    pub quoting: Option<bool>,
    pub sheet: Option<String>,
}

impl Source {
    pub(crate) fn file(&self) -> StoredFile {
        StoredFile { path: self.path.clone(), version: self.version.clone() }
    }

    pub(crate) fn is_stand_in(&self) -> bool {
        self.name.starts_with('<') && !self.path.ends_with(&self.name)
    }

    pub(crate) fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// As an error names it.
    pub(crate) fn shown(&self) -> String {
        if self.name.starts_with("hf://") || self.is_stand_in() {
            self.name.clone()
        } else {
            self.path.display().to_string()
        }
    }
}

/// serde's own form of a path fails on a name that is not UTF-8.
pub(crate) mod any_path {
    use std::ffi::OsString;
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        path.as_os_str().serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        OsString::deserialize(deserializer).map(PathBuf::from)
    }
}

/// A stretch of a file that can be read by itself. Its lines or rows are counted from its own start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    /// The parts of a file cover its bytes, end to end.
    pub bytes: Range<u64>,
    pub cut: Cut,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cut {
    Whole,
    Lines,
    RowGroups(Range<usize>),
    /// The Arrow batches that start in its bytes.
    Batches,
}

impl Part {
    pub fn size(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }
}

pub type ColumnFilter = Arc<dyn Fn(&str) -> bool + Send + Sync>;

/// Collects the keys that stand beside an input's `records`, and so belong to no record.
#[derive(Clone, Default)]
pub struct KeysBeside(Arc<Mutex<BTreeSet<String>>>);

impl KeysBeside {
    const MOST: usize = 100;

    pub(super) fn add(&self, key: String) {
        let mut keys = locked(&self.0);
        if keys.len() < Self::MOST {
            keys.insert(key);
        }
    }

    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut *locked(&self.0)).into_iter().collect()
    }
}

/// What to read of a source, and where to note what is found on the way.
#[derive(Clone, Default)]
pub struct Request {
    /// None is the whole file.
    pub part: Option<Part>,
    /// Which columns of a Parquet file are needed. None is all.
    pub loads_column: Option<ColumnFilter>,
    pub keys_beside: KeysBeside,
    /// Grows by the bytes read from disk.
    pub progress: Arc<AtomicU64>,
    /// Grows by the line breaks or rows that are passed, in the formats that are cut.
    pub lines: Arc<AtomicU64>,
    /// Gets the bytes of a file that is read from start to end.
    pub hasher: Option<Arc<Mutex<PartHasher>>>,
}

impl Request {
    pub(super) fn cut(&self) -> &Cut {
        self.part.as_ref().map_or(&Cut::Whole, |part| &part.cut)
    }

    pub(super) fn starts_file(&self) -> bool {
        self.part.as_ref().is_none_or(|part| part.bytes.start == 0)
    }
}
