//! What every reader gives: batches of records, which any thread can parse.

use std::path::PathBuf;

use anyhow::Result;

use crate::processor::{Reject, Value};

/// Small enough for a batch to stay in a core's cache, and for a small file to reach every core.
pub const BATCH_BYTES: usize = 128 << 10;
pub const LARGEST_RECORD: usize = 128 << 20;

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
    pub(crate) fn new(line: u64, value: Result<Value<'a>, Reject>) -> Self {
        Self { line, value, nulls_removed: false, has_bytes: false, unloaded: &[] }
    }
}

pub trait Batch: Send + Sync {
    fn count(&self) -> usize;
    /// Bytes held.
    fn size(&self) -> usize;
    fn item(&self, index: usize) -> Item<'_>;

    /// Whether no two records share a line. Only files of such records are cut into parts.
    fn has_a_line_each(&self) -> bool {
        false
    }
}

pub type Batches = Box<dyn Iterator<Item = Result<Box<dyn Batch>>> + Send>;

/// An error at a line of the file being read.
#[derive(Debug)]
pub struct AtLine {
    pub file: PathBuf,
    pub line: u64,
    problem: String,
}

impl AtLine {
    /// The file is filled in on the way out.
    pub(super) fn error(line: u64, problem: impl ToString) -> anyhow::Error {
        Self { file: PathBuf::new(), line, problem: problem.to_string() }.into()
    }
}

impl std::fmt::Display for AtLine {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}:{}: {}", self.file.display(), self.line, self.problem)
    }
}

impl std::error::Error for AtLine {}

pub fn too_large(line: u64) -> anyhow::Error {
    let limit = LARGEST_RECORD >> 20;
    let help = "split it up, or look for a quote or bracket that is not closed; \
                for one JSON object that holds a list of records, name that key with `records` in the input";
    AtLine::error(line, format!("the record is over the limit of {limit} MiB\n  help: {help}"))
}
