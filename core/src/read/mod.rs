//! Files of any format to batches of records. A reader cuts on one thread; the batches are parsed on many.

mod arrow;
mod columns;
mod csv;
mod discover;
mod hub_files;
mod hub_layout;
mod json;
mod json_list;
mod json_values;
mod kinds;
mod parquet;
mod splits;
mod stream;
mod table;
mod text;
mod walk;
mod xlsx;

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};

pub(crate) use arrow::batches as arrow_batches;
pub(crate) use columns::holds_bytes;
pub use discover::{Listing, discover};

use crate::config::InputFormat;
use crate::processor::{Reject, Value, catch_panic};

/// Small enough for a batch to stay in a core's cache, and for a small file to reach every core.
const BATCH_BYTES: usize = 128 << 10;
pub const LARGEST_RECORD: usize = 128 << 20;

/// One file of an input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    #[serde(with = "any_path")]
    pub path: PathBuf,
    /// As the recipe spells it, so that it is the same from any folder.
    pub name: String,
    pub format: InputFormat,
    /// These four are the input's keys.
    pub encoding: Option<String>,
    pub records: Option<String>,
    pub quoting: Option<bool>,
    pub sheet: Option<String>,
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

/// A stretch of a file that can be read by itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    /// Bytes or row groups. None is the whole file.
    pub range: Option<Range<u64>>,
    /// The lines or rows before it.
    pub lines_before: u64,
    /// Its size on disk.
    pub bytes: u64,
}

pub struct Item<'a> {
    /// The line on which the record starts, or its row, counted from 1.
    pub line: u64,
    pub value: Result<Value<'a>, Reject>,
    /// Null struct members were left out.
    pub nulls_removed: bool,
    /// It holds bytes that are not text.
    pub has_bytes: bool,
    /// The columns of its file that were not loaded.
    pub unloaded: &'a [String],
}

impl<'a> Item<'a> {
    fn new(line: u64, value: Result<Value<'a>, Reject>) -> Self {
        Self { line, value, nulls_removed: false, has_bytes: false, unloaded: &[] }
    }
}

pub trait Batch: Send {
    fn count(&self) -> usize;
    /// Bytes held.
    fn size(&self) -> usize;
    fn item(&self, index: usize) -> Item<'_>;

    /// Whether no two records share a line. Only files of such records are cut into parts.
    fn has_a_line_each(&self) -> bool {
        false
    }
}

pub type Batches = Box<dyn Iterator<Item = Result<Box<dyn Batch>>>>;

pub type ColumnFilter = Arc<dyn Fn(&str) -> bool + Send + Sync>;

/// Collects the keys that stand beside an input's `records`, and so belong to no record.
#[derive(Clone, Default)]
pub struct KeysBeside(Arc<Mutex<BTreeSet<String>>>);

impl KeysBeside {
    const MOST: usize = 100;

    fn add(&self, key: String) {
        let mut keys = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if keys.len() < Self::MOST {
            keys.insert(key);
        }
    }

    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner)).into_iter().collect()
    }
}

/// What to read of a source.
#[derive(Clone, Default)]
pub struct Request {
    pub part: Option<Part>,
    /// Which columns of a Parquet file are needed. None is all.
    pub loads_column: Option<ColumnFilter>,
    pub keys_beside: KeysBeside,
    /// Grows by the bytes read from disk.
    pub progress: Arc<AtomicU64>,
}

impl Request {
    fn range(&self) -> Option<Range<u64>> {
        self.part.as_ref().and_then(|part| part.range.clone())
    }

    fn lines_before(&self) -> u64 {
        self.part.as_ref().map_or(0, |part| part.lines_before)
    }
}

/// An error at a line of the file being read.
#[derive(Debug)]
struct AtLine {
    line: u64,
    problem: String,
}

impl AtLine {
    fn error(line: u64, problem: impl ToString) -> anyhow::Error {
        Self { line, problem: problem.to_string() }.into()
    }
}

impl std::fmt::Display for AtLine {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}: {}", self.line, self.problem)
    }
}

impl std::error::Error for AtLine {}

fn too_large(line: u64) -> anyhow::Error {
    let limit = LARGEST_RECORD >> 20;
    let help = "split it up, or look for a quote or bracket that is not closed; \
                for one JSON object that holds a list of records, name that key with `records` in the input";
    AtLine::error(line, format!("the record is over the limit of {limit} MiB\n  help: {help}"))
}

/// Decoders of binary formats may panic on a damaged file.
fn guarded<T>(path: &std::path::Path, read: impl FnOnce() -> Result<T>) -> Result<T> {
    let outcome = catch_panic(read).unwrap_or_else(|_| Err(anyhow!("the file is damaged")));
    outcome.map_err(|error| match error.downcast::<AtLine>() {
        Ok(at_line) => anyhow!("{}:{at_line}", path.display()),
        Err(error) => error.context(format!("cannot read {}", path.display())),
    })
}

impl Source {
    pub fn open(&self, request: &Request) -> Result<Batches> {
        let open = match self.format {
            InputFormat::Json => json::open,
            InputFormat::Parquet => parquet::open,
            InputFormat::Arrow => arrow::open,
            InputFormat::Csv | InputFormat::Tsv => csv::open,
            InputFormat::Xlsx => xlsx::open,
            InputFormat::Lines | InputFormat::Paragraphs | InputFormat::Files => text::open,
        };
        let (mut batches, path) = (guarded(&self.path, || open(self, request))?, self.path.clone());
        Ok(Box::new(std::iter::from_fn(move || guarded(&path, || batches.next().transpose()).transpose())))
    }

    /// Cuts the file into parts of about `size` bytes, where its format allows.
    pub fn parts(&self, size: u64) -> Result<Vec<Part>> {
        let bytes = self.path.metadata().with_context(|| format!("cannot read {}", self.path.display()))?.len();
        let parts = guarded(&self.path, || match self.format {
            _ if bytes <= size || !stream::is_plain(self)? => Ok(None),
            InputFormat::Json if json::is_lines(self)? => stream::cut_at_lines(self, size).map(Some),
            InputFormat::Lines => stream::cut_at_lines(self, size).map(Some),
            InputFormat::Parquet => parquet::parts(self, size).map(Some),
            _ => Ok(None),
        })?;
        Ok(parts.unwrap_or(vec![Part { range: None, lines_before: 0, bytes }]))
    }
}
