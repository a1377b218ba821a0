//! Rows in order to blocks, which any thread can then encode. The cuts do not depend on the batches that rows came in.

use std::ops::Range;
use std::sync::Arc;

use crate::config::Recipe;
use crate::pack::Packer;
use crate::processor::{Kind, Rows};
use crate::write::OutputSchema;

/// That is also a Parquet row group.
const BLOCK_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct RowBlock {
    /// Rows stay where they are until the block is encoded.
    stretches: Vec<(Arc<Rows>, Range<usize>)>,
    count: u64,
    /// Once it is padded.
    bytes: u64,
    /// Its first row's number in the whole output, where that is known.
    pub first_row: u64,
    /// That of its cutter's first row.
    pub slice: u64,
}

impl RowBlock {
    pub fn into_rows(mut self, kinds: Vec<Kind>) -> Arc<Rows> {
        if let [(rows, stretch)] = &self.stretches[..]
            && stretch.len() == rows.len()
        {
            return self.stretches.remove(0).0;
        }
        let mut all = Rows::of_kinds(kinds);
        for (column, cells) in all.columns.iter_mut().enumerate() {
            let parts = || self.stretches.iter().map(|(rows, stretch)| (&rows.columns[column], stretch.clone()));
            cells.words.reserve_exact(parts().map(|(from, stretch)| from.words_of(stretch).len()).sum());
            for (from, stretch) in parts() {
                cells.copy_rows(from, stretch);
            }
        }
        Arc::new(all)
    }
}

pub struct BlockCutter<'j> {
    recipe: &'j Recipe,
    schema: &'j OutputSchema,
    packer: Option<Packer>,
    block: RowBlock,
    pub slice: u64,
    /// The slice's rows so far, the block's included.
    rows: u64,
}

impl<'j> BlockCutter<'j> {
    pub fn new(recipe: &'j Recipe, schema: &'j OutputSchema, first_row: u64) -> Self {
        let packer = recipe.pack.zip(recipe.max_length);
        let packer =
            packer.map(|(method, length)| Packer::new(method, length.get(), recipe.seed, &schema.unpacked_kinds()));
        let block = RowBlock { first_row, slice: first_row, ..RowBlock::default() };
        Self { recipe, schema, packer, block, slice: first_row, rows: 0 }
    }

    /// Returns the blocks that these rows have filled.
    pub fn push(&mut self, rows: Rows) -> Vec<RowBlock> {
        let Some(packer) = &mut self.packer else { return self.cut(rows) };
        let mut packed = Rows::of_kinds(self.schema.kinds());
        for row in 0..rows.len() {
            packer.push(&rows, row, &mut packed);
        }
        self.cut(packed)
    }

    /// Returns the last blocks, and the tokens that `drop_last` has left out.
    pub fn finish(&mut self) -> (Vec<RowBlock>, u64) {
        let (mut packed, mut dropped_tokens) = (Rows::of_kinds(self.schema.kinds()), 0);
        if let Some(packer) = &mut self.packer {
            packer.finish(&mut packed);
            dropped_tokens = packer.dropped_tokens;
        }
        let mut blocks = self.cut(packed);
        if self.block.count > 0 {
            blocks.push(std::mem::take(&mut self.block));
        }
        (blocks, dropped_tokens)
    }

    fn cut(&mut self, rows: Rows) -> Vec<RowBlock> {
        let (rows, output) = (Arc::new(rows), &self.recipe.output);
        let written = &rows.columns[..self.schema.kinds().len()];
        let width = self.schema.padding.and_then(|padding| padding.length).unwrap_or(0);
        let (mut blocks, mut start) = (Vec::new(), 0);
        for row in 0..rows.len() {
            for cells in written {
                let words = cells.words(row).len().max(if cells.kind.has_tokens() { width } else { 0 });
                self.block.bytes += (4 * words + cells.bytes(row).len() + 8) as u64;
            }
            self.block.count += 1;
            self.rows += 1;
            let is_full = self.block.bytes >= BLOCK_BYTES.min(output.shard_size.0 / 16);
            let ends_shard = output.shard_rows.is_some_and(|shard_rows| self.rows % shard_rows == 0);
            if ends_shard || (is_full && self.block.count.is_multiple_of(self.schema.batch as u64)) {
                self.block.stretches.push((rows.clone(), start..row + 1));
                let first_row = self.block.first_row + self.block.count;
                let next = RowBlock { first_row, slice: self.slice, ..RowBlock::default() };
                blocks.push(std::mem::replace(&mut self.block, next));
                start = row + 1;
            }
        }
        if start < rows.len() {
            self.block.stretches.push((rows.clone(), start..rows.len()));
        }
        blocks
    }
}
