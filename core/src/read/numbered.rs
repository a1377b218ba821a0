//! The one loop that reads an input's records, and numbers them the same for a run and for a preview.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::batch::{Batch, Item};
use super::source::{Request, Source};
use crate::processor::random;

/// The records of a batch that are wanted.
#[derive(Clone)]
pub struct NumberedBatch {
    batch: Arc<dyn Batch>,
    wanted: Range<usize>,
    /// How many records were read before the whole batch, from the same part of its file.
    records_before: u64,
}

impl NumberedBatch {
    pub fn len(&self) -> usize {
        self.wanted.len()
    }

    /// Its share of the batch's bytes.
    pub fn size(&self) -> usize {
        self.batch.size() * self.len() / self.batch.count().max(1)
    }

    pub fn item(&self, index: usize) -> Item<'_> {
        self.batch.item(self.wanted.start + index)
    }

    pub fn items(&self) -> impl Iterator<Item = Item<'_>> {
        (0..self.len()).map(|index| self.item(index))
    }

    /// Keeps about that many bytes of records, and returns the rest. It keeps a multiple of `together`, so that which records
    /// a step gets in one batch does not depend on the bytes.
    pub fn split_off(&mut self, bytes: usize, together: usize) -> Option<Self> {
        let fitting = (self.len().saturating_mul(bytes) / self.size().max(1)).max(1);
        let middle = self.wanted.start.saturating_add(fitting.checked_next_multiple_of(together)?);
        if middle >= self.wanted.end {
            return None;
        }
        let rest = Self { wanted: middle..self.wanted.end, ..self.clone() };
        self.wanted.end = middle;
        Some(rest)
    }

    /// A record's seed follows from its place in its file alone, and not from where the file was cut.
    /// `line` is counted from the start of the file.
    pub fn seed(&self, recipe_seed: u64, file: FileNumber, index: usize, line: u64) -> u64 {
        let number = self.records_before + (self.wanted.start + index) as u64;
        let place = if self.batch.has_a_line_each() { line - 1 } else { number };
        let file = (file.input as u64) << 32 | file.in_input as u64;
        random(random(random(recipe_seed, file), 0), place)
    }
}

pub type NumberedBatches = Box<dyn Iterator<Item = Result<NumberedBatch>> + Send>;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct FileNumber {
    pub input: usize,
    pub in_input: usize,
}

/// The batches that hold the first `limit` records of what is asked of a file.
pub fn batches(source: &Source, request: &Request, limit: u64) -> NumberedBatches {
    let mut batches = source.open(request).unwrap_or_else(|error| Box::new(std::iter::once(Err(error))));
    let mut read = 0;
    Box::new(std::iter::from_fn(move || {
        if read == limit {
            return None;
        }
        Some(batches.next()?.map(|batch| {
            let (count, records_before) = ((batch.count() as u64).min(limit - read), read);
            read += count;
            NumberedBatch { batch: batch.into(), wanted: 0..count as usize, records_before }
        }))
    }))
}

/// A file of an input, and its number among them.
pub struct NumberedSource {
    pub source: Source,
    pub number: usize,
}

/// Visits the batches that hold the first `limit` records of an input's files.
pub fn each_batch(
    sources: impl Iterator<Item = Result<Source>>,
    mut limit: u64,
    mut visit: impl FnMut(&NumberedSource, NumberedBatch) -> Result<()>,
) -> Result<()> {
    for (number, source) in sources.enumerate() {
        let file = NumberedSource { source: source?, number };
        for batch in batches(&file.source, &Request::default(), limit) {
            let batch = batch?;
            limit -= batch.len() as u64;
            visit(&file, batch)?;
        }
        if limit == 0 {
            break;
        }
    }
    Ok(())
}
