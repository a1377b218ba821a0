//! The end of a task's line: its rows are counted, gathered into blocks, encoded, and appended to shards.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Mutex;

use anyhow::Result;

use super::blocks::{BlockCutter, RowBlock};
use super::receipt::{InputSeen, Written, add_inputs};
use super::shards::ShardWriter;
use crate::layout::trained_tokens;
use crate::manifest::{Histogram, Totals, add_counts, histogram_bucket};
use crate::processor::{Rows, TRAINED};
use crate::resolve::Job;
use crate::show::RowView;
use crate::threads::locked;
use crate::write::{Block, Format, OutputSchema, compressed, has_date_like_text};

const SAMPLES_SHOWN: usize = 5;
const TOKENS_SHOWN: usize = 800;

/// Rows before packing, counted on the thread that made them.
pub struct Samples {
    pub rows: Rows,
    /// The number of the first row of their slice. Each slice is packed by itself, and starts a shard.
    pub slice: u64,
    taken: BTreeMap<usize, InputSeen>,
    lengths: Histogram,
}

impl Samples {
    pub fn new(rows: Rows, input_of_row: impl Fn(usize) -> usize) -> Self {
        let (mut taken, mut lengths) = (BTreeMap::<usize, InputSeen>::new(), Histogram::new());
        for row in 0..rows.len() {
            let input = taken.entry(input_of_row(row)).or_default();
            input.samples += 1;
            input.tokens += rows.sequences(row).map(|tokens| tokens.len() as u64).sum::<u64>();
            if let Some(longest) = rows.sequences(row).map(<[u32]>::len).max() {
                *lengths.entry(histogram_bucket(longest as u64)).or_default() += 1;
            }
        }
        Self { rows, slice: 0, taken, lengths }
    }

    /// These records are kept once the rows are written.
    pub fn count_records(&mut self, input: usize, records: u64) {
        self.taken.entry(input).or_default().records.kept += records;
    }
}

pub struct EncodedBlock {
    block: Block,
    slice: u64,
    totals: Totals,
    has_date_like_text: bool,
}

/// What a block of rows holds.
fn count(table: &OutputSchema, rows: &Rows) -> Totals {
    let mut totals = Totals { rows: rows.len() as u64, ..Totals::default() };
    for cells in rows.columns.iter().take(table.columns.len()) {
        if cells.kind.has_tokens() {
            totals.tokens += cells.words.len() as u64;
        }
        totals.trained_tokens += trained_tokens(cells.kind, &cells.words);
    }
    if table.columns[0].kind.is_causal() {
        // Nothing comes before a sample's first token to predict it.
        for row in 0..rows.len() {
            let (tokens, mut start) = (rows.columns[0].words(row), 0);
            for length in [0].iter().chain(table.sample_lengths(rows, row)) {
                start += *length as usize;
                totals.trained_tokens -= u64::from(tokens.get(start).is_some_and(|first| first & TRAINED != 0));
            }
        }
    }
    totals
}

/// One thread at a time gathers, and one at a time appends, so the locks are hardly ever waited for.
pub struct Sink<'j> {
    job: &'j Job,
    schema: &'j OutputSchema,
    first_slice: u64,
    cutter: Mutex<BlockCutter<'j>>,
    shards: Mutex<ShardWriter<'j>>,
    written: Mutex<Written>,
}

impl<'j> Sink<'j> {
    /// `first_row` is the number of this task's first row, where that is known.
    pub fn new(job: &'j Job, schema: &'j OutputSchema, folder: &Path, split: &str, first_row: u64) -> Self {
        Self {
            job,
            schema,
            first_slice: first_row,
            cutter: BlockCutter::new(&job.recipe, schema, first_row).into(),
            shards: ShardWriter::new(&job.recipe.output, schema, folder.to_owned()).into(),
            written: Written { split: split.into(), ..Written::default() }.into(),
        }
    }

    fn end_slice(&self) -> Vec<RowBlock> {
        let (blocks, dropped_tokens) = locked(&self.cutter).finish();
        locked(&self.written).totals.dropped_tokens += dropped_tokens;
        blocks
    }

    /// Takes None after the last samples.
    pub fn gather(&self, samples: Option<Samples>) -> Vec<RowBlock> {
        let Some(Samples { rows, slice, taken, lengths }) = samples else { return self.end_slice() };
        let mut blocks = Vec::new();
        if slice != locked(&self.cutter).slice {
            blocks = self.end_slice();
            *locked(&self.cutter) = BlockCutter::new(&self.job.recipe, self.schema, slice);
        }
        let mut written = locked(&self.written);
        add_inputs(&mut written.taken, &taken);
        written.totals.samples += rows.len() as u64;
        add_counts(&mut written.lengths, &lengths);
        let wanted = if slice == self.first_slice { SAMPLES_SHOWN - written.samples.len() } else { 0 };
        for row in 0..rows.len().min(wanted) {
            written.samples.push(RowView::new(self.schema, &rows, row, self.job.tokenizer(), TOKENS_SHOWN));
        }
        drop(written);
        blocks.extend(locked(&self.cutter).push(rows));
        blocks
    }

    pub fn encode(&self, block: RowBlock) -> Result<EncodedBlock> {
        let (first_row, slice) = (block.first_row, block.slice);
        let rows = block.into_rows(self.schema.kinds());
        let (batch, padding_tokens) = self.schema.batch(&rows, first_row)?;
        let totals = Totals { padding_tokens, ..count(self.schema, &rows) };
        drop(rows);
        let block = (Format::of(self.schema.format).encode)(batch, self.schema)?;
        let has_date_like_text = has_date_like_text(&block, self.schema);
        Ok(EncodedBlock { block: compressed(block, self.schema.format)?, slice, totals, has_date_like_text })
    }

    pub fn append(&self, encoded: EncodedBlock) -> Result<()> {
        locked(&self.shards).append(encoded.block, encoded.totals.rows, encoded.slice)?;
        let mut written = locked(&self.written);
        written.totals.add(&encoded.totals);
        written.has_date_like_text |= encoded.has_date_like_text;
        Ok(())
    }

    pub fn finish(&self) -> Result<Written> {
        let (shards, shard_rows) = locked(&self.shards).finish()?.into_iter().unzip();
        Ok(Written { shards, shard_rows, ..std::mem::take(&mut *locked(&self.written)) })
    }
}
