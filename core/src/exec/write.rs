//! The task of some slices of the picks: their rows to shards.

use std::sync::Mutex;

use anyhow::Result;

use super::blocks::RowBlock;
use super::flow::Task;
use super::progress::Progress;
use super::receipt::Receipt;
use super::sink::{EncodedBlock, Samples, Sink};
use super::work::Draft;
use crate::processor::{Column, Rows};
use crate::select::{RowBatch, RowFeed, Spools};
use crate::threads::locked;

pub struct WriteTask<'j> {
    pub feed: Mutex<RowFeed>,
    pub spools: &'j Spools,
    /// Of the rows in the spools.
    pub columns: &'j [Column],
    pub progress: &'j Progress,
    pub sink: Sink<'j>,
    pub draft: Draft<'j>,
}

impl Task for WriteTask<'_> {
    type Batch = RowBatch;
    type Processed = Samples;
    type Block = RowBlock;
    type Encoded = EncodedBlock;

    fn read(&self) -> Result<Option<(RowBatch, usize)>> {
        self.progress.go_on()?;
        let Some(batch) = locked(&self.feed).next_batch()? else { return Ok(None) };
        let bytes = batch.size();
        self.progress.add(bytes as u64);
        Ok(Some((batch, bytes)))
    }

    fn process(&self, mut batch: RowBatch) -> Result<Samples> {
        let mut rows = Rows::new(self.columns);
        batch.decode(self.spools, &mut rows)?;
        let mut samples = Samples::new(rows, |row| batch.picks[row].input as usize);
        for pick in &batch.picks {
            samples.count_records(pick.input as usize, pick.counts_record.into());
        }
        samples.slice = batch.slice;
        Ok(samples)
    }

    fn gather(&self, samples: Option<Samples>) -> Result<Vec<RowBlock>> {
        Ok(self.sink.gather(samples))
    }

    fn encode(&self, block: RowBlock) -> Result<EncodedBlock> {
        self.sink.encode(block)
    }

    fn append(&self, encoded: EncodedBlock) -> Result<()> {
        self.sink.append(encoded)
    }

    fn finish(&self, outcome: Result<()>) -> Result<()> {
        outcome?;
        let written = self.sink.finish()?;
        let files = written.shards.concat();
        self.draft.seal(Receipt { written: Some(written), ..Receipt::default() }, files)
    }
}
