//! Files of any format to batches of records. A reader cuts on one thread; the batches are parsed on many.

mod arrow;
mod columns;
mod csv;
mod discover;
mod hub_files;
mod json;
mod parquet;
mod stream;
mod text;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};

pub(crate) use arrow::batches as arrow_batches;
pub use discover::{Listing, discover};

use crate::config::InputFormat;
use crate::processor::{Reject, Value, catch_panic};

/// Small enough for a batch to stay in a core's cache, and for a small file to reach every core.
const BATCH_BYTES: usize = 128 << 10;
pub const LARGEST_RECORD: usize = 128 << 20;

/// One file of an input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub path: PathBuf,
    /// As the recipe spells it, so that it is the same from any folder.
    pub name: String,
    pub format: InputFormat,
    pub encoding: Option<String>,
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
}

impl<'a> Item<'a> {
    fn new(line: u64, value: Result<Value<'a>, Reject>) -> Self {
        Self { line, value, nulls_removed: false }
    }
}

pub trait Batch: Send {
    fn count(&self) -> usize;
    /// Bytes held.
    fn size(&self) -> usize;
    fn item(&self, index: usize) -> Item<'_>;
}

pub type Batches = Box<dyn Iterator<Item = Result<Box<dyn Batch>>>>;

/// What to read of a source.
#[derive(Clone, Default)]
pub struct Request {
    pub part: Option<Part>,
    /// The top-level fields that will be used. Empty means all.
    pub fields: Vec<String>,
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
struct AtLine(u64, String);

impl std::fmt::Display for AtLine {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}: {}", self.0, self.1)
    }
}

impl std::error::Error for AtLine {}

fn too_large(line: u64) -> anyhow::Error {
    let limit = LARGEST_RECORD >> 20;
    AtLine(line, format!("the record is over the limit of {limit} MiB\n  help: split it up, or look for a quote or bracket that is not closed")).into()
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
