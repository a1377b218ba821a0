//! Rows in order to shards: count, pack, encode blocks on the workers, append them in order.

use std::io;
use std::path::Path;
use std::thread::JoinHandle;

use anyhow::Result;
use rayon::ScopeFifo;
use serde::{Deserialize, Serialize};

use super::Job;
use super::durable::sync;
use super::ordered::Ordered;
use crate::manifest::{FileHash, FileHasher, Histogram, Totals, histogram_bucket};
use crate::pack::Packer;
use crate::processor::{IGNORED, Kind, Rows, TRAINED};
use crate::show::RowView;
use crate::write::{Block, Format, OutputSchema, Shard, has_date_like_text};

/// Rows are encoded this many bytes at a time. That is also a Parquet row group.
const BLOCK_BYTES: u64 = 1 << 20;
const FLUSH_BYTES: u64 = 8 << 20;
const SAMPLES_SHOWN: usize = 5;
const TOKENS_SHOWN: usize = 800;

/// What one task wrote.
#[derive(Default, Serialize, Deserialize)]
pub struct Written {
    pub split: String,
    /// The files of each shard, in the task's folder.
    pub shards: Vec<Vec<FileHash>>,
    /// The records that have a row here, and in no earlier task.
    pub records: u64,
    /// Before packing.
    pub tokens_taken: u64,
    pub has_date_like_text: bool,
    pub totals: Totals,
    pub lengths: Histogram,
    pub samples: Vec<RowView>,
}

struct EncodedBlock {
    block: Block,
    totals: Totals,
    has_date_like_text: bool,
}

struct Open {
    shard: Box<dyn Shard>,
    /// For the first file, which is the large one.
    hasher: FileHasher,
    rows: u64,
    bytes: u64,
    /// Sends what is written so far to the disk, so that little is left to wait for at the end.
    flush: Option<JoinHandle<io::Result<()>>>,
}

impl Open {
    fn join_flush(&mut self) -> io::Result<()> {
        self.flush
            .take()
            .map_or(Ok(()), |flush| flush.join().unwrap_or_else(|_| Err(io::Error::other("a flush failed"))))
    }
}

pub struct Sink<'a, 's> {
    job: &'s Job,
    table: &'s OutputSchema,
    format: &'static Format,
    folder: &'a Path,
    packer: Option<Packer>,
    packed: Rows,
    block: Rows,
    /// The width that the block's rows will be padded to adds this many bytes.
    block_padding: u64,
    /// The number of the block's first row, from the start of the task.
    first_row: u64,
    row_offset: u64,
    blocks: Ordered<'a, 's, EncodedBlock>,
    open: Option<Open>,
    written: Written,
}

/// What a block of rows holds.
fn count(table: &OutputSchema, rows: &Rows) -> Totals {
    let mut totals = Totals { rows: rows.len() as u64, ..Totals::default() };
    for cells in rows.columns.iter().take(table.columns.len()) {
        if cells.kind.has_tokens() {
            totals.tokens += cells.words.len() as u64;
        }
        totals.trained_tokens += match cells.kind {
            Kind::Target => cells.words.len(),
            Kind::Labels => cells.words.iter().filter(|label| **label as i32 != IGNORED).count(),
            Kind::Weights => 0,
            _ => cells.words.iter().filter(|word| **word & TRAINED != 0).count(),
        } as u64;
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

impl<'a, 's> Sink<'a, 's> {
    /// `row_offset` is the number of this task's first row, where that is known.
    pub fn new(
        scope: &'a ScopeFifo<'s>,
        job: &'s Job,
        table: &'s OutputSchema,
        folder: &'a Path,
        split: &str,
        row_offset: u64,
    ) -> Self {
        let recipe = &job.recipe;
        Self {
            job,
            table,
            format: Format::of(table.format),
            folder,
            packer: recipe
                .pack
                .zip(recipe.max_length)
                .map(|(method, length)| Packer::new(method, length.get(), recipe.seed, &table.unpacked_kinds())),
            packed: Rows::of_kinds(table.kinds()),
            block: Rows::of_kinds(table.kinds()),
            block_padding: 0,
            first_row: 0,
            row_offset,
            blocks: Ordered::new(scope, 2),
            open: None,
            written: Written { split: split.into(), ..Written::default() },
        }
    }

    /// `counts_record` says for each row whether its record is counted with it.
    pub fn push(&mut self, rows: &Rows, counts_record: &[bool]) -> Result<()> {
        for (row, counts_record) in (0..rows.len()).zip(counts_record) {
            self.written.records += u64::from(*counts_record);
            self.written.tokens_taken += rows.sequences(row).map(|tokens| tokens.len() as u64).sum::<u64>();
            self.written.totals.samples += 1;
            if let Some(longest) = rows.sequences(row).map(<[u32]>::len).max() {
                *self.written.lengths.entry(histogram_bucket(longest as u64)).or_default() += 1;
            }
            if self.written.samples.len() < SAMPLES_SHOWN {
                self.written.samples.push(RowView::new(
                    &self.table.columns,
                    rows,
                    row,
                    self.job.tokenizer(),
                    TOKENS_SHOWN,
                ));
            }
            match &mut self.packer {
                Some(packer) => packer.push(rows, row, &mut self.packed),
                None => self.add(rows, row)?,
            }
        }
        self.add_packed()
    }

    fn add_packed(&mut self) -> Result<()> {
        let packed = self.packed.take();
        (0..packed.len()).try_for_each(|row| self.add(&packed, row))
    }

    fn add(&mut self, rows: &Rows, row: usize) -> Result<()> {
        self.block.copy_row(rows, row);
        if let Some(width) = self.table.padding.and_then(|padding| padding.length) {
            self.block_padding +=
                rows.sequences(row).map(|tokens| 4 * width.saturating_sub(tokens.len()) as u64).sum::<u64>();
        }
        let output = &self.job.recipe.output;
        let is_full = self.block.size() as u64 + self.block_padding >= BLOCK_BYTES.min(output.shard_size.0 / 16);
        let ends_shard = output.shard_rows.is_some_and(|rows| (self.first_row + self.block.len() as u64) % rows == 0);
        if ends_shard || (is_full && self.block.len().is_multiple_of(self.table.batch)) {
            self.send(false)
        } else {
            Ok(())
        }
    }

    fn send(&mut self, drain: bool) -> Result<()> {
        let rows = self.block.take();
        for (next, last) in self.block.columns.iter_mut().zip(&rows.columns) {
            next.words.reserve(last.words.len().min(1 << 18) * 9 / 8);
        }
        let first_row = self.row_offset + self.first_row;
        self.first_row += rows.len() as u64;
        self.block_padding = 0;
        if !rows.is_empty() {
            let (table, encode) = (self.table, self.format.encode);
            self.blocks.push(rows.size(), move || {
                let (batch, padding_tokens) = table.batch(&rows, first_row)?;
                let (block, totals) = (encode(batch, table)?, Totals { padding_tokens, ..count(table, &rows) });
                Ok(EncodedBlock { has_date_like_text: has_date_like_text(&block, table), block, totals })
            });
        }
        while let Some(EncodedBlock { block, totals, has_date_like_text }) = self.blocks.pop(drain)? {
            self.written.has_date_like_text |= has_date_like_text;
            self.append(block, &totals)?;
        }
        Ok(())
    }

    fn file(&self, extension: &str) -> String {
        format!("{}.{extension}", self.written.shards.len())
    }

    fn append(&mut self, block: Block, totals: &Totals) -> Result<()> {
        let (output, bytes) = (&self.job.recipe.output, block.size());
        let is_full = |open: &Open| {
            output.shard_rows.map_or(open.bytes + bytes > output.shard_size.0, |rows| open.rows >= rows.get())
        };
        if self.open.as_ref().is_some_and(is_full) {
            self.close()?;
        }
        let path = self.folder.join(self.file(self.format.extensions[0]));
        let open = match &mut self.open {
            Some(open) => open,
            none => {
                let shard = (self.format.create)(&path, self.table)?;
                none.insert(Open { shard, hasher: FileHasher::open(&path)?, rows: 0, bytes: 0, flush: None })
            }
        };
        open.shard.append(block)?;
        if self.format.only_appends {
            open.hasher.catch_up()?;
        }
        open.rows += totals.rows;
        open.bytes += bytes;
        if open.bytes % FLUSH_BYTES < bytes && open.flush.as_ref().is_none_or(JoinHandle::is_finished) {
            open.join_flush()?;
            open.flush = Some(std::thread::Builder::new().spawn(move || sync(&path))?);
        }
        self.written.totals.add(totals);
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        let Some(mut open) = self.open.take() else { return Ok(()) };
        open.join_flush()?;
        open.shard.close()?;
        let mut first = Some(open.hasher);
        let hashed = self.format.extensions.iter().map(|extension| {
            let (name, path) = (self.file(extension), self.folder.join(self.file(extension)));
            let hasher = first.take().map_or_else(|| FileHasher::open(&path), Ok)?;
            // The disk works while the processor does.
            let (synced, hash) = rayon::join(|| sync(&path), || hasher.finish(name));
            synced.and(hash)
        });
        self.written.shards.push(hashed.collect::<io::Result<_>>()?);
        Ok(())
    }

    pub fn finish(mut self) -> Result<Written> {
        if let Some(packer) = &mut self.packer {
            packer.finish(&mut self.packed);
            self.written.totals.dropped_tokens = packer.dropped_tokens;
        }
        self.add_packed()?;
        self.send(true)?;
        self.close()?;
        Ok(self.written)
    }
}
