//! The task of one slice of the picks: its rows from the spools to shards.

use std::io;
use std::sync::Mutex;
use std::sync::atomic::Ordering;

use anyhow::Result;

use super::blocks::RowBlock;
use super::flow::Task;
use super::folder::Draft;
use super::progress::Progress;
use super::receipt::Receipt;
use super::sink::{EncodedBlock, Samples, Sink};
use crate::processor::{Column, Rows};
use crate::select::{Pick, Spools};
use crate::threads::locked;

const BATCH_BYTES: u64 = 256 << 10;

pub struct WriteTask<'j> {
    pub picks: Mutex<Box<dyn Iterator<Item = io::Result<Pick>> + Send>>,
    pub spools: &'j Spools,
    /// Of the rows in the spools.
    pub columns: &'j [Column],
    pub progress: &'j Progress,
    pub sink: Sink<'j>,
    pub draft: Draft<'j>,
}

impl Task for WriteTask<'_> {
    type Batch = Vec<Pick>;
    type Processed = Samples;
    type Block = RowBlock;
    type Encoded = EncodedBlock;

    fn read(&self) -> Result<Option<(Vec<Pick>, usize)>> {
        self.progress.go_on()?;
        let (mut picks, mut batch, mut bytes) = (locked(&self.picks), Vec::new(), 0);
        while bytes < BATCH_BYTES
            && let Some(pick) = picks.next().transpose()?
        {
            bytes += pick.bytes;
            batch.push(pick);
        }
        self.progress.done.fetch_add(bytes, Ordering::Relaxed);
        Ok((!batch.is_empty()).then_some((batch, bytes as usize)))
    }

    fn process(&self, picks: Vec<Pick>) -> Result<Samples> {
        let mut rows = Rows::new(self.columns);
        self.spools.reader().fetch(&picks, &mut rows)?;
        let mut samples = Samples::new(rows, |row| picks[row].input as usize);
        for pick in &picks {
            samples.count_records(pick.input as usize, pick.counts_record);
        }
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
        self.draft.seal(&Receipt { written: Some(written), ..Receipt::default() }, files)
    }
}
